"""The report as one HTML page, which needs no network. Its template and scripts are in `page`."""

from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from study.core.words import counted
from study.store.links import runs_page, ui_address
from study.store.view import SELECTED
from study_analysis.charts import Cloud, Tiles
from study_analysis.colours import COLOURS
from study_analysis.document import Document, Picture, Section, Topic
from study_analysis.formats import latex
from study_analysis.formats.blocks import PAGE, SCREEN, column_blocks
from study_analysis.formats.markdown import table_markdown
from study_analysis.formats.spreadsheet import table_csv
from study_analysis.selection import CellResult
from study_analysis.tables import Row, Table
from study_analysis.templates import rendered
from study_analysis.wording import listed

_SCRIPTS = (
    "saving.js",
    "links.js",
    "charts.js",
    "pivot.js",
    "exports.js",
    "explorer.js",
    "folds.js",
    "start.js",
)
_MOST_LINKED_RUNS = 500


def report_html(document: Document, explorer: dict[str, Any]) -> str:
    """The page. `explorer` is the result of `explorer_data`."""
    named, pictures, links = list(document.named_tables()), document.pictures(), _RunLinks()
    for _, table in named:
        for row in table.rows:
            links.key(row)
    scores = [data_set["scores"][0]["name"] for data_set in explorer["dataSets"]]
    sort_key = f"metrics.`{SELECTED}{scores[0]}`" if scores else ""
    texts = to_json(explorer).decode()
    data = {
        "tables": {name: _texts(table, document.label_prefix + name) for name, table in named},
        "charts": {p.chart.name: p.chart.panels for p in pictures if _has_values(p)},
        "colours": COLOURS,
        "mlflow": {"address": links.address, "runs": links.runs, "sortKey": sort_key},
        "explorer": explorer,
        "latex": {"float": latex.FLOAT.template, "preamble": latex.PREAMBLE}
        | {"label": f"tab:{document.label_prefix}custom"}
        | {"escapes": latex.escapes([texts, "±†‡§=;"])},
    }
    page = files("study_analysis.formats") / "page"
    return rendered(
        "page/report.html",
        document=document,
        contents=_contents,
        names={id(table): name for name, table in named},
        blocks=lambda table: [column_blocks(table, width) for width in (SCREEN, PAGE)],
        runs=links.key,
        has_explorer=bool(explorer["dataSets"]),
        has_links=bool(links.runs),
        # Within a script, "<" could begin the tag that ends it.
        data=to_json(data, inf_nan_mode="null").decode().replace("<", "\\u003c"),
        style=(page / "report.css").read_text("utf-8"),
        script="\n".join((page / name).read_text("utf-8") for name in _SCRIPTS),
        table_library=_library("itables", "html/dt_bundle.js"),
        chart_library=_library("plotly", "package_data/plotly.min.js") if pictures else b"",
    )


class _RunLinks:
    """Numbers the cells that rows link to, so that the page has each run's id only once.

    Attributes:
        runs: For each number, the page of the cell's experiment, and its runs' MLflow ids.
    """

    def __init__(self) -> None:
        self.address = ""
        self.runs: list[tuple[str, list[str]]] = []
        self._numbers: dict[tuple[str, ...], int] = {}
        self._by_cell: dict[CellResult, int | None] = {}

    def key(self, row: Row) -> str:
        """The numbers of the row's cells. It is empty if MLflow lacks them, or has too many."""
        if sum(cell.seeds for cell in row.cells) > _MOST_LINKED_RUNS:
            return ""
        numbers = dict.fromkeys(n for cell in row.cells if (n := self._number(cell)) is not None)
        is_one_study = len({self.runs[number][0] for number in numbers}) == 1
        return " ".join(map(str, numbers)) * is_one_study

    def _number(self, cell: CellResult) -> int | None:
        if cell not in self._by_cell:
            history, ids = cell.study.history, tuple(cell.mlflow_ids)
            if history.experiment and ids and ids not in self._numbers:
                self.address = ui_address(history.workspace.tracking_uri)
                self._numbers[ids] = len(self.runs)
                self.runs.append((runs_page(history.experiment.experiment_id), list(ids)))
            self._by_cell[cell] = self._numbers.get(ids)
        return self._by_cell[cell]


def _contents(section: Section) -> str:
    """What a folded section holds, as in `3 tables and 1 figure`."""
    findings = section.sentences if section.topic == Topic.MATTERED else []
    sizes = {
        "finding": len(findings),
        "table": len(section.tables),
        "figure": len(section.pictures),
    }
    return listed([counted(size, kind) for kind, size in sizes.items() if size])


def _texts(table: Table, label: str) -> dict[str, str]:
    """The table in each format, by its file's ending."""
    markdown = table_markdown(table) + "\n"
    return {"tex": latex.table_latex(table, label), "md": markdown, "csv": table_csv(table)}


def _has_values(picture: Picture) -> bool:
    """Pictures and dots without units have no value to read, and so stay an image."""
    return not any(isinstance(panel, Cloud | Tiles) for panel in picture.chart.panels)


def _library(package: str, path: str) -> bytes:
    """A JavaScript library that a package brings along. Importing the package would be slow."""
    return Path(str(distribution(package).locate_file(f"{package}/{path}"))).read_bytes()
