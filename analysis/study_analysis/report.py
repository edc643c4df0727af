"""Builds a report, and writes it in every format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from study.core.errors import InputError, StoreError, suggest
from study.core.selection import ORACLE, RULES
from study.core.workspace import Workspace
from study.store.reader import StoredStudy
from study_analysis import frames
from study_analysis.comparisons import from_baseline, oracle_gap
from study_analysis.document import Document, Importances, Section, findings
from study_analysis.formats.html import report_html
from study_analysis.formats.latex import table_latex
from study_analysis.formats.markdown import report_markdown
from study_analysis.formats.spreadsheet import frame_csv, table_csv
from study_analysis.layouts import Tabulator
from study_analysis.selection import cell_results
from study_analysis.status import StudyStatus, study_status
from study_analysis.tables import Table

_WRITTEN = (
    "tables/[0-9][0-9]*-*.*",
    "figures/*.png",
    "figures/*.pdf",
    "trials.csv",
    "predictions.csv",
)


@dataclass(frozen=True)
class Report:
    """`tables` are the headline ones. `runs` and `results` hold what the two CSV files do.

    `description` is the start of the report in Markdown, for the experiment's page in MLflow.
    """

    folder: Path
    statuses: list[StudyStatus]
    tables: list[Table]
    runs: pd.DataFrame
    results: pd.DataFrame
    description: str

    @property
    def complete(self) -> bool:
        return all(status.complete for status in self.statuses)


def tabulator(studies: Sequence[StoredStudy], select: str | None) -> Tabulator:
    """`select` replaces the studies' own selection rule."""
    own = {study.manifest.select for study in studies}
    if select is None and len(own) > 1:
        raise InputError(f"The studies select by {' and '.join(sorted(own))}. Give one --select.")
    rule = select or own.pop()
    if rule not in RULES:
        raise InputError(f"--select {rule} is no selection rule. {suggest(rule, RULES)}")
    return Tabulator([each for study in studies for each in cell_results(study, rule)], rule)


def write_report(
    studies: Sequence[StoredStudy],
    folder: Path,
    select: str | None,
    baseline: str | None,
    figures: bool,
    importances: Importances,
) -> Report:
    chosen, oracle = tabulator(studies, select), tabulator(studies, ORACLE)
    labels = dict.fromkeys(each.cell.label for each in chosen.results)
    if baseline is not None and baseline not in labels:
        raise InputError(f"--baseline {baseline} is no method's label. {suggest(baseline, labels)}")
    statuses = [study_status(study) for study in studies]
    trials = frames.trials_frame(chosen.results, chosen.rule)
    sections = _sections(chosen, oracle, studies, baseline)
    if figures:
        from study_analysis.figures import make_pictures

        sections.insert(1, Section("Figures", pictures=make_pictures(chosen, trials, importances)))
    headline = sections[0].tables
    document = Document(
        title=" and ".join(status.name for status in statuses),
        summary=" ".join(_summary(status) for status in statuses),
        findings=findings(headline),
        notes=[line for pair in zip(studies, statuses, strict=True) for line in _notes(*pair)],
        sections=[each for each in sections if each.tables or each.pictures],
    )
    runs = frames.runs_frame(studies, chosen.results, chosen.rule)
    results = frames.results_frame({chosen.rule: chosen.results, ORACLE: oracle.results})
    extras = {"trials": trials, "predictions": frames.predictions_frame(chosen.results)}
    sheets = {"runs": runs, "results": results} | {k: v for k, v in extras.items() if len(v)}
    files: dict[str, str | bytes] = {
        f"{name}.csv": frame_csv(each) for name, each in sheets.items()
    }
    files |= {"report.md": report_markdown(document), "index.html": report_html(document)}
    for number, table in enumerate((t for each in sections for t in each.tables), 1):
        files |= table_files(
            table, f"{number:02}-{re.sub('[^a-z0-9]+', '-', table.title.lower())[:70].strip('-')}"
        )
    for picture in (p for each in sections for p in each.pictures):
        files |= {
            f"figures/{picture.name}.png": picture.png,
            f"figures/{picture.name}.pdf": picture.pdf,
        }
    write_files(folder, files, replacing=_WRITTEN)
    summary = f"{document.summary} The whole report is {folder / 'index.html'}."
    description = report_markdown(replace(document, summary=summary, sections=sections[:1]))
    return Report(
        folder, statuses, headline, runs.infer_objects(), results.infer_objects(), description
    )


def report_folder(workspace: Workspace, studies: Sequence[StoredStudy]) -> Path:
    return workspace.folder("+".join(study.manifest.name for study in studies)[:200]) / "report"


def table_files(table: Table, name: str) -> dict[str, str | bytes]:
    return {f"tables/{name}.tex": table_latex(table, name), f"tables/{name}.csv": table_csv(table)}


def write_files(folder: Path, files: dict[str, str | bytes], replacing: Sequence[str] = ()) -> None:
    """First removes what matches `replacing`, so that no table of an earlier report lingers."""
    try:
        for stale in [path for pattern in replacing for path in folder.glob(pattern)]:
            stale.unlink()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise StoreError(f"The report cannot be written to {folder}: {error.strerror}.") from error


def _sections(
    chosen: Tabulator, oracle: Tabulator, studies: Sequence[StoredStudy], baseline: str | None
) -> list[Section]:
    published = [each for study in studies for each in study.manifest.published]
    metrics = chosen.headline()
    main = chosen.main(metrics, published)
    others = chosen.main([name for name in chosen.scores() if name not in metrics], published)
    sections = [
        Section("Results", main + chosen.chosen()),
        Section(
            "Differences", [each for table in main if (each := from_baseline(table, baseline))]
        ),
        Section("Ablations", list(chosen.ablations())),
        Section("Other scores", others),
    ]
    by_title = {table.title: table for table in main}
    if not RULES[chosen.rule].reads_truth and {"target_accuracy", "mcc"} & set(metrics):
        pairs = [
            (table, by_title[table.title])
            for table in oracle.main(metrics)
            if table.title in by_title
        ]
        tables = [
            each
            for best, own in pairs
            for each in (replace(best, title=f"Oracle: {best.title}"), oracle_gap(best, own))
        ]
        sections.append(Section("Oracle, for comparison only", tables))
    return sections


def _summary(status: StudyStatus) -> str:
    text = f"Runs of {status.name}: {status.summary()}."
    if status.other_runs:
        text += f" {status.other_runs:,} runs from earlier versions of the study are left out."
    return text


def _notes(study: StoredStudy, status: StudyStatus) -> list[str]:
    notes = [f"{len(n.runs)} {n.status} (such as {n.runs[0]}): {n.gist}" for n in status.notes]
    return study.manifest.warnings + notes
