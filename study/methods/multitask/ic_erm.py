"""IC-ERM (Ahuja et al., 2022), with its independence constraint as a penalty."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Stack
from study.methods.erm import Erm, ErmSettings, too_few_tasks
from study.nn.domains import Domains
from study.nn.independence import hsic, marginal_mismatch, mutual_information

_PENALTIES = {"hsic": hsic, "mutual_information": mutual_information}
_MULTITASK_RECIPE = {
    "whiten": True,
    "batch_norm": "none",
    "activate_latents": False,
    "slope": 0.0,
    "steps": 3000,
    "batch_size": 256,
    "lr": 0.5,
    "weight_decay": 2e-4,
    "schedule": "cosine",
    "clip": 1.0,
}


class IcErmSettings(ErmSettings):
    """`iid` is the single-task form. The penalty rises from 0 over the share `ramp` of steps."""

    independence: Weight
    penalty: Literal["hsic", "mutual_information"]
    iid: bool
    ramp: Annotated[float, Field(ge=0, le=1)]


class IcErm(Erm):
    """loss = R(Θ ∘ Φ) + independence × dependence(Φ).

    In the single-task form Θ sums the components, and their marginals are pressed to be equal too.
    """

    Settings = IcErmSettings

    def __init__(self, settings: IcErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.independence = stack.per_run("independence")
        if settings.iid:
            self.head = _Sum(stack.size)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        representation = self.phi(batch.x, batch.domains)
        risk = self.risk(representation, batch)
        penalty = _PENALTIES[self.settings.penalty](representation)
        if self.settings.iid:
            penalty = penalty + marginal_mismatch(representation)
        weight = self.independence * batch.warm_up(self.settings.ramp * self.settings.steps)
        return {"risk": risk, "dependence": penalty, "loss": risk + weight * penalty}

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        own = {"penalty": "hsic", "independence": 0.1, "ramp": 0.5, "iid": shape.outputs == 1}
        if shape.family == "multitask":
            own |= _MULTITASK_RECIPE
            if shape.outputs == 1:
                own |= {"independence": 1.0, "lr": 0.1}
            else:
                weight = 1.0 if shape.task == "regression" else 0.01
                own |= {"penalty": "mutual_information", "independence": weight}
        return super().defaults(shape, given) | own

    @classmethod
    def declines(cls, settings: IcErmSettings, shape: DataShape) -> str | None:
        if settings.iid and shape.outputs > 1:
            return "its iid form is for a single task"
        return super().declines(settings, shape)

    @classmethod
    def cautions(cls, settings: IcErmSettings, shape: DataShape) -> list[str]:
        return [] if settings.iid else too_few_tasks(shape)


class _Sum(nn.Module):
    """The head of all ones. One scale and shift for all components keeps them i.i.d."""

    def __init__(self, runs: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(runs, 1, 1))
        self.shift = nn.Parameter(torch.zeros(runs, 1, 1))

    def forward(self, z: Tensor, domains: Domains) -> Tensor:
        return self.scale * z.sum(2, keepdim=True) + self.shift
