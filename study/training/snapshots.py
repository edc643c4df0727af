"""Saves a run in the middle of training, and restores it into any stack."""

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

import torch
from safetensors.torch import load, save

from study.core.records import FORMAT
from study.core.snapshots import snapshot_metadata
from study.methods.base import CPU, Method
from study.training.ledger import Ledger, Weights
from study.training.loop import Loop


def weights_of(model: Method, member: int) -> Weights:
    """A copy of one member's parameters and buffers, as a stack of one."""
    return {
        name: (values[member : member + 1] if model.stack.size > 1 else values).to(
            CPU, memory_format=torch.contiguous_format, copy=True
        )
        for name, values in model.state_dict().items()
    }


def take_snapshot(model: Method, loop: Loop, ledger: Ledger, alive: Container[int]) -> bytes:
    values, picked = ledger.state()
    groups = {f"picked {step}": weights for step, weights in picked.items()}
    for restart, member in enumerate(ledger.members):
        groups[f"model {restart}"] = weights_of(model, member)
        groups[f"optimizer {restart}"] = loop.optimizer.state(member)
        groups[f"noise {restart}"] = model.stack.noise.state(member)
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
    return save(tensors, {"format": str(FORMAT), "step": str(loop.step)})


def step_of(snapshot: bytes | None) -> int:
    return 0 if snapshot is None else int(snapshot_metadata(snapshot)["step"])


def restore(
    model: Method, loop: Loop, ledgers: Sequence[Ledger], snapshots: Sequence[bytes]
) -> list[int]:
    """Returns the members that are still alive."""
    parts: dict[str, list[Weights]] = {"model": [], "optimizer": [], "noise": []}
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
    loop.optimizer.restore(parts["optimizer"], loop.step)
    model.stack.noise.restore(parts["noise"])
    torch.set_rng_state(groups["torch"]["cpu"])
    if "cuda" in groups["torch"]:
        torch.cuda.set_rng_state(groups["torch"]["cuda"])
    return alive
