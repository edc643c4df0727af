"""Brings batches of decoded images to the device, while threads decode the batches that follow."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, FineTuning
from study.training.images.pixel_cache import PixelCache

_BATCHES_AHEAD = 4
"""How many batches are decoded before they are needed, and how many may wait to be copied."""
_Decoding = list[Future[Array]]


class ImageFeed:
    """Batches of shape (images, size, size, 3) in uint8, chosen by position in `images.paths`."""

    def __init__(self, images: FineTuning, device: torch.device) -> None:
        self._images = images
        self._device = device
        self._cache = PixelCache()
        self._decoding_by_step: dict[int, _Decoding] = {}
        self._staged: Tensor | None = None
        self._copies: deque[torch.cuda.Event] = deque()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy of a model, such as a teacher, sees the same images. Threads cannot be copied."""
        return self

    @property
    def images(self) -> FineTuning:
        return self._images

    @images.setter
    def images(self, images: FineTuning) -> None:
        self._images, self._decoding_by_step = images, {}

    @property
    def staged(self) -> Tensor:
        """The batch that was staged last. Its address is fixed, so a CUDA graph can read it."""
        if self._staged is None:
            raise RuntimeError("No images are staged. Call stage before each training step.")
        return self._staged

    def stage(self, step: int, positions_at: Callable[[int], list[int]], size: int) -> None:
        """Copies the step's batch to `staged`, after the work that is on the current stream."""
        started = self._decoding_by_step
        self._decoding_by_step = {
            later: started.get(later) or self._request(positions_at(later), size)
            for later in range(step, step + 1 + _BATCHES_AHEAD)
        }
        batch = self._on_host(self._decoding_by_step.pop(step), size)
        if self._staged is None:
            self._staged = torch.empty(batch.shape, dtype=batch.dtype, device=self._device)
        if batch.shape != self._staged.shape:
            raise ValueError(
                f"Every step needs {len(self._staged)} images, and step {step} has {len(batch)}."
            )
        self._staged.copy_(batch, non_blocking=True)
        if self._device.type == "cuda":
            self._limit_waiting_copies()

    def batches(self, positions: Sequence[int], at_once: int, size: int) -> Iterator[Tensor]:
        """The images in order, `at_once` in a batch. It leaves `staged` as it is."""
        starts = range(0, len(positions), at_once)
        decoding: deque[_Decoding] = deque()
        for start in starts:
            decoding.append(self._request(positions[start : start + at_once], size))
            while len(decoding) > (0 if start == starts[-1] else _BATCHES_AHEAD):
                yield self._on_host(decoding.popleft(), size).to(self._device, non_blocking=True)

    def close(self) -> None:
        """Ends the threads and frees the decoded images."""
        self._cache.close()
        self._decoding_by_step = {}

    def _request(self, positions: Sequence[int], size: int) -> _Decoding:
        paths, digests = self._images.paths, self._images.digests
        return [self._cache.request(paths[i], digests[i], size) for i in positions]

    def _on_host(self, decoding: _Decoding, size: int) -> Tensor:
        # Always a new tensor: PyTorch hands out pinned memory again only once its copy has ended.
        pinned = self._device.type == "cuda"
        batch = torch.empty(len(decoding), size, size, 3, dtype=torch.uint8, pin_memory=pinned)
        np.stack([pixels.result() for pixels in decoding], out=batch.numpy())
        return batch

    def _limit_waiting_copies(self) -> None:
        """Each holds pinned memory. The host waits only while the device has steps left to do."""
        self._copies.append(torch.cuda.Event(blocking=True))
        self._copies[-1].record(torch.cuda.current_stream(self._device))
        if len(self._copies) > _BATCHES_AHEAD:
            self._copies.popleft().synchronize()
