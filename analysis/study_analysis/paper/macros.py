"""LaTeX macros for the numbers that a paper's text quotes. Each is read from one of its tables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from pylatexenc.latex2text import get_default_latex_context_db

from study.core.errors import SettingError, suggest
from study.core.paper import PaperNumber
from study.core.records import is_same_value
from study.core.statistics.intervals import Comparison
from study.core.words import listed
from study_analysis import names
from study_analysis.formats.latex import escape, with_minus_signs
from study_analysis.paper.parts import Part
from study_analysis.pivot import standard_deviation
from study_analysis.selection import Key
from study_analysis.tables import Entry, Table


def numbers_of(
    name: str, wanted: PaperNumber, table: Table, parts: Sequence[Part], digits: int | None
) -> Iterator[tuple[str, str]]:
    """Yields the number, and its spread or its interval if it has one, each after its name."""
    find = partial(_find, displays=[part.display for part in parts])
    headings = table.headings[table.stubs :]
    column = find("column", wanted.column, [(*g.split(", "), g, own) for g, own in headings])
    rows = [row.stubs for row in table.rows]
    entry = table.rows[find("row", wanted.row, rows)].entries[column]
    values: dict[str, float | None]
    if wanted.minus:
        other = table.rows[find("minus", wanted.minus, rows)].entries[column]
        values = _with_interval(_difference(entry, other, parts))
    elif entry.by_seed:
        values = {"": entry.mean, "Std": standard_deviation(list(entry.by_seed.values()))}
    elif entry.comparison:
        values = _with_interval(entry.comparison)
    elif entry.metric or entry.text == "–":
        raise SettingError("row", f"has no number in that column, but {entry.text}.")
    else:
        # Of a grid or a range, the text quotes what was chosen.
        yield name, entry.text.rpartition(" → ")[2]
        return
    for ending, value in values.items():
        if value is not None:
            yield name + ending, names.number(value, entry.metric, "", digits).replace("inf", "∞")


def is_latex_command(name: str) -> bool:
    """Whether it is one of the common commands, such as `alpha`. LaTeX itself refuses the rest."""
    return name.startswith("end") or name in _commands()


@cache
def _commands() -> set[str]:
    return {spec.macroname for spec in get_default_latex_context_db().iter_macro_specs()}


def macros_latex(numbers: dict[str, str]) -> str:
    r"""The macros work in text and in formulas. A number that is not defined stops LaTeX."""
    return "".join(
        rf"\newcommand{{\{name}}}{{\mbox{{{with_minus_signs(escape(text))}}}}}" + "\n"
        for name, text in numbers.items()
    )


def _difference(first: Entry, second: Entry, parts: Sequence[Part]) -> Comparison:
    """Means over settings, and means on different data, are not tested."""
    if not first.by_seed or not second.by_seed or first.metric != second.metric:
        raise SettingError("minus", "needs two measured values of one score.")
    part = next(part for part in parts if first.cells[0] in part.cells)
    family = part.tabulator.family(first.metric)
    a, b = family.sample_of(first.cells), family.sample_of(second.cells)
    if a is None or b is None or a.column != b.column:
        return Comparison(first.mean - second.mean)
    return family.compare(a, b)


def _with_interval(comparison: Comparison) -> dict[str, float | None]:
    ends = zip(("Low", "High"), comparison.interval or (), strict=False)
    return {"": comparison.difference, **dict(ends)}


def _find(
    key: str, words: Key, options: Sequence[Key], displays: Sequence[Mapping[str, str]]
) -> int:
    """The one row or column that has all the words. One with no other words goes first."""
    spellings = {word: {word, *(own.get(word, word) for own in displays)} for word in words}

    def has(option: Key, word: str) -> bool:
        # A heading such as `domains 3` is found by its value too.
        texts = (text for own in option for text in (own, own.partition(" ")[2]) if text)
        return any(is_same_value(text, other) for text in texts for other in spellings[word])

    found = [i for i, option in enumerate(options) if all(has(option, word) for word in words)]
    exact = [i for i in found if set(filter(None, options[i])) <= set().union(*spellings.values())]
    if len(found := exact or found) == 1:
        return found[0]
    titles = [", ".join(dict.fromkeys(filter(None, option))) for option in options]
    if not found:
        hint = suggest(", ".join(words), titles)
        raise SettingError(key, f"has {', '.join(words)}, which is not in the table. {hint}")
    several = listed([f"[{titles[i]}]" for i in found])
    raise SettingError(key, f"must name one of these: {several}.")
