"""Decodes image files in threads, and keeps their pixels in a bounded amount of memory."""

import math
import os
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from study.core.data import Array
from study.core.errors import InputError
from study.datasets.readers import pictures

_BOUND_VARIABLE = "STUDY_IMAGE_CACHE_GB"
_DEFAULT_GIGABYTES = 4


class PixelCache:
    """The pixels of images, by digest and size. Use it from one thread.

    It keeps the first images that fit, and decodes the others on every request. Batches are drawn
    uniformly and evaluation reads all images in order, so replacing old ones would gain nothing.
    """

    def __init__(self) -> None:
        self._bound = _bound_in_bytes()
        self._kept: dict[tuple[str, int], Future[Array]] = {}
        self._kept_bytes = 0
        self._threads: ThreadPoolExecutor | None = None

    def request(self, path: str, digest: str, size: int) -> Future[Array]:
        """Starts to decode the image if need be. The result is (size, size, 3), in uint8."""
        key = digest, size
        pixels = self._kept.get(key)
        if pixels is not None and not (pixels.done() and pixels.exception()):
            return pixels
        if self._threads is None:
            self._threads = ThreadPoolExecutor(torch.get_num_threads(), "decode")
        pixels = self._threads.submit(_decode, path, digest, size)
        kept_bytes = self._kept_bytes + (0 if key in self._kept else 3 * size * size)
        if kept_bytes <= self._bound:
            self._kept[key], self._kept_bytes = pixels, kept_bytes
        return pixels

    def close(self) -> None:
        """Ends the threads and frees the pixels. A later request starts again."""
        if self._threads is not None:
            self._threads.shutdown(cancel_futures=True)
        self._threads, self._kept, self._kept_bytes = None, {}, 0


def _decode(path: str, digest: str, size: int) -> Array:
    return pictures.pixels(pictures.read_unchanged(path, digest), size)


def _bound_in_bytes() -> float:
    given = os.environ.get(_BOUND_VARIABLE) or _DEFAULT_GIGABYTES
    try:
        gigabytes = float(given)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"{_BOUND_VARIABLE} is {given}. Give a number of gigabytes, 0 or more.")
    return gigabytes * 1e9
