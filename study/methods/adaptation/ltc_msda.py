"""Learning to combine for multi-source domain adaptation (LtC-MSDA)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.core.errors import SettingError
from study.core.settings import Weight
from study.methods.adaptation.prototypes import PrototypeAdapter, PrototypeSettings
from study.methods.base import Batch, Stack
from study.nn.domains import Domains


class LtcMsdaSettings(PrototypeSettings):
    """Settings of `ltc_msda`, in which `alignment` weighs the global relation loss.

    Attributes:
        compactness: The weight of the local relation loss: a row's squared distance from its
            prototype.
    """

    compactness: Weight = 0.01


class LtcMsda(PrototypeAdapter):
    """LtC-MSDA classifies a row with a graph network over the class prototypes of all domains.

    Wang, Xu, Ni and Zhang, "Learning to Combine: Knowledge Aggregation for Multi-Source Domain
    Adaptation", ECCV 2020, and the authors' code.

        loss = cross-entropy of the rows and of the prototypes + entropy of confident target rows
               + alignment × Σ ‖A_ij − A_mn‖ / domains⁴ + compactness × mean ‖z − prototype‖²

    A_ij (runs, classes, classes) is the similarity of the prototypes of domains i and j. The norm
    is the root mean square. Each layer of the classifier first averages a node with the prototypes,
    weighted by their similarity.

    Unlike the paper, z has length 1 and σ suits that length. The prototypes take no messages from
    the rows, so a prediction does not depend on the other rows of its batch.
    """

    Settings = LtcMsdaSettings
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 20.0, "bandwidth": 0.25}

    def __init__(self, settings: LtcMsdaSettings, stack: Stack) -> None:
        if "classifier" in settings.own_networks:
            raise SettingError("classifier", "cannot be given. This method has a graph network.")
        super().__init__(settings, stack)
        self.compactness = stack.per_run("compactness")

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss and its terms, each (runs,)."""
        z, shape = self.encode(batch.x, batch.domains), self.stack.shape
        with torch.no_grad():
            membership = self.membership(self._convolve(z, self.prototypes.means)[0], batch)
        prototypes = self.prototypes.update(z, membership)
        terms = self.label_terms(*self._convolve(z, prototypes), batch)

        grouped = prototypes.unflatten(1, (shape.domains, shape.outputs))
        blocks = self.similarity(grouped[:, :, None], grouped[:, None]).flatten(3).flatten(1, 2)
        differences = (blocks[:, :, None] - blocks[:, None]).square().mean(3)
        relation = (differences + 1e-12).sqrt().mean((1, 2))
        spread = ((z - membership @ prototypes).square().sum(2) * membership.sum(2)).mean(1)
        loss = terms["loss"] + self.alignment * relation + self.compactness * spread
        return terms | {"global_relation": relation, "local_relation": spread, "loss": loss}

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the graph network's logits with the stored prototypes."""
        return self._convolve(self.encode(x, domains), self.prototypes.means)[0]

    def _convolve(self, z: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the rows z, and those of the prototypes."""
        between, to_rows = self.similarity(prototypes, prototypes), self.similarity(z, prototypes)
        rows, nodes = self.scale * z, self.scale * prototypes
        for i, layer in enumerate(self.classifier.layers, start=1):
            slope = self.settings.slope if i < len(self.classifier.layers) else None
            rows = layer((rows + to_rows @ nodes) / (1 + to_rows.sum(2, keepdim=True)), slope)
            nodes = layer(between @ nodes / between.sum(2, keepdim=True), slope)
        return rows, nodes
