"""The multi-source information-regularised adaptation network (MIAN)."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from study.core.settings import Weight
from study.methods.adaptation.adapter import Adapter, AdapterSettings, features_and_logits
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.nn.alignment import reverse_gradient, top_singular_square


class MianSettings(AdapterSettings):
    """Settings of `mian`, in which `alignment` is the paper's β.

    Attributes:
        spectral: The paper's γ at the first step. It weighs the largest singular value of each
            domain's features, and falls to 0 as `alignment` rises. Above 0 the method is MIAN-γ.
    """

    spectral: Weight


class Mian(Adapter):
    """MIAN removes the information about the domain from z, with one discriminator for all domains.

    Park and Lee, "Information-Theoretic Regularization for Multi-Source Domain Adaptation", ICCV
    2021, and the authors' code.

        loss = cross-entropy + domain loss + spectral × (1 − r) × Σ_u σ₁²(z of domain u)

    The discriminator's logits are (runs, rows, domains), and each tells one domain from the rest.
    The domain loss sums their logistic losses, and averages over the domains. The encoder gets its
    gradient times −alignment × r, where r = tanh(5 × progress).

    The authors alternate the two updates. Here they are one, with a reversed gradient.
    """

    Settings = MianSettings
    needs_classes = False
    has_side_network = True
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 0.2, "spectral": 1e-4}

    def __init__(self, settings: MianSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        sizes = [settings.latents, settings.width, stack.shape.domains]
        self.discriminator = networks.mlp(sizes, settings, stack)
        self.spectral = stack.per_run("spectral")

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, cross-entropy, domain loss and spectral penalty, each (runs,)."""
        z, logits = features_and_logits(self, batch)
        label_loss, domains = self.label_loss(logits, batch), batch.domains
        scores = self.discriminator(reverse_gradient(z, self.weight(batch)[:, None, None]), domains)
        domain = domains.means((F.softplus(scores) - domains.one_hot.T * scores).sum(2)).mean(1)
        parts = z.split(domains.sizes, dim=1)
        spectrum = torch.stack([top_singular_square(part) for part in parts]).sum(0)
        gamma = self.spectral * (1 - (5 * batch.progress).tanh())
        loss = label_loss + domain + gamma * spectrum
        return {self.label_term: label_loss, "domain": domain, "spectrum": spectrum, "loss": loss}
