"""The one training step."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from study.core.events import Metrics
from study.methods.base import Batch, Method
from study.methods.phases import Phase
from study.training.batches import Sampler, StackedRows
from study.training.groups import checked_phases, make_optimizers
from study.training.own_optimizers import OwnOptimizers


class Step:
    """A call draws a batch, takes each phase's updates and adds up the loss terms.

    All that it reads and writes are tensors on the device, at fixed addresses: the parameters and
    buffers, the optimisers' moments, the per-run settings, the counter and the sums. A recording of
    one call's operations therefore serves for every later step.

    Attributes:
        counter: The number of steps that are done.
    """

    def __init__(self, model: Method, rows: StackedRows, done: int = 0) -> None:
        self.model = model
        stack = model.stack
        self.counter = torch.tensor(done, device=stack.device)
        self.sampler = Sampler(rows, model)
        self.optimizers = make_optimizers(model)
        self.own_optimizers = OwnOptimizers(model, stack.size)
        self._phases = checked_phases(model, self.optimizers)
        left_out = set(map(id, self.own_optimizers.parameters))
        self.parameters = {
            group: [None if id(p) in left_out else p for p in optimizer.parameters]
            for group, optimizer in self.optimizers.items()
        }
        self._turns = Counter(
            group for phase in self._phases.values() for group in [*phase.groups] * phase.repeats
        )
        self._ones = torch.ones(stack.size, device=stack.device, dtype=stack.dtype)
        self._sums: dict[tuple[str, ...], Tensor] = {}

    def __call__(self, done: int) -> None:
        """`done` is the counter's value, for a method that asks for it as a Python number."""
        model, turns = self.model, dict.fromkeys(self.optimizers, 0)
        model.stack.noise.start_step(self.counter)
        batch = self.sampler.draw(self.counter, done)
        recorded: dict[str, Tensor] = {}
        is_fresh = True
        for position, (name, phase) in enumerate(self._phases.items(), 1):
            is_last = position == len(self._phases)
            for _ in range(phase.repeats):
                batch = batch if is_fresh else self.sampler.refreshed(batch)
                terms = self._terms(phase, batch, is_last)
                self._update(terms["loss"], phase.groups, turns)
                is_fresh = False
            recorded |= terms
            if not is_last:
                recorded[f"{name}_loss"] = recorded.pop("loss")
        with torch.no_grad():
            model.end_of_step(batch)
            self._add_up(recorded)
            self.counter += 1

    def take_means(self) -> dict[int, Metrics]:
        """The mean loss terms since the last call, of each member that is finite."""
        totals: dict[str, Tensor] = {}
        for names, sums in self._sums.items():
            *columns, steps = sums.to("cpu", copy=True).unbind()
            sums.zero_()
            for name, column in zip(names, columns, strict=True) if steps[0] else ():
                totals[name] = totals.get(name, 0) + torch.stack([column, steps])
        means = torch.stack([total / steps for total, steps in totals.values()], dim=1)
        finite = means.isfinite().all(1)
        for optimizer in self.optimizers.values():
            finite &= optimizer.finite().cpu()
        return {
            member: dict(zip(totals, values, strict=True))
            for member, values in enumerate(means.tolist())
            if finite[member]
        }

    def _terms(self, phase: Phase, batch: Batch, is_last: bool) -> dict[str, Tensor]:
        """The phase's loss terms. The last phase gets the target terms if no loss took them."""
        terms, optional = phase.loss(batch), self.model.optional_target_terms
        if not isinstance(terms, Mapping) or "loss" not in terms:
            raise ValueError('A loss returns a dict, with what is minimised under "loss".')
        if optional and is_last:
            if not optional.added:
                if (logits := self.model.training_logits(batch)) is None:
                    raise ValueError("alpha_1 needs a method that predicts classes.")
                terms = self.model.with_target_terms(terms, logits, batch)
            optional.added = False
        return terms

    def _update(self, losses: Tensor, groups: Sequence[str], turns: dict[str, int]) -> None:
        """Descends each run's loss. Their sum leaves a run's gradient as it would be alone."""
        wanted = [
            p for g in groups for p in self.parameters[g] if p is not None and p.requires_grad
        ]
        if not wanted:
            return
        found = torch.autograd.grad(losses.sum(), wanted, allow_unused=True)
        gradients = dict(zip(map(id, wanted), found, strict=True))
        for parameter in wanted:
            # The loss called backward() itself. That counts, unless it was for its own optimiser.
            if parameter.grad is not None:
                if not self.own_optimizers.parameters:
                    earlier = gradients[id(parameter)]
                    gradients[id(parameter)] = parameter.grad + (0 if earlier is None else earlier)
                parameter.grad = None
        for group in groups:
            turns[group] += 1
            own = [gradients.get(id(parameter)) for parameter in self.parameters[group]]
            self.optimizers[group].step(own, self.counter, turns[group], self._turns[group])

    def _add_up(self, terms: dict[str, Tensor]) -> None:
        runs, columns = len(self._ones), []
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.numel() != runs:
                found = tuple(term.shape) if isinstance(term, Tensor) else type(term).__name__
                raise ValueError(
                    f"The loss term {name} must be a tensor with one value for each run, of shape "
                    f"({runs},), and is {found}."
                )
            columns.append(term if term.ndim == 1 else term.reshape(runs))
        # The last row counts the steps.
        together = torch.stack([*columns, self._ones])
        if (names := tuple(terms)) not in self._sums:
            self._sums[names] = torch.zeros_like(together, dtype=torch.float64)
        self._sums[names] += together
