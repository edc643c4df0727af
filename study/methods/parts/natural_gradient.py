"""Turns the gradients of single rows into a natural gradient step."""

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_THINNING = 4
"""One row in this many enters the Fisher matrix, which is the costliest part of a step."""
_MAX_LENGTH = 0.8
_ROUNDING = 1e-5
"""This share of the diagonal is added to it, so that rounding leaves the matrix definite."""


class NaturalGradient(nn.Module):
    """Computes (F + damping × I)⁻¹ g, where F is a moving average of the empirical Fisher matrix.

    Amari, "Natural Gradient Works Efficiently in Learning", Neural Computation 1998. A step is
    shortened if its length √(gᵀ F⁻¹ g) is above 0.8. One batch's F alone would hide that batch's
    outliers from the step, which makes training unstable.
    """

    fisher: Tensor

    def __init__(self, runs: int, parameters: int) -> None:
        super().__init__()
        self.register_buffer("fisher", torch.zeros(runs, parameters, parameters))

    @torch.no_grad()
    def forward(
        self, gradients: Tensor, shared: Tensor, damping: Tensor, counter: Tensor
    ) -> Tensor:
        """Map each row's gradient (runs, parameters, rows) to the direction (runs, parameters).

        `shared` is a gradient that belongs to no row, such as a penalty's. It enters g, and not F.
        """
        some = gradients[:, :, ::_THINNING].contiguous()
        share = torch.where(counter > 0, some.new_full((), 1 - _MOMENTUM), 1)
        self.fisher.lerp_(some @ some.mT / some.shape[2], share)
        damped = self.fisher.to(torch.float64, copy=True)
        damped.diagonal(dim1=1, dim2=2).mul_(1 + _ROUNDING).add_(damping[:, None])
        factor, failure = torch.linalg.cholesky_ex(damped)
        mean = (gradients.mean(2) + shared)[..., None].double()
        whitened = torch.linalg.solve_triangular(factor, mean, upper=False)
        direction = torch.linalg.solve_triangular(factor.mT, whitened, upper=True)[..., 0]
        direction = direction * (_MAX_LENGTH / whitened.norm(dim=1)).clamp(max=1)
        return torch.where(failure[:, None] == 0, direction, 0).to(gradients.dtype)
