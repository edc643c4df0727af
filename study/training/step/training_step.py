"""The one training step."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from study.core.events import Metrics
from study.methods.base import Method
from study.methods.phases import MAIN, Phase
from study.methods.target_terms import adds_target_terms
from study.training.data.batches import Sampler, StackedRows
from study.training.optim.groups import checked_phases, make_optimizers
from study.training.optim.method_optimizers import OwnOptimizers
from study.training.step.target_loss import AddedTerms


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
        phases = checked_phases(model, self.optimizers)
        self._updates = [pair for pair in phases.items() for _ in range(pair[1].repeats)]
        left_out = set(map(id, self.own_optimizers.parameters))
        self.parameters = {
            group: [None if id(p) in left_out else p for p in optimizer.parameters]
            for group, optimizer in self.optimizers.items()
        }
        self._turns = Counter(group for _, phase in self._updates for group in phase.groups)
        has_terms = adds_target_terms(stack.members[0].settings)
        self._added_terms = AddedTerms(model) if has_terms else None
        of_main = (i for i, (_, phase) in enumerate(self._updates) if MAIN in phase.groups)
        self._update_with_added_terms = next(of_main, 0)
        self._ones = torch.ones(stack.size, device=stack.device, dtype=stack.dtype)
        self._sums: dict[tuple[str, ...], Tensor] = {}

    def __call__(self, done: int) -> None:
        """`done` is the counter's value, for a method that asks for it as a Python number."""
        model, turns = self.model, dict.fromkeys(self.optimizers, 0)
        model.stack.noise.start_step(self.counter)
        batch = self.sampler.draw(self.counter, done)
        recorded: dict[str, Tensor] = {}
        for position, (name, phase) in enumerate(self._updates):
            batch = self.sampler.refreshed(batch) if position else batch
            terms, updated = phase.loss(batch), self._updated_by(phase)
            if not isinstance(terms, Mapping) or "loss" not in terms:
                raise ValueError('A loss returns a dict, with what is minimised under "loss".')
            if self._added_terms and position == self._update_with_added_terms:
                terms = self._added_terms.add(terms, batch, updated)
            model.offered_logits.clear()
            self._update(terms["loss"], phase.groups, updated, turns)
            recorded |= terms
            if name != self._updates[-1][0]:
                recorded[f"{name}_loss"] = recorded.pop("loss")
        with torch.no_grad():
            model.end_of_step(batch)
            model.offered_logits.clear()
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

    def _updated_by(self, phase: Phase) -> list[nn.Parameter]:
        parameters = (parameter for group in phase.groups for parameter in self.parameters[group])
        return [p for p in parameters if p is not None and p.requires_grad]

    def _update(
        self,
        losses: Tensor,
        groups: Sequence[str],
        wanted: list[nn.Parameter],
        turns: dict[str, int],
    ) -> None:
        """Descends each run's loss. Their sum leaves a run's gradient as it would be alone."""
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
