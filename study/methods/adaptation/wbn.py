"""Weighted batch normalisation (WBN), which discovers latent domains among the sources."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from study.core.settings import Weight
from study.methods.adaptation.adapter import Adapter, AdapterSettings
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.methods.parts.own_networks import OwnNetwork
from study.nn.domains import Domains
from study.nn.losses import entropy
from study.nn.weighted_norm import SoftDomains, WeightedNorm


class WbnSettings(AdapterSettings):
    """Settings of `wbn`, in which `alignment` weighs the entropy of the target's predictions.

    Attributes:
        domain_labels: The weight of the cross-entropy between a source row's predicted and known
            domain. With 0, the method has to discover the domains.
        domain_entropy: The weight of the entropy of the predicted domains.
    """

    domain_labels: Weight = 0.5
    domain_entropy: Weight = 0.1


class Wbn(Adapter):
    """WBN predicts each source row's domain, and normalises it with those domains' statistics.

    Mancini, Porzi, Rota Bulò, Caputo and Ricci, "Boosting Domain Adaptation by Discovering Latent
    Domains", CVPR 2018.

        loss = cross-entropy + alignment × entropy on the target
               + domain_labels × cross-entropy of w + domain_entropy × entropy of w

    w (runs, rows, sources) comes from a side network on x. The target has its own statistics. The
    weighted layers replace the encoder's if `batch_norm` is `per_domain`, which is the default.

    There are as many latent domains as sources, and a fine-tuned backbone is normalised by the
    known domains. The definition is from memory of the paper, and was not checked against its text.
    """

    Settings = WbnSettings
    has_side_network = True
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 0.1, "batch_norm": "per_domain"}

    def __init__(self, settings: WbnSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        shape = stack.shape
        if settings.batch_norm == "per_domain" and (own := settings.own_networks.get("encoder")):
            self.encoder = OwnNetwork(own, stack, shape.row_shape, settings.latents, "weighted")
        elif settings.batch_norm == "per_domain":
            self.encoder.norms = nn.ModuleList(
                WeightedNorm(stack.size, size, shape.domains) for size in self.encoder.hidden
            )
        sizes = [shape.features, settings.width, shape.sources]
        self.domain_branch = networks.mlp(sizes, settings, stack)
        self.domain_labels = stack.per_run("domain_labels")
        self.domain_entropy = stack.per_run("domain_entropy")

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss and its four terms, each (runs,)."""
        z, log_w = self._encode(batch.x, batch.domains)
        logits = self.classifier(z, batch.domains)
        self.offer_logits(logits, batch)
        log_w, known = batch.sources.of(log_w), batch.sources.domains.one_hot[:-1].T
        terms = {
            "cross_entropy": self.label_loss(logits, batch),
            "class_entropy": entropy(batch.target.of(logits)).mean(1),
            "domain": -(known * log_w).sum(2).mean(1),
            "domain_uncertainty": entropy(log_w).mean(1),
        }
        loss = (
            terms["cross_entropy"]
            + self.alignment * terms["class_entropy"]
            + self.domain_labels * terms["domain"]
            + self.domain_entropy * terms["domain_uncertainty"]
        )
        return terms | {"loss": loss}

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the encoder's features, (runs, rows, latents)."""
        return self._encode(x, domains)[0]

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the classifier's logits, (runs, rows, classes)."""
        return self.classifier(self.encode(x, domains), domains)

    def _encode(self, x: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        log_w = self.domain_branch(x, domains).log_softmax(2)
        is_target = domains.one_hot[-1, :, None].expand(len(x), -1, -1)
        weights = torch.cat([log_w.exp() * (1 - is_target), is_target], dim=2)
        return self.encoder(x, SoftDomains(domains, weights)), log_w
