"""Linear maps fitted to data, kept as tensors so that they are stored with the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array


@dataclass(frozen=True)
class Affine:
    """The map x ↦ x Wᵀ + b for several runs.

    Attributes:
        weight: W, (runs, outputs, inputs).
        bias: b, (runs, 1, outputs).
    """

    weight: Tensor
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.to(self.weight.dtype), self.weight.mT)

    @classmethod
    def centred(cls, mean: Tensor, weight: Tensor) -> "Affine":
        """Return the map x ↦ (x − mean) Wᵀ, for a mean of shape (runs, 1, inputs)."""
        return cls(weight, -mean @ weight.mT)


class FittedMap(nn.Module):
    """A linear layer for each run, whose weights are assigned instead of trained."""

    weight: Tensor
    bias: Tensor

    def __init__(self, runs: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(runs, outputs, inputs))
        self.register_buffer("bias", torch.zeros(runs, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Map x (runs, rows, inputs) to x Wᵀ + b, (runs, rows, outputs)."""
        return torch.baddbmm(self.bias, x, self.weight.mT)

    def assign(self, runs: Sequence[int], fitted: Affine) -> None:
        """Set the maps of these runs, in place."""
        index = torch.tensor(runs, device=self.weight.device)
        self.weight.index_copy_(0, index, fitted.weight.to(self.weight))
        self.bias.index_copy_(0, index, fitted.bias.to(self.bias))

    def copy(self, run: int, transform: Callable[[Array], Array]) -> None:
        """Set one run's map to an affine function. Any outputs that the function lacks are 0."""
        inputs = self.weight.shape[2]
        values = torch.from_numpy(transform(np.eye(inputs + 1, inputs)))
        values = nn.functional.pad(values, (0, self.weight.shape[1] - values.shape[1]))
        self.bias[run] = values[-1]
        self.weight[run] = (values[:-1] - values[-1]).T


class Whitening(nn.Module):
    """Centres and decorrelates values, and scales them to a mean variance of one.

    `do` applies the transform, and `undo` is its inverse. `ridge` times the mean variance is added
    to every variance, so that noise is not amplified.
    """

    def __init__(self, runs: int, features: int, ridge: float) -> None:
        super().__init__()
        self.ridge = ridge
        self.do = FittedMap(runs, features, features)
        self.undo = FittedMap(runs, features, features)

    def fit(self, run: int, values: Array) -> None:
        """Fit one run's transform to values of shape (rows, features)."""
        if not np.isfinite(values).all() or not np.ptp(values, axis=0).any():
            return  # The run then diverges or learns nothing, and the other runs continue.
        mean = values.mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(values, rowvar=False)))
        regularised = variances + self.ridge * variances.mean()
        scales = np.sqrt(regularised * np.mean(variances / regularised))
        self.do.copy(run, lambda x: (x - mean) @ axes / scales)
        self.undo.copy(run, lambda x: (x * scales) @ axes.T + mean)
