"""Passes images through a trainable backbone to produce a method's input features."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import FineTuning
from study.core.heartbeat import beat
from study.methods.base import Method
from study.nn.domain_norms import separate_norms
from study.nn.domains import Domains
from study.training.images.augmentation import DRAWS_PER_IMAGE, augment, size_before_crop
from study.training.images.image_feed import ImageFeed

_EVALUATED_AT_ONCE = 32


class FineTuned(nn.Module):
    """A trainable backbone that maps image positions (1, rows, 1) to (1, rows, features).

    In training mode it ignores the positions and uses the images that `stage` has copied to the
    device. All its work is then on the device, so a CUDA graph can capture it. Each call draws a
    new augmentation.

    If the method's `batch_norm` is `per_domain`, the backbone also normalises each domain
    separately and keeps running statistics for each domain.
    """

    def __init__(self, images: FineTuning, model: Method) -> None:
        super().__init__()
        self.stack = model.stack
        self.backbone = deepcopy(images.backbone).train().requires_grad_(images.backbone_lr > 0)
        # Images are channels-last. With other weights, each convolution would have to reorder them.
        self.backbone.to(memory_format=torch.channels_last)
        per_domain = getattr(model.settings, "batch_norm", "") == "per_domain"
        self._norms = separate_norms(self.backbone, self.stack.shape.domains) if per_domain else []
        self._in_bfloat16 = images.mixed_precision and has_bfloat16(self.stack.device)
        self._feed = ImageFeed(images, self.stack.device)

    @property
    def images(self) -> FineTuning:
        """The image files that the positions refer to. Set it to predict on other files."""
        return self._feed.images

    @images.setter
    def images(self, images: FineTuning) -> None:
        self._feed.images = images

    def stage(self, step: int, positions_at: Callable[[int], list[int]]) -> None:
        """Puts a training step's images on the device, and starts to decode those of later steps.

        Call it before the step, outside any CUDA graph, on the stream that the step runs on.
        `positions_at(n)` returns the positions of step n's images, equally many for every n.
        """
        size = self.backbone.size
        augmented = self.images.augment != "none"
        self._feed.stage(step, positions_at, size_before_crop(size) if augmented else size)

    def forward(self, positions: Tensor, domains: Domains) -> Tensor:
        """Returns the features of the staged images in training, and else those at `positions`."""
        if self.training:
            return self._features(self._training_pixels(), domains.sizes)[None]
        rows, at_once = positions.flatten().long().tolist(), _EVALUATED_AT_ONCE
        edges = np.cumsum([0, *domains.sizes])
        features = []
        for i, pixels in enumerate(self._feed.batches(rows, at_once, self.backbone.size)):
            beat()
            domain_sizes = np.diff(edges.clip(i * at_once, (i + 1) * at_once)).tolist()
            features.append(self._features(pixels, domain_sizes))
        return torch.cat(features)[None]

    def close(self) -> None:
        """Stops the decoding threads and frees the decoded images. Later use restarts them."""
        self._feed.close()

    def _training_pixels(self) -> Tensor:
        pixels, images = self._feed.staged, self.images
        if images.augment == "none":
            return pixels
        draws = self.stack.noise.uniform(len(pixels), DRAWS_PER_IMAGE)[0]
        colours = images.augment == "crop_flip_colour"
        return augment(pixels, draws, self.backbone.size, images.crop_scale, colours)

    def _features(self, pixels: Tensor, domain_sizes: Sequence[int]) -> Tensor:
        """Maps (images, size, size, 3) to (images, features)."""
        for norm in self._norms:
            norm.sizes = domain_sizes
        pixels = pixels.to(self.stack.dtype)
        if not self._in_bfloat16:
            return self.backbone(pixels)
        # A CUDA graph cannot hold autocast's cache of converted weights.
        with torch.autocast(pixels.device.type, torch.bfloat16, cache_enabled=False):
            return self.backbone(pixels).to(pixels.dtype)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16. Emulating it is slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
