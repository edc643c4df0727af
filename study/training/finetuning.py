"""Puts a trainable backbone before a method, and streams images through it."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from study.core.data import Array, FineTuning
from study.datasets import pictures
from study.methods.base import Method
from study.nn.domains import Domains

_EVALUATED_AT_ONCE = 32


class FineTuned(nn.Module):
    """Maps image positions (1, rows, 1) to features (1, rows, features).

    If the method's `batch_norm` is `per_domain`, each domain is its own batch here too,
    and has its own running statistics.
    """

    def __init__(self, images: FineTuning, model: Method) -> None:
        super().__init__()
        stack, per_domain = model.stack, getattr(model.settings, "batch_norm", "") == "per_domain"
        self.images = images
        self.stack = stack
        self.backbone = deepcopy(images.backbone).train().requires_grad_(images.backbone_lr > 0)
        self._names = [name for name, _ in self.backbone.named_buffers()]
        self.statistics = nn.ModuleList()
        for _ in range(stack.shape.domains * per_domain):
            self.statistics.append(own := nn.Module())
            for i, values in enumerate(self.backbone.buffers()):
                own.register_buffer(str(i), values.clone())

    def forward(self, positions: Tensor, domains: Domains) -> Tensor:
        parts = (
            positions.flatten()
            .long()
            .cpu()
            .split(domains.sizes if self.statistics else positions.numel())
        )
        features = [
            self._features(batch.tolist(), domain)
            for domain, part in enumerate(parts)
            if len(part)
            for batch in part.split(len(part) if self.training else _EVALUATED_AT_ONCE)
        ]
        return torch.cat(features).to(self.stack.dtype)[None]

    def _features(self, positions: list[int], domain: int) -> Tensor:
        augment = self.training and self.images.augment == "crop_flip"
        draws = self.stack.noise.uniform(len(positions), 5)[0].tolist() if augment else None
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            loaded = list(threads.map(self._load, positions, draws or [None] * len(positions)))
        device = self.stack.device
        pixels = torch.from_numpy(np.stack(loaded)).to(device).to(self.stack.dtype)
        buffers = self.statistics[domain].buffers() if self.statistics else ()
        with torch.autocast(
            device.type, torch.bfloat16, self.images.mixed_precision and _has_bfloat16(device)
        ):
            return functional_call(
                self.backbone, dict(zip(self._names, buffers, strict=False)), (pixels,)
            )

    def _load(self, position: int, draws: list[float] | None) -> Array:
        content = pictures.read_unchanged(
            self.images.paths[position], self.images.digests[position]
        )
        if draws is None:
            return pictures.pixels(content, self.backbone.size)
        box = random_box(self.images.crop_scale, *draws[:4])
        return pictures.pixels(content, self.backbone.size, box, flip=draws[4] < 0.5)


def random_box(least: float, area: float, shape: float, across: float, down: float) -> pictures.Box:
    """A random resized crop, from four uniform draws: at least `least` of the area, 3:4 to 4:3."""
    area = least + (1 - least) * area
    ratio = min(4 / 3, 1 / area) ** (2 * shape - 1)
    width, height = min(1.0, (area * ratio) ** 0.5), min(1.0, (area / ratio) ** 0.5)
    left, top = across * (1 - width), down * (1 - height)
    return left, top, min(1.0, left + width), min(1.0, top + height)


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
