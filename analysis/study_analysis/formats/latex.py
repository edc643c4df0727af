"""Tables for LaTeX, which need booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import groupby
from string import Template

from pylatexenc.latexencode import UnicodeToLatexEncoder

from study.core.words import listed
from study_analysis.formats.blocks import COLUMN, PAGE, column_blocks, total_width, widths, wrapped
from study_analysis.tables import Entry, Row, Table

_SPECIAL = {
    "±": r"$\pm$", "†": r"$^\dagger$", "²": r"$^2$", "[": "{[}", "]": "{]}", "*": "{*}",
    "|": r"\textbar{}", '"': "''", "‡": r"$^\ddagger$", "§": r"$^\S$", "•": r"$\bullet$",
    "→": r"$\rightarrow$", "↑": r"$\uparrow$",
    "↓": r"$\downarrow$", **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
}  # fmt: skip
_SYMBOLS = {
    "alpha_1": r"$\alpha_1$",
    "alpha_2": r"$\alpha_2$",
    "n_s": "$n_s$",
    "n_c": "$n_c$",
    "z_s": "$z_s$",
    "z_c": "$z_c$",
}
_SIGNS = "–—‘’“”…−≤≥≈≠∞←↔"
_NOT_IN_DEFAULT_FONTS = "«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų"
"""Their commands need another font encoding, or a package."""
_CODE_POINT = re.compile(r"\{\[\}U\+([0-9A-F]{4,6})\{\]\}")
_PIECES = re.compile(rf"\b({'|'.join(_SYMBOLS)})\b|(.)", re.DOTALL)
_STYLES = {"best": r"\textbf{%s}", "tied": r"\underline{%s}"}
_SIGNS_AFTER = {"open": "?", "worse": r"$\bullet$"}
_ENCODER = UnicodeToLatexEncoder(
    replacement_latex_protection="braces-all", unknown_char_warning=False
)
_LINES_PER_PAGE, _LEAST_LINES, _CAPTION_WIDTH = 38, 12, 65
PREAMBLE = "% Needs \\usepackage{booktabs, graphicx}\n"
FLOAT = Template(r"""\begin{table}[htbp]
\centering
$CAPTION
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
\begin{tabular}{$COLUMNS}
\toprule
$HEADER
\midrule
$BODY
\bottomrule
\end{tabular}}
\end{table}
""")


def escape(text: str) -> str:
    """Escapes text. A character that pdfLaTeX cannot set is written as its code point."""
    composed = unicodedata.normalize("NFC", " ".join(text.split()))
    return _PIECES.sub(lambda match: _escape_piece(match[0]), composed)


def unsettable(latex: str) -> list[str]:
    """The characters that `escape` has written as code points in this LaTeX."""
    return [chr(int(point, 16)) for point in dict.fromkeys(_CODE_POINT.findall(latex))]


def unsettable_warning(latex: str) -> list[str]:
    """The warning about such characters, if there are any."""
    if not (characters := unsettable(latex)):
        return []
    return [
        f"pdfLaTeX cannot set {listed(characters, 8)}, so the LaTeX has codes such as "
        f"[U+{ord(characters[0]):04X}] there. Give those labels other words with the key names."
    ]


def escapes(texts: Iterable[str]) -> dict[str, str]:
    """What `escape` makes of each character and symbol in these texts, if it changes it."""
    pieces = {match[0] for text in texts for match in _PIECES.finditer(text)}
    return {
        piece: _escape_piece(piece) for piece in sorted(pieces) if _escape_piece(piece) != piece
    }


@cache
def _escape_piece(piece: str) -> str:
    """Escapes the name of a symbol, or else one character."""
    if known := _SYMBOLS.get(piece) or _SPECIAL.get(piece):
        return known
    if piece.isprintable() and (piece <= "ſ" or "Α" <= piece <= "ω" or piece in _SIGNS):
        code = str(_ENCODER.unicode_to_latex(piece))
        if code.isascii() and piece not in _NOT_IN_DEFAULT_FONTS:
            return code
    return f"{{[}}U+{ord(piece):04X}{{]}}"


def table_latex(table: Table, name: str, characters: int = PAGE) -> str:
    """One float or, for a table that fits no page, several that share its number.

    A table that is too wide for one of two columns spans both.
    """
    legend = table.legend.format(best="Bold", tied="Underlined")
    caption = f"{table.title}. {table.caption} {legend}"
    floats: list[str] = []
    for block in column_blocks(table, characters):
        sizes = widths(block)
        headings = [wrapped(*pair) for pair in zip(block.short_header, sizes, strict=True)]
        names = [_stacked(text, i < block.stubs, "b") for i, text in enumerate(headings)]
        header = _group_headings(block, sizes) + _line(names)
        columns = "l" * block.stubs + "r" * (len(names) - block.stubs)
        room = _LINES_PER_PAGE - max(map(len, headings)) - len(caption) // _CAPTION_WIDTH
        for body in _pages(block, sizes, max(_LEAST_LINES, room)):
            if floats:
                start = (
                    rf"\addtocounter{{table}}{{-1}}\caption[]{{{escape(table.title)}, continued.}}"
                )
            else:
                start = rf"\caption{{{escape(caption)}}}" + "\n" + rf"\label{{tab:{name}}}"
            floats.append(
                FLOAT.substitute(CAPTION=start, COLUMNS=columns, HEADER=header, BODY=body)
            )
    latex = "".join(floats)
    if total_width(table) > COLUMN:
        latex = re.sub(r"^\\(begin|end)\{table\}", r"\\\1{table*}", latex, flags=re.MULTILINE)
    return PREAMBLE + latex


def _group_headings(table: Table, sizes: list[int]) -> str:
    """A line of the headings that span several columns, with a rule under each."""
    if not any(table.groups):
        return ""
    cells, rules, start = [""] * table.stubs, "", table.stubs
    for group, members in groupby(table.groups):
        count = len(list(members))
        text = _stacked(wrapped(group, sum(sizes[start : start + count])), False, "b")
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{text}}}")
        rules += rf"\cmidrule(lr){{{start + 1}-{start + count}}}" if group else ""
        start += count
    return f"{_line(cells)}\n{rules}\n"


def _pages(table: Table, sizes: list[int], room: int) -> Iterator[str]:
    """The rows, in parts of up to `room` lines of text."""
    page, used = list[Row](), 0
    for row in table.rows:
        heights = [len(lines) for lines in _wrapped_row(row, sizes)]
        if page and used + max(heights) > room:
            yield _body(page, sizes)
            page, used = [], 0
        is_repeated = page and _label(page[-1]) == _label(row)
        used += max(heights[1:] if is_repeated else heights)
        page.append(row)
    yield _body(page, sizes)


def _label(row: Row) -> object:
    """Is equal for the rows that share a label, and that further stubs tell apart."""
    return row.stubs[0] if row.stubs[1:] else id(row)


def _body(rows: list[Row], sizes: list[int]) -> str:
    """A label that several rows share stands once, and its lines run down beside them."""
    groups = [list(group) for _, group in groupby(rows, _label)]
    has_signs = any(entry.mark in _SIGNS_AFTER for row in rows for entry in row.entries)
    body, entry_of = [], partial(_entry, has_signs=has_signs)
    for before, group in zip([[], *groups], groups, strict=False):
        if before and group[0].source and not before[0].source:
            body.append(r"\midrule")
        elif before and max(len(before), len(group)) > 1:
            body.append(r"\addlinespace[2pt]")
        label = _wrapped_row(group[0], sizes)[0]
        for row in group:
            lines = _wrapped_row(row, sizes)
            taken = len(label) if row is group[-1] else max(map(len, lines[1:]))
            lines[0], label = label[:taken], label[taken:]
            stubs = [_stacked(text, True, "t") for text in lines[: len(row.stubs)]]
            body.append(_line([*stubs, *map(entry_of, row.entries, lines[len(row.stubs) :])]))
    return "\n".join(body)


def _wrapped_row(row: Row, sizes: list[int]) -> list[list[str]]:
    texts = [*row.stubs, *(entry.text for entry in row.entries)]
    return [wrapped(*pair) for pair in zip(texts, sizes, strict=True)]


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: list[str], is_left: bool, anchor: str) -> str:
    """The lines as one cell, which stands on its top or its bottom line."""
    text = r"\\".join(map(escape, lines))
    column = "@{}l@{}" if is_left else "@{}r@{}"
    return (
        text if len(lines) < 2 else rf"\begin{{tabular}}[{anchor}]{{{column}}}{text}\end{{tabular}}"
    )


def _entry(entry: Entry, lines: list[str], has_signs: bool) -> str:
    """Where some entries have a sign, all keep room for one, so that the digits line up."""
    text = _STYLES.get(entry.mark, "%s") % with_minus_signs(_stacked(lines, False, "t"))
    sign = _SIGNS_AFTER.get(entry.mark, "")
    return rf"{text}\makebox[.6em][r]{{{sign}}}" if has_signs else text


def with_minus_signs(latex: str) -> str:
    """Sets a hyphen that begins a number as a minus sign."""
    return re.sub(r"(?<![\w.])-(?=\d|\{\\ensuremath\{\\infty)", "$-$", latex)
