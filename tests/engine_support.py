"""Trains stacks directly, with neither Ray nor MLflow."""

import torch
from safetensors.torch import load

from study.core.events import Outcome
from study.methods.base import CPU, Member, Stack
from study.methods.registry import METHODS
from study.planning.kinds import Kind
from study.planning.method_settings import method_settings
from study.training.data.batches import StackedRows
from study.training.engine import Job, prepared, train_stack
from study.training.loop import Loop
from study.training.step.backends import make_backend


def method_of(kind):
    """`kind` is a built-in method's name, or a class."""
    return METHODS.get(kind, kind)


def job(kind, data, seed=0, **given):
    settings = method_settings(Kind(str(kind), method_of(kind), str(kind)), given, data.shape)
    return Job(settings, data, seed)


def train(kind, jobs, device=torch.device("cpu"), dtype=torch.float32, backend=None):  # noqa: B008
    """The jobs' outcomes, in order."""
    events = train_stack(method_of(kind), jobs, device, dtype, backend=backend)
    return sorted((each for each in events if isinstance(each, Outcome)), key=lambda each: each.run)


def scores(kind, data, seed=0, **given):
    """One run's metrics at its last checkpoint."""
    once = {"checkpoints": 1} if given else {}
    (outcome,) = train(kind, [job(kind, data, seed, **once | given)])
    return outcome.selected["last"]


def last_weights(outcome):
    return load(outcome.weights[max(outcome.weights)])


def loop_of(kind, jobs, backend="eager", device=CPU, dtype=torch.float64):
    """The jobs' training loop, before its first step, and its back end."""
    members = [Member(job.settings, job.seed) for job in jobs]
    stack, data = Stack(members, jobs[0].data.shape, device, dtype), [job.data for job in jobs]
    with stack.global_seed():
        model = prepared(method_of(kind)(jobs[0].settings, stack), data)
    runner = make_backend(backend, device, dtype)
    return Loop(model, StackedRows([one.train for one in data], stack, model.front), runner), runner
