"""DAN (Long et al., 2015)."""

from torch import Tensor

from study.methods.adaptation.adapter import Adapter
from study.methods.base import Batch
from study.nn.alignment import mmd


class Dan(Adapter):
    """loss = cross-entropy + alignment × MMD²(the pooled sources' features, the target's)"""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.encoder(batch.x, batch.domains)
        logits = self.classifier(z, batch.domains)
        self.offer_logits(logits, batch)
        cross_entropy = self.cross_entropy(logits, batch)
        discrepancy = mmd(*z.chunk(2, dim=1))
        loss = cross_entropy + self.weight(batch) * discrepancy
        return {"cross_entropy": cross_entropy, "mmd": discrepancy, "loss": loss}
