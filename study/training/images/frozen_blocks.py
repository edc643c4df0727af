"""Computes the outputs of a backbone's frozen blocks once, for all runs on a machine."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from study.core.data import FineTuning
from study.core.heartbeat import beat
from study.core.seeds import generator
from study.core.settings import digest
from study.datasets.readers import pictures
from study.datasets.readers.image_cache import cached
from study.nn.backbones.blocks import batch_norms, cut
from study.nn.precision import bfloat16_if, full_precision
from study.training.images.augmentation import DRAWS_PER_IMAGE, augment, size_before_crop

_IMAGES_FOR_STATISTICS, _BATCH = 256, 32


class FrozenBlocks:
    """The blocks before `images.first_block`.

    Their *statistics* are the means and the variances of all their batch norms, as one vector.

    Attributes:
        pretrained: The statistics that came with the weights.
        shape: The shape of one image's output.
    """

    def __init__(
        self, images: FineTuning, device: torch.device, in_bfloat16: bool, uses_cache: bool
    ) -> None:
        self.images = images
        self._device, self._in_bfloat16, self._uses_cache = device, in_bfloat16, uses_cache
        self.dtype = torch.bfloat16 if in_bfloat16 else torch.float32
        network, size = cut(images.backbone, images.first_block)[0], images.backbone.size
        with torch.no_grad():
            self.shape = network(torch.zeros(1, size, size, 3)).shape[1:]
        self._network = deepcopy(network).to(device)
        self._network.to(memory_format=torch.channels_last)
        self._norms = batch_norms(self._network)
        self.pretrained = self._read_statistics()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shares the blocks with a copy of the model, such as a teacher."""
        return self

    def statistics_of(self, positions: Sequence[int]) -> Tensor:
        """Measures the statistics on the first of these images, which are ordered by their hash."""
        chosen = sorted(positions)[:_IMAGES_FOR_STATISTICS]
        if len(chosen) < 2 or not self._norms:
            return self.pretrained

        def measure(_: Sequence[int]) -> list[bytes]:
            for norm in self._norms:
                norm.reset_running_stats()
                norm.train().momentum = None  # This averages over all batches.
            for batch in np.array_split(chosen, -(-len(chosen) // _BATCH)):
                self._apply(torch.cat([self._pixels(position, 0) for position in batch]))
            self._network.eval()
            return [self._read_statistics().numpy().tobytes()]

        key = digest([self.images.digests[position] for position in chosen])
        (content,) = cached(self._cache_name("statistics"), "measuring a domain", [key], measure)
        return torch.frombuffer(bytearray(content), dtype=torch.float32)

    def outputs(self, statistics: Tensor, positions: Sequence[int], views: Sequence[int]) -> Tensor:
        """Returns the outputs (images, *shape). View 0 is the plain image, without augmentation."""
        images = self.images

        def compute(wanted: Sequence[int]) -> list[bytes]:
            self._write_statistics(statistics)
            # One image at a time, so that its rounding does not depend on what else was missing.
            outputs = (self._apply(self._pixels(positions[i], views[i])) for i in wanted)
            laid_out = (y.movedim(1, -1) if y.ndim == 4 else y for y in outputs)
            return [y.cpu().flatten().view(torch.uint8).numpy().tobytes() for y in laid_out]

        if self._uses_cache:
            changes = f"{images.augment} {images.crop_scale}"
            keys = [
                f"{images.digests[position]} {view} {changes}" if view else images.digests[position]
                for position, view in zip(positions, views, strict=True)
            ]
            name = self._cache_name(hashlib.sha256(statistics.numpy().tobytes()).hexdigest())
            distinct = list({key: i for i, key in enumerate(keys)}.values())
            own = [keys[i] for i in distinct]
            found = cached(
                name,
                "passing images through frozen blocks",
                own,
                lambda wanted: compute([distinct[i] for i in wanted]),
            )
            by_key = dict(zip(own, found, strict=True))
            contents = [by_key[key] for key in keys]
        else:
            contents = compute(range(len(positions)))
        values = torch.frombuffer(bytearray().join(contents), dtype=self.dtype)
        if len(self.shape) == 3:
            return values.view(-1, *self.shape[1:], self.shape[0]).movedim(-1, 1)
        return values.view(-1, *self.shape)

    def _cache_name(self, content: str) -> str:
        images, precision = self.images, (self._device.type, self._in_bfloat16)
        backbone = (images.backbone.fingerprint, images.backbone.size, images.first_block)
        return digest([*backbone, images.pixel_range, *precision, content])

    def _pixels(self, position: int, view: int) -> Tensor:
        """Returns one view of an image, (1, size, size, 3). It depends only on the image."""
        images, size = self.images, self.images.backbone.size
        content = pictures.read_unchanged(images.paths[position], images.digests[position])
        decoded = pictures.pixels(
            content, size_before_crop(size) if view else size, images.pixel_range
        )
        pixels = torch.tensor(decoded[None], dtype=torch.float32)
        if not view:
            return pixels
        draws = generator(view, images.digests[position]).random((1, DRAWS_PER_IMAGE), np.float32)
        draws[:, 4] = 1 - view % 2  # Every other view is flipped.
        colours = images.augment == "crop_flip_colour"
        return augment(pixels, torch.from_numpy(draws), size, images.crop_scale, colours)

    def _apply(self, pixels: Tensor) -> Tensor:
        beat()
        with torch.no_grad(), full_precision(), bfloat16_if(self._in_bfloat16, self._device):
            outputs: Tensor = self._network(pixels.to(self._device))
        return outputs.to(self.dtype)

    def _buffers(self) -> list[Tensor]:
        names = ("running_mean", "running_var")
        return [norm.get_buffer(name) for norm in self._norms for name in names]

    def _read_statistics(self) -> Tensor:
        return torch.cat([torch.empty(0), *(values.cpu() for values in self._buffers())])

    def _write_statistics(self, statistics: Tensor) -> None:
        buffers = self._buffers()
        for buffer, values in zip(buffers, statistics.split([*map(len, buffers)]), strict=False):
            buffer.copy_(values)
