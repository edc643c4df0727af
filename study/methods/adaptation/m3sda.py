"""Moment matching for multi-source domain adaptation (M³SDA), in its β variant."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from study.core.settings import Weight
from study.methods.adaptation.adapter import Adapter, AdapterSettings
from study.methods.adaptation.mcd import discrepancy, vote
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.nn.alignment import moment_distance
from study.nn.domains import Domains


class M3sdaSettings(AdapterSettings):
    """Settings of `m3sda`, in which `alignment` weighs the classifiers' discrepancy.

    Attributes:
        moments: The weight of the distance between the first two moments of the domains' features.
    """

    moments: Weight


class M3sda(Adapter):
    """M³SDA-β matches the domains' moments, and trains two MCD classifiers for each source.

    Peng et al., "Moment Matching for Multi-Source Domain Adaptation", ICCV 2019.

        loss = both cross-entropies + moments × moment distance − alignment × discrepancy

    The discrepancy is that of `Mcd`, averaged over the pairs of classifiers. Each domain's features
    are (runs, rows, latents), and each classifier's logits are (runs, rows, classes).

    Unlike the paper, this makes one update with a reversed gradient instead of three in turn, and
    predicts with an unweighted mean of the classifiers.
    """

    Settings = M3sdaSettings
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 0.3, "moments": 0.001}

    def __init__(self, settings: M3sdaSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        others = range(2 * stack.shape.sources - 1)
        self.others = nn.ModuleList(
            networks.classifier(settings, stack, settings.latents) for _ in others
        )
        self.heads = [self.classifier, *self.others]
        self.moments = stack.per_run("moments")

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, cross-entropy, moment distance and discrepancy, each (runs,)."""
        domains = batch.domains
        *sources, target = self.encoder(batch.x, domains).split(domains.sizes, dim=1)
        head_sets = self.heads[0::2], self.heads[1::2]
        first, second = (
            self.cross_entropy(
                torch.cat([head(z, domains) for head, z in zip(heads, sources, strict=True)], 1),
                batch,
            )
            for heads in head_sets
        )
        pairs = zip(*head_sets, strict=True)
        mean_discrepancy = torch.stack([discrepancy(pair, target, domains) for pair in pairs]).mean(
            0
        )
        distance = moment_distance(sources, target)
        return {
            "cross_entropy": (first + second) / 2,
            "moment_distance": distance,
            "discrepancy": mean_discrepancy,
            "loss": first
            + second
            + self.moments * distance
            - self.weight(batch) * mean_discrepancy,
        }

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return logits for the mean of all classifiers' probabilities."""
        return vote(self.heads, self.encoder(x, domains), domains)
