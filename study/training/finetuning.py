"""Puts a trainable backbone before a method, and streams images through it."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array, FineTuning
from study.datasets import pictures
from study.methods.base import Method
from study.nn.domain_norms import separate_norms
from study.nn.domains import Domains

_EVALUATED_AT_ONCE = 32
_JITTER, _GREY = 0.3, 0.1
"""How far brightness, contrast and saturation vary, and the share of images that turn grey."""


class FineTuned(nn.Module):
    """Maps image positions (1, rows, 1) to features (1, rows, features).

    If the method's `batch_norm` is `per_domain`, each domain is its own batch here too,
    and has its own running statistics.
    """

    def __init__(self, images: FineTuning, model: Method) -> None:
        super().__init__()
        self.images = images
        self.stack = model.stack
        self.backbone = deepcopy(images.backbone).train().requires_grad_(images.backbone_lr > 0)
        # Images come with their channels last, and a convolution would reorder its weights to suit.
        self.backbone.to(memory_format=torch.channels_last)
        per_domain = getattr(model.settings, "batch_norm", "") == "per_domain"
        self._norms = separate_norms(self.backbone, self.stack.shape.domains) if per_domain else []

    def forward(self, positions: Tensor, domains: Domains) -> Tensor:
        rows = positions.flatten().long().tolist()
        edges = np.cumsum([0, *domains.sizes])
        at_once = len(rows) if self.training else _EVALUATED_AT_ONCE
        features = []
        for start in range(0, len(rows), at_once):
            for norm in self._norms:
                norm.sizes = np.diff(edges.clip(start, start + at_once)).tolist()
            features.append(self._features(rows[start : start + at_once]))
        return torch.cat(features).to(self.stack.dtype)[None]

    def _features(self, positions: list[int]) -> Tensor:
        augment = self.training and self.images.augment != "none"
        draws = self.stack.noise.uniform(len(positions), 9)[0].tolist() if augment else None
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            loaded = list(threads.map(self._load, positions, draws or [None] * len(positions)))
        device = self.stack.device
        pixels = torch.from_numpy(np.stack(loaded)).to(device).to(self.stack.dtype)
        with torch.autocast(
            device.type, torch.bfloat16, self.images.mixed_precision and _has_bfloat16(device)
        ):
            return self.backbone(pixels)

    def _load(self, position: int, draws: list[float] | None) -> Array:
        content = pictures.read_unchanged(
            self.images.paths[position], self.images.digests[position]
        )
        if draws is None:
            return pictures.pixels(content, self.backbone.size)
        box = random_box(self.images.crop_scale, *draws[:4])
        colours = random_colours(*draws[5:]) if self.images.augment == "crop_flip_colour" else None
        return pictures.pixels(content, self.backbone.size, box, draws[4] < 0.5, colours)


def random_box(least: float, area: float, shape: float, across: float, down: float) -> pictures.Box:
    """A random resized crop, from four uniform draws: at least `least` of the area, 3:4 to 4:3."""
    area = least + (1 - least) * area
    ratio = min(4 / 3, 1 / area) ** (2 * shape - 1)
    width, height = min(1.0, (area * ratio) ** 0.5), min(1.0, (area / ratio) ** 0.5)
    left, top = across * (1 - width), down * (1 - height)
    return left, top, min(1.0, left + width), min(1.0, top + height)


def random_colours(bright: float, contrast: float, vivid: float, grey: float) -> pictures.Colours:
    """From four uniform draws."""
    bright, contrast, vivid = (1 + _JITTER * (2 * each - 1) for each in (bright, contrast, vivid))
    return bright, contrast, vivid * (grey >= _GREY)


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
