"""Makes every file that a paper file asks for."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from study.core.errors import SettingError
from study.core.paper import PaperFile
from study.core.tasks import announce
from study.core.words import listed
from study.store.reader import StoredStudy
from study_analysis import names
from study_analysis.charts import Chart
from study_analysis.formats import latex
from study_analysis.formats.blocks import PER_INCH
from study_analysis.formats.markdown import table_markdown
from study_analysis.formats.spreadsheet import table_csv
from study_analysis.paper.compute import compute_table
from study_analysis.paper.effects import effects_table
from study_analysis.paper.macros import is_latex_command, macros_latex, numbers_of
from study_analysis.paper.output import write_output
from study_analysis.paper.parts import Part, Rescorer, Studies, about
from study_analysis.paper.protocol import Protocol
from study_analysis.paper.results import results_table
from study_analysis.paper.settings import settings_table
from study_analysis.tables import Table

_NOTICE = "% Written by `study paper`. Change the paper file, and not this one.\n"
_FIGURE = Template(r"""% Needs \usepackage{graphicx}
\begin{$FLOAT}[tbp]
\centering
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
\IfFileExists{$PATH}{\includegraphics{$PATH}}{\includegraphics{$NAME.pdf}}}
\caption{$CAPTION}
\label{fig:$NAME}
\end{$FLOAT}
""")


@dataclass(frozen=True)
class Paper:
    """What `study paper` has written.

    Attributes:
        files: The names of the files in `folder`.
        numbers: The text of each macro, by its name.
    """

    folder: Path
    files: list[str]
    tables: dict[str, Table]
    figures: dict[str, Chart]
    numbers: dict[str, str]
    warnings: list[str]


def write_paper(
    wanted: PaperFile, path: Path, by_label: Mapping[str, Sequence[StoredStudy]], rescorer: Rescorer
) -> Paper:
    """Writes the files of the paper file at `path`. At a mistake in that, it writes none."""
    stored = [study for own in by_label.values() for study in own]
    studies, protocol = Studies(by_label, wanted.names, rescorer), Protocol()
    folder = path.parent / Path(wanted.output).expanduser()
    with names.displayed_as(studies.shared_names):
        tables, parts = _tables(wanted, studies, protocol)
        numbers = _numbers(wanted, tables, parts)
        charts = _charts(wanted, studies, protocol)
        sources = {
            name: latex.table_latex(table, name, int(PER_INCH * wanted.width))
            for name, table in tables.items()
        }
        sources |= {"numbers": macros_latex(numbers), "protocol": protocol.latex()}
    files: dict[str, bytes] = {}
    for name, table in tables.items():
        files[f"{name}.md"] = table_markdown(table, heading=False).encode() + b"\n"
        files[f"{name}.csv"] = table_csv(table).encode()
    warnings = studies.warnings + [
        warning for study in stored for warning in study.history.warnings(False)
    ]
    for name, chart in charts.items():
        from study_analysis.figures.drawing import WIDTH, picture, undrawable

        announce("drawing figures", list(charts).index(name) + 1, len(charts))
        drawings = picture(chart, wanted.width if chart.across > 1 else WIDTH).files
        files |= {f"{name}.{ending}": drawings[ending] for ending in ("pdf", "svg")}
        sources[name] = _figure_latex(chart, os.path.relpath(folder, path.parent))
        if lacking := undrawable(chart):
            warnings.append(f"The font of {name}.pdf lacks {listed(lacking)}. Use the key names.")
    files |= {f"{name}.tex": (_NOTICE + text).encode() for name, text in sources.items()}
    warnings += latex.unsettable_warning("".join(sources.values()))
    write_output(folder, files, path.name)
    return Paper(folder, sorted(files), tables, charts, numbers, list(dict.fromkeys(warnings)))


def _tables(
    wanted: PaperFile, studies: Studies, protocol: Protocol
) -> tuple[dict[str, Table], dict[str, list[Part]]]:
    tables, parts = dict[str, Table](), {}
    for name, table in wanted.tables.items():
        announce("making tables", len(tables) + 1, len(wanted.tables))
        with about(f"tables.{name}"):
            parts[name] = own = studies.parts(table)
            reference = rf"Table~\ref{{tab:{name}}}"
            if table.show == "results":
                tables[name] = results_table(own, table, protocol, reference)
            elif table.show == "effects":
                tables[name] = effects_table(own, table.title, protocol, reference)
            else:
                make = settings_table if table.show == "settings" else compute_table
                tables[name] = make(own, table.title)
    return tables, parts


def _numbers(
    wanted: PaperFile, tables: Mapping[str, Table], parts: Mapping[str, list[Part]]
) -> dict[str, str]:
    numbers: dict[str, str] = {}
    for name, number in wanted.numbers.items():
        with about(f"numbers.{name}"):
            table, digits = tables[number.table], wanted.tables[number.table].digits
            own = dict(numbers_of(name, number, table, parts[number.table], digits))
        if known := next(filter(is_latex_command, own), None):
            raise SettingError(f"numbers.{name}", f"defines \\{known}, which LaTeX has. Rename it.")
        if twice := own.keys() & numbers.keys():
            raise SettingError(f"numbers.{name}", f"defines \\{min(twice)} again. Rename it.")
        numbers |= own
    return numbers


def _charts(wanted: PaperFile, studies: Studies, protocol: Protocol) -> dict[str, Chart]:
    charts, styles = {}, dict[str, int]()
    for name, figure in wanted.figures.items():
        from study_analysis.paper.figures import paper_chart

        with about(f"figures.{name}"):
            charts[name] = paper_chart(name, studies, figure, protocol, styles)
    return charts


def _figure_latex(chart: Chart, folder: str) -> str:
    """It finds the PDF from beside the paper file, from its own folder, or by \\graphicspath."""
    place = f"{Path(folder).as_posix()}/" if re.fullmatch(r"[A-Za-z0-9_./ -]+", folder) else ""
    return _FIGURE.substitute(
        FLOAT="figure*" if chart.across > 1 else "figure",
        PATH=f"{place}{chart.name}.pdf",
        NAME=chart.name,
        CAPTION=latex.escape(chart.caption),
    )
