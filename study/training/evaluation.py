"""Evaluates every member of a stack at one checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.events import Metrics
from study.core.samples import Sample
from study.core.seeds import derive
from study.methods.base import Method
from study.metrics.identifiability import best_split, most_changing
from study.metrics.target import neighbour_pairs
from study.nn.domains import Domains
from study.training.batches import StackedRows
from study.training.sampling import sample_latents
from study.training.scores import Outputs, held_out_scores, target_scores, truth_scores

Function = Callable[[Tensor, Domains], Tensor | None]


@dataclass(frozen=True)
class Evaluation:
    """One member at one checkpoint.

    Attributes:
        held_out: The label-free scores.
        truth: The scores that read target labels or true latents.
        oracle_truth: The same, with z_s picked by the truth where the method does not pick it.
        identified: The latents that the theory identifies, on the held-out rows.
        predicted: The class of each target row.
    """

    held_out: Metrics
    truth: Metrics
    oracle_truth: Metrics
    identified: Array
    warning: str | None
    predicted: Array | None = None
    sample: Callable[[], Sample] | None = None


class Evaluator:
    """Evaluation leaves the model's training as it would have been without it."""

    def __init__(self, model: Method, data: Sequence[Dataset], train: StackedRows) -> None:
        self._model = model
        self._data = data
        self._train = train
        self._validation = StackedRows([each.validation for each in data], model.stack, model.front)
        self._test = StackedRows([each.test for each in data], model.stack, model.front)
        self._pairs: dict[int, Array] = {}

    @torch.no_grad()
    def __call__(self, alive: Sequence[int]) -> dict[int, Evaluation]:
        """By member. One whose outputs are not finite is left out."""
        model, stack = self._model, self._model.stack
        model.eval()
        # The restarts of a run get the same noise, so that it does not decide between them.
        with stack.noise.detour([derive(member.seed, "evaluation") for member in stack.members]):
            warnings = self._finish(alive)
            validation = self._outputs(self._validation, model.encode, model.predict, model.elbo)
            test = self._outputs(self._test, model.encode, model.predict)
        model.train()
        return {
            member: self._score(self._data[member], validation[member], test[member], warning)
            for member, warning in warnings.items()
            if validation[member].finite and test[member].finite
        }

    def _finish(self, alive: Sequence[int]) -> dict[int, str | None]:
        model, domains = self._model, self._model.domains_seen
        if type(model).represent is Method.represent:
            return dict.fromkeys(alive)
        (representations,) = apply([model.represent], self._train, domains)
        assert representations is not None
        warnings = {}
        for member in alive:
            if np.isfinite(representations[member]).all():
                rows = self._data[member].train.first(domains)
                representation = representations[member].astype(np.float64)
                warnings[member] = model.finish(member, representation, rows)
        return warnings

    def _score(
        self, data: Dataset, validation: Outputs, test: Outputs, warning: str | None
    ) -> Evaluation:
        changing = best = None
        if self._model.changing:
            changing = np.arange(test.latents.shape[1])[-self._model.changing :]
        elif data.latents is not None and data.latents.n_s:
            changing = most_changing(validation.latents, data.validation.domain, data.latents.n_s)
            best = best_split(data.latents, test.latents)
        truth = truth_scores(test, data, changing)
        is_best = best is None or changing is None or set(best) == set(changing)
        held_out, predicted = held_out_scores(validation, data.validation, data.task), None
        if data.has_target and test.predictions is not None and data.train.y is not None:
            logits = test.predictions[-data.test.sizes[-1] :]
            held_out |= target_scores(logits, data.train.y, self._neighbours(data))
            predicted = logits.argmax(axis=1)
        return Evaluation(
            held_out=held_out,
            truth=truth,
            oracle_truth=truth if is_best else truth_scores(test, data, best),
            identified=validation.latents if changing is None else validation.latents[:, changing],
            warning=warning,
            predicted=predicted,
            sample=partial(sample_latents, data, validation.latents, test.latents),
        )

    def _outputs(self, rows: StackedRows, *functions: Function) -> list[Outputs]:
        stack = self._model.stack
        latents, *others = apply(functions, rows, stack.shape.domains)
        assert latents is not None
        return [
            Outputs(latents[member], *(None if part is None else part[member] for part in others))
            for member in range(stack.size)
        ]

    def _neighbours(self, data: Dataset) -> Array | None:
        """Pairs of target rows whose inputs are near. A fine-tuned backbone has no fixed inputs."""
        if id(data) not in self._pairs and not data.images and np.isfinite(data.test.x).all():
            self._pairs[id(data)] = neighbour_pairs(data.test.x[-data.test.sizes[-1] :])
        return self._pairs.get(id(data))


def apply(functions: Sequence[Function], rows: StackedRows, domains: int) -> list[Array | None]:
    """Each function's outputs on all rows, in one pass over them."""
    parts: list[list[Array]] = [[] for _ in functions]
    for chunk in rows.chunks(domains):
        for function, found in zip(functions, parts, strict=True):
            if (part := function(*chunk)) is not None:
                found.append(part.cpu().numpy())
    return [np.concatenate(found, axis=1) if found else None for found in parts]
