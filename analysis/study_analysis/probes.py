"""The label-free scores of the latents beside their floors, and the n_s that they point to."""

from collections.abc import Iterator

from study.core.scores import FLOORS, PROBES, level_of
from study.core.statistics.cells import averaged_axes
from study.core.statistics.changing import LEAST_SEEDS, Probed, Recommendation, recommend
from study.core.words import counted
from study_analysis import names
from study_analysis.layouts import Tabulator
from study_analysis.pivot import entry_of, protocol_of
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import listed, settings_text

N_S = "method.n_s"
_PROBED = ("domain_from_content", "domain_from_style", level_of("domain_from_content", "chance"))


def probes_table(tabulator: Tabulator) -> Table | None:
    """A row for each cell that has such scores, averaged over the targets."""
    recorded = set(tabulator.metrics())
    metrics = tuple(name for name in (*PROBES, "agreement") if name in recorded)
    cells = [result for result in tabulator.results if any(map(result.values, metrics))]
    if not cells:
        return None
    axes = (*tabulator.method_axes(), *_own_axes(tabulator, cells))
    rows = [
        Row(stubs, [_entry(own, metric) for metric in metrics], cells=tuple(own))
        for stubs, own in grouped(cells, axes).items()
    ]
    sentences = [
        "Each score's mean. In parentheses, that of the same networks before training / that of "
        "PCA / chance. A score says something only as far as it differs from these.",
        "A probe's balanced accuracy on held-out rows: in a good split the domain can be told from "
        "z_s, and not from z_c." * (metrics[0] in PROBES),
        "The agreement of PCA is that between two halves of the rows." * ("agreement" in metrics),
        tabulator.selection_text(cells),
        protocol := protocol_of(cells),
    ]
    header = [*map(names.short, axes), *map(names.title, metrics)]
    title = tabulator.titled("The latents, scored without the truth")
    return Table(metrics, title, " ".join(filter(None, sentences)), header, rows, protocol)


def _own_axes(tabulator: Tabulator, cells: list[CellResult]) -> list[str]:
    averaged = averaged_axes(result.cell for result in cells)
    return [axis for axis in axes_of(cells) if axis in tabulator.axes() and axis not in averaged]


def _entry(cells: list[CellResult], metric: str) -> Entry:
    if not (entry := entry_of(cells, metric, False)).by_seed:
        return entry
    levels = (*FLOORS, "chance") if metric in PROBES else FLOORS
    floors = (entry_of(cells, level_of(metric, level), False) for level in levels)
    texts = [names.number(floor.mean, metric) if floor.by_seed else "–" for floor in floors]
    return Entry(f"{names.number(entry.mean, metric)} ({' / '.join(texts)})")


def failed_splits(tabulator: Tabulator) -> Iterator[str]:
    """For each method that learns without labels, the runs whose z_c still tells the domain.

    Along a sweep of n_s such runs are expected, and `recommendations` speaks of them.
    """
    cells = [
        result
        for result in tabulator.results
        if result.values(_PROBED[0])
        and N_S not in result.cell.axes
        and not result.values("source_accuracy")
        and not result.values("source_r2")
    ]
    for (_, label), own in grouped(cells, ["study", "label"]).items():
        runs = [
            (seed, Probed(*(metrics[name] for name in _PROBED)))
            for result in own
            for seed, metrics in result.by_seed.items()
            if metrics.keys() >= set(_PROBED)
        ]
        if failed := [seed for seed, run in runs if run.tells(run.from_content)]:
            yield (
                f"{label}: in {len(failed)} of {counted(len(runs), 'run')}, such as seed "
                f"{failed[0]}, the domain can still be told from z_c, so z_c and z_s are not "
                "separated. Try more restarts, a deeper encoder or a larger n_s."
            )


def recommendations(tabulator: Tabulator) -> Iterator[str]:
    """For each sweep of a method's n_s, the value that the probes point to, or that they do not."""
    swept = [r for r in tabulator.results if N_S in r.cell.axes and r.values(_PROBED[0])]
    for (_, label), cells in grouped(swept, ["study", "label"]).items():
        others = [axis for axis in _own_axes(tabulator, cells) if axis != N_S]
        for part in grouped(cells, others).values():
            by_value = {own[0].cell.axes[N_S]: own for own in grouped(part, [N_S]).values()}
            means = {
                n_s: [entry_of(own, metric, False).by_seed for metric in _PROBED]
                for n_s, own in by_value.items()
            }
            seeds = set.intersection(*(set(scores) for own in means.values() for scores in own))
            if len(means) > 1 and seeds:
                found = recommend(
                    {
                        s: {n: Probed(*(v[s] for v in own)) for n, own in means.items()}
                        for s in seeds
                    }
                )
                at = f" at {settings_text(part[0], tuple(others))}" if others else ""
                yield f"{label}{at}: {_advice(found, sorted(means))}"


def _advice(found: Recommendation, values: list[int]) -> str:
    seeds, n_s = found.votes.total(), found.n_s
    if n_s is not None:
        below = max((value for value in values if value < n_s), default=0)
        untried = f" No value from {below + 1} to {n_s - 1} was tried." * (n_s - below > 2)
        untried += f" The value {below + 1} was not tried." * (n_s - below == 2)
        return (
            f"the probes recommend n_s {n_s}. In {found.votes[n_s]} of {seeds} seeds it is the "
            "smallest at which z_s tells the domain as well as at any, and z_c tells little. "
            f"A poor fit can need more than the data has.{untried}"
        )
    if found.is_blind:
        reason = "The domain cannot be told from either block, as happens after scaling by domain"
    elif seeds < LEAST_SEEDS:
        reason = f"That needs {LEAST_SEEDS} seeds"
    elif found.votes[None] == seeds:
        reason = f"At no value up to {values[-1]} does z_s take the domain over from z_c"
    else:
        choices = [n for n in (*values, None) for _ in range(found.votes[n])]
        picks = listed([str(n or "none") for n in choices])
        reason = f"The seeds disagree on the smallest that is enough: {picks}"
    return f"the data does not tell n_s. {reason}."
