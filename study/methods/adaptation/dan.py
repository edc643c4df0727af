"""The Deep Adaptation Network (DAN)."""

from torch import Tensor

from study.methods.adaptation.adapter import Adapter, features_and_logits
from study.methods.base import Batch
from study.nn.alignment import mmd


class Dan(Adapter):
    """DAN aligns source and target features by their maximum mean discrepancy (MMD).

    Long, Cao, Wang and Jordan, "Learning Transferable Features with Deep Adaptation Networks", ICML
    2015.

        loss = cross-entropy + alignment × MMD²(z of the pooled sources, z of the target)

    z is (runs, rows, latents), with the sources in the first half of the rows.

    Unlike the paper, this aligns one layer only, gives its five Gaussian kernels fixed weights, and
    estimates MMD² from all pairs of rows.
    """

    needs_classes = False

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the cross-entropy and MMD², each of shape (runs,)."""
        z, logits = features_and_logits(self, batch)
        cross_entropy = self.cross_entropy(logits, batch)
        discrepancy = mmd(*z.chunk(2, dim=1))
        loss = cross_entropy + self.weight(batch) * discrepancy
        return {self.label_term: cross_entropy, "mmd": discrepancy, "loss": loss}
