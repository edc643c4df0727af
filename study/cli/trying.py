"""Defines `study try`. It shows no bar while it trains, so that a debugger can be used."""

from __future__ import annotations

import math
import time
from bdb import BdbQuit
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from study import api
from study.cli.display import console, errors, show_table
from study.cli.flags import DEFAULT_STORE, Overrides, StoreFlags, TrustCode, parse_conditions
from study.cli.progress import ProgressDisplay
from study.core.errors import InputError
from study.core.scores import DIRECTIONS, SCORES, main_metric

if TYPE_CHECKING:
    from study.core.events import Checkpoint
    from study.trained.trying import Attempt, LossTerms, Start

_FIRST_STEPS, _LINE_SECONDS = 3, 1.0


def try_run(
    study: Annotated[
        str, Parameter(help="A study file or a bundled study, or the id of a recorded run.")
    ],
    label: Annotated[
        str | None, Parameter(help="The method to train. By default the first with your own code.")
    ] = None,
    /,
    *,
    where: Annotated[
        list[str] | None,
        Parameter(json_list=False, help="Take a cell with AXIS=VALUE. May be repeated."),
    ] = None,
    seed: Annotated[int | None, Parameter(help="By default the study's first seed.")] = None,
    debug: Annotated[
        bool, Parameter(name="--pdb", help="Open the debugger at your line that fails.")
    ] = False,
    edited: Annotated[
        bool, Parameter(help="Replay a run with your files as they are now, not as it stored them.")
    ] = False,
    overrides: Overrides = None,
    trust_code: TrustCode = False,
    store: StoreFlags = DEFAULT_STORE,
) -> int:
    """Train one run in this process, to debug it. Nothing is recorded.

    It stops at the first value that is not finite. Given a run's id, it replays that run.
    """
    from pdb import post_mortem

    from study.core.tracebacks import cause_in_own_code, explained, up_to_own_code

    try:
        with ExitStack() as reading:
            reading.enter_context(ProgressDisplay(errors))
            attempt = api.try_run(
                study,
                overrides or (),
                label=label,
                where=parse_conditions(where),
                seed=seed,
                edited=edited,
                trust_code=trust_code,
                on_event=_Lines(reading).show,
                **vars(store),
            )
    except (BdbQuit, KeyboardInterrupt):
        errors.print("Stopped.")
        return 1
    except Exception as error:
        if not (debug and (cause := cause_in_own_code(error))):
            raise
        errors.print(str(error) if isinstance(error, InputError) else explained(error))
        post_mortem(up_to_own_code(cause))
        return 2
    if attempt.scores:
        _show_scores(attempt)
    if attempt.problem:
        errors.print(f"\n{attempt.problem}")
    if debug and attempt.error:
        post_mortem(up_to_own_code(attempt.error))
    return 0 if attempt.scores else 1


class _Lines:
    """Prints the first steps, then about one a second, and a line for each checkpoint."""

    def __init__(self, reading: ExitStack) -> None:
        self._reading, self._due, self._has_steps = reading, 0.0, False

    def show(self, event: Start | LossTerms | Checkpoint) -> None:
        from study.trained.trying import LossTerms, Start

        if isinstance(event, Start):
            self._reading.close()
            self._has_steps = bool(event.steps)
            steps = f", {event.steps:,} steps" if event.steps else ""
            console.print(f"Trying {event.name}{steps}. Nothing is recorded.", style="bold")
            for note in event.notes:
                console.print(note)
        elif isinstance(event, LossTerms):
            is_finite = all(map(math.isfinite, event.terms.values()))
            if event.step <= _FIRST_STEPS or time.monotonic() > self._due or not is_finite:
                console.print(_line("step", event.step, event.terms))
                self._due = time.monotonic() + _LINE_SECONDS
        else:
            shown = {main_metric("", event.metrics), "source_accuracy", "validation_loss", "elbo"}
            # A function's loss terms are the values that it reports.
            own = set() if self._has_steps else event.metrics.keys() - DIRECTIONS.keys() - _UNSHOWN
            values = {name: x for name, x in event.metrics.items() if name in shown | own}
            console.print(_line("checkpoint", event.step, values), style="cyan")


_UNSHOWN = {"step", "variety"}


def _line(what: str, step: int, values: dict[str, float]) -> str:
    names = sorted(values, key=lambda name: name != "loss")
    return f"{what} {step:,}".ljust(18) + "  ".join(f"{name} {values[name]:.4g}" for name in names)


def _show_scores(attempt: Attempt) -> None:
    step = int(attempt.scores["step"])
    console.print(f"\nAt checkpoint {step:,}, which the rule {attempt.rule} picks:", style="bold")
    rows = [
        [score.title, f"{100 * value:.1f}" if score.in_percent else f"{value:.3f}"]
        for name, score in SCORES.items()
        if (value := attempt.scores.get(name)) is not None and not score.is_minor
    ]
    others = [
        [name, f"{attempt.scores[name]:.3f}"]
        for name in ("validation_loss", "elbo")
        if name in attempt.scores
    ]
    show_table(["score", "value"], rows or others, stubs=1)
