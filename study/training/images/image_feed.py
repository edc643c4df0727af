"""Copies batches of decoded images to the device, while threads decode the next batches."""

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
    """Loads images by position in `images.paths`, as uint8 batches (images, size, size, 3)."""

    def __init__(self, images: FineTuning, device: torch.device) -> None:
        self._images = images
        self._device = device
        self._cache = PixelCache()
        self._decoding_by_step: dict[int, _Decoding] = {}
        self._staged: Tensor | None = None
        self._copies: deque[torch.cuda.Event] = deque()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shares the feed with a copy of the model, such as a teacher. Threads cannot be copied."""
        return self

    @property
    def images(self) -> FineTuning:
        """The image files that the positions refer to."""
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
        """Copies the step's batch to `staged`, after the work queued on the current stream."""
        started = self._decoding_by_step
        self._decoding_by_step = {
            upcoming_step: started.get(upcoming_step)
            or self._request(positions_at(upcoming_step), size)
            for upcoming_step in range(step, step + 1 + _BATCHES_AHEAD)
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

    def batches(self, positions: Sequence[int], batch_size: int, size: int) -> Iterator[Tensor]:
        """Yields the images in order, `batch_size` at a time. It does not change `staged`."""
        starts = range(0, len(positions), batch_size)
        decoding: deque[_Decoding] = deque()
        for start in starts:
            decoding.append(self._request(positions[start : start + batch_size], size))
            while len(decoding) > (0 if start == starts[-1] else _BATCHES_AHEAD):
                yield self._on_host(decoding.popleft(), size).to(self._device, non_blocking=True)

    def close(self) -> None:
        """Stops the threads and frees the decoded images."""
        self._cache.close()
        self._decoding_by_step = {}

    def _request(self, positions: Sequence[int], size: int) -> _Decoding:
        paths, digests, values = self._images.paths, self._images.digests, self._images.pixel_range
        return [self._cache.request(paths[i], digests[i], size, values) for i in positions]

    def _on_host(self, decoding: _Decoding, size: int) -> Tensor:
        # Always a new tensor: PyTorch reuses pinned memory only after its copy has finished.
        pinned = self._device.type == "cuda"
        batch = torch.empty(len(decoding), size, size, 3, dtype=torch.uint8, pin_memory=pinned)
        np.stack([pixels.result() for pixels in decoding], out=batch.numpy())
        return batch

    def _limit_waiting_copies(self) -> None:
        """Waits if too many copies are queued, because each one holds pinned memory.

        The host waits only while the device still has steps to run, so the device is never idle.
        """
        self._copies.append(torch.cuda.Event(blocking=True))
        self._copies[-1].record(torch.cuda.current_stream(self._device))
        if len(self._copies) > _BATCHES_AHEAD:
            self._copies.popleft().synchronize()
