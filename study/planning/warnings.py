"""Lists the warnings about a plan: what is allowed, but may not be what the user wants."""

from collections.abc import Iterator, Sequence

from study.core.selection import DEFAULT, LAST, RULES, TARGET_LABELS, inflating
from study.core.trials import RANDOM_TRIALS, round_ends
from study.core.words import counted
from study.methods.base import Method
from study.methods.script import Script
from study.planning.cells import PlannedCell
from study.planning.configurations import ABLATE, Declined
from study.planning.idle_sweeps import idle_sweeps
from study.planning.stacking import alone_warning
from study.planning.study_file.spec import Spec


def plan_warnings(spec: Spec, cells: Sequence[PlannedCell]) -> list[str]:
    """Returns the warnings about the cells, their axes and searches, and about `select`."""
    written = [cell for cell in cells if not cell.term]
    warnings = cell_warnings(written)
    warnings += idle_sweeps(written)
    warnings += _random_searches(spec, written)
    if "select" in spec.document.content:
        circular = (text for cell in written for text in _circular_searches(spec.select, cell))
        warnings += dict.fromkeys(circular)
    ablated = {cell.ablation_of for cell in cells}
    warnings += [
        f"{label}: ablate adds no row, because no loss term with a weight is switched on."
        for label, block in spec.methods.items()
        if block.get(ABLATE) == "terms" and label not in ablated
    ]
    warnings += dict.fromkeys(
        f"{cell.label}: a function cannot pause, so the pruner never stops its trials."
        for cell in written
        if cell.space
        and spec.search.pruner != "none"
        and issubclass(cell.space.first.method, Script)
    )
    if spec.select != TARGET_LABELS and any(cell.data.shape.revealed for cell in cells):
        warnings.append(f"select: {spec.select} does not use the target labels that are revealed.")
    if RULES[spec.select].reads_truth:
        warnings.append(f"select: {spec.select} reads target labels or true latents.")
    return warnings


def cell_warnings(cells: Sequence[PlannedCell]) -> list[str]:
    """Returns the warnings about the data and the method of each cell, without duplicates."""
    return list(dict.fromkeys(warning for cell in cells for warning in _warnings_of(cell)))


def _warnings_of(cell: PlannedCell) -> Iterator[str]:
    yield from cell.data.cautions
    configuration = cell.configuration
    if isinstance(configuration, Declined):
        yield f"{cell.label} declines the data: {configuration.reason}."
        return
    own, others = configuration.data.protocol, cell.data.protocol
    if own and others and own.target_holdout != others.target_holdout:
        yield (
            f"{cell.label}: it trains on most of the target, and so is scored on fewer rows than "
            f"the others. Set data.target_holdout: {own.target_holdout} to score all on the same."
        )
    for caution in configuration.method.cautions(
        configuration.component.settings, configuration.data.shape
    ):
        yield f"{cell.label}: {caution}"
    is_asked = getattr(configuration.component.settings, "batch_norm", "") == "per_domain"
    if is_asked and "batch_norm" in configuration.given and configuration.cost.lacks_norms:
        yield f"{cell.label}: batch_norm is per_domain, but your encoder has no batch norm."
    shape = configuration.data.shape
    if (reason := configuration.stacking.alone) and (shape.frozen_blocks or not shape.finetune):
        yield alone_warning(cell.label, reason)


def _circular_searches(select: str, cell: PlannedCell) -> Iterator[str]:
    """Warns of a search that tunes a loss term by a score which that very term raises."""
    if not cell.space or not cell.data.shape.has_target or cell.data.shape.hides_target:
        return
    # Trials are compared by the default rule when the study's own has no score for them.
    has_elbo = cell.space.first.method.elbo is not Method.elbo
    rule = DEFAULT if select == LAST or (select == "elbo" and not has_elbo) else select
    uses_neighbours = bool(getattr(cell.space.first.component.settings, "neighbours", 0))
    if tuned := inflating(rule, cell.space.ranges, uses_neighbours):
        yield (
            f"{cell.label}: the search tunes {' and '.join(tuned)} by the score {rule}, which that "
            "loss term raises directly. It will favour a strong term whether or not accuracy "
            "improves. Remove select, and the search gets a rule that it cannot inflate."
        )


def _random_searches(spec: Spec, cells: Sequence[PlannedCell]) -> Iterator[str]:
    """Warns if TPE gets to choose under a third of the trials, unless they cover the space."""
    search = spec.search
    labels = [cell.label for cell in cells if cell.space and cell.space.size > search.trials]
    chosen = search.trials - round_ends(search)[0]
    if not labels or search.sampler != "tpe" or 3 * chosen >= search.trials:
        return
    remedies = [f"search.trials to {2 * RANDOM_TRIALS} or more"] * (
        search.trials < 2 * RANDOM_TRIALS
    ) + ["search.rounds"] * (search.rounds == 1)
    yield (
        f"{', '.join(dict.fromkeys(labels))}: the search is {'mostly ' * bool(chosen)}random. TPE "
        f"learns from the first round, and so chooses {counted(chosen, 'trial')} "
        f"out of {search.trials}. Raise {' and '.join(remedies)}, or write "
        "sampler: random."
    )
