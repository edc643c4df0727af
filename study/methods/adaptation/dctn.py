"""The deep cocktail network (DCTN)."""

import math
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from study.core.settings import Weight
from study.methods.adaptation.adapter import Adapter, AdapterSettings
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.methods.parts.discriminators import SourceDiscriminators
from study.methods.parts.moving_means import one_hot
from study.methods.phases import MAIN, Group, Phase
from study.nn.domains import Domains


class DctnSettings(AdapterSettings):
    """Settings of `dctn`, in which `alignment` weighs the domain confusion.

    Attributes:
        pseudo_labels: The weight of the cross-entropy with the confident predictions on the target.
        confidence: The probability above which a prediction becomes a pseudo-label.
    """

    pseudo_labels: Weight = 1.0
    confidence: Annotated[float, Field(ge=0, lt=1)] = 0.9


class Dctn(Adapter):
    """DCTN has a classifier and a discriminator per source, and trusts the sources that are close.

    Xu, Chen, Zuo, Yan and Lin, "Deep Cocktail Network: Multi-source Unsupervised Domain Adaptation
    with Category Shift", CVPR 2018. A step first trains the discriminators D_j, and then the rest:

        loss = cross-entropy + alignment × confusion + pseudo_labels × cross-entropy on the target

    The confusion is the logistic loss with the label ½, for the source whose D_j has the highest
    loss. The prediction is the mean of the classifiers' probabilities, weighted by the perplexity
    −log(1 − D_j(z)) + α_j, where α_j is D_j's mean loss on its source.

    The paper pretrains, and then alternates whole epochs. Here both weights rise from 0, and the
    updates alternate within a step. The sources must share their classes. The definition is from
    memory of the paper, and was not checked against its text.
    """

    Settings = DctnSettings
    has_side_network = True
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 1.0}
    concentration: Tensor

    def __init__(self, settings: DctnSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        sources = stack.shape.sources
        self.others = nn.ModuleList(
            networks.classifier(settings, stack, settings.latents) for _ in range(sources - 1)
        )
        self.heads = [self.classifier, *self.others]
        self.discriminators = SourceDiscriminators(settings, stack, settings.latents)
        self.register_buffer("concentration", torch.full((stack.size, sources), math.log(2)))
        self.pseudo_labels = stack.per_run("pseudo_labels")

    def parameter_groups(self) -> dict[str, Group]:
        """Give the discriminators their own optimiser."""
        return {"discriminators": Group([self.discriminators])}

    def update_phases(self) -> dict[str, Phase]:
        """Update the discriminators, and then the encoder and classifiers."""
        return {"domain": Phase(self._discriminate, ["discriminators"]), MAIN: Phase(self.loss)}

    def _discriminate(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.discriminators.losses(self.encoder(batch.x, batch.domains).detach(), batch)
        self.concentration.lerp_(losses[0].detach(), 0.1)
        return {"loss": losses.mean((0, 2))}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss of the encoder and classifiers, and its terms, each (runs,)."""
        z = self.encoder(batch.x, batch.domains)
        logits = torch.stack([head(z, batch.domains) for head in self.heads])
        own = [batch.source(j).of(of_head) for j, of_head in enumerate(logits)]
        cross_entropy = self.label_loss(torch.cat(own, dim=1), batch)

        hardest = self.discriminators.losses(z, batch).sum(0).argmax(1, keepdim=True)
        confusion = self.discriminators.losses(z, batch, 0.5).mean(0).gather(1, hardest)[:, 0]

        log_p = self._vote(logits, z, batch.domains)
        self.offer_logits(log_p, batch)
        best = batch.target.of(log_p).detach().exp().max(2)
        labels = one_hot(best.indices, log_p) * (best.values > self.settings.confidence)[..., None]
        pseudo = -(labels * batch.target.of(logits.log_softmax(3).mean(0))).sum(2).mean(1)
        ramp = (5 * batch.progress).tanh()
        return {
            "cross_entropy": cross_entropy,
            "confusion": confusion,
            "pseudo_label_loss": pseudo,
            "loss": cross_entropy
            + ramp * (self.alignment * confusion + self.pseudo_labels * pseudo),
        }

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the log of the classifiers' weighted mean probabilities."""
        z = self.encoder(x, domains)
        return self._vote(torch.stack([head(z, domains) for head in self.heads]), z, domains)

    def _vote(self, logits: Tensor, z: Tensor, domains: Domains) -> Tensor:
        with torch.no_grad():
            scores = torch.stack([network(z, domains) for network in self.discriminators])
            perplexity = F.softplus(scores) + self.concentration.T[..., None, None]
        return (logits.log_softmax(3) + (perplexity / perplexity.sum(0)).log()).logsumexp(0)
