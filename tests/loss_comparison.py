"""Takes one real training step on a stack, and computes the same step with a reference loss."""

from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import torch
from torch import Tensor

from engine_support import job, loop_of
from loss_cases import CASES, RUNS, STEP
from reference_losses import REFERENCES
from reference_losses.run import Run
from study.methods.registry import METHODS
from study.nn.kernels.library import recording_kernels


@dataclass(frozen=True)
class Result:
    """One run's loss, and the gradient of each of its parameters by name."""

    loss: float
    gradients: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Observed:
    """What went into one run's training step, what came out, and how many C kernels it called."""

    kind: str
    run: Run
    result: Result
    kernel_calls: int


@cache
def _built(data, seed):
    return data.build({}, seed)


def jobs_of(case, **changes):
    """Return the case's jobs, with these settings changed. Each has its own seed and data."""
    kind, data, given = CASES[case]
    jobs = []
    for run in range(RUNS):
        values = {
            name: value[run] if isinstance(value, tuple) else value
            for name, value in (given | changes).items()
        }
        jobs.append(job(kind, _built(data, run), run, **values))
    return jobs


def weights_of(case):
    """Return the weights that `ablate: terms` would set to 0 in any run of the case."""
    method = METHODS[CASES[case][0]]
    return sorted(
        {name for job in jobs_of(case) for name in method.loss_terms(job.settings, job.data.shape)}
    )


@cache
def observe(case, backend="eager", dtype=torch.float64, **changes):
    """Let the engine take one step on the case's stack, and return what it did in each run.

    The loss is the recorded one, and the gradients are those that the optimiser received.
    """
    kind, jobs = CASES[case][0], jobs_of(case, **changes)
    loop, runner = loop_of(kind, jobs, backend, dtype=dtype)
    step, model = loop.step, loop.step.model
    _scramble(model)
    before = {name: values.clone() for name, values in model.state_dict().items()}
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    batches = _spy(step.sampler, "draw", lambda arguments, batch: batch)
    draws = {
        distribution: _spy(model.stack.noise, distribution, lambda _, values: values.clone())
        for distribution in ("normal", "uniform")
    }
    (optimizer,) = step.optimizers.values()
    updates = _spy(optimizer, "step", lambda arguments, _: arguments[0])

    step.counter.fill_(STEP)
    with runner.context(), recording_kernels(kernel_calls := []):
        step(STEP)

    (batch,), (update,), losses = batches, updates, step.take_means()
    gradients = {
        names[id(parameter)]: gradient
        for parameter, gradient in zip(optimizer.parameters, update, strict=True)
    }
    assert gradients.keys() == set(names.values())
    observed = []
    for index, member in enumerate(jobs):
        run = Run(
            settings=SimpleNamespace(**member.settings.model_dump()),
            parameters={name: _of_run(values, index) for name, values in before.items()},
            task=member.data.task,
            x=_of_run(batch.x, index),
            sizes=batch.domains.sizes,
            y=None if batch.y is None else _of_run(batch.y, index),
            step=STEP,
            # The model draws its noise as (features, rows).
            draws={
                name: [_of_run(values, index).T for values in made] for name, made in draws.items()
            },
        )
        own_gradients = {name: _of_run(values, index) for name, values in gradients.items()}
        result = Result(losses[index]["loss"], own_gradients)
        observed.append(Observed(kind, run, result, len(kernel_calls)))
    return observed


@cache
def reference(observed, dropped=None):
    """Return the reference's result for the same inputs, and the names of its unweighted terms."""
    given = observed.run
    run = replace(
        given,
        parameters={
            name: values.clone().requires_grad_() for name, values in given.parameters.items()
        },
        draws={name: list(values) for name, values in given.draws.items()},
        dropped=dropped,
        terms=set(),
    )
    loss = REFERENCES[observed.kind](run)
    assert not any(run.draws.values()), "The model drew noise that the reference does not use."
    gradients = {}
    for network in {name.split(".")[0] for name in observed.result.gradients}:
        names = [name for name in observed.result.gradients if name.split(".")[0] == network]
        objective = loss.players.get(network, loss.value)
        parameters = [run.parameters[name] for name in names]
        computed = torch.autograd.grad(objective, parameters, retain_graph=True)
        gradients |= zip(names, computed, strict=True)
    return Result(loss.value.item(), gradients), run.terms


def loss_error(actual, expected):
    """Return the error of the loss, relative to the loss or to 1 if that is larger."""
    return abs(actual.loss - expected.loss) / max(1, abs(expected.loss))


def gradient_errors(actual, expected):
    """Return the relative error of each parameter's gradient.

    Some gradients are zero, such as that of a bias before batch norm. So an error is relative to
    at least a hundredth of the largest gradient.
    """
    norms = {name: gradient.norm().item() for name, gradient in expected.gradients.items()}
    floor = max(*norms.values(), 1e-6) / 100
    return {
        name: torch.dist(actual.gradients[name], gradient).item() / max(norms[name], floor)
        for name, gradient in expected.gradients.items()
    }


def _scramble(model):
    """Move the parameters from their initial values, at which a flow is the identity."""
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn(parameter.shape, generator=random)


def _spy(owner, method, keep):
    """Return a list that gets `keep(arguments, result)` at each call of the owner's method."""
    original, kept = getattr(owner, method), []

    def spying(*arguments):
        result = original(*arguments)
        kept.append(keep(arguments, result))
        return result

    setattr(owner, method, spying)
    return kept


def _of_run(values, index):
    values = values[index].detach().clone()
    return values.double() if values.is_floating_point() else values
