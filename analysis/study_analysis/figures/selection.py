"""Training curves, what the label-free scores are worth, and how searches went."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from study.core.colours import COLOURS
from study.core.records import cell_name
from study.core.selection import LAST, objective
from study_analysis import names
from study_analysis.document import Importances, Picture
from study_analysis.figures.style import legend, line_style, panels, picture, symbol
from study_analysis.frames import trials_frame
from study_analysis.layouts import Tabulator
from study_analysis.selection import grouped

_LABEL_FREE = ("source_accuracy", "information", "nuclear_norm", "smoothness")
_MOST_METHODS, _MOST_SEEDS, _MOST_POINTS, _MOST_SEARCHES = 8, 3, 1500, 4


def curves(tabulator: Tabulator) -> Iterator[Picture]:
    """Each method's main metric and validation loss against the training step."""
    finished = [result for result in tabulator.results if result.by_seed]
    cells = [part[-1] for part in grouped(finished, ["label"]).values()][:_MOST_METHODS]
    metrics = [tabulator.headline()[0], "validation_loss"]
    figure, axes = panels(len(metrics), size=(3.0, 2.2))
    for ax, metric in zip(axes, metrics, strict=True):
        for i, cell in enumerate(cells):
            records = list(cell.records.values())[:_MOST_SEEDS]
            seeds = pd.DataFrame([cell.study.history.curve(run, metric) or {} for run in records])
            if seeds.shape[1] > 1:
                values, style = names.scale(metric) * seeds, line_style(i)
                ax.plot(values.mean(), ms=2.5, gid=cell.cell.label, **style)
                low, high = values.min(), values.max()
                ax.fill_between(list(seeds), low, high, color=style["color"], alpha=0.1, lw=0)
        ax.set(xlabel="step", ylabel=names.title(metric).replace("_", " "))
    if axes[0].lines:
        legend(figure, axes)
        data_axes = {k: v for k, v in cells[-1].cell.axes.items() if k.startswith("data.")}
        where = cell_name("", data_axes).strip()
        caption = f"The mean and range of up to {_MOST_SEEDS} seeds, in each method's last cell"
        yield picture(figure, "curves", f"{caption} ({where})." if where else f"{caption}.")


def scores_against_accuracy(tabulator: Tabulator) -> Iterator[Picture]:
    """How well each label-free score predicts target accuracy."""
    rows = [
        record.selected[LAST] | {"label": result.cell.label, "data": i}
        for i, part in enumerate(
            grouped(tabulator.results, ["study", *tabulator.column_axes()]).values()
        )
        for result in part
        for record in result.records.values()
        if "target_accuracy" in record.selected[LAST]
    ]
    runs = pd.DataFrame(rows)
    scores = [name for name in _LABEL_FREE if name in runs]
    if len(runs) < 6 or not scores:
        return
    figure, axes = panels(len(scores), 4, (1.9, 2.0), sharey=True)
    for ax, score in zip(axes, scores, strict=True):
        for i, (label, part) in enumerate(
            runs[:: 1 + len(runs) // _MOST_POINTS].groupby("label", sort=False)
        ):
            ax.plot(
                part[score],
                100 * part.target_accuracy,
                ls="",
                ms=3,
                alpha=0.7,
                gid=label,
                **line_style(i),
            )
        ranks = runs.groupby("data")[[score, "target_accuracy"]].rank(pct=True)
        within = ranks.corr().iloc[0, 1]
        ax.set(
            xlabel=score.replace("_", " "), title="" if np.isnan(within) else f"ρ = {within:.2f}"
        )
    axes[0].set_ylabel(names.title("target_accuracy"))
    legend(figure, axes)
    caption = (
        "Each label-free score against target accuracy, one point per run at its last checkpoint. "
        "ρ is the rank correlation within the columns of the main table."
    )
    yield picture(figure, "selection-scores", caption)


def searches(tabulator: Tabulator, importances: Importances) -> Iterator[Picture]:
    """For each of the first searches, its objective by trial and its settings' importances."""
    trials = trials_frame(tabulator.results, tabulator.rule)
    parts = list(trials.groupby("cell")) if len(trials) else []
    for number, (position, part) in enumerate(parts[:_MOST_SEARCHES], 1):
        result, done = tabulator.results[position], part[part.objective.notna()]
        if not result.by_seed or done.empty:
            continue
        metrics = next(iter(result.by_seed.values()))
        rule, values = objective(tabulator.rule, metrics), done.objective.astype(float)
        figure, (history, importance) = panels(2, size=(3.0, 2.2))
        history.plot(done.trial, rule.sign * values, ls="", gid="finished", **line_style(0))
        history.step(
            done.trial,
            rule.sign * values.cummax(),
            where="post",
            color=COLOURS[1],
            gid="best so far",
        )
        if len(out := part.trial[part.objective.isna()]):
            on_axis = history.get_xaxis_transform()
            history.plot(
                out,
                [0.02] * len(out),
                "|",
                color="grey",
                transform=on_axis,
                gid="pruned or diverged",
            )
        history.set(xlabel="trial", ylabel=str(rule.metric(metrics)).replace("_", " "))
        shares = pd.Series(
            importances(done[list(result.tuned)].to_dict("records"), list(values))
        ).sort_values()
        importance.barh(
            [symbol(names.short(key)) for key in shares.index], shares, 0.6, color=COLOURS[0]
        )
        importance.set(xlabel="importance", xlim=(0, 1))
        legend(figure, [history])
        name = cell_name(result.cell.label, result.cell.axes)
        caption = (
            f"The search of {name}. Importance is each setting's share of the objective's variance "
            f"over the {len(done)} finished trials, by Optuna's fANOVA."
        )
        yield picture(figure, f"search-{number}", caption)
