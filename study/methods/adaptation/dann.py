"""DANN (Ganin et al., 2016), and DANN with batch spectral penalisation (Chen et al., 2019)."""

from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional as F

from study.core.settings import Weight
from study.methods.adaptation.adapter import Adapter, AdapterSettings
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.nn.alignment import reverse_gradient, top_singular_square


class Dann(Adapter):
    """A discriminator tells the pooled sources from the target, and the encoder works against it.

    loss = cross-entropy + the discriminator's loss, whose gradient the encoder gets reversed
    """

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.discriminator = networks.mlp([settings.latents, settings.width, 1], settings, stack)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.terms(self.encoder(batch.x, batch.domains), batch)

    def terms(self, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        logits = self.classifier(z, batch.domains)
        self.offer_logits(logits, batch)
        cross_entropy = self.cross_entropy(logits, batch)
        reversed_z = reverse_gradient(z, self.weight(batch)[:, None, None])
        source, target = self.discriminator(reversed_z, batch.domains).chunk(2, dim=1)
        domain = (F.softplus(-source) + F.softplus(target)).mean((1, 2)) / 2
        return {"cross_entropy": cross_entropy, "domain": domain, "loss": cross_entropy + domain}


class DannBspSettings(AdapterSettings):
    spectral: Weight


class DannBsp(Dann):
    """loss = DANN's + spectral × (σ₁² of the sources' features + σ₁² of the target's)"""

    Settings = DannBspSettings
    own_defaults: ClassVar[dict[str, Any]] = Dann.own_defaults | {"spectral": 1e-4}

    def __init__(self, settings: DannBspSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.spectral = stack.per_run("spectral")

    def terms(self, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        terms = super().terms(z, batch)
        source, target = z.chunk(2, dim=1)
        penalty = top_singular_square(source) + top_singular_square(target)
        return terms | {"spectrum": penalty, "loss": terms["loss"] + self.spectral * penalty}
