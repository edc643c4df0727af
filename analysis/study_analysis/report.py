"""Builds a report, and writes it in every format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from study.core.errors import InputError, StoreError, suggest
from study.core.records import plain
from study.core.selection import ORACLE, is_label_free
from study.core.tasks import announce
from study.core.workspace import Workspace
from study.store.reader import StoredStudy
from study_analysis import frames, names
from study_analysis.confusions import class_tables, confusions_of
from study_analysis.data_names import data_sentence
from study_analysis.data_section import data_tables
from study_analysis.document import Document, Importances, Picture, Section, Topic
from study_analysis.effects import effects_of
from study_analysis.explorer import explorer_data
from study_analysis.findings import findings
from study_analysis.formats.html import report_html
from study_analysis.formats.latex import escape, table_latex, unsettable_warning
from study_analysis.formats.markdown import report_markdown
from study_analysis.formats.spreadsheet import frame_csv, table_csv
from study_analysis.layouts import Tabulator
from study_analysis.leaders import glossary
from study_analysis.overview import overview
from study_analysis.renaming import display_names
from study_analysis.searches import search_tables
from study_analysis.sections import main_topic, result_tables
from study_analysis.status import StudyStatus, study_status
from study_analysis.tables import Table
from study_analysis.templates import rendered

_CUSTOM_FILES = ("tables/custom.tex", "tables/custom.csv", "tables/custom-[0-9]*.*")
_STALE_FILES = (
    "tables/[0-9][0-9]*-*.*",
    *_CUSTOM_FILES,
    "figures/*.png",
    "figures/*.pdf",
    "figures/*.svg",
    "trials.csv",
    "predictions.csv",
    "classes.csv",
    "confusions.csv",
)
"""The files of an earlier report that a new one might not overwrite."""
_STAGES = (
    *("selecting results", "comparing cells", "making tables"),
    *("drawing figures", "writing the page", "listing runs", "writing files"),
)


@dataclass(frozen=True)
class Report:
    """A report that has been written.

    Attributes:
        tables: The result of every cell, and the settings that searches chose.
        methods: The same with one row for each method, at its chosen settings, if one has a grid.
        main: The tables that the report opens with: `methods` if the others are long.
        runs: The rows of runs.csv. `results`, `comparisons` and `effects` are those of theirs.
        description: The start of the report in Markdown, for the experiment's page in MLflow.
        findings: What was found, in sentences. The last ones say who leads.
    """

    folder: Path
    statuses: list[StudyStatus]
    tables: list[Table]
    methods: list[Table]
    main: list[Table]
    runs: pd.DataFrame
    results: pd.DataFrame
    description: str
    comparisons: pd.DataFrame
    effects: pd.DataFrame
    findings: list[str]

    @property
    def complete(self) -> bool:
        """Whether no study has a run left to train."""
        return all(status.complete for status in self.statuses)

    def _repr_html_(self) -> str:
        """Shows the findings and the main tables in a notebook."""
        return rendered("notebook.html", findings=self.findings, tables=self.main)


def write_report(
    studies: Sequence[StoredStudy],
    folder: Path,
    select: str | None,
    baseline: str | None,
    figures: bool,
    importances: Importances,
) -> tuple[Report, Tabulator]:
    """Writes the report of the studies into the folder. Returns it, and the results in it."""
    _announce("selecting results")
    display = display_names(studies)
    labels = list(dict.fromkeys(cell.label for study in studies for cell in study.manifest.cells))
    baseline = next((label for label in labels if display.get(label, label) == baseline), baseline)
    if baseline is not None and baseline not in labels:
        raise InputError(f"--baseline {baseline} is no method's label. {suggest(baseline, labels)}")
    selected, oracle = Tabulator.of(studies, select, baseline), Tabulator.of(studies, ORACLE)
    _announce("comparing cells")
    effects = shown_effects = [(part, effects_of(part)) for part in selected.by_data_set()]
    # The CSV files of results keep the study file's own words, which programs rely on.
    with names.displayed_as(display):
        shown = selected.with_names(display)
        if display:
            shown_effects = [(part, effects_of(part)) for part in shown.by_data_set()]
        _announce("making tables")
        shown_oracle = oracle.with_names(display)
        tables = result_tables(shown, shown_oracle, shown_effects)
        confusions = {part.data_set: confusions_of(part) for part, _ in shown_effects}
        by_class = [class_tables(part, confusions[part.data_set]) for part, _ in shown_effects]
        tables[Topic.CLASSES] = [table for own in by_class for table in own]
        tables |= {Topic.DATA: data_tables(studies), Topic.SEARCHES: search_tables(shown)}
        pictures: dict[Topic, list[Picture]] = {}
        if figures:
            from study_analysis.figures import make_pictures

            _announce("drawing figures")
            pictures = make_pictures(shown, confusions, importances)
        found = findings(shown_effects)
        sentences = {Topic.MATTERED: found.effects, Topic.RUN: overview(shown)}
        data = [data_sentence(part.results) for part, _ in shown_effects]
        warnings = _selection_warnings(shown) + found.warnings
        explorer = explorer_data(studies, shown, shown_oracle, display)
    results = selected.results
    counted = [c for columns in confusions.values() for cells in columns.values() for c in cells]
    optional = {
        "trials": frames.trials_frame(results, selected.rule),
        "predictions": frames.predictions_frame(results),
        **frames.class_frames(counted),
    }
    # By now every file that the report uses has been read, so the lost ones are known.
    statuses = [study_status(study) for study in studies]
    notes = [line for pair in zip(studies, statuses, strict=True) for line in _notes(*pair)]
    cells = [result.cell for result in shown.results]
    words = {text for cell in cells for text in (cell.label, *map(plain, cell.axes.values()))}
    notes += unsettable_warning(escape(" ".join(sorted(words))))
    in_full = sentences | {Topic.LATENTS: found.splits}
    sections = (
        Section(topic, tables.get(topic, []), pictures.get(topic, []), in_full.get(topic, []))
        for topic in Topic
    )
    document = Document(
        title=" and ".join(status.name for status in statuses),
        label_prefix=_label_prefix(studies),
        summary=" ".join(filter(None, [*data, *map(_summary, statuses)])),
        leads=found.leads,
        glossary=glossary(shown),
        notes=warnings + notes,
        sections=[s for s in sections if s.tables or s.pictures or s.sentences],
        main=main_topic(tables),
    )
    in_short = [
        Section(document.main, tables[document.main]),
        *(Section(topic, sentences=lines) for topic, lines in sentences.items() if lines),
    ]
    _announce("writing the page")
    write_files(folder, _document_files(document, explorer), replacing=_STALE_FILES)
    del explorer  # The lists of a large study need the memory.
    _announce("listing runs")
    sheets = {
        "runs": frames.runs_frame(studies, selected),
        "results": frames.results_frame({selected.rule: results, ORACLE: oracle.results}),
        "comparisons": frames.comparisons_frame(selected),
        "effects": frames.effects_frame([e for _, part in effects for e in part], results),
    }
    _announce("writing files")
    written = sheets | {name: frame for name, frame in optional.items() if len(frame)}
    for name, frame in written.items():
        write_files(folder, {f"{name}.csv": frame_csv(frame)})
    report = Report(
        folder=folder,
        statuses=statuses,
        tables=tables[Topic.RESULTS] + tables[Topic.CHOSEN],
        methods=tables[Topic.METHODS],
        main=tables[document.main],
        description=report_markdown(replace(document, sections=in_short)),
        findings=found.sentences(),
        **{name: frame.infer_objects() for name, frame in sheets.items()},
    )
    return report, selected


def _announce(stage: str) -> None:
    announce(f"reporting ({stage}), step", _STAGES.index(stage) + 1, len(_STAGES))


def _document_files(document: Document, explorer: dict[str, Any]) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {
        "report.md": report_markdown(document),
        "index.html": report_html(document, explorer),
    }
    for name, table in document.named_tables():
        files |= _table_files(table, name, document.label_prefix)
    for picture in document.pictures():
        for ending, content in picture.files.items():
            files[f"figures/{picture.chart.name}.{ending}"] = content
    return files


def report_folder(workspace: Workspace, studies: Sequence[StoredStudy]) -> Path:
    """The folder for the report of these studies."""
    return workspace.folder("+".join(study.history.name for study in studies)[:200]) / "report"


def write_custom_tables(
    tables: Sequence[Table], workspace: Workspace, studies: Sequence[StoredStudy]
) -> None:
    """Saves tables as `custom`, `custom-2` and so on. The next report removes them."""
    files: dict[str, str | bytes] = {}
    for number, table in enumerate(tables, 1):
        name = f"custom-{number}" if number > 1 else "custom"
        files |= _table_files(table, name, _label_prefix(studies))
    write_files(report_folder(workspace, studies), files, replacing=_CUSTOM_FILES)


def _label_prefix(studies: Sequence[StoredStudy]) -> str:
    """The start of the tables' LaTeX labels. Different names never give the same one."""
    safe = (
        re.sub("[^A-Za-z0-9_-]", lambda match: f".{ord(match[0]):x}.", study.history.name)
        for study in studies
    )
    return "+".join(safe) + ":"


def _table_files(table: Table, name: str, label_prefix: str) -> dict[str, str | bytes]:
    """A table as LaTeX and as CSV, by the files' paths in the report."""
    latex = table_latex(table, label_prefix + name)
    return {f"tables/{name}.tex": latex, f"tables/{name}.csv": table_csv(table)}


def write_files(folder: Path, files: dict[str, str | bytes], replacing: Sequence[str] = ()) -> None:
    """Writes files into a folder, after removing those that match the patterns in `replacing`."""
    try:
        for stale in [path for pattern in replacing for path in folder.glob(pattern)]:
            stale.unlink()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise StoreError(f"The report cannot be written to {folder}: {error.strerror}.") from error


def _summary(status: StudyStatus) -> str:
    text = f"Runs of {status.name}: {status.summary()}."
    if status.other_runs:
        text += f" {status.other_runs:,} runs from earlier versions of the study are left out."
    return text


def _selection_warnings(tabulator: Tabulator) -> list[str]:
    if is_label_free(tabulator.rule):
        return []
    return list(filter(None, [tabulator.selection_text(tabulator.results)]))


def _notes(study: StoredStudy, status: StudyStatus) -> list[str]:
    notes = [
        f"{len(note.runs)} {note.status} (such as {note.runs[0]}): {note.gist}"
        for note in status.notes
    ]
    return status.warnings + study.manifest.warnings + notes
