"""Passes images through a trainable backbone to produce a method's input features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import FineTuning
from study.core.heartbeat import beat
from study.methods.base import Method
from study.nn.domain_norms import DomainNorm, separate_norms
from study.nn.domains import Domains
from study.nn.precision import bfloat16_if, has_bfloat16
from study.training.images.augmentation import DRAWS_PER_IMAGE, augment, size_before_crop
from study.training.images.image_feed import ImageFeed

_EVALUATED_AT_ONCE = 32


class ImageFront(nn.Module):
    """A backbone that maps image positions (runs, rows, 1) to (runs, rows, features).

    In training mode it ignores the positions and uses what `stage` has copied to the device. All
    its work is then on the device, so a CUDA graph can capture it.

    If the method's `batch_norm` is `per_domain`, the backbone also normalises each domain
    separately and keeps statistics for each domain.

    Attributes:
        images: The image files that the positions refer to. Set it to predict on other files.
        draws_augmentations: Whether each call in training augments the images anew.
    """

    images: FineTuning
    draws_augmentations = False

    def __init__(self, images: FineTuning, model: Method) -> None:
        super().__init__()
        self.stack = model.stack
        self._is_per_domain = getattr(model.settings, "batch_norm", "") == "per_domain"
        self._is_trained = images.backbone_lr > 0
        self._in_bfloat16 = images.mixed_precision and has_bfloat16(self.stack.device)
        self._norms: list[DomainNorm] = []

    def stage(
        self, step: int, positions_at: Callable[[int], list[int]], sizes: Sequence[int]
    ) -> None:
        """Puts a training step's images on the device.

        Call it before the step, outside any CUDA graph, on the stream that the step runs on.
        `positions_at(n)` returns the positions of step n's images, run after run. Of a run's
        images, each domain has `sizes`.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Frees what it holds of the images. It can still be used afterwards."""

    def _trainable(self, network: nn.Module) -> nn.Module:
        """Returns a copy of `network` to train."""
        network = deepcopy(network).train().requires_grad_(self._is_trained)
        # Images are channels-last. With other weights, each convolution would have to reorder them.
        network.to(memory_format=torch.channels_last)
        if self._is_per_domain:
            self._norms = separate_norms(network, self.stack.shape.domains)
        return network

    def _computing(self, sizes: Sequence[int]) -> AbstractContextManager[object]:
        """Prepares for a batch in which the domains have these numbers of images."""
        for norm in self._norms:
            norm.sizes = sizes
        return bfloat16_if(self._in_bfloat16, self.stack.device)

    @staticmethod
    def _batches(domains: Domains) -> Iterator[tuple[slice, list[int]]]:
        """Yields the rows that are evaluated together, with each domain's number of them."""
        edges = np.cumsum([0, *domains.sizes])
        for start in range(0, edges[-1], _EVALUATED_AT_ONCE):
            beat()
            stop = start + _EVALUATED_AT_ONCE
            yield slice(start, stop), np.diff(edges.clip(start, stop)).tolist()


class FineTuned(ImageFront):
    """Trains a whole backbone, for a stack of one run."""

    def __init__(self, images: FineTuning, model: Method) -> None:
        super().__init__(images, model)
        self.backbone = self._trainable(images.backbone)
        self.draws_augmentations = images.augment != "none"
        self._feed = ImageFeed(images, self.stack.device)

    @property
    def images(self) -> FineTuning:
        """The image files that the positions refer to."""
        return self._feed.images

    @images.setter
    def images(self, images: FineTuning) -> None:
        self._feed.images = images

    def stage(
        self, step: int, positions_at: Callable[[int], list[int]], sizes: Sequence[int]
    ) -> None:
        """Puts a step's images on the device, and starts to decode those of later steps."""
        size = self.images.backbone.size
        decoded = size_before_crop(size) if self.draws_augmentations else size
        self._feed.stage(step, positions_at, decoded)

    def forward(self, positions: Tensor, domains: Domains) -> Tensor:
        """Returns the features of the staged images in training, and else those at `positions`."""
        if self.training:
            return self._features(self._training_pixels(), domains.sizes)[None]
        rows, size = positions.flatten().long().tolist(), self.images.backbone.size
        decoded = self._feed.batches(rows, _EVALUATED_AT_ONCE, size)
        batches = zip(decoded, self._batches(domains), strict=True)
        return torch.cat([self._features(pixels, sizes) for pixels, (_, sizes) in batches])[None]

    def close(self) -> None:
        """Stops the decoding threads and frees the decoded images. Later use restarts them."""
        self._feed.close()

    def _training_pixels(self) -> Tensor:
        pixels, images = self._feed.staged, self.images
        if not self.draws_augmentations:
            return pixels
        draws = self.stack.noise.uniform(len(pixels), DRAWS_PER_IMAGE)[0]
        colours = images.augment == "crop_flip_colour"
        return augment(pixels, draws, images.backbone.size, images.crop_scale, colours)

    def _features(self, pixels: Tensor, sizes: Sequence[int]) -> Tensor:
        """Maps (images, size, size, 3) to (images, features)."""
        with self._computing(sizes):
            features: Tensor = self.backbone(pixels.to(self.stack.dtype))
        return features.to(self.stack.dtype)
