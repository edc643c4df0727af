"""Fine-tunes a backbone's later blocks, on stored outputs of its frozen ones."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset, FineTuning
from study.methods.base import Method
from study.nn.backbones.blocks import cut
from study.nn.domains import Domains
from study.nn.stacking.module import Stacked
from study.training.images.finetuning import FineTuned, ImageFront
from study.training.images.frozen_blocks import FrozenBlocks


def front_of(images: FineTuning, model: Method, data: Sequence[Dataset] = ()) -> ImageFront:
    """Builds a model's backbone. `data` has each member's data, unless weights will be loaded."""
    return LaterBlocks(images, model, data) if images.first_block else FineTuned(images, model)


class LaterBlocks(ImageFront):
    """Each run of a stack has its own copy of the blocks from `images.first_block` on.

    Attributes:
        statistics: (runs, domains, values), for the batch norms of the frozen blocks.
    """

    statistics: Tensor

    def __init__(self, images: FineTuning, model: Method, data: Sequence[Dataset]) -> None:
        super().__init__(images, model)
        stack = self.stack
        self._frozen = FrozenBlocks(images, stack.device, self._in_bfloat16, uses_cache=bool(data))
        blocks = self._trainable(cut(images.backbone, images.first_block)[1])
        self.blocks = Stacked([blocks, *(deepcopy(blocks) for _ in stack.members[1:])], stack.noise)
        statistics = self._frozen.pretrained.repeat(stack.size, stack.shape.domains, 1)
        for run, own in enumerate(data if self._is_per_domain else ()):
            for domain in range(stack.shape.domains):
                # With the validation rows, a domain's images are the same for every seed.
                seen = [rows.x[rows.domain == domain, 0] for rows in (own.train, own.validation)]
                positions = np.concatenate(seen).astype(int).tolist()
                statistics[run, domain] = self._frozen.statistics_of(positions)
        self.register_buffer("statistics", statistics)
        self._staged: Tensor | None = None

    @property
    def images(self) -> FineTuning:
        """The image files that the positions refer to."""
        return self._frozen.images

    @images.setter
    def images(self, images: FineTuning) -> None:
        self._frozen.images = images

    def stage(
        self, step: int, positions_at: Callable[[int], list[int]], sizes: Sequence[int]
    ) -> None:
        """Puts the frozen blocks' outputs for a step on the device. An image's views take turns."""
        positions = np.reshape(positions_at(step), (self.stack.size, -1))
        outputs = self._frozen_outputs(positions, (positions + step) % self.images.views, sizes)
        if self._staged is None:
            self._staged = torch.empty_like(outputs, device=self.stack.device)
        self._staged.copy_(outputs)

    def forward(self, positions: Tensor, domains: Domains) -> Tensor:
        """Returns the features of the staged images in training, and else those at `positions`."""
        if self.training:
            assert self._staged is not None
            return self._features(self._staged, domains.sizes)
        wanted, features = positions[..., 0].long().cpu().numpy(), []
        for rows, sizes in self._batches(domains):
            outputs = self._frozen_outputs(wanted[:, rows], 0 * wanted[:, rows], sizes)
            features.append(self._features(outputs.to(self.stack.device), sizes))
        return torch.cat(features, dim=1)

    def _features(self, outputs: Tensor, sizes: Sequence[int]) -> Tensor:
        """Maps (runs, images, ...) to (runs, images, features)."""
        x = outputs if self._in_bfloat16 else outputs.to(self.stack.dtype)
        with self._computing(sizes):
            features: Tensor = self.blocks(x)
        return features.to(self.stack.dtype)

    def _frozen_outputs(self, positions: Array, views: Array, sizes: Sequence[int]) -> Tensor:
        """Returns (runs, images, ...) on the host. Runs with the same images read them once."""
        shape, edges = self._frozen.shape, np.cumsum([0, *sizes])
        outputs = torch.empty(positions.size, *shape, dtype=self._frozen.dtype)
        if len(shape) == 3:
            outputs = torch.empty_like(outputs, memory_format=torch.channels_last)
        outputs = outputs.unflatten(0, positions.shape)
        for domain in np.flatnonzero(sizes):
            rows, read = slice(*edges[domain : domain + 2]), {}
            for run, statistics in enumerate(self._host_statistics[:, domain]):
                own = positions[run, rows]
                if (key := (own.tobytes(), statistics.numpy().tobytes())) not in read:
                    chosen = own.tolist(), views[run, rows].tolist()
                    read[key] = self._frozen.outputs(statistics, *chosen)
                outputs[run, rows] = read[key]
        return outputs

    @cached_property
    def _host_statistics(self) -> Tensor:
        """Read at the first use, which comes after any weights have been loaded."""
        return self.statistics.to("cpu", torch.float32)
