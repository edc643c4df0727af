"""Independence-constrained ERM (IC-ERM), with the constraint turned into a penalty."""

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
_MULTITASK_DEFAULTS = {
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
    """Settings of `ic_erm`, which is ERM with a penalty on dependence between the latents.

    Attributes:
        independence: The weight of the dependence penalty.
        penalty: How dependence is measured. `hsic` tests pairs of latents with a kernel.
            `mutual_information` uses a log-determinant and negentropy, and is valid only if the
            labels already determine the representation up to a linear map.
        iid: Whether to use the paper's form for a single task: the head sums the latents, and
            differences between their distributions are penalised too. It is on by default when
            there is one task.
        ramp: The fraction of the steps over which the penalty's weight rises from 0.
    """

    independence: Weight
    penalty: Literal["hsic", "mutual_information"]
    iid: bool
    ramp: Annotated[float, Field(ge=0, le=1)]


class IcErm(Erm):
    """IC-ERM minimises the risk while it keeps the representation's components independent.

    Ahuja, Mahajan, Syrgkanis and Mitliagkas, "Towards Efficient Representation Identification in
    Supervised Learning", CLeaR 2022.

        loss = mean ℓ(Θ(Φ(x)), y) + independence × dependence(Φ(x))

    Φ(x) is (runs, rows, latents). In the form for a single task, Θ sums the components, and the
    penalty also pushes their marginal distributions to be equal.

    The paper states independence as a hard constraint. The penalties here are this project's.
    """

    Settings = IcErmSettings
    identifies_latents = True

    def __init__(self, settings: IcErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.independence = stack.per_run("independence")
        if settings.iid:
            self.head = _SumHead(stack.size)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the risk and the dependence penalty, each of shape (runs,)."""
        representation = self.phi(batch.x, batch.domains)
        risk = self.risk(representation, batch)
        penalty = _PENALTIES[self.settings.penalty](representation)
        if self.settings.iid:
            penalty = penalty + marginal_mismatch(representation)
        weight = self.independence * batch.warm_up(self.settings.ramp * self.settings.steps)
        return {"risk": risk, "dependence": penalty, "loss": risk + weight * penalty}

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return ERM's defaults, with a penalty and weight that suit the tasks."""
        defaults = {"penalty": "hsic", "independence": 0.1, "ramp": 0.5, "iid": shape.outputs == 1}
        if shape.family == "multitask":
            defaults |= _MULTITASK_DEFAULTS
            if shape.outputs == 1:
                defaults |= {"independence": 1.0, "lr": 0.1}
            else:
                weight = 1.0 if shape.task == "regression" and not shape.scaled_labels else 0.01
                defaults |= {"penalty": "mutual_information", "independence": weight}
        return super().defaults(shape, given) | defaults

    @classmethod
    def declines(cls, settings: IcErmSettings, shape: DataShape) -> str | None:
        """Decline `iid` with several tasks, and any data that ERM declines."""
        if settings.iid and shape.outputs > 1:
            return "its iid form is for a single task"
        return super().declines(settings, shape)

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """Return ERM's idle settings, and those that `iid` or `independence: 0` makes unused."""
        idle = super().idle(settings, shape)
        if settings.iid:
            idle["classifier_width"] = "while iid is on"
        if settings.independence == 0:
            idle |= dict.fromkeys(("penalty", "ramp"), "while independence is 0")
        return idle

    @classmethod
    def cautions(cls, settings: IcErmSettings, shape: DataShape) -> list[str]:
        """Warn if there are fewer tasks than latents, except in the form for a single task."""
        return [] if settings.iid else too_few_tasks(shape)


class _SumHead(nn.Module):
    """A head that sums the components. They share one scale and shift, so they stay i.i.d."""

    def __init__(self, runs: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(runs, 1, 1))
        self.shift = nn.Parameter(torch.zeros(runs, 1, 1))

    def forward(self, z: Tensor, domains: Domains) -> Tensor:
        """Map z (runs, rows, n) to one output, (runs, rows, 1)."""
        return self.scale * z.sum(2, keepdim=True) + self.shift
