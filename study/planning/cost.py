"""Estimates the time and memory that one run needs, from the size of its model."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import nn

from study.core.data import SHARED_VALUES, DataShape
from study.core.errors import SettingError
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.methods.base import Method, may_stack
from study.methods.parts import networks
from study.methods.parts.natural_gradient import NaturalGradient
from study.methods.parts.own_networks import OwnNetwork
from study.nn.backbones import Backbone
from study.nn.backbones.blocks import cut
from study.nn.layers import Linear
from study.nn.stacking.per_domain import PerDomainNorm
from study.nn.weighted_norm import WeightedNorm
from study.planning.building import built
from study.planning.stacking import Stacking

_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Cost:
    """The estimated time and memory of one run, with all its restarts.

    Attributes:
        work: A number that is proportional to the time that training takes.
        step_bytes: The memory that one training step reads and writes.
        output_bytes: The memory for the latents and predictions of one evaluation.
        data_bytes: The memory for its data set, which runs with the same data and seed share.
        table_bytes: In place of that, the size of a large table that all runs share.
        weight_bytes: The size of the weights of one restart.
        forward_work: The `work` of evaluating one row.
        batch_rows: The number of rows in a training step.
        stackable: Whether the run can share a stack with others.
        lacks_norms: Whether its encoder is the user's, and has no batch norm for each domain.
    """

    work: float
    step_bytes: int
    output_bytes: int
    data_bytes: int
    table_bytes: int
    weight_bytes: int
    forward_work: float
    batch_rows: int
    stackable: bool
    lacks_norms: bool = False


class BackboneCost(NamedTuple):
    """One image's multiplications and stored values in the trained blocks, and their weights."""

    products: float = 0
    activations: int = 0
    parameters: int = 0


@lru_cache(maxsize=4)
def backbone_cost(backbone: Backbone, first_block: str) -> BackboneCost:
    """Passes one image through a backbone, which is fine-tuned from `first_block` on, or whole."""
    from torch.utils.flop_counter import FlopCounterMode  # It imports Triton, which is slow.

    frozen, trained = cut(backbone, first_block) if first_block else (nn.Identity(), backbone)
    saved: dict[int, int] = {}
    weights = {parameter.data_ptr(): parameter.numel() for parameter in trained.parameters()}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.data_ptr() not in weights:
            saved[tensor.data_ptr()] = tensor.numel()
        return tensor

    x = frozen(torch.zeros(1, backbone.size, backbone.size, 3, requires_grad=True))
    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with hooks, FlopCounterMode(display=False) as counter:
        trained(x)
    return BackboneCost(counter.get_total_flops() / 2, sum(saved.values()), sum(weights.values()))


def estimate(
    stacking: Stacking, settings: Settings, shape: DataShape, backbone: BackboneCost
) -> Cost:
    """Estimates a run's cost by building its model, which also reveals errors in a constructor."""
    method = stacking.method
    model, stackable = built(method, settings, shape, runs=1), may_stack(method, settings, shape)
    used = {part.role for part in model.modules() if isinstance(part, OwnNetwork)}
    for role in getattr(settings, "own_networks", {}).keys() - used:
        raise SettingError(role, f"would not be used: on this data the method has no such {role}.")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    units = sum(layer.outputs for layer in model.modules() if isinstance(layer, Linear))
    units, products = units + stacking.units, max(parameters, stacking.products)
    products, parameters = products + int(backbone.products), parameters + backbone.parameters
    steps, rows = 0, 0
    if isinstance(settings, TrainingSettings):
        steps = settings.steps
        rows = settings.batch_size * (
            1 + (method.batches_hold_target(settings) and shape.has_target)
        )
    data_values = sum(shape.train + shape.validation + shape.test) * (
        shape.features + shape.outputs
    )
    is_shared = shape.family == "features" and sum(shape.train) * shape.features > SHARED_VALUES
    refits = method.represent is not Method.represent
    evaluated = sum(shape.validation + shape.test + (shape.train if refits else ()))
    given = (getattr(settings, name, 0) for name in ("latents", "n_c"))
    latents = max(networks.latents(shape), *(n for n in given if isinstance(n, int)), 1)
    restarts = restarts_of(settings)
    if restarts > 1 and not stackable:
        reason = f": {stacking.alone}" if stacking.alone else ""
        problem = "but restarts train as one stack, and this model cannot be stacked"
        raise SettingError("restarts", f"is {restarts}, {problem}{reason}. Use 1.")
    # A natural gradient keeps each row's gradient, and factorises a matrix of this many values.
    fisher = parameters**2 * any(isinstance(part, NaturalGradient) for part in model.modules())
    natural_values = 6 * fisher + 3 * rows * parameters if fisher else 0
    # A unit's activation costs about as much time as 20 multiplications do.
    step_work = rows * (products + 20 * units) + fisher * (rows + 3 * parameters) / 12
    step_values = 4 * parameters + 2 * rows * (units + shape.features) + natural_values
    step_values += rows * backbone.activations // 2
    return Cost(
        work=restarts * (steps * step_work + data_values),
        step_bytes=restarts * _FLOAT_BYTES * step_values,
        output_bytes=3 * restarts * _FLOAT_BYTES * evaluated * (shape.outputs + latents),
        data_bytes=0 if is_shared else 3 * _FLOAT_BYTES * data_values,
        table_bytes=_FLOAT_BYTES * data_values if is_shared else 0,
        weight_bytes=_FLOAT_BYTES * (parameters + fisher),
        forward_work=restarts * (products + 20 * units) / 3,
        batch_rows=rows,
        stackable=stackable,
        lacks_norms="encoder" in used
        and not any(isinstance(part, PerDomainNorm | WeightedNorm) for part in model.modules()),
    )
