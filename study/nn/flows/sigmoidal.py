"""The deep dense sigmoidal flow of Huang et al., Neural Autoregressive Flows (2018)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from study.nn.domains import Domains
from study.nn.flows.base import Flow
from study.nn.streams import Streams

_UNITS = 16


class Sigmoidal(Flow):
    """Two layers of 16 units for each component. It starts near the identity."""

    def __init__(self, n: int, domains: int, weights: Streams) -> None:
        super().__init__()
        sizes = ((1, _UNITS), (_UNITS, 1))
        self.layers = nn.ModuleList(_Layer((domains, n), *size, weights) for size in sizes)

    def forward(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        values, log_slopes = [], []
        for domain, h in enumerate(z.mT.unsqueeze(2).split(domains.sizes, dim=3)):
            log_slope = torch.zeros_like(h)
            for layer in self.layers:
                h, log_slope = layer(h, log_slope, domain)
            values.append(h)
            log_slopes.append(log_slope)
        return torch.cat(values, 3).squeeze(2).mT, torch.cat(log_slopes, 3).sum((1, 2))


class _Layer(nn.Module):
    """h ↦ logit(W σ(a ⊙ U h + b)), where a > 0 and the rows of U and W sum to one.

    h is (runs, n, inputs, rows), and log ∂h/∂z is carried along beside it.
    """

    def __init__(
        self, copies: tuple[int, int], inputs: int, outputs: int, weights: Streams
    ) -> None:
        super().__init__()
        self.u = nn.Parameter(0.1 * weights.normal(*copies, _UNITS, inputs))
        self.b = nn.Parameter(0.1 * weights.normal(*copies, _UNITS, 1))
        self.a = nn.Parameter(torch.full_like(self.b, math.log(math.e - 1)))
        self.w = nn.Parameter(0.1 * weights.normal(*copies, outputs, _UNITS))

    def forward(self, h: Tensor, log_slope: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        u, w = self.u[:, domain].softmax(3), self.w[:, domain].softmax(3)
        a = F.softplus(self.a[:, domain])
        inner = a * (u @ h) + self.b[:, domain]
        log_on, log_off = F.logsigmoid(inner), F.logsigmoid(-inner)
        on, off = _log_matmul(w, log_on), _log_matmul(w, log_off)
        log_slope = _log_matmul(w, log_on + log_off + a.log() + _log_matmul(u, log_slope))
        return on - off, log_slope - on - off


def _log_matmul(matrix: Tensor, logs: Tensor) -> Tensor:
    """log(matrix @ exp(logs)), without underflow where the sigmoids saturate."""
    top = logs.detach().amax(2, keepdim=True)
    return top + (matrix @ (logs - top).exp()).log()
