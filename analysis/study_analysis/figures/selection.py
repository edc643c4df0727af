"""Training curves, what the label-free scores are worth, and how searches went."""

import math
from collections.abc import Iterator
from itertools import accumulate

import pandas as pd

from study.core.records import Status, cell_name, run_name
from study.core.selection import LAST
from study_analysis import names
from study_analysis.charts import (
    Bars,
    Chart,
    Panel,
    Plot,
    Series,
    in_groups,
    paged,
    with_shared_ranges,
)
from study_analysis.document import Importances
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator
from study_analysis.pivot import unfinished_text
from study_analysis.searches import PRUNED_NOTE, objective_of, status_of, tried, tuned_settings
from study_analysis.selection import CellResult, grouped, mean_objective
from study_analysis.wording import listed

_LABEL_FREE = ("source_accuracy", "information", "nuclear_norm", "smoothness")
_MOST_METHODS, _LINES_AT_ONCE = 32, 8
_MOST_SEEDS, _MOST_POINTS, _MOST_SEARCHES = 10, 600, 4
_LEAST_TRIALS, _TRIALS_PER_SETTING = 12, 5
"""With fewer finished trials, the importances would rank the settings by chance."""
_STOPPED_STYLES = {Status.PRUNED: 6, Status.DIVERGED: 4, Status.FAILED: 3}


def curves(tabulator: Tabulator) -> Iterator[Chart]:
    """Each method's main score and validation loss against the training step."""
    shown, pages = featured(tabulator, _MOST_METHODS), []
    for group in in_groups(len(shown.cells), _LINES_AT_ONCE):
        plots = []
        for metric in (tabulator.headline()[0], "validation_loss"):
            lines = enumerate(shown.cells[group])
            series = [s for i, cell in lines if (s := _curve(shown.name(cell), i, cell, metric))]
            plots += [Plot("", "step", _axis_title(metric), series)] * bool(series)
        pages.append(plots)
    if any(len(series.x) > 1 for plots in pages for plot in plots for series in plot.series):
        seeds = min(_MOST_SEEDS, max(len(cell.records) for cell in shown.cells))
        over = f"the mean and the range of up to {seeds} seeds" if seeds > 1 else "one seed"
        where = f" ({shown.where})" * bool(shown.where)
        caption = f"Training curves{where}: {over}. {shown.text()}"
        yield from paged("curves", caption, with_shared_ranges(list(filter(None, pages))))


def _curve(name: str, style: int, result: CellResult, metric: str) -> Series | None:
    """It has only the steps that every seed has."""
    records = list(result.records.values())[:_MOST_SEEDS]
    by_seed = pd.DataFrame([result.study.history.curve(run, metric) or {} for run in records])
    values = by_seed.replace([math.inf, -math.inf], math.nan).dropna(axis=1).sort_index(axis=1)
    if values.empty:
        return None
    notes = [f"{names.number(mean, metric)}, seeds: {len(records)}" for mean in values.mean()]
    name += f" ({unfinished_text([result])})" * bool(result.unfinished)
    values *= names.scale(metric)
    mean, low, high = (part.tolist() for part in (values.mean(), values.min(), values.max()))
    return Series(name, style, values.columns.tolist(), mean, notes, low=low, high=high)


def _axis_title(metric: str) -> str:
    title = names.title(metric)
    return title if title != metric else metric.replace("_", " ")


def scores_against_accuracy(tabulator: Tabulator) -> Iterator[Chart]:
    """How well each label-free score predicts target accuracy."""
    data_axes = tabulator.data_axes()
    runs = pd.DataFrame(
        {name: last[name] for name in (*_LABEL_FREE, "target_accuracy") if name in last}
        | {"label": result.cell.label, "data": number, "run": (result, seed)}
        for number, part in enumerate(grouped(tabulator.results, ["study", *data_axes]).values())
        for result in part
        for seed, record in result.records.items()
        if "target_accuracy" in (last := record.selected[LAST])
    )
    scores = [name for name in _LABEL_FREE if name in runs]
    if len(runs) < 6 or not scores:
        return
    stride = -(-len(runs) // _MOST_POINTS)
    # So many colours could not be told apart.
    runs["label"] = runs["label"] if runs["label"].nunique() <= _LINES_AT_ONCE else ""
    styles = {label: style for style, label in enumerate(runs["label"].unique())}
    plots = []
    for score in scores:
        drawn = runs[::stride].dropna(subset=score).groupby("label", sort=False)
        series = [_runs(label, styles[label], part, score) for label, part in drawn]
        ranks = runs.dropna(subset=score).groupby("data")[[score, "target_accuracy"]].rank(pct=True)
        within = ranks.corr().iloc[0, 1]
        title = "" if math.isnan(within) else f"ρ = {within:.2f}"
        plots.append(Plot(title, _axis_title(score), names.title("target_accuracy"), series))
    caption = (
        "Each label-free score against target accuracy, one point per run at its last checkpoint. "
        "ρ is the rank correlation among the runs on the same data."
    )
    caption += f" One run in {stride} is drawn." * (stride > 1)
    yield Chart("selection-scores", caption, plots, across=2)


def _runs(label: str, style: int, runs: pd.DataFrame, score: str) -> Series:
    x, y = (names.scale(name) * runs[name] for name in (score, "target_accuracy"))
    notes = [
        f"{value:.1f}: {run_name(result.cell.label * (not label), result.cell.axes, seed).strip()}"
        for value, (result, seed) in zip(y, runs["run"], strict=True)
    ]
    return Series(label, style, x.tolist(), y.tolist(), notes, "points")


def searches(tabulator: Tabulator, importances: Importances) -> Iterator[Chart]:
    """For the searches of a few cells, the objective by trial and the settings' importances."""
    tuned = [result for result in tabulator.results if result.cell.search_id and result.by_seed]
    first = featured(tabulator, _MOST_SEARCHES).cells if tuned else []
    cells = dict.fromkeys([*(result for result in first if result.cell.search_id), *tuned])
    for number, result in enumerate(list(cells)[:_MOST_SEARCHES], 1):
        yield from _search(f"search-{number}", result, tabulator.rule, importances)


def _search(name: str, result: CellResult, rule: str, importances: Importances) -> Iterator[Chart]:
    trials = list(tried(result, rule))
    done = {i: score for i, trial in enumerate(trials) if (score := objective_of(trial, rule))}
    if not done:
        return
    merits = {i: mean_objective(trials[i], rule) or 0.0 for i in done}
    numbers, values = list(done), {i: value for i, (_, value) in done.items()}
    # Of equal trials the earlier one counts, as it does in the search.
    best = [-negated for _, negated in accumulate(((merits[i], -i) for i in done), max)]
    notes = {i: f"{values[i]:.4g}: {cell_name(f'trial {i}', trials[i].tuned)}" for i in done}
    x = list[float](numbers)
    series = [
        Series("best so far", 1, x, [values[i] for i in best], [notes[i] for i in best], "steps"),
        Series("finished trial", 0, x, list(values.values()), list(notes.values()), "points"),
    ]
    stopped = _stopped(trials)
    series += stopped
    title, ranked_by = cell_name(result.cell.label, result.cell.axes), done[numbers[0]][0]
    ticks = list[float](range(0, len(trials), -(-len(trials) // 8)))
    panels: list[Panel] = [Plot(title, "trial", ranked_by.replace("_", " "), series, ticks)]
    caption = f"The search of {title}: {len(done)} of its {len(trials)} trials finished."
    if stopped:
        counts = listed([f"{len(own.x)} {own.name.removesuffix(' trial')}" for own in stopped])
        caption += f" Those without a score are marked on the axis: {counts}."
    if any(status_of(trial) == Status.PRUNED for trial in trials):
        caption += f" {PRUNED_NOTE}"
    settings = tuned_settings(result)
    needed = max(_LEAST_TRIALS, _TRIALS_PER_SETTING * len(settings))
    if len(settings) > 1 and len(done) < needed:
        caption += f" Ranking the importance of its settings would take {needed}."
    elif len(settings) > 1:
        points = [{key: trials[i].tuned.get(key, math.nan) for key in settings} for i in done]
        if shares := importances(points, list(merits.values())):
            # The order is that of the study file, so that it is the same for every cell.
            bars = [(names.short(key), float(shares.get(key, 0))) for key in settings]
            panels.append(Bars("", "importance", "setting", bars))
            caption += " Importance is a setting's share of the objective's variance, by fANOVA."
    yield Chart(name, caption, panels)


def _stopped(trials: list[CellResult]) -> list[Series]:
    """The trials that ended without an objective. An early score would not be comparable."""
    statuses, rugs = list(map(status_of, trials)), []
    for status, style in _STOPPED_STYLES.items():
        if own := [i for i in range(len(trials)) if statuses[i] == status]:
            notes = [cell_name(f"trial {i}", trials[i].tuned) for i in own]
            x = list[float](own)
            rugs.append(Series(f"{status} trial", style, x, [None] * len(own), notes, "rug"))
    return rugs
