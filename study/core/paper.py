"""The keys of a paper file, which names studies and the tables and figures wanted from them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from study.core.errors import SettingError
from study.core.records import plain
from study.core.settings import Settings


def _as_texts(value: Any) -> tuple[str, ...]:
    return tuple(map(plain, value if isinstance(value, list) else [value]))


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
"""A list, which may be written without brackets if it has one item."""


class PaperKeys(Settings):
    """The top-level keys of a paper file.

    Attributes:
        studies: Study files or bundled studies, each as its name or as a mapping with `file`.
        tables: The tables by name. `main` becomes `main.tex`, with the label `tab:main`.
        figures: The figures by name. `weight` becomes `weight.pdf` and `weight.tex`, with the label
            `fig:weight`.
        numbers: The numbers that the text quotes, by the name of their LaTeX macro.
        names: Display names for studies, labels, domains, axes and their values. They go before
            those of the study files.
        output: The folder to write to, from the paper file's.
        width: The width of the paper's text in inches. A wide table or figure is made to fit it.
    """

    studies: list[Any] = Field(min_length=1)
    tables: dict[str, Any] = Field(default_factory=dict)
    figures: dict[str, Any] = Field(default_factory=dict)
    numbers: dict[str, Any] = Field(default_factory=dict)
    names: dict[str, str] = Field(default_factory=dict)
    output: str = "paper"
    width: float = Field(6.75, ge=3, le=20)


class PaperStudy(Settings):
    """One of a paper's studies.

    Attributes:
        file: A study file, from the paper file's folder, or the name of a bundled study.
        set: The `KEY=VALUE` overrides that it is run with, as for `--set`.
        label: What tables and figures call it. By default it is the study's name. Studies of the
            same data that share a label are shown and compared as one.
    """

    file: str
    set: Texts = ()
    label: str = ""


class Selection(Settings):
    """Which results a table or a figure shows.

    Attributes:
        study: The label of a study, or a list of them. By default it is all the studies.
        metric: A score, or a list of them. By default it is each study's main score.
        where: For some axes, or for `method`, the value to keep, or a list of values.
        choose: The axes on which each method is at the value that the selection rule prefers. By
            default these are all its axes, unless one of them is shown. The others are averaged.
        select: The selection rule to use instead of each study's own.
        title: The caption's first words, in place of those that name the score.
    """

    study: Texts = ()
    metric: Texts = ()
    where: dict[str, Texts] = Field(default_factory=dict)
    choose: Texts | None = None
    select: str | None = None
    title: str = ""


class PaperTable(Selection):
    """One of a paper's tables.

    Attributes:
        show: `results` shows scores, `effects` the effect of each axis, `settings` all settings and
            search ranges, and `compute` the training time.
        rows: The axes of the rows. `method`, `study` and `metric` count as axes.
        columns: The axes of the columns. By default several data sets stand side by side, and one
            has the columns of its report.
        rank: Whether to add each row's average rank over the data sets, with Friedman's test.
        digits: The decimals of each score. By default a percentage has one, and others three.
        spread: Whether to give the standard deviation after each mean.
    """

    show: Literal["results", "effects", "settings", "compute"] = "results"
    rows: Texts = ()
    columns: Texts | None = None
    rank: bool = False
    digits: int | None = Field(None, ge=0, le=6)
    spread: bool = True

    @model_validator(mode="after")
    def _only_results_have_a_layout(self) -> Self:
        layout = self.model_fields_set & {"rows", "columns", "rank", "choose", "digits", "spread"}
        if self.show != "effects":
            layout |= self.model_fields_set & {"metric"}
        elif self.where.keys() - {"method"}:
            raise SettingError("where", "can only name methods, as an effect is of a whole study.")
        if self.show != "results" and layout:
            raise SettingError(min(layout), f"does not go with show: {self.show}. Remove it.")
        return self


class PaperFigure(Selection):
    """One of a paper's figures. It has a panel for each data set, score and `x`.

    Attributes:
        x: The axis to draw the score against, or a list of them.
        lines: Further axes whose values each get a line, as each method does.
    """

    x: Texts = Field(min_length=1)
    lines: Texts = ()


class PaperNumber(Settings):
    """One entry of a table, as a LaTeX macro.

    Attributes:
        table: The table's name.
        row: Words that name one row, such as its method, or a list of them.
        column: The same for a column. It is not needed if the table has only one.
        minus: Another row. The number is then the difference, with its interval.
    """

    table: str
    row: Texts
    column: Texts = ()
    minus: Texts = ()


@dataclass(frozen=True)
class PaperFile:
    """A validated paper file."""

    studies: list[PaperStudy]
    tables: dict[str, PaperTable]
    figures: dict[str, PaperFigure]
    numbers: dict[str, PaperNumber]
    names: dict[str, str]
    output: str
    width: float
