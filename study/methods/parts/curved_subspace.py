"""Finds coordinates on the curved surface near which the rows lie, with a small autoencoder."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from study.core.data import Array
from study.core.heartbeat import beat
from study.methods.parts.subspace import Subspace

_WIDTH, _BATCH, _LR, _AXES_PER_LATENT = 128, 128, 5e-3, 8
_SPREAD = 3.0
"""The spread of the autoencoder's largest input."""


class CurvedSubspace(nn.Module):
    """Like `Subspace`, but an autoencoder reduces the leading principal components to a few.

    It is fitted before training, on the CPU, and knows neither domains nor labels.
    """

    noise: Tensor

    def __init__(self, seeds: Sequence[int], features: int, components: int, steps: int) -> None:
        super().__init__()
        runs, axes = len(seeds), min(features, _AXES_PER_LATENT * components)
        self._seeds, self._steps = seeds, steps
        self.flat, self.codes = (
            Subspace(runs, features, axes),
            Subspace(runs, components, components),
        )
        self.down, self.up = _Network(runs, axes, components), _Network(runs, components, axes)
        self.register_buffer("noise", torch.ones(runs, 1))
        self._last: tuple[int, Array, list[Tensor]] | None = None

    def fit(self, run: int, x: Array) -> None:
        """Fit one run's surface to x (rows, features). The restarts of a run share it."""
        self.flat.fit(run, x)
        rows = torch.tensor(x, dtype=torch.float32)
        if not rows.isfinite().all():
            return  # The run then diverges, and the other runs continue.
        mean, axes, unit = (
            v[run].cpu().float() for v in (self.flat.mean, self.flat.axes, self._unit())
        )
        inputs, last = (rows - mean) @ axes / unit, self._last
        is_restart = last and last[0] == self._seeds[run] and np.array_equal(last[1], x)
        weights = last[2] if last and is_restart else self._trained(inputs, self._seeds[run])
        self._last = self._seeds[run], x, weights
        for buffer, values in zip([*self.down.buffers(), *self.up.buffers()], weights, strict=True):
            buffer[run] = values
        codes = _apply(weights[: len(weights) // 2], inputs)
        self.codes.fit(run, codes.numpy())
        errors = rows - mean - (_apply(weights[len(weights) // 2 :], codes) * unit) @ axes.T
        self.noise[run] = errors.square().sum(1).mean() / max(1, x.shape[1] - codes.shape[1])

    def forward(self, x: Tensor) -> Tensor:
        """Map x (runs, rows, features) to whitened coordinates (runs, rows, components)."""
        return self.codes.forward(self.down((x - self.flat.mean) @ self.flat.axes / self._unit()))

    def inverse(self, components: Tensor) -> Tensor:
        """Map coordinates to the x on the surface that has them."""
        return self._lifted(components) @ self.flat.axes.mT + self.flat.mean

    def log_density_of_rest(self, x: Tensor) -> Tensor:
        """Return log p(x) − log p(coordinates), (runs, rows), with Gaussian noise beside it."""
        h = self.forward(x)
        steps = 0.01 * torch.eye(h.shape[2], dtype=h.dtype, device=h.device)
        tangents = torch.stack([self._lifted(h + s) - self._lifted(h - s) for s in steps], 2) / 0.02
        log_volume = torch.linalg.slogdet((tangents @ tangents.mT).double())[1].to(h.dtype) / 2
        errors, others = (x - self.inverse(h)).square().sum(2), x.shape[2] - h.shape[2]
        return -(errors / self.noise + others * (2 * math.pi * self.noise).log()) / 2 - log_volume

    def _unit(self) -> Tensor:
        return self.flat.spreads.amax(2, keepdim=True) / _SPREAD

    def _lifted(self, components: Tensor) -> Tensor:
        lifted: Tensor = self.up(self.codes.inverse(components))
        return lifted * self._unit()

    @torch.enable_grad()
    def _trained(self, inputs: Tensor, seed: int) -> list[Tensor]:
        """Return the weights and biases of both networks that reconstruct `inputs` best."""
        random, weights = torch.Generator().manual_seed(seed), []
        buffers = [*self.down.buffers(), *self.up.buffers()]
        for weight, bias in zip(buffers[::2], buffers[1::2], strict=True):
            for shape in (weight.shape[1:], bias.shape[1:]):
                draws = 2 * torch.rand(shape, generator=random, dtype=torch.float32) - 1
                weights.append((draws / weight.shape[1] ** 0.5).requires_grad_())
        optimizer, half = torch.optim.Adam(weights, _LR, fused=True), len(weights) // 2
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self._steps)
        for _ in range(self._steps):
            batch = inputs[torch.randint(len(inputs), (_BATCH,), generator=random)]
            errors = _apply(weights[half:], _apply(weights[:half], batch)) - batch
            optimizer.zero_grad()
            errors.square().sum(1).mean().backward()
            optimizer.step()
            schedule.step()
            beat()
        return [weight.detach() for weight in weights]


class _Network(nn.Module):
    """An MLP for each run. Its weights are buffers, since the method's steps leave them alone."""

    def __init__(self, runs: int, inputs: int, outputs: int) -> None:
        super().__init__()
        for i, sizes in enumerate(pairwise((inputs, _WIDTH, _WIDTH, outputs))):
            self.register_buffer(f"weight_{i}", torch.zeros(runs, *sizes))
            self.register_buffer(f"bias_{i}", torch.zeros(runs, 1, sizes[1]))

    def forward(self, x: Tensor) -> Tensor:
        return _apply(list(self.buffers()), x)


def _apply(weights: Sequence[Tensor], x: Tensor) -> Tensor:
    for layer, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = (F.silu(x) if layer else x) @ weight + bias
    return x
