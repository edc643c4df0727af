"""Maximum classifier discrepancy (Saito et al., 2018)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from study.methods.adaptation.adapter import Adapter, AdapterSettings
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.nn.alignment import reverse_gradient
from study.nn.domains import Domains


class Mcd(Adapter):
    """Two classifiers disagree on the target as much as they can, and the encoder undoes that.

    loss = both cross-entropies − alignment × mean |p₁ − p₂|, reversed for the encoder
    """

    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 5.0}

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.rival = networks.classifier(settings, stack, settings.latents)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.encoder(batch.x, batch.domains).chunk(2, dim=1)
        pair = (self.classifier, self.rival)
        first, second = (self.cross_entropy(head(source, batch.domains), batch) for head in pair)
        apart = discrepancy(pair, target, batch.domains)
        loss = first + second - self.weight(batch) * apart
        return {"cross_entropy": (first + second) / 2, "discrepancy": apart, "loss": loss}

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        return vote((self.classifier, self.rival), self.encoder(x, domains), domains)


def discrepancy(pair: Sequence[nn.Module], target: Tensor, domains: Domains) -> Tensor:
    reversed_target = reverse_gradient(target, 1.0)
    first, second = (head(reversed_target, domains).softmax(2) for head in pair)
    return (first - second).abs().mean((1, 2))


def vote(heads: Sequence[nn.Module], z: Tensor, domains: Domains) -> Tensor:
    """Logits of the heads' mean probabilities."""
    return torch.stack([head(z, domains).log_softmax(2) for head in heads]).logsumexp(0)
