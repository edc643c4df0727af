"""Empirical risk minimisation (ERM) on the labelled rows, which is the source-only baseline."""

from typing import Any, ClassVar

from torch import Tensor, nn

from study.core.data import DataShape, Rows
from study.methods.base import Batch, Method, Stack
from study.methods.parts import networks
from study.methods.parts.linear import Whitening
from study.methods.target_terms import OptionalTargetTerms
from study.nn.domains import Domains
from study.nn.losses import prediction_loss

_DEFAULTS_BY_TASK: dict[str, dict[str, Any]] = {
    "regression": {"steps": 6000, "batch_size": 128, "halve_every": 1000, "clip": 100.0},
    "binary": {"steps": 2000, "lr": 0.05},
}


class ErmSettings(networks.NetworkSettings, OptionalTargetTerms):
    """Settings of `erm` and `erm_pca`: an encoder and a head, trained on the labelled rows.

    Attributes:
        latents: The size of the representation. The default is 64 on real data, and the size of x
            on synthetic data.
        activate_latents: Whether batch norm and the leaky ReLU are also applied to the
            representation. It is on by default for `multitask` data.
        whiten: Whether to decorrelate the inputs, and regression labels, before training, so that
            directions of low variance are learned too.
    """

    latents: networks.Width
    activate_latents: bool = False
    whiten: bool = False


class Erm(Method):
    """Empirical risk minimisation: train a head Θ on a representation Φ with the labelled rows.

    Vapnik, "Principles of Risk Minimization for Learning Theory", NIPS 1991. The network for
    `multitask` data follows Ahuja et al., "Towards Efficient Representation Identification in
    Supervised Learning", CLeaR 2022.

        loss = mean ℓ(Θ(Φ(x)), y)

    ℓ is the cross-entropy, the logistic loss or the squared error, depending on the task. x is
    (runs, rows, features), Φ(x) is (runs, rows, latents), and Θ(Φ(x)) is (runs, rows, outputs).

    The method sees the target only if it has target terms, or a batch norm for each domain. For
    regression the defaults depart from Ahuja et al.: the batches are smaller, and the gradient is
    clipped. `whiten` is an addition too.
    """

    Settings: ClassVar[type[ErmSettings]] = ErmSettings

    def __init__(self, settings: ErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.encoder = networks.encoder(
            settings, stack, settings.latents, activate_last=settings.activate_latents
        )
        self.head: nn.Module = networks.classifier(settings, stack, settings.latents)
        shape = stack.shape
        self.inputs = Whitening(stack.size, shape.features, 1e-3) if settings.whiten else None
        whiten_labels = settings.whiten and shape.task == "regression"
        self.labels = Whitening(stack.size, shape.outputs, 0.03) if whiten_labels else None

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return defaults for the data and task. Target terms bring iMSDA's batch norm too."""
        defaults = networks.defaults(shape) | {
            "latents": networks.latents(shape),
            "activate_latents": shape.family == "multitask",
        }
        if cls.Settings.asks_for_target_terms(given):
            defaults |= networks.ADAPTATION_DEFAULTS.get(shape.family, {})
        return defaults | ({} if shape.scaled_labels else _DEFAULTS_BY_TASK.get(shape.task, {}))

    @classmethod
    def batches_hold_target(cls, settings: ErmSettings) -> bool:
        """Return True with target terms, or if batch norm needs the target's statistics."""
        return super().batches_hold_target(settings) or settings.batch_norm == "per_domain"

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline data without labels, or on which whitening or the target terms cannot work."""
        if settings.whiten and shape.finetune:
            return "it cannot whiten the features of a backbone that is being fine-tuned"
        return "it needs labels" if shape.task == "none" else settings.declines_target_terms(shape)

    @classmethod
    def stackable(cls, settings: ErmSettings) -> bool:
        """Return True: all layers have a run dimension."""
        return True

    @classmethod
    def idle(cls, settings: ErmSettings, shape: DataShape) -> dict[str, str]:
        """Return the settings that the encoder ignores."""
        return settings.idle_network_settings(settings.activate_latents)

    def prepare(self, run: int, rows: Rows) -> None:
        """Fit one run's whitening of the inputs and labels, if `whiten` is set."""
        if self.inputs:
            self.inputs.fit(run, rows.x)
        if self.labels and rows.y is not None:
            self.labels.fit(run, rows.y)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the empirical risk on the labelled rows."""
        outputs = self.head(self.phi(batch.x, batch.domains), batch.domains)
        self.offer_logits(outputs, batch)
        return {"loss": self._risk_of(outputs, batch)}

    def training_logits(self, batch: Batch) -> Tensor:
        """Return the logits of the trained head, even if a subclass predicts with another."""
        return self.head(self.phi(batch.x, batch.domains), batch.domains)

    def phi(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the representation Φ(x), (runs, rows, latents)."""
        return self.encoder(self.inputs.do(x) if self.inputs else x, domains)

    def risk(self, representation: Tensor, batch: Batch) -> Tensor:
        """Return the head's mean loss (runs,) on the labelled rows of a representation."""
        return self._risk_of(self.head(representation, batch.domains), batch)

    def _risk_of(self, outputs: Tensor, batch: Batch) -> Tensor:
        if self.labels and batch.y is not None:
            labelled, y = outputs[:, : batch.labelled], self.labels.do(batch.y)
            return prediction_loss(labelled, y, "regression").mean(1)
        return self.label_loss(outputs, batch)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the representation Φ(x) as the estimated latents."""
        return self.phi(x, domains)

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the head's outputs, in the original units if the labels were whitened."""
        outputs = self.head(self.phi(x, domains), domains)
        return self.labels.undo(outputs) if self.labels else outputs


def too_few_tasks(shape: DataShape) -> list[str]:
    """Return a warning if there are too few tasks for independence to identify the latents."""
    if shape.family == "multitask" and shape.outputs < shape.features:
        return ["the theory needs as many tasks as latents, and some cells have fewer."]
    return []
