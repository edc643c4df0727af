"""The report's tables of what the searches could try, and of what they did try."""

from collections.abc import Iterator, Sequence

from study.core.records import Status, plain
from study.core.selection import objective
from study.core.trials import trial_status
from study_analysis import names
from study_analysis.layouts import Tabulator
from study_analysis.pivot import protocol_of
from study_analysis.selection import CellResult, axes_of, grouped, mean_objective, trial_result
from study_analysis.tables import Entry, Row, Table

_MOST_TRIALS = 120
"""The most rows of one method's table."""
PRUNED_NOTE = "A pruned trial was stopped early for its poor scores, and cannot be chosen."


def search_tables(tabulator: Tabulator) -> list[Table]:
    """A table of the searched ranges, and one of each tuned method's trials."""
    tuned = [result for result in tabulator.results if result.cell.search_id]
    methods = grouped(tuned, tabulator.method_axes())
    rows = [
        Row((*method, names.short(setting)), [Entry(text)])
        for method, cells in methods.items()
        for setting, text in dict.fromkeys(pair for cell in cells for pair in _ranges(cell))
    ]
    header = [*map(names.short, tabulator.method_axes()), "setting", "range"]
    caption = "The values that the search of each cell could try."
    tables = [Table((), "Searched ranges", caption, header, rows)]
    tables += (_trials(tabulator, method[-1], cells) for method, cells in methods.items())
    return [table for table in tables if table.rows]


def tried(result: CellResult, rule: str) -> Iterator[CellResult]:
    """The result of each of a tuned cell's trials, in the order in which they were suggested."""
    study, cell = result.study, result.cell
    for trial in study.manifest.trials(cell):
        yield trial_result(study, cell, trial, study.manifest.seeds, rule)


def status_of(trial: CellResult) -> Status:
    """How one of the results of `tried` ended."""
    assert trial.trial
    return trial_status(trial.study.records, trial.trial, trial.study.manifest.seeds)


def tuned_settings(result: CellResult) -> list[str]:
    """The dotted names of the cell's tuned settings, in the order of the study file."""
    trials = result.study.manifest.trials(result.cell)
    return list(dict.fromkeys([*result.cell.ranges, *(n for t in trials for n in t.values)]))


def objective_of(trial: CellResult, rule: str) -> tuple[str, float] | None:
    """The name and the mean of the score that ranks a trial, if all its seeds finished."""
    if (merit := mean_objective(trial, rule)) is None:
        return None
    metrics = next(iter(trial.by_seed.values()))
    ranking = objective(trial.rule(rule), metrics)
    return str(ranking.metric(metrics)), ranking.sign * merit


def _ranges(result: CellResult) -> Iterator[tuple[str, str]]:
    for setting in tuned_settings(result):
        yield setting, result.cell.ranges.get(setting, "not recorded; run the study again")


def _trials(tabulator: Tabulator, label: str, cells: Sequence[CellResult]) -> Table:
    axes = axes_of(cells)
    settings = list(dict.fromkeys(name for cell in cells for name in tuned_settings(cell)))
    total = sum(len(cell.study.manifest.trials(cell.cell)) for cell in cells)
    rows, scores = list[Row](), dict[str, None]()
    for cell in cells[:_MOST_TRIALS]:
        (place,) = grouped([cell], axes)
        trials = [(t, objective_of(t, tabulator.rule)) for t in tried(cell, tabulator.rule)]
        # Each cell gets its share of the rows, and always shows the trial that it reports.
        share = max(1, _MOST_TRIALS // len(cells)) if total > _MOST_TRIALS else total
        is_chosen = [trial.trial == cell.trial for trial, _ in trials]
        for number in sorted(sorted(range(len(trials)), key=lambda n: not is_chosen[n])[:share]):
            trial, score = trials[number]
            scores |= {score[0]: None} if score else {}
            texts = [_short(trial.tuned.get(name, "default")) for name in settings]
            texts += [status_of(trial).value, f"{score[1]:.4g}" if score else ""]
            entries = [*map(Entry, texts), Entry("yes" * is_chosen[number])]
            rows.append(Row((*place, str(number)), entries, cells=(trial,)))
    header = [*map(names.short, axes), "trial", *map(names.short, settings)]
    header += ["status", " or ".join(scores) or "objective", "chosen"]
    caption = (
        f"The objective is the mean over the search's seeds. {tabulator.selection_text(cells)}"
    )
    if any(status_of(row.cells[0]) == Status.PRUNED for row in rows):
        caption += f" {PRUNED_NOTE}"
    if len(rows) < total:
        caption += f" Of {total:,} trials, the first and the chosen ones are shown."
    caption = f"{caption} trials.csv has every trial. {protocol_of(cells)}".strip()
    return Table((), f"Trials of {label}", caption, header, rows, protocol_of(cells))


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else plain(value)
