"""Defines the training step, which every method and every back end uses."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from study.core.events import Metrics
from study.methods.base import Method
from study.methods.phases import MAIN, Phase
from study.methods.target_terms import adds_target_terms
from study.training.data.batches import Sampler, StackedRows
from study.training.optim.groups import checked_phases, make_optimizers
from study.training.optim.method_optimizers import MethodOptimizers
from study.training.step.target_loss import TargetLoss

Sums = list[tuple[Sequence[str], list[float]]]
"""The names of some loss terms, and each one's sum followed by the number of steps summed."""

MIXES_RUNS = (
    "a run's result changes with the other runs of its stack. Reduce within each run alone, as in "
    "z.mean((1, 2))"
)


class MixedRunsError(ValueError):
    """A user's loss for one run depends on the weights of another."""


class Step:
    """One training step: it draws a batch, runs each phase's updates and sums the loss terms.

    The step reads and writes only tensors on the device, at fixed addresses: the parameters and
    buffers, the optimisers' moments, the per-run settings, the counter and the sums. So a recording
    of one call can be replayed for every later step.

    Attributes:
        counter: The number of steps that are done.
    """

    def __init__(self, model: Method, rows: StackedRows, done: int = 0) -> None:
        self.model = model
        stack = model.stack
        self.counter = torch.tensor(done, device=stack.device)
        self.sampler = Sampler(rows, model)
        self.optimizers = make_optimizers(model)
        self.method_optimizers = MethodOptimizers(model, stack.size)
        phases = checked_phases(model, self.optimizers)
        self._updates = [
            (name, phase) for name, phase in phases.items() for _ in range(phase.repeats)
        ]
        stepped_by_method = set(map(id, self.method_optimizers.parameters))
        self.parameters = {
            group: [
                None if id(param) in stepped_by_method else param for param in optimizer.parameters
            ]
            for group, optimizer in self.optimizers.items()
        }
        self._updates_per_step = Counter(
            group for _, phase in self._updates for group in phase.groups
        )
        has_terms = adds_target_terms(stack.members[0].settings)
        self._target_loss = TargetLoss(model) if has_terms else None
        main_updates = (i for i, (_, phase) in enumerate(self._updates) if MAIN in phase.groups)
        self._update_with_target_loss = next(main_updates, 0)
        self._ones = torch.ones(stack.size, device=stack.device, dtype=stack.dtype)
        self._may_mix_runs = stack.size > 1 and not type(model).__module__.startswith("study.")
        self._sums: dict[tuple[str, ...], Tensor] = {}

    def __call__(self, done: int) -> dict[str, Tensor]:
        """Runs the step, and returns its loss terms. `done` is `counter` as a Python number."""
        model, updates_done = self.model, dict.fromkeys(self.optimizers, 0)
        model.stack.noise.start_step(self.counter)
        batch = self.sampler.draw(self.counter, done)
        recorded: dict[str, Tensor] = {}
        for position, (name, phase) in enumerate(self._updates):
            batch = self.sampler.refreshed(batch) if position else batch
            terms, updated = phase.loss(batch), self._updated_by(phase)
            if not isinstance(terms, Mapping) or "loss" not in terms:
                raise ValueError('A loss returns a dict, with what is minimised under "loss".')
            if self._target_loss and position == self._update_with_target_loss:
                terms = self._target_loss.add(terms, batch, updated)
            model.offered_logits.clear()
            self._update(terms["loss"], phase.groups, updated, updates_done)
            recorded |= terms
            if name != self._updates[-1][0]:
                recorded[f"{name}_loss"] = recorded.pop("loss")
        with torch.no_grad():
            model.end_of_step(batch)
            model.offered_logits.clear()
            self._accumulate(recorded)
            self.counter += 1
        self._may_mix_runs = False
        return recorded

    def take_means(self) -> dict[int, Metrics]:
        """Returns each member's mean loss terms since the last call, and resets the sums.

        Members whose loss terms or parameters are not finite are left out.
        """
        totals: dict[str, Tensor] = {}
        for names, sums in self._sums.items():
            *columns, steps = sums.to("cpu", copy=True).unbind()
            sums.zero_()
            for name, column in zip(names, columns, strict=True) if steps.any() else ():
                totals[name] = totals.get(name, 0) + torch.stack([column, steps])
        term_sums, counts = torch.stack(list(totals.values()), dim=2)
        finite = term_sums.isfinite().all(1)
        for optimizer in self.optimizers.values():
            finite &= optimizer.finite().cpu()
        return {
            member: {
                name: total / count
                for name, total, count in zip(totals, *rows, strict=True)
                if count
            }
            for member, rows in enumerate(zip(term_sums.tolist(), counts.tolist(), strict=True))
            if finite[member]
        }

    def tensors(self) -> list[Tensor]:
        """Returns the tensors that the step changes in place."""
        moments = (
            own for optimizer in self.optimizers.values() for own in optimizer.moments().values()
        )
        model = self.model
        return [*model.parameters(), *model.buffers(), *moments, *self._sums.values(), self.counter]

    def saved(self, others: Sequence[Tensor] = ()) -> Callable[[], None]:
        """Returns a function that restores `tensors`, `others` and PyTorch's random generator."""
        generator = torch.cuda if self.counter.is_cuda else torch
        copies = [(tensor, tensor.detach().clone()) for tensor in (*self.tensors(), *others)]
        random_state = generator.get_rng_state()

        def restore() -> None:
            for tensor, copy in copies:
                tensor.detach().copy_(copy)
            generator.set_rng_state(random_state)

        return restore

    def sums(self, member: int) -> Sums:
        """Returns what `take_means` has yet to average for one member."""
        return [(names, sums[:, member].tolist()) for names, sums in self._sums.items()]

    def restore_sums(self, member: int, stored: Sums) -> None:
        """Loads what `sums` returned. Call it before the first step."""
        for names, values in stored:
            if (key := tuple(names)) not in self._sums:
                size = len(values), len(self._ones)
                self._sums[key] = self._ones.new_zeros(size, dtype=torch.float64)
            self._sums[key][:, member] = self._sums[key].new_tensor(values)

    def _updated_by(self, phase: Phase) -> list[nn.Parameter]:
        parameters = (parameter for group in phase.groups for parameter in self.parameters[group])
        return [param for param in parameters if param is not None and param.requires_grad]

    def _update(
        self,
        losses: Tensor,
        groups: Sequence[str],
        parameters: list[nn.Parameter],
        updates_done: dict[str, int],
    ) -> None:
        """Takes one gradient step on `losses` (runs,).

        The runs share no parameters, so the sum of the losses gives each run its own gradient.
        """
        if not parameters:
            return
        if self._may_mix_runs and losses.shape == self._ones.shape:
            _check_runs_are_apart(losses, parameters)
        computed = torch.autograd.grad(losses.sum(), parameters, allow_unused=True)
        gradients = dict(zip(map(id, parameters), computed, strict=True))
        for parameter in parameters:
            # The loss called backward() itself. Add that gradient, unless the method has an
            # optimiser of its own, which the gradient was meant for.
            if parameter.grad is not None:
                if not self.method_optimizers.parameters:
                    earlier = gradients[id(parameter)]
                    gradients[id(parameter)] = parameter.grad + (0 if earlier is None else earlier)
                parameter.grad = None
        for group in groups:
            updates_done[group] += 1
            group_gradients = [gradients.get(id(parameter)) for parameter in self.parameters[group]]
            self.optimizers[group].step(
                group_gradients, self.counter, updates_done[group], self._updates_per_step[group]
            )

    def _accumulate(self, terms: dict[str, Tensor]) -> None:
        runs, columns = len(self._ones), []
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.numel() != runs:
                received = tuple(term.shape) if isinstance(term, Tensor) else type(term).__name__
                raise ValueError(
                    f"The loss term {name} must be a tensor with one value for each run, of shape "
                    f"({runs},), and is {received}."
                )
            columns.append(term if term.ndim == 1 else term.reshape(runs))
        # The last row counts the steps.
        stacked_terms = torch.stack([*columns, self._ones])
        if (names := tuple(terms)) not in self._sums:
            self._sums[names] = torch.zeros_like(stacked_terms, dtype=torch.float64)
        self._sums[names] += stacked_terms


def _check_runs_are_apart(losses: Tensor, parameters: Sequence[nn.Parameter]) -> None:
    """Sends NaN back from the second run's loss. Unlike a gradient, it passes a weight of 0 too."""
    reached = []
    for value in (0, torch.nan):
        (start := torch.zeros_like(losses))[1] = value
        gradients = torch.autograd.grad(
            losses, parameters, grad_outputs=start, retain_graph=True, allow_unused=True
        )
        has_nan = [
            own.reshape(len(losses), -1).isnan().any(1) for own in gradients if own is not None
        ]
        reached.append(sum(has_nan, torch.zeros_like(losses)) > 0)
    if (reached[1] & ~reached[0]).sum() > (not reached[0][1]):
        raise MixedRunsError(f"{MIXES_RUNS[0].upper()}{MIXES_RUNS[1:]}.")
