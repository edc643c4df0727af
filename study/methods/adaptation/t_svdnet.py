"""T-SVDNet, which gives the prototypes' similarities in all domains a low tensor rank."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from study.methods.adaptation.prototypes import PrototypeAdapter, PrototypeSettings
from study.methods.base import Batch, Stack, row_losses
from study.methods.parts import networks
from study.nn.alignment import nuclear_norm
from study.nn.domains import Domains


class TSvdnetSettings(PrototypeSettings):
    """Settings of `t_svdnet`, in which `alignment` weighs the tensor nuclear norm.

    Attributes:
        uncertainty: Whether a source row counts less if its predicted variance is high.
    """

    uncertainty: bool = True


class TSvdnet(PrototypeAdapter):
    """T-SVDNet makes the classes relate to each other in the same way in every domain.

    Li, Jia, He, Chen and Hu, "T-SVDNet: Exploring High-Order Prototypical Correlations for
    Multi-Source Domain Adaptation", ICCV 2021, and the authors' code.

        loss = mean (cross-entropy / σ² + log σ) + cross-entropy of the prototypes
               + entropy of confident target rows + alignment × ‖G‖⊛

    G (runs, classes, domains, classes) is the similarity of each domain's prototypes. ‖G‖⊛ is the
    mean nuclear norm of its slices, after a Fourier transform along the last dimension. A linear
    layer on z predicts each row's σ.

    The paper shrinks the singular values of a copy of G, and pulls G towards it. This descends the
    norm itself. z has length 1, and log σ² is kept between −1 and 1.
    """

    Settings = TSvdnetSettings
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 0.1}

    def __init__(self, settings: TSvdnetSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        if settings.uncertainty:
            self.variance = networks.mlp([settings.latents, 1], settings, stack)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss and its terms, each (runs,)."""
        z, domains = self.encode(batch.x, batch.domains), batch.domains
        logits = self.classifier(self.scale * z, domains)
        prototypes = self.prototypes.update(z, self.membership(logits.detach(), batch))
        terms = self.label_terms(logits, self.classifier(self.scale * prototypes, domains), batch)
        grouped = prototypes.unflatten(1, (-1, logits.shape[2]))
        rank = _tensor_nuclear_norm(self.similarity(grouped, grouped).transpose(1, 2))
        loss = terms["loss"] + self.alignment * rank
        if self.settings.uncertainty:
            log_var = self.variance(batch.sources.of(z), domains)[..., 0].tanh()
            weighted = row_losses(self, logits, batch) * (-log_var).exp() + log_var / 2
            loss = loss - terms["cross_entropy"] + weighted.mean(1)
        return terms | {"tensor_norm": rank, "loss": loss}

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the classifier's logits, (runs, rows, classes)."""
        return self.classifier(self.scale * self.encode(x, domains), domains)


def _tensor_nuclear_norm(tensor: Tensor) -> Tensor:
    """Return the tensor nuclear norm: (runs, a, b, n) -> (runs,)."""
    n = tensor.shape[3]
    index = torch.arange(n, device=tensor.device, dtype=tensor.dtype)
    angles = index[:, None] * index * (2 * math.pi / n)
    real, imaginary = ((tensor @ wave).movedim(3, 1) for wave in (angles.cos(), angles.sin()))
    # This real matrix has each singular value of the complex slice twice.
    slices = torch.cat([torch.cat([real, -imaginary], 3), torch.cat([imaginary, real], 3)], 2)
    return nuclear_norm(slices).mean(1) / 2
