"""Maximum classifier discrepancy (MCD)."""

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
    """MCD trains two classifiers to disagree on the target, and the encoder to make them agree.

    Saito, Watanabe, Ushiku and Harada, "Maximum Classifier Discrepancy for Unsupervised Domain
    Adaptation", CVPR 2018.

        loss = both cross-entropies − alignment × mean |p₁ − p₂|

    p₁ and p₂ are the classifiers' probabilities on the target, (runs, target rows, classes). The
    encoder receives the gradient of the last term with its sign reversed.

    Unlike the paper, this pools several sources, and makes one update instead of three in turn.
    """

    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 5.0}

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.rival = networks.classifier(settings, stack, settings.latents)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the mean cross-entropy and the discrepancy, each (runs,)."""
        source, target = self.encoder(batch.x, batch.domains).chunk(2, dim=1)
        pair = (self.classifier, self.rival)
        first, second = (self.cross_entropy(head(source, batch.domains), batch) for head in pair)
        disagreement = discrepancy(pair, target, batch.domains)
        loss = first + second - self.weight(batch) * disagreement
        return {"cross_entropy": (first + second) / 2, "discrepancy": disagreement, "loss": loss}

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return logits for the mean of the two classifiers' probabilities."""
        return vote((self.classifier, self.rival), self.encoder(x, domains), domains)


def discrepancy(pair: Sequence[nn.Module], target: Tensor, domains: Domains) -> Tensor:
    """Return mean |p₁ − p₂| (runs,) of two classifiers, reversing the gradient to `target`."""
    reversed_target = reverse_gradient(target, 1.0)
    first, second = (head(reversed_target, domains).softmax(2) for head in pair)
    return (first - second).abs().mean((1, 2))


def vote(heads: Sequence[nn.Module], z: Tensor, domains: Domains) -> Tensor:
    """Return logits (runs, rows, classes) whose softmax is the mean of the heads' probabilities."""
    return torch.stack([head(z, domains).log_softmax(2) for head in heads]).logsumexp(0)
