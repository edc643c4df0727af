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
        weights, mean, var = domains.weights, self.running_mean, self.running_var
        if self.training:
            shares = (weights / weights.sum(1, keepdim=True).clamp(min=1e-12)).mT
            mean = shares @ x
            var = (shares @ x.square() - mean.square()).clamp(min=0)
            with torch.no_grad():
                self.running_mean.lerp_(mean, _MOMENTUM)
                self.running_var.lerp_(var, _MOMENTUM)
        scale = (var + _EPSILON).rsqrt()
        normalised = x * (weights @ scale) - weights @ (mean * scale)
        return normalised * self.weight[:, None] + self.bias[:, None]
