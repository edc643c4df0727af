"""Defines an invertible network with an exact log-determinant."""

import torch
from torch import Tensor, nn

from study.nn.determinants import log_abs_det
from study.nn.streams import Streams


class InvertibleMLP(nn.Module):
    """An MLP of square linear layers, with h ↦ h + a √(h² + s²) after all but the last.

    Each unit learns its bend a in (−1, 1) and its smoothness s. The network starts as a random
    rotation. The activation is smooth because the position of a sharp kink, as in a leaky ReLU,
    gets no gradient from the log-determinant.
    """

    def __init__(self, n: int, depth: int, weights: Streams) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.linalg.qr(weights.normal(depth + 1, n, n))[0].contiguous())
        self.bias = nn.Parameter(torch.zeros(weights.runs, depth + 1, n, 1))
        self.bend = nn.Parameter(torch.zeros(weights.runs, depth, n, 1))
        self.log_smoothness = nn.Parameter(torch.zeros(weights.runs, depth, n, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Maps x (runs, rows, n) to z of the same shape and log |det ∂z/∂x| (runs, rows)."""
        weights, biases = self.weight.unbind(1), self.bias.unbind(1)
        bends, squares = self.bend.tanh().unbind(1), (2 * self.log_smoothness).exp().unbind(1)
        h = torch.baddbmm(biases[0], weights[0], x.mT)
        log_slope = torch.zeros_like(h)
        for weight, bias, bend, square in zip(weights[1:], biases[1:], bends, squares, strict=True):
            root = torch.addcmul(square, h, h).sqrt()
            log_slope = log_slope + torch.log1p(bend * h / root)
            h = torch.baddbmm(bias, weight, torch.addcmul(h, bend, root))
        linear = log_abs_det(self.weight).sum(1, keepdim=True)
        return h.mT, log_slope.sum(1) + linear
