"""The gradient steps."""

import time
from collections.abc import Generator
from itertools import islice

import torch
from torch import Tensor

from study.core.events import Metrics, Progress
from study.core.settings import TrainingSettings
from study.methods.base import Method
from study.nn.kernels.fusion import fuse
from study.training.batches import StackedRows
from study.training.finetuning import FineTuned
from study.training.optimizer import Optimizer

_PROGRESS_SECONDS = 1.0
_SUMMED_AT_ONCE = 32
"""Steps whose loss terms are added up together."""


class Loop:
    """Between checkpoints it never waits for a value from the device."""

    def __init__(self, model: Method, rows: StackedRows, step: int = 0) -> None:
        self._model = model
        self._settings: TrainingSettings = model.settings
        self._batches = rows.batches(self._settings.batch_size, model.uses_target, step)
        trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        slower = model.front.images.backbone_lr if isinstance(model.front, FineTuned) else 1.0
        self.optimizer = Optimizer(
            list(trained.values()),
            self._settings,
            model.stack.per_run("lr"),
            model.stack.per_run("weight_decay"),
            [slower if name.startswith("front.") else 1.0 for name in trained],
        )
        if model.first_order:
            fuse(model)
        self.step = step

    def advance(self, stop: int) -> Generator[Progress, None, dict[int, Metrics]]:
        """Trains up to step `stop`. Returns the mean loss terms of each member that is finite."""
        steps, reported = stop - self.step, time.monotonic()
        total: Tensor | float = 0.0
        recent: list[Tensor] = []
        for batch in islice(self._batches, steps):
            terms = self._model.loss(batch)
            self.optimizer.step(terms["loss"])
            recent += [term.detach() for term in terms.values()]
            if (batch.step + 1) % _SUMMED_AT_ONCE == 0 or batch.step + 1 == stop:
                together = torch.stack([each.view(-1) for each in recent], dim=1)
                total, recent = total + together.unflatten(1, (-1, len(terms))).sum(1), []
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                yield Progress(batch.step / self._settings.steps)
                reported = time.monotonic()
        self.step = stop
        yield Progress(stop / self._settings.steps)
        means = torch.as_tensor(total) / steps
        finite = (means.isfinite().all(1) & self.optimizer.finite()).tolist()
        return {
            member: dict(zip(terms, values, strict=True))
            for member, values in enumerate(means.tolist())
            if finite[member]
        }
