"""A table of results, with its figures as text that any format can show."""

import statistics
from dataclasses import dataclass, field
from typing import Literal

from study.core.statistics.intervals import Comparison
from study_analysis.selection import CellResult, Key
from study_analysis.templates import rendered

Mark = Literal["", "best", "tied", "open", "worse"]
"""How an entry compares with the best on the same data. `tied` is equivalent within the margin.

Every verdict has a mark, so an entry without one has not been tested.
"""
_TEXT_MARKS = {"": "", "best": "* ", "tied": "~ ", "open": "? ", "worse": "• "}


@dataclass(frozen=True)
class Entry:
    """One figure of a table.

    Attributes:
        by_seed: Its values. There are none if the text explains a gap or quotes a paper.
        cells: The cells that it is the mean of.
        metric: The score that it gives, if it is one.
        comparison: The difference that it gives or, for a mean, that its mark rests on.
    """

    text: str
    by_seed: dict[int, float] = field(default_factory=dict)
    mark: Mark = ""
    cells: tuple[CellResult, ...] = field(default=(), repr=False, compare=False)
    metric: str = ""
    comparison: Comparison | None = field(default=None, repr=False, compare=False)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.by_seed.values())

    @property
    def marked(self) -> str:
        """The text after its mark, as a terminal shows it."""
        return _TEXT_MARKS[self.mark] + self.text


@dataclass(frozen=True)
class Row:
    """One row: the `stubs` that name it, and its figures. Published ones have a `source`.

    Attributes:
        cells: The cells whose runs it is about.
    """

    stubs: Key
    entries: list[Entry]
    source: str = ""
    cells: tuple[CellResult, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Table:
    """A titled table.

    Attributes:
        header: The headings of the stubs, and then those of the entries.
        protocol: The sentences of the caption on the backbone, the scored rows and target labels.
        legend: What the marks mean. A format fills in {best} and {tied} with its own marks.
        gist: A shorter caption, without the procedures, for a screen.
        groups: If several entries share a heading, such as their data set, that of each entry.
            An entry's heading in `header` is then `GROUP: NAME`.
    """

    metrics: Key
    title: str
    caption: str
    header: list[str]
    rows: list[Row]
    protocol: str = ""
    legend: str = ""
    gist: str = ""
    groups: Key = ()

    @property
    def stubs(self) -> int:
        """The number of columns that name a row."""
        return len(self.rows[0].stubs)

    @property
    def headings(self) -> list[tuple[str, str]]:
        """For each column, its group or "", and its heading without that."""
        groups = ("",) * (len(self.header) - len(self.groups)) + self.groups
        return [
            (group, heading.removeprefix(f"{group}: ") if group else heading)
            for group, heading in zip(groups, self.header, strict=True)
        ]

    @property
    def short_header(self) -> list[str]:
        """The headings without their `groups`."""
        return [heading for _, heading in self.headings]

    def name_of(self, row: Row) -> str:
        """A row's name in a sentence, as in `iMSDA, n_s 4`."""
        return ", ".join([row.stubs[0], *self.settings_of(row)])

    def settings_of(self, row: Row) -> list[str]:
        """A row's stubs after the first, each with its heading, as in `n_s 4`."""
        settings = zip(self.header[1:], row.stubs[1:], strict=False)
        return [
            value if axis == "method" else f"{axis} {value}" for axis, value in settings if value
        ]

    def metric_of(self, column: int) -> str:
        """The metric of the entries at this position."""
        return self.metrics[column % len(self.metrics)]

    def __str__(self) -> str:
        """The table as aligned text, with its caption."""
        body = [[*row.stubs, *(e.marked for e in row.entries)] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(self.header, *body, strict=True)]
        lines = [
            "  ".join(
                text.ljust(width) if number < self.stubs else text.rjust(width)
                for number, (text, width) in enumerate(zip(line, widths, strict=True))
            )
            for line in (self.header, *body)
        ]
        caption = f"{self.caption} {self.legend.format(best='*', tied='~')}".strip()
        return "\n".join([self.title, *lines, caption])

    def _repr_html_(self) -> str:
        """Shows the table in a notebook."""
        return rendered("notebook.html", findings=[], tables=[self])
