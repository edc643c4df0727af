"""Decodes image files in threads, and keeps their pixels in a bounded amount of memory."""

import math
import os
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from study.core.data import Array, PixelRange
from study.core.errors import InputError
from study.datasets.readers import pictures

_LIMIT_VARIABLE = "STUDY_IMAGE_CACHE_GB"
_DEFAULT_GIGABYTES = 4


class PixelCache:
    """Caches decoded images by file digest and size. Use it from one thread only.

    It keeps the first images that fit, and decodes the others on every request. Batches are drawn
    uniformly and evaluation reads all images in order, so replacing old ones would gain nothing.
    """

    def __init__(self) -> None:
        self._max_bytes = _cache_limit_in_bytes()
        self._cached: dict[tuple[str, int, PixelRange | None], Future[Array]] = {}
        self._cached_bytes = 0
        self._threads: ThreadPoolExecutor | None = None

    def request(
        self, path: str, digest: str, size: int, pixel_range: PixelRange | None = None
    ) -> Future[Array]:
        """Returns a future of the uint8 pixels (size, size, 3), and decodes them if needed."""
        key = digest, size, pixel_range
        pixels = self._cached.get(key)
        if pixels is not None and not (pixels.done() and pixels.exception()):
            return pixels
        if self._threads is None:
            self._threads = ThreadPoolExecutor(torch.get_num_threads(), "decode")
        pixels = self._threads.submit(_decode, path, digest, size, pixel_range)
        cached_bytes = self._cached_bytes + (0 if key in self._cached else 3 * size * size)
        if cached_bytes <= self._max_bytes:
            self._cached[key], self._cached_bytes = pixels, cached_bytes
        return pixels

    def close(self) -> None:
        """Stops the threads and frees the pixels. A later request restarts the threads."""
        if self._threads is not None:
            self._threads.shutdown(cancel_futures=True)
        self._threads, self._cached, self._cached_bytes = None, {}, 0


def _decode(path: str, digest: str, size: int, pixel_range: PixelRange | None) -> Array:
    return pictures.pixels(pictures.read_unchanged(path, digest), size, pixel_range)


def _cache_limit_in_bytes() -> float:
    setting = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    try:
        gigabytes = float(setting)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"{_LIMIT_VARIABLE} is {setting}. Give a number of gigabytes, 0 or more.")
    return gigabytes * 1e9
