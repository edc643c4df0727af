"""Builds the model that a stack trains, and the models that are evaluated and saved.

Usually these are one model. A padded stack has a *part* for each n_s and size of data. One padded
model then takes the steps for all parts. Each run's own weights are the last entries, along every
dimension, of its padded ones. Evaluation and saving use the parts, so they never see the padding.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array, Dataset
from study.core.settings import balances_classes
from study.methods.base import Method, Stack, predicts_classes, without_run_dimension
from study.methods.padding import part_key
from study.training.checkpoints.selector import Weights
from study.training.checkpoints.weights import HostWeights
from study.training.data.batches import StackedRows
from study.training.evaluation.evaluator import Evaluation, Evaluator
from study.training.images.later_blocks import front_of
from study.training.shared_settings import shared_settings


class StackModels:
    """The models of one stack. `data` has each member's data set.

    Attributes:
        trained: The model that takes the steps.
        parts: The models that are evaluated, each with its members' positions in `trained`.
        rows: The training rows of `trained`.
    """

    def __init__(self, method: type[Method], stack: Stack, data: Sequence[Dataset]) -> None:
        members_of = defaultdict(list)
        for position, member in enumerate(stack.members):
            members_of[part_key(member.settings, data[position].shape)].append(position)
        self.parts: list[tuple[Method, list[int]]] = []
        for members in members_of.values():
            own, part = [data[i] for i in members], stack
            if len(members_of) > 1:
                chosen = [stack.members[i] for i in members]
                part = Stack(chosen, own[0].shape, stack.device, stack.dtype)
            self.parts.append((prepared(_built(method, part), own), members))
        self._places = {
            member: (part, position)
            for part, (_, members) in enumerate(self.parts)
            for position, member in enumerate(members)
        }
        self.trained = self.parts[0][0]
        if self.is_padded:
            self.trained = _placed(_built(method, stack), data)
            self.update_trained()
        self.rows = StackedRows([own.train for own in data], stack, self.trained.front)
        self._evaluators = [
            self._evaluator(model, [data[i] for i in members]) for model, members in self.parts
        ]

    @property
    def is_padded(self) -> bool:
        """Whether the stack has several parts."""
        return len(self.parts) > 1

    def evaluate(self, alive: Sequence[int]) -> dict[int, Evaluation]:
        """Evaluates the members in `alive`, and leaves out those whose outputs are not finite."""
        self.update_parts()
        evaluations: dict[int, Evaluation] = {}
        wanted = set(alive)
        for evaluate, (_, members) in zip(self._evaluators, self.parts, strict=True):
            if positions := [i for i, member in enumerate(members) if member in wanted]:
                evaluations |= {members[i]: own for i, own in evaluate(positions).items()}
        return evaluations

    def weights(self) -> Callable[[int], Weights]:
        """Returns a function that copies a member's weights, as they now are in its part."""
        of_parts = [HostWeights(model) for model, _ in self.parts]
        return lambda member: of_parts[self._places[member][0]](self._places[member][1])

    def update_parts(self) -> None:
        """Copies the trained model's weights to the parts."""
        for own, padded, members in self._pairs():
            own.copy_(padded.index_select(0, members))

    def update_trained(self) -> None:
        """Copies the parts' weights to the trained model."""
        for own, padded, members in self._pairs():
            padded[members] = own

    def own_entries(self, parameters: Sequence[nn.Parameter], member: int) -> Tensor:
        """Marks what is no padding, in a member's `parameters` of `trained` laid end to end."""
        names = {id(parameter): name for name, parameter in self.trained.named_parameters()}
        part, marks = self.parts[self._places[member][0]][0], []
        for parameter in parameters:
            marks.append(torch.zeros(1, *parameter.shape[1:], dtype=torch.bool))
            _corner(marks[-1], part.get_parameter(names[id(parameter)])).fill_(True)
        return torch.cat([mark.flatten() for mark in marks])

    def _evaluator(self, model: Method, data: Sequence[Dataset]) -> Evaluator:
        rows = self.rows
        if self.is_padded:
            rows = StackedRows([own.train for own in data], model.stack, beside=rows)
        return Evaluator(model, data, rows)

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yields each part's tensors, with the same entries of all members, and its positions."""
        padded = _tensors(self.trained)
        for model, members in self.parts if self.is_padded else ():
            positions = torch.tensor(members, device=model.stack.device)
            for name, own in _tensors(model).items():
                yield own, _corner(padded[name], own), positions


def prepared(model: Method, data: Sequence[Dataset]) -> Method:
    """Adds any backbone, moves the model to its device, and prepares it for the first step."""
    if model.stack.size > 1 and (name := without_run_dimension(model)):
        raise ValueError(
            f"{name} has no first dimension for the {model.stack.size} runs of the stack, so the "
            "method cannot stack. Keep it in a module of its own."
        )
    if images := data[0].images:
        model.front = front_of(images, model, data)
    _placed(model, data)
    for member, dataset in enumerate(data):
        model.prepare(member, dataset.train.first(model.domains_seen))
    return model


def _built(method: type[Method], stack: Stack) -> Method:
    return method(shared_settings([member.settings for member in stack.members]), stack)


def _placed(model: Method, data: Sequence[Dataset]) -> Method:
    """Moves the model to its device, and gives it any class weights."""
    model.to(model.stack.device, model.stack.dtype)
    if balances_classes(model.settings) and predicts_classes(type(model), model.stack.shape):
        weights = torch.from_numpy(np.stack([_class_weights(dataset) for dataset in data]))
        model.class_weights = weights.to(model.stack.device, model.stack.dtype)
    return model


def _class_weights(data: Dataset) -> Array:
    """Returns weights that give each class the same part of a batch, which mixes sources evenly."""
    assert data.train.y is not None
    sources = np.split(data.train.y, np.cumsum(data.train.sizes[: data.shape.sources])[:-1])
    shares = np.mean([np.bincount(y, minlength=data.outputs) / len(y) for y in sources], axis=0)
    return np.asarray(1 / np.where(shares > 0, shares * (shares > 0).sum(), np.inf))


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    named = chain(model.named_parameters(), model.named_buffers())
    return {name: tensor.detach() for name, tensor in named}


def _corner(padded: Tensor, own: Tensor) -> Tensor:
    """Returns the view of `padded` in which each run has the shape that a run has in `own`."""
    for dimension, size in enumerate(own.shape[1:], start=1):
        padded = padded.narrow(dimension, padded.shape[dimension] - size, size)
    return padded
