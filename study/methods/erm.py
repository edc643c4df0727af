"""Empirical risk minimisation on the labelled rows: the source-only baseline."""

from typing import Any, ClassVar

from torch import Tensor, nn

from study.core.data import DataShape, Rows
from study.methods.base import Batch, Method, Stack
from study.methods.parts import networks
from study.methods.parts.linear import Whitening
from study.methods.target_terms import OptionalTargetTerms
from study.nn.domains import Domains
from study.nn.losses import prediction_loss

_BY_TASK: dict[str, dict[str, Any]] = {
    "regression": {"steps": 6000, "batch_size": 128, "halve_every": 1000, "clip": 100.0},
    "binary": {"steps": 2000, "lr": 0.05},
}


class ErmSettings(networks.NetworkSettings, OptionalTargetTerms):
    """`activate_latents` puts batch norm and the leaky ReLU on the representation too.

    `whiten` decorrelates x, and regression labels, so that weak directions are learned too.
    """

    latents: networks.Width
    activate_latents: bool = False
    whiten: bool = False


class Erm(Method):
    """Minimises R(Θ ∘ Φ), the risk of a head Θ on a representation Φ.

    It sees the target only if it is given target terms, or a batch norm for each domain.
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
        recipe = networks.RECIPES[shape.family] | {
            "latents": networks.latents(shape),
            "activate_latents": shape.family == "multitask",
        }
        if cls.Settings.asks_for_target_terms(given):
            recipe |= networks.ADAPTING.get(shape.family, {})
        return recipe | _BY_TASK.get(shape.task, {})

    @classmethod
    def batches_hold_target(cls, settings: ErmSettings) -> bool:
        return super().batches_hold_target(settings) or settings.batch_norm == "per_domain"

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        if settings.whiten and shape.finetune:
            return "it cannot whiten the features of a backbone that is being fine-tuned"
        return "it needs labels" if shape.task == "none" else settings.declines_target_terms(shape)

    @classmethod
    def stackable(cls, settings: ErmSettings) -> bool:
        return True

    def prepare(self, run: int, rows: Rows) -> None:
        if self.inputs:
            self.inputs.fit(run, rows.x)
        if self.labels and rows.y is not None:
            self.labels.fit(run, rows.y)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.head(self.phi(batch.x, batch.domains), batch.domains)
        self.offer_logits(outputs, batch)
        return {"loss": self._risk_of(outputs, batch)}

    def training_logits(self, batch: Batch) -> Tensor:
        return self.head(self.phi(batch.x, batch.domains), batch.domains)

    def phi(self, x: Tensor, domains: Domains) -> Tensor:
        return self.encoder(self.inputs.do(x) if self.inputs else x, domains)

    def risk(self, representation: Tensor, batch: Batch) -> Tensor:
        return self._risk_of(self.head(representation, batch.domains), batch)

    def _risk_of(self, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.y is not None
        if outputs.shape[1] > batch.labelled:
            outputs = outputs[:, : batch.labelled]
        y = self.labels.do(batch.y) if self.labels else batch.y
        return prediction_loss(outputs, y, self.stack.shape.task).mean(1)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.phi(x, domains)

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        outputs = self.head(self.phi(x, domains), domains)
        return self.labels.undo(outputs) if self.labels else outputs


def too_few_tasks(shape: DataShape) -> list[str]:
    """The caution for data on which independence cannot identify the latents."""
    if shape.family == "multitask" and shape.outputs < shape.features:
        return ["the theory needs as many tasks as latents, and some cells have fewer."]
    return []
