"""Moment matching for multi-source domain adaptation (Peng et al., 2019), in its β form."""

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
    """`moments` weighs the moment distance, and `alignment` the classifiers' discrepancy."""

    moments: Weight


class M3sda(Adapter):
    """Each source has a pair of classifiers, which play MCD's game on the target.

    loss = cross-entropies + moments × moment distance − alignment × discrepancy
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
        domains = batch.domains
        *sources, target = self.encoder(batch.x, domains).split(domains.sizes, dim=1)
        sides = self.heads[0::2], self.heads[1::2]
        first, second = (
            self.cross_entropy(
                torch.cat([f(z, domains) for f, z in zip(side, sources, strict=True)], 1), batch
            )
            for side in sides
        )
        pairs = zip(*sides, strict=True)
        apart = torch.stack([discrepancy(pair, target, domains) for pair in pairs]).mean(0)
        distance = moment_distance(sources, target)
        return {
            "cross_entropy": (first + second) / 2,
            "moment_distance": distance,
            "discrepancy": apart,
            "loss": first + second + self.moments * distance - self.weight(batch) * apart,
        }

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        return vote(self.heads, self.encoder(x, domains), domains)
