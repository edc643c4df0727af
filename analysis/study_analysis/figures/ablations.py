"""A metric against the number of domains, sources or tasks, and over two of a method's axes."""

from collections.abc import Iterator

import numpy as np

from study.core.statistics.cells import TARGET
from study_analysis import names
from study_analysis.document import Picture
from study_analysis.figures.style import legend, line_style, panels, picture, symbol
from study_analysis.layouts import Tabulator
from study_analysis.pivot import Layout, make_table
from study_analysis.selection import axes_of, grouped

_COUNTS = ("data.domains", "data.sources", "data.tasks")
_MOST_PANELS, _MOST_MAPS = 9, 4
_MOST_TICKS = 30


def against_counts(tabulator: Tabulator) -> Iterator[Picture]:
    """A line for each method, against each data axis that counts domains, sources or tasks."""
    results = tabulator.results
    for axis in _COUNTS:
        cells = [
            result
            for result in results
            if isinstance(result.cell.axes.get(axis), int) and result.by_seed
        ]
        others = [a for a in axes_of(cells) if a.startswith("data.") and a not in (axis, TARGET)]
        parts = list(grouped(cells, others).items())
        metrics = tabulator.headline()[: 1 if others else None]
        shown = [(metric, *part) for metric in metrics for part in parts][:_MOST_PANELS]
        if not shown:
            continue
        figure, axes = panels(len(shown), sharey=True)
        methods = tuple(tabulator.method_axes())
        labels = list(grouped(cells, methods))
        caption, scaled = "", names.scale(metrics[0])
        for ax, (metric, where, part) in zip(axes, shown, strict=True):
            table = make_table(part, Layout((metric,), methods, (axis,)), "")
            counts = [int(key[0]) for key in grouped(part, [axis])]
            for row in table.rows:
                points = sorted(
                    (x, list(e.by_seed.values()))
                    for x, e in zip(counts, row.entries, strict=True)
                    if e.by_seed
                )
                x, mean = [p[0] for p in points], np.array([scaled * np.mean(p[1]) for p in points])
                std = np.array([scaled * np.std(p[1], ddof=len(p[1]) > 1) for p in points])
                style = line_style(labels.index(row.stubs))
                ax.plot(x, mean, gid=": ".join(row.stubs), **style)
                ax.fill_between(x, mean - std, mean + std, color=style["color"], alpha=0.12, lw=0)
            true_n_s = next(iter(part[0].records.values())).config["data"].get("n_s")
            if axis == "data.domains" and true_n_s:
                ax.axvline(2 * true_n_s + 1, color="grey", linestyle=":", gid="2 n_s + 1 domains")
            title = ", ".join(f"{names.short(a)} {v}" for a, v in zip(others, where, strict=True))
            ax.set(xlabel=names.short(axis), ylabel=names.title(metric), xticks=counts, title=title)
            caption = table.caption if not others else caption or table.caption.partition(" At ")[0]
        legend(figure, axes)
        caption = f"{names.title(metrics[0])} against the number of {names.short(axis)}. {caption}"
        yield picture(figure, f"by-{axis.removeprefix('data.')}", caption)


def heat_maps(tabulator: Tabulator) -> Iterator[Picture]:
    """The main metric over the first two axes of each method that has two."""
    metric, number = tabulator.headline()[0], 0
    for (_, label), part in grouped(tabulator.results, ["study", "label"]).items():
        axes = [axis for axis in axes_of(part) if axis.startswith("method.")][:2]
        if (
            len(axes) < 2
            or not any(result.values(metric) for result in part)
            or number == _MOST_MAPS
        ):
            continue
        table = make_table(part, Layout((metric,), (axes[0],), (axes[1],)), "")
        means = np.array([[e.mean if e.by_seed else np.nan for e in r.entries] for r in table.rows])
        high, wide = (min(count, _MOST_TICKS) for count in means.shape)
        figure, (ax,) = panels(1, size=(max(3.6, 1.6 + 0.3 * wide), max(2.2, 0.2 * high)))
        image = ax.imshow(names.scale(metric) * means, cmap="cividis", aspect="auto")
        middle = (np.nanmin(means) + np.nanmax(means)) / 2
        for (i, j), mean in np.ndenumerate(means if means.size <= 150 else means[:0]):
            text = "none" if np.isnan(mean) else names.number(mean, metric)
            ax.text(
                j, i, text, ha="center", va="center", color="white" if mean < middle else "black"
            )
        ax.set_xticks(*_ticks([key[0] for key in grouped(part, axes[1:])]))
        ax.set_yticks(*_ticks([row.stubs[0] for row in table.rows]))
        down, across = (symbol(names.short(axis)) for axis in axes)
        ax.set(xlabel=across, ylabel=down, title=label)
        figure.colorbar(image, label=names.title(metric))
        number += 1
        method = table.caption.replace(" ± standard deviation", "")
        caption = f"{names.title(metric)} of {label}. {method}"
        yield picture(figure, f"heat-map-{number}", caption)


def _ticks(labels: list[str]) -> tuple[range, list[str]]:
    """The positions and labels of a heat map's ticks. Of very many, only some are shown."""
    stride = -(-len(labels) // _MOST_TICKS)
    return range(0, len(labels), stride), labels[::stride]
