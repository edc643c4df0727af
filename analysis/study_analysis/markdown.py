"""report.md. Users' labels and values stay text."""

import re
from collections.abc import Sequence

from study_analysis.status import StudyStatus
from study_analysis.tables import Table

_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    """An underscore inside a word, as in alpha_2, means nothing to Markdown and is left alone."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def table_markdown(table: Table) -> str:
    rule = [":--" if i < table.stubs else "--:" for i in range(len(table.header))]
    lines = [map(escape, table.header), rule, *(map(escape, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def report_markdown(
    status: StudyStatus, warnings: Sequence[str], tables: Sequence[Table], oracle: Sequence[Table]
) -> str:
    parts = [f"# {escape(status.name)}", f"Runs: {status.summary()}."]
    if status.other_runs:
        parts.append(f"{status.other_runs:,} runs from earlier versions of the study are left out.")
    notes = [
        f"{len(note.runs)} {note.status} (such as {note.runs[0]}): {note.gist}"
        for note in status.notes
    ]
    if warnings or notes:
        parts.append("\n".join(f"- {escape(line)}" for line in (*warnings, *notes)))
    for heading, section in (("Results", tables), ("Oracle, for comparison only", oracle)):
        if section:
            parts += [f"## {heading}", escape(section[0].caption)]
            for table in section:
                parts += [f"### {escape(table.title)}", table_markdown(table)]
    return "\n\n".join(parts) + "\n"
