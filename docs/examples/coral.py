"""Deep CORAL (Sun and Saenko, 2016) as a user's own method."""

from torch import Tensor

from study.plugins import Adapter, Batch


def covariance(z: Tensor) -> Tensor:
    """(runs, rows, n) -> (runs, n, n). Nothing is summed over the runs."""
    centred = z - z.mean(1, keepdim=True)
    return centred.mT @ centred / (z.shape[1] - 1)


class Coral(Adapter):
    """loss = cross-entropy + alignment × ‖C_source − C_target‖² / 4n²"""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.encoder(batch.x, batch.domains)
        source, target = z[:, : batch.labelled], z[:, batch.labelled :]
        coral = (covariance(source) - covariance(target)).square().mean((1, 2)) / 4
        cross_entropy = self.cross_entropy(self.classifier(z, batch.domains), batch)
        return {"coral": coral, "loss": cross_entropy + self.alignment * coral}
