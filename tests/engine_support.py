"""Trains stacks directly, with neither Ray nor MLflow."""

import torch
from safetensors.torch import load

from study import methods
from study.core.events import Outcome
from study.planning.kinds import Kind
from study.planning.method_settings import method_settings
from study.training.engine import Job, train_stack


def job(kind, data, seed=0, **given):
    settings = method_settings(Kind(kind, methods.KINDS[kind], kind), given, data.shape)
    return Job(settings, data, seed)


def train(kind, jobs, device=torch.device("cpu"), dtype=torch.float32):  # noqa: B008
    """The jobs' outcomes, in order."""
    events = train_stack(methods.KINDS[kind], jobs, device, dtype)
    return sorted((each for each in events if isinstance(each, Outcome)), key=lambda each: each.run)


def scores(kind, data, seed=0, **given):
    """One run's metrics at its last checkpoint."""
    once = {"checkpoints": 1} if given else {}
    (outcome,) = train(kind, [job(kind, data, seed, **once | given)])
    return outcome.selected["last"]


def last_weights(outcome):
    return load(outcome.weights[max(outcome.weights)])
