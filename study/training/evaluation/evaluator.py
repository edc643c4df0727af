"""Evaluates every member of a stack at one checkpoint, all at once and on the stack's device."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.events import Metrics
from study.core.samples import Sample
from study.core.selection import GUARDED, SCALING_GAIN, SOURCE_ACCURACY
from study.methods.base import Method
from study.metrics.components import most_changing, take_components
from study.nn.chunks import at_once, in_chunks
from study.training.data.batches import CHUNK, StackedRows
from study.training.evaluation.label_free_scores import (
    LabelFreeScorer,
    metrics_by_run,
    restart_agreement,
)
from study.training.evaluation.label_shift import scaling_gains
from study.training.evaluation.latent_description import LatentDescription
from study.training.evaluation.latent_samples import LatentSamples
from study.training.evaluation.output_cache import reusing_outputs
from study.training.evaluation.outputs import (
    Function,
    Outputs,
    apply_to_all_rows,
    evaluating,
    is_finite,
    take_members,
)
from study.training.evaluation.truth_scores import TruthScorer


@dataclass(frozen=True)
class Evaluation:
    """The scores and predictions of one member at one checkpoint.

    Attributes:
        held_out: The label-free scores.
        truth: The scores that read target labels or true latents.
        oracle_truth: Like `truth`, but the true latents decide which components are z_s, unless
            the method fixes them.
        warning: A warning from the method's fit after training.
        predicted: The predicted class of each target row.
        sample: Returns a sample of the latents for figures, at the last checkpoint.
        outputs: The logits or predicted values for the scored target rows, on the device.
        levels: Returns the levels that the scores of the latents are read against, such as chance.
    """

    held_out: Metrics
    truth: Metrics
    oracle_truth: Metrics
    warning: str | None = None
    predicted: Array | None = None
    sample: Callable[[], Sample] | None = None
    outputs: Tensor | None = None
    levels: Callable[[], Metrics] = dict


class Evaluator:
    """Evaluates a stack at a checkpoint, without any effect on later training."""

    def __init__(self, model: Method, data: Sequence[Dataset], train: StackedRows) -> None:
        stack = model.stack
        self._model = model
        self._data = data
        self._train = train
        held_out = [dataset.validation for dataset in data]
        self._validation = StackedRows(held_out, stack, model.front, beside=train)
        # Files are often sorted by class, which a model that mixes its rows would gain or lose by.
        scored = partial(StackedRows, stack=stack, front=model.front, shuffled=model.may_mix_rows)
        self._test = scored([dataset.test for dataset in data])
        self._for_selection: dict[str, StackedRows] = {}
        for name, is_used in (
            ("seen_target", stack.shape.held_out and not stack.shape.hides_target),
            ("revealed", stack.shape.revealed),
        ):
            if is_used:
                rows = [getattr(dataset, name) for dataset in data]
                self._for_selection[name] = scored(rows, beside=train)
        rows_at_once = _rows_at_once(model)
        self._apply = partial(apply_to_all_rows, at_once=rows_at_once)
        layouts = {id(dataset): _layout(dataset) for dataset in _distinct(data)}
        by_layout: dict[Hashable, dict[int, Dataset]] = defaultdict(dict)
        for member, dataset in enumerate(data):
            by_layout[layouts[id(dataset)]][member] = dataset
        self._groups = [_GroupScorer(model, members) for members in by_layout.values()]
        self._description = LatentDescription(model, data, rows_at_once, self._fit_after_training)

    @torch.no_grad()
    def __call__(self, alive: Sequence[int]) -> dict[int, Evaluation]:
        """Evaluates the members in `alive`, and leaves out those whose outputs are not finite."""
        model = self._model
        with evaluating(model):
            warnings = self._fit_after_training(sorted(alive))
            validation = self._outputs(self._validation, model.encode, model.predict, model.elbo)
            shown = {
                name: self._apply([model.predict], rows, model.stack.shape.domains)[0]
                for name, rows in self._for_selection.items()
            }
            test = self._outputs(self._test, model.encode, model.predict)
        predictions = {name: values for name, values in shown.items() if values is not None}
        checks = [validation.finite(), test.finite(), *map(is_finite, predictions.values())]
        finite = torch.stack(checks).all(0).tolist()
        evaluations: dict[int, Evaluation] = {}
        estimates = model.estimate_changing()
        counts = [None] * len(finite) if estimates is None else estimates.tolist()
        for group in self._groups:
            usable = [member for member in group.data if member in warnings and finite[member]]
            # Members that are scored together need equally many components in z_s.
            for count in dict.fromkeys(counts[member] for member in usable):
                members = [member for member in usable if counts[member] == count]
                outputs = validation.select(members), test.select(members)
                others = {name: take_members(predictions[name], members) for name in predictions}
                evaluations |= group.evaluate(members, *outputs, others, warnings, count)
        n_s = [(model.changing or 0) if count is None else max(1, count) for count in counts]
        probes, n = self._description.scores(n_s), validation.latents.shape[2]
        return {
            member: self._described(evaluations[member], probes[member], member, n, n_s[member])
            for member in alive
            if member in evaluations
        }

    def _described(
        self, evaluation: Evaluation, probes: Metrics, member: int, n: int, n_s: int
    ) -> Evaluation:
        description, sample = self._description, evaluation.sample
        assert sample
        return replace(
            evaluation,
            held_out=evaluation.held_out | probes,
            sample=lambda: replace(sample(), inspection=description.inspection(member, n_s)),
            levels=lambda: evaluation.levels() | description.levels(member, n, n_s),
        )

    def _fit_after_training(self, alive: Sequence[int]) -> dict[int, str | None]:
        """Runs the method's fit after training, such as ICA, for the members that are finite.

        Returns a warning or None for each of these members.
        """
        model, domains = self._model, self._model.domains_seen
        if type(model).represent is Method.represent:
            return dict.fromkeys(alive)
        (representations,) = self._apply([model.represent], self._train, domains)
        assert representations is not None
        finite = is_finite(representations).tolist()
        if not (members := [member for member in alive if finite[member]]):
            return {}
        rows = [self._data[member].train.first(domains) for member in members]
        warnings = model.finish_stack(members, take_members(representations, members), rows)
        return dict(zip(members, warnings, strict=True))

    def _outputs(self, rows: StackedRows, *functions: Function) -> Outputs:
        with reusing_outputs(self._model):
            latents, *others = self._apply(functions, rows, self._model.stack.shape.domains)
        assert latents is not None
        return Outputs(latents, *others)


class _GroupScorer:
    """Scores the members whose data sets have the same layout. Usually there is only one group.

    Attributes:
        data: The data set of each member.
    """

    def __init__(self, model: Method, data: Mapping[int, Dataset]) -> None:
        self.data = data
        self._model = model
        distinct = _distinct(data.values())
        self._position = {id(dataset): i for i, dataset in enumerate(distinct)}
        first, device = distinct[0], model.stack.device
        self._known_rows = len(first.latents.z) if first.latents else None
        self._n_s = first.latents.n_s if first.latents else 0
        self._truth = TruthScorer(distinct, device)
        targets = list(map(_target_inputs, distinct)) if _has_neighbours(first) else None
        self._label_free = LabelFreeScorer(distinct, targets, device)
        self._scaling_gains = scaling_gains(model, distinct) if targets else None

    def evaluate(
        self,
        members: Sequence[int],
        validation: Outputs,
        test: Outputs,
        for_selection: Mapping[str, Tensor],
        warnings: Mapping[int, str | None],
        estimated_n_s: int | None,
    ) -> dict[int, Evaluation]:
        """Scores `members`. The outputs are those of these members only.

        `for_selection` has their predictions for the data's `seen_target` and `revealed` rows.
        """
        positions = [self._position[id(self.data[member])] for member in members]
        data_index = torch.tensor(positions, device=test.latents.device)
        test = replace(test, latents=test.latents[:, : self._known_rows])
        declared = self._model.changing if estimated_n_s is None else max(1, estimated_n_s)
        changing = self._changing_components(validation.latents, declared)
        truth = oracle_truth = self._truth.scores(test, data_index, changing)
        if changing is not None and not declared:
            oracle_truth = self._truth.with_best_split(truth, test, data_index, changing)

        shape, target, predicted = self._model.stack.shape, None, None
        if shape.has_target and test.predictions is not None:
            target = test.predictions[:, -shape.test[-1] :]
            predicted = target.argmax(2).cpu().numpy() if shape.task == "classes" else None
        scores = self._label_free.held_out_scores(validation, data_index)
        if (seen := for_selection.get("seen_target") if shape.held_out else target) is not None:
            scores |= self._label_free.target_scores(seen, data_index)
        if "variety" in scores and SOURCE_ACCURACY in scores:
            scores[GUARDED] = scores[SOURCE_ACCURACY] * scores["variety"].clamp(max=1)
        if self._scaling_gains is not None:
            scores[SCALING_GAIN] = self._scaling_gains[data_index]
        if "revealed" in for_selection:
            scores |= self._label_free.revealed_scores(for_selection["revealed"], data_index)
        if estimated_n_s is not None:
            scores["estimated_n_s"] = torch.full_like(data_index, estimated_n_s).double()
        own = self._model.own_scores()
        scores |= {name: take_members(own[name], members).double() for name in own}
        held_out = metrics_by_run(scores, len(members))
        for i, score in self._agreement(members, validation.latents, changing).items():
            held_out[i]["agreement"] = score

        samples = LatentSamples(validation.latents, test.latents, bool(self._known_rows), changing)
        sizes = test.latents.shape[2], 0 if changing is None else changing.shape[1]
        return {
            member: Evaluation(
                held_out=held_out[i],
                truth=truth[i],
                oracle_truth=oracle_truth[i],
                warning=warnings[member],
                predicted=None if predicted is None else predicted[i],
                sample=partial(samples.sample, i, self.data[member]),
                outputs=None if target is None else target[i],
                levels=partial(self._truth.reference_levels, positions[i], *sizes),
            )
            for i, member in enumerate(members)
        }

    def _changing_components(self, latents: Tensor, count: int | None) -> Tensor | None:
        """Returns the indices (members, k) of the latent components that are treated as z_s."""
        if count:
            last = torch.arange(latents.shape[2], device=latents.device)[-count:]
            return last.expand(len(latents), -1)
        if not self._n_s:
            return None
        sizes = self._model.stack.shape.validation
        return in_chunks(partial(most_changing, sizes=sizes, count=self._n_s), latents)

    def _agreement(
        self, members: Sequence[int], latents: Tensor, changing: Tensor | None
    ) -> dict[int, float]:
        """Scores how well restarts agree on the identifiable latents, by position in `members`."""
        stack = self._model.stack
        runs = defaultdict(list)
        for position, member in enumerate(members):
            runs[member - stack.members[member].restart].append(position)
        if len(runs) == len(members):
            return {}
        identified = latents if changing is None else take_components(latents, changing)
        return restart_agreement(identified, list(runs.values()), ranks=stack.shape.domains > 1)


def apply(functions: Sequence[Function], rows: StackedRows, domains: int) -> list[Array | None]:
    """Applies each function to all rows in one pass, and returns the outputs as NumPy arrays."""
    outputs = apply_to_all_rows(functions, rows, domains)
    return [None if values is None else values.cpu().numpy() for values in outputs]


def _rows_at_once(model: Method) -> int:
    """A built-in method takes as many chunks together as fit, which saves a GPU many launches."""
    if model.may_mix_rows or model.front is not None:
        return CHUNK
    width = max(max(tensor.shape[1:], default=1) for tensor in model.state_dict().values())
    return CHUNK * at_once(model.stack.size * CHUNK * width, model.stack.device)


def _distinct(data: Iterable[Dataset]) -> list[Dataset]:
    return list({id(dataset): dataset for dataset in data}.values())


def _layout(data: Dataset) -> Hashable:
    """Returns the properties that affect scoring but are not part of `DataShape`."""
    labelled = tuple(rows.y is not None for rows in (data.train, data.validation, data.test))
    latents = data.latents and (data.latents.z.shape, data.latents.n_s)
    return labelled, latents, _has_neighbours(data)


def _has_neighbours(data: Dataset) -> bool:
    """Whether the target's inputs are finite and fixed. Fine-tuning changes the inputs."""
    if not data.has_target or data.images or data.shape.hides_target:
        return False
    x = _target_inputs(data)
    return bool(np.isfinite([x.min(), x.max()]).all())


def _target_inputs(data: Dataset) -> Array:
    """Returns the target's rows on which the label-free scores are computed."""
    return data.seen_target.x if data.held_out else data.test.x[-data.test.sizes[-1] :]
