"""Deep correlation alignment (CORAL)."""

from typing import Any, ClassVar

from torch import Tensor

from study.methods.adaptation.adapter import Adapter, features_and_logits
from study.methods.base import Batch


class Coral(Adapter):
    """Deep CORAL gives the features of sources and target the same covariance.

    Sun and Saenko, "Deep CORAL: Correlation Alignment for Deep Domain Adaptation", ECCV Workshops
    2016.

        loss = cross-entropy + alignment × ‖C_s − C_t‖² / (4 d²)

    C_s and C_t are the covariances (runs, d, d) of the pooled sources' z and of the target's z.
    The paper aligns the logits, and this aligns the layer before the classifier.

    The definition is from memory of the paper, and was not checked against its text.
    """

    needs_classes = False
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 1.0}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the cross-entropy and the covariances' distance, each (runs,)."""
        z, logits = features_and_logits(self, batch)
        label_loss = self.label_loss(logits, batch)
        difference = _covariance(batch.sources.of(z)) - _covariance(batch.target.of(z))
        distance = difference.square().mean((1, 2)) / 4
        loss = label_loss + self.alignment * distance
        return {self.label_term: label_loss, "covariance_distance": distance, "loss": loss}


def _covariance(z: Tensor) -> Tensor:
    centred = z - z.mean(1, keepdim=True)
    return centred.mT @ centred / (z.shape[1] - 1)
