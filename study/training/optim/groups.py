"""Creates an optimiser for each parameter group of a method, and checks its update phases."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from study.core.errors import suggest
from study.methods.base import Method
from study.methods.phases import MAIN, Group, Phase
from study.training.images.finetuning import ImageFront
from study.training.optim.optimizer import SCHEDULES, Optimizer


def make_optimizers(model: Method) -> dict[str, Optimizer]:
    """Returns the optimisers by group name. A group with nothing to train gets none."""
    groups = {MAIN: Group(())} | model.parameter_groups()
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    group_of: dict[int, str] = {}
    for name, group in groups.items():
        for part in [group.parts] if isinstance(group.parts, nn.Module | Tensor) else group.parts:
            for parameter in part.parameters() if isinstance(part, nn.Module) else [part]:
                if id(parameter) not in names:
                    raise ValueError(
                        f"The group {name} holds a tensor that is not a parameter of the method."
                    )
                if (other := group_of.setdefault(id(parameter), name)) != name:
                    raise ValueError(
                        f"{names[id(parameter)]} is in the groups {other} and {name}. Put it in "
                        "one; several phases may update the same group."
                    )
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    grouped = {
        name: [param for param in trained if group_of.get(id(param), MAIN) == name]
        for name in groups
    }
    return {
        name: _make_optimizer(model, groups[name], grouped[name])
        for name in groups
        if grouped[name]
    }


def checked_phases(model: Method, optimizers: Mapping[str, Optimizer]) -> dict[str, Phase]:
    """Validates the method's phases, and drops from them the groups that have no optimiser."""
    known, phases = [MAIN, *model.parameter_groups()], {}
    for name, phase in model.update_phases().items():
        groups = [phase.groups] if isinstance(phase.groups, str) else phase.groups
        if unknown := [group for group in groups if group not in known]:
            hint = suggest(unknown[0], known)
            raise ValueError(f"The phase {name} updates {unknown[0]}, which is not a group. {hint}")
        if phase.repeats < 1:
            raise ValueError(f"The phase {name} has {phase.repeats} repeats. Give 1 or more.")
        trained = [group for group in dict.fromkeys(groups) if group in optimizers]
        phases[name] = Phase(phase.loss, trained, phase.repeats)
    if idle := optimizers.keys() - {group for phase in phases.values() for group in phase.groups}:
        raise ValueError(
            f"No phase updates the group {min(idle)}. Name it in one, or freeze its parameters "
            "with requires_grad_(False)."
        )
    if not phases:
        raise ValueError("update_phases must return at least one phase.")
    return phases


def _make_optimizer(model: Method, group: Group, parameters: list[nn.Parameter]) -> Optimizer:
    stack = model.stack

    def per_run(name: str) -> Tensor:
        if (value := getattr(group, name)) is None:
            return stack.per_run(name)
        return torch.as_tensor(value, dtype=stack.dtype, device=stack.device).expand(stack.size)

    overrides = {
        name: value for name in ("optimizer", "schedule") if (value := getattr(group, name))
    }
    settings = model.settings.model_copy(update=overrides)
    if settings.optimizer not in ("adamw", "adam", "sgd") or settings.schedule not in SCHEDULES:
        raise ValueError(
            f"A parameter group has {overrides}. The optimizer must be sgd, adam or adamw. "
            f"The schedule must be one of {', '.join(SCHEDULES)}."
        )
    backbone_indices, factor = [], 1.0
    if isinstance(model.front, ImageFront):
        backbone = set(map(id, model.front.parameters()))
        backbone_indices = [
            i for i, parameter in enumerate(parameters) if id(parameter) in backbone
        ]
        factor = model.front.images.backbone_lr
    rates = per_run("lr"), per_run("weight_decay")
    return Optimizer(parameters, settings, *rates, group.betas, set(backbone_indices), factor)
