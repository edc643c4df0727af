"""Batch normalisation for rows that belong to each domain with some probability."""

import torch
from torch import Tensor

from study.nn.domains import Domains
from study.nn.layers import BatchNorm

_MOMENTUM, _EPSILON = 0.1, 1e-5


class SoftDomains(Domains):
    """The rows of `domains`, with `weights` (runs, rows, domains) that sum to one in each row."""

    def __init__(self, domains: Domains, weights: Tensor) -> None:
        vars(self).update(vars(domains))
        self.weights = weights


class WeightedNorm(BatchNorm):
    """Normalises a row by each domain's weighted mean and variance, and averages the results.

    This is the mDA layer of Mancini et al., Boosting Domain Adaptation by Discovering Latent
    Domains (2018).
    """

    def forward(self, x: Tensor, domains: Domains) -> Tensor:
        """Normalises x (runs, rows, features). `domains` must be `SoftDomains`."""
        assert isinstance(domains, SoftDomains)
        return self._normalise_by(domains.weights, x)

    def _normalise_by(self, weights: Tensor, x: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        if self.training:
            shares = (weights / weights.sum(1, keepdim=True).clamp(min=1e-12)).mT
            mean = shares @ x
            var = (shares @ x.square() - mean.square()).clamp(min=0)
            with torch.no_grad():
                self.running_mean.copy_(self.running_mean.lerp(mean, _MOMENTUM))
                self.running_var.copy_(self.running_var.lerp(var, _MOMENTUM))
        scale = (var + _EPSILON).rsqrt()
        normalised = x * (weights @ scale) - weights @ (mean * scale)
        return normalised * self.weight[:, None] + self.bias[:, None]


class WeightedChannels(WeightedNorm):
    """The same layer in the place of an ordinary module's batch norm, for one run.

    Attributes:
        shares: The weights (rows, domains) of the next batch.
    """

    shares: Tensor

    def __init__(self, channels: int, domains: int) -> None:
        super().__init__(1, channels, domains)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Normalises x (rows, channels, ...)."""
        last = x.movedim(1, -1)
        weights = self.shares.repeat_interleave(last[0, ..., 0].numel(), dim=0)
        normalised = self._normalise_by(weights[None], last.flatten(0, -2)[None])
        return normalised.reshape(last.shape).movedim(-1, 1)
