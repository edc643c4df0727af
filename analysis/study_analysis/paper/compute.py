"""A paper's table of the time that training took."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from study.core.remaining import required_runs
from study.store.run_record import RunRecord
from study_analysis.paper.captions import all_data_text, sentences
from study_analysis.paper.parts import Part
from study_analysis.selection import grouped
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import listed

_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}
_Runs = dict[tuple[str, str], RunRecord]


def compute_table(parts: Sequence[Part], title: str) -> Table:
    """A row for each data set and method, and the total, in which a shared run counts once."""
    by_row: dict[tuple[str, ...], _Runs] = {}
    for part in parts:
        for label, runs in _runs_by_label(part).items():
            by_row[(part.name, label) if len(parts) > 1 else (label,)] = runs
    everything = {key: run for runs in by_row.values() for key, run in runs.items()}
    stubs = ["study", "method"] if len(parts) > 1 else ["method"]
    by_row[("total", *[""] * (len(stubs) - 1))] = everything
    total = sum(_times(everything.values()))
    unit = next((name for name, length in _UNITS.items() if total >= 10 * length), "seconds")
    rows = [Row(key, _entries(runs, _UNITS[unit])) for key, runs in by_row.items()]
    devices = listed(sorted({run.device for run in everything.values()} - {""}))
    untimed = len(everything) - len(_times(everything.values()))
    caption = sentences(
        "Runs that train together share their time. All trials of searches count, and so do runs "
        "that diverged or were pruned.",
        f"Trained on: {devices}." if devices else "",
        f"The time of {untimed:,} runs was not recorded." if untimed else "",
    )
    title = f"{title or 'Training time'} on {all_data_text(parts)}"
    return Table((), title, caption, [*stubs, "runs", "seconds per run", unit], rows)


def _runs_by_label(part: Part) -> dict[str, _Runs]:
    """The runs that the study files need. Those of other versions and slices do not count."""
    by_label: dict[str, _Runs] = {label: {} for (label,) in grouped(part.cells, ["label"])}
    for cells in grouped(part.cells, ["study"]).values():
        study, labels = cells[0].study, defaultdict(set)
        for result in cells:
            labels[result.cell.config_id, result.cell.search_id].add(result.cell.label)
        for run in required_runs(study.manifest, study.records):
            for label in labels[run.cell.config_id, run.cell.search_id]:
                by_label[label][study.history.name, run.id] = study.records[run.id]
    return {label: runs for label, runs in by_label.items() if runs}


def _times(runs: Iterable[RunRecord]) -> list[float]:
    return [seconds for run in runs if (seconds := run.train_seconds) is not None]


def _entries(runs: _Runs, unit: int) -> list[Entry]:
    if not (times := _times(runs.values())):
        return [Entry(f"{len(runs):,}"), Entry("–"), Entry("–")]
    at_least = "≥ " if len(times) < len(runs) else ""
    texts = (
        f"{len(runs):,}",
        _rounded(sum(times) / len(times)),
        at_least + _rounded(sum(times) / unit),
    )
    return list(map(Entry, texts))


def _rounded(value: float) -> str:
    return f"{value:,.1f}" if value >= 1 else f"{value:.2g}"
