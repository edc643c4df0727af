"""Writes a study's report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from study.core.errors import InputError, StoreError, suggest
from study.core.selection import ORACLE, RULES
from study_analysis.markdown import report_markdown
from study_analysis.results import results_frame, runs_frame
from study_analysis.status import StudyStatus, study_status
from study_analysis.store import Recorded
from study_analysis.tables import Table, headline, make_tables


@dataclass(frozen=True)
class Report:
    """`runs` and `results` hold what runs.csv and results.csv in `folder` do."""

    folder: Path
    status: StudyStatus
    tables: list[Table]
    runs: pd.DataFrame
    results: pd.DataFrame


def write_report(recorded: Recorded, folder: Path, select: str | None = None) -> Report:
    """`select` replaces the study's own selection rule."""
    rule = select or recorded.manifest.select
    if rule not in RULES:
        raise InputError(f"--select {rule} is no selection rule. {suggest(rule, RULES)}")
    status, tables = study_status(recorded), make_tables(recorded, rule)
    oracle = [] if RULES[rule].reads_truth else headline(make_tables(recorded, ORACLE))
    runs, results = runs_frame(recorded, rule), results_frame(recorded, rule)
    files = {
        "report.md": report_markdown(status, recorded.manifest.warnings, tables, oracle),
        "runs.csv": _csv(runs),
        "results.csv": _csv(results),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise StoreError(f"The report cannot be written to {folder}: {error.strerror}.") from error
    return Report(folder, status, tables, runs.infer_objects(), results.infer_objects())


def _csv(frame: pd.DataFrame) -> str:
    def as_text(value: Any) -> Any:
        """A spreadsheet would run text that begins like a formula."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    rows = [[as_text(value) for value in row] for row in frame.itertuples(index=False)]
    safe = pd.DataFrame(rows, columns=frame.columns, dtype=object)
    return str(safe.to_csv(index=False, lineterminator="\n"))
