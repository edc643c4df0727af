"""Saves a run in the middle of training, and restores it into any stack."""

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

import torch
from safetensors.torch import load, save

from study.core.records import FORMAT
from study.methods.base import Method
from study.methods.phases import MAIN
from study.nn.streams import SequentialStreams
from study.training.checkpoints.selector import Ledger, Weights
from study.training.checkpoints.weights import HostWeights
from study.training.loop import Loop


def take_snapshot(
    loop: Loop, ledger: Ledger, alive: Container[int], weights_of: HostWeights
) -> bytes:
    model = loop.step.model
    values, picked = ledger.state()
    groups = {f"picked {step}": weights for step, weights in picked.items()}
    for restart, member in enumerate(ledger.members):
        groups[f"model {restart}"] = weights_of(member)
        for name, holder in _state_holders(model, loop).items():
            groups[f"{name} {restart}"] = holder.state(member)
    groups["torch"] = {"cpu": torch.get_rng_state()}
    if model.stack.device.type == "cuda":
        groups["torch"]["cuda"] = torch.cuda.get_rng_state()
    values["alive"] = [member in alive for member in ledger.members]
    groups["ledger"] = {
        "json": torch.frombuffer(bytearray(json.dumps(values).encode()), dtype=torch.uint8)
    }
    tensors = {
        f"{group}/{name}": each.contiguous()
        for group, named in groups.items()
        for name, each in named.items()
    }
    about = {"format": FORMAT, "step": loop.done, "generator": model.stack.generator}
    return save(tensors, {name: str(value) for name, value in about.items()})


def restore(
    model: Method, loop: Loop, ledgers: Sequence[Ledger], snapshots: Sequence[bytes]
) -> list[int]:
    """Returns the members that are still alive."""
    holders = _state_holders(model, loop)
    parts: dict[str, list[Weights]] = {name: [] for name in ("model", *holders)}
    alive = []
    for ledger, snapshot in zip(ledgers, snapshots, strict=True):
        groups: dict[str, Weights] = defaultdict(dict)
        for key, tensor in load(snapshot).items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        values: dict[str, Any] = json.loads(groups["ledger"]["json"].numpy().tobytes())
        picked = {key.removeprefix("picked "): each for key, each in groups.items()}
        ledger.restore(values, picked)
        for restart, member in enumerate(ledger.members):
            alive += [member] * values["alive"][restart]
            for part, states in parts.items():
                states.append(groups[f"{part} {restart}"])

    first, *others = parts["model"]
    stacked = {name: torch.cat([each[name] for each in parts["model"]]) for name in first if others}
    model.load_state_dict(stacked or first)
    for name, holder in holders.items():
        holder.restore(parts[name])
    torch.set_rng_state(groups["torch"]["cpu"])
    if "cuda" in groups["torch"] and model.stack.device.type == "cuda":
        torch.cuda.set_rng_state(groups["torch"]["cuda"])
    return alive


def _state_holders(model: Method, loop: Loop) -> dict[str, Any]:
    """What has a `state` for each member beside the model, by its name in the snapshot."""
    holders: dict[str, Any] = {"own optimizers": loop.step.own_optimizers}
    for position, (group, optimizer) in enumerate(loop.step.optimizers.items()):
        holders["optimizer" if group == MAIN else f"optimizer of group {position}"] = optimizer
    if isinstance(model.stack.noise, SequentialStreams):
        holders["noise"] = model.stack.noise
    return holders
