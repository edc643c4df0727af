"""Defines an invertible network with an exact log-determinant."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from study.nn.determinants import log_abs_det
from study.nn.streams import Streams


@dataclass(frozen=True)
class Trace:
    """A pass through an `InvertibleMLP`, from which each row's own gradient can be found.

    Attributes:
        z: The outputs, (runs, rows, n).
        log_det: log |det ∂z/∂x|, (runs, rows).
        row_parameters: Each layer's bias, then each one's bend, and then each one's log smoothness,
            all repeated for every row as (runs, n, rows).
        inputs: Each linear layer's input, (runs, n, rows).
        weight: The linear layers' weights, (runs, layers, n, n).
    """

    z: Tensor
    log_det: Tensor
    row_parameters: list[Tensor]
    inputs: list[Tensor]
    weight: Tensor

    def row_gradients(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Returns each row's gradient as parts (runs, values, rows), in the parameters' order.

        `gradients` are those by `row_parameters` of a loss that contains −`log_det` once.
        """
        with torch.no_grad():
            of_outputs = torch.stack(list(gradients[: len(self.inputs)]), dim=1)[:, :, :, None]
            of_log_det = -torch.linalg.inv_ex(self.weight).inverse.mT[..., None]
            of_weight = torch.addcmul(
                of_log_det, of_outputs, torch.stack(self.inputs, 1)[:, :, None]
            )
        return [of_weight.flatten(1, 3), *gradients]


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

    def inverse(self, z: Tensor, min_smoothness: Tensor | float = 0.0) -> Tensor:
        """Maps z (runs, rows, n) back to x. `min_smoothness` is that of `trace`."""
        h, bends = z.mT, self.bend.tanh()
        for layer in reversed(range(self.weight.shape[1])):
            h = torch.linalg.solve_ex(self.weight[:, layer], h - self.bias[:, layer]).result
            if layer:
                a, log_s = bends[:, layer - 1], self.log_smoothness[:, layer - 1]
                square = (2 * log_s).exp() + min_smoothness**2
                h = (h - a * (h * h + square * (1 - a * a)).sqrt()) / (1 - a * a)
        return h.mT

    def trace(self, x: Tensor, min_smoothness: Tensor) -> Trace:
        """Computes `forward` for per-row gradients, with `min_smoothness`² added to each s²."""
        biases, bends, log_smoothnesses = (
            [layer.expand(-1, -1, x.shape[1]) for layer in values.unbind(1)]
            for values in (self.bias, self.bend, self.log_smoothness)
        )
        weights, inputs = self.weight.unbind(1), [x.mT]
        h = torch.baddbmm(biases[0], weights[0], x.mT)
        log_slope = torch.zeros_like(h)
        for layer, (bend, log_s) in enumerate(zip(bends, log_smoothnesses, strict=True), start=1):
            a, root = bend.tanh(), (h * h + (2 * log_s).exp() + min_smoothness.square()).sqrt()
            log_slope = log_slope + torch.log1p(a * h / root)
            inputs.append(torch.addcmul(h, a, root))
            h = torch.baddbmm(biases[layer], weights[layer], inputs[-1])
        log_det = log_slope.sum(1) + log_abs_det(self.weight).sum(1, keepdim=True)
        return Trace(h.mT, log_det, [*biases, *bends, *log_smoothnesses], inputs, self.weight)
