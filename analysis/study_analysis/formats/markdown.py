"""The report as Markdown."""

import re

from study_analysis.document import Document
from study_analysis.tables import Table

_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_MARKS = {"": "{}", "best": "**{}**", "tied": "*{}*", "open": "{} ?", "worse": "{} •"}


def escape(text: str) -> str:
    """Escapes text. An underscore inside a word, as in alpha_2, needs no escape."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def table_markdown(table: Table, heading: bool = True) -> str:
    """Without a `heading`, the title begins the caption."""
    rule = [":--" if i < table.stubs else "--:" for i in range(len(table.header))]
    body = [
        [
            *map(escape, row.stubs),
            *(_MARKS[entry.mark].format(escape(entry.text)) for entry in row.entries),
        ]
        for row in table.rows
    ]
    lines = "\n".join(
        f"| {' | '.join(line)} |" for line in (map(escape, table.header), rule, *body)
    )
    caption = f"{table.caption} {table.legend.format(best='Bold', tied='Italic')}"
    if not heading:
        return f"{lines}\n\n{escape(f'{table.title}. {caption}')}"
    return f"### {escape(table.title)}\n\n{lines}\n\n{escape(caption)}"


def report_markdown(document: Document) -> str:
    parts = [f"# {escape(document.title)}", escape(document.summary)]
    parts += [f"**{escape(claim)}** {escape(certainty)}" for claim, certainty in document.leads]
    parts += [escape(document.glossary), _items(document.notes)]
    for section in (*document.opening(), *document.rest()):
        parts += [f"## {section.topic}", _items(section.sentences)]
        parts += map(table_markdown, section.tables)
        for chart in (picture.chart for picture in section.pictures):
            parts += [f"![{chart.name}](figures/{chart.name}.png)", escape(chart.caption)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _items(lines: list[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)
