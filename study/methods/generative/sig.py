"""SIG: subspace identification for multi-source domain adaptation."""

from typing import Any

import torch
from torch import Tensor, nn

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.adaptation.adapter import Adapter
from study.methods.base import Batch, Stack, row_losses
from study.methods.generative.vae import Vae, VaeSettings
from study.methods.parts import networks
from study.methods.parts.label_shift import LabelShift
from study.methods.parts.moving_means import MovingMeans, by_domain, known_or_predicted
from study.methods.target_terms import OptionalTargetTerms
from study.nn.domains import Domains
from study.nn.losses import class_confusion

_EMBEDDING, _MOMENTUM, _TEMPERATURE = 4, 0.7, 2.5


class SigSettings(VaeSettings, OptionalTargetTerms):
    """Settings of `sig`. The weights' defaults are those of the authors' code.

    Attributes:
        n_1: The number of latents that depend on the domain and not on the label.
        n_2: The number that depend on both.
        n_3: The number that depend on the label and not on the domain.
        n_4: The number that depend on neither.
        alpha_2: The weight of the VAE loss.
        alignment: The weight of the distance between each class's z_3 in a source and the target.
        domain_labels: The weight of the cross-entropy with which the domain is predicted.
        confusion: The weight of the class confusion on the target, as in `mcc`.
        label_shift: Whether each source is weighted to match the target's estimated class shares.
    """

    n_1: networks.Width
    n_2: networks.Width
    n_3: networks.Width
    n_4: networks.Width
    alpha_2: Weight = 1e-3
    alignment: Weight = 0.1
    domain_labels: Weight = 0.1
    confusion: Weight = 1.0
    label_shift: bool = True


class Sig(Vae):
    """SIG is a VAE with four groups of latents, which aligns the domains class by class.

    Li, Cai, Chen, Sun, Hao and Zhang, "Subspace Identification for Multi-Source Domain Adaptation",
    NeurIPS 2023, as in the authors' code.

        loss = weighted cross-entropy + alpha_2 × (‖x − x̂‖² + beta × KL)
               + domain_labels × domain loss + alignment × centroid distance
               + confusion × class confusion

    The classifier reads z_2, z_3 and an embedding of the domain, and the domain is predicted from
    z_1 to z_3. The latents are stored as (z_3, z_4, z_1, z_2), so that the changing ones are last.

    In the authors' code a comment line cuts off the last two terms, which are on here. Their KL
    term has a capacity, and their centroids shrink when a batch lacks the class. The default sizes
    add up to the other methods' 64 latents, and not to their 164. The class ratios are estimated
    during training, and not after each epoch.
    """

    Settings = SigSettings
    has_styles = False

    def __init__(self, settings: SigSettings, stack: Stack) -> None:
        self.sizes = [settings.n_3, settings.n_4, settings.n_1, settings.n_2]
        super().__init__(settings, stack, sum(self.sizes))
        domains, classes = stack.shape.domains, stack.shape.outputs
        self.changing = settings.n_1 + settings.n_2
        self.embedding = nn.Parameter(torch.zeros(stack.size, _EMBEDDING, domains))
        inputs = settings.n_2 + settings.n_3
        self.classifier = networks.classifier(settings, stack, inputs + _EMBEDDING)
        self.domain_head = networks.mlp([settings.n_1 + inputs, domains], settings, stack)
        self.centroids = MovingMeans(stack.size, domains * classes, settings.n_3, _MOMENTUM)
        self.label_shift = LabelShift(stack.size, stack.shape.sources, classes)
        names = "alpha_2", "domain_labels", "alignment", "confusion"
        self.weights = torch.stack([stack.per_run(name) for name in names])

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, float]:
        """Return z itself, because its prior is N(0, I)."""
        return z, 0.0

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss and its terms, each (runs,)."""
        assert batch.y is not None
        domains, sample = batch.domains, self.sample(batch.x, batch.domains)
        z_3, _, z_1, z_2 = sample.standard.split(self.sizes, dim=2)
        logits = self._classify(sample.standard, domains)
        self.offer_logits(logits, batch)
        ratios, shares = self.label_shift.update(logits, batch)
        losses, sources = row_losses(self, logits, batch), batch.sources.domains
        weights = torch.ones_like(losses)
        if self.settings.label_shift:
            weights = ratios.flatten(1).gather(1, sources.index * logits.shape[2] + batch.y)
        risk = (sources.means(weights * losses) / sources.means(weights).clamp(min=1e-12)).mean(1)

        log_p = self.domain_head(torch.cat([z_1, z_2, z_3], dim=2), domains).log_softmax(2)
        centroids = self.centroids.update(z_3, by_domain(known_or_predicted(logits, batch), batch))
        vae = self.vae_terms(sample)
        terms = {
            "domain": -domains.means((domains.one_hot.T * log_p).sum(2)).mean(1),
            "centroid_distance": centroid_distance(centroids, shares),
            "class_confusion": class_confusion(batch.target.of(logits) / _TEMPERATURE),
        }
        # The other VAEs halve the squared error, and this one does not.
        weighted = torch.stack([vae["loss"] + vae["reconstruction"], *terms.values()])
        return (
            vae | terms | {"cross_entropy": risk, "loss": risk + (self.weights * weighted).sum(0)}
        )

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the logits for the posterior mean."""
        return self._classify(self.encode(x, domains), domains)

    def _classify(self, z: Tensor, domains: Domains) -> Tensor:
        z_3, _, _, z_2 = z.split(self.sizes, dim=2)
        return self.classifier(torch.cat([z_2, z_3, domains.spread(self.embedding)], 2), domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the shared defaults, with the latents divided about as the authors do."""
        parts = {"n_1": 2, "n_2": 12, "n_3": 48, "n_4": 2}
        sizes = {name: max(1, networks.latents(shape) * part // 64) for name, part in parts.items()}
        adapting = networks.ADAPTATION_DEFAULTS.get(shape.family, {})
        return super().defaults(shape, given) | adapting | sizes

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline data without a target or without classes."""
        return Adapter.declines(settings, shape)

    @classmethod
    def idle(cls, settings: SigSettings, shape: DataShape) -> dict[str, str]:
        """Return the settings that the networks ignore, and `beta` if the VAE loss is off."""
        unweighted = {} if settings.alpha_2 else {"beta": "while alpha_2 is 0"}
        return super().idle(settings, shape) | unweighted


def centroid_distance(centroids: Tensor, shares: Tensor) -> Tensor:
    """Return mean_j Σ_k share_jk ‖c_jk − c_Tk‖² / d, (runs,), for sources j and classes k.

    `centroids` is (runs, domains × classes, d), and `shares` (runs, sources, classes) has the
    target's class shares as each source estimates them.
    """
    grouped = centroids.unflatten(1, (-1, shares.shape[2]))
    return (shares * (grouped[:, :-1] - grouped[:, -1:]).square().mean(3)).sum(2).mean(1)
