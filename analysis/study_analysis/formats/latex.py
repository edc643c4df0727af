"""Tables for LaTeX, which need booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from string import Template

from pylatexenc.latexencode import UnicodeToLatexEncoder

from study_analysis.formats.blocks import PAGE, column_blocks, widths, wrapped
from study_analysis.tables import Entry, Table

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
_PIECES = re.compile(rf"\b({'|'.join(_SYMBOLS)})\b|(.)", re.DOTALL)
_MARKS = {
    "": "%s",
    "best": r"\textbf{%s}",
    "tied": r"\underline{%s}",
    "open": r"%s\,?",
    "worse": r"%s\,$\bullet$",
}
_ENCODER = UnicodeToLatexEncoder(replacement_latex_protection="braces-all")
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
    """Escapes text. A character that pdfLaTeX's fonts may lack is written as its code point."""
    return _PIECES.sub(lambda match: _escape_piece(match[0]), " ".join(text.split()))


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
    base = unicodedata.normalize("NFD", piece)[0]
    if base.isascii() or "α" <= piece <= "ω" or piece in "ßøØæÆ×–—’°":
        return str(_ENCODER.unicode_to_latex(piece))
    return f"{{[}}U+{ord(piece):04X}{{]}}"


def table_latex(table: Table, name: str) -> str:
    """One float or, for a table that fits no page, several that share its number."""
    caption = (
        f"{table.title}. {table.caption} {table.legend.format(best='Bold', tied='Underlined')}"
    )
    floats: list[str] = []
    for block in column_blocks(table, PAGE):
        sizes = widths(block)
        headings = [wrapped(*pair) for pair in zip(block.header, sizes, strict=True)]
        header = [_stacked(text, i < block.stubs, "b") for i, text in enumerate(headings)]
        columns = "l" * block.stubs + "r" * (len(header) - block.stubs)
        room = _LINES_PER_PAGE - max(map(len, headings)) - len(caption) // _CAPTION_WIDTH
        for body in _pages(block, sizes, max(_LEAST_LINES, room)):
            if floats:
                start = (
                    rf"\addtocounter{{table}}{{-1}}\caption[]{{{escape(table.title)}, continued.}}"
                )
            else:
                start = rf"\caption{{{escape(caption)}}}" + "\n" + rf"\label{{tab:{name}}}"
            parts = {"CAPTION": start, "COLUMNS": columns, "HEADER": _line(header), "BODY": body}
            floats.append(FLOAT.substitute(parts))
    return PREAMBLE + "".join(floats)


def _pages(table: Table, sizes: list[int], room: int) -> Iterator[str]:
    """The rows, in parts of up to `room` lines of text."""
    body, used = list[str](), 0
    for before, row in zip([table.rows[0], *table.rows], table.rows, strict=False):
        texts = [*row.stubs, *(entry.text for entry in row.entries)]
        lines = [wrapped(*pair) for pair in zip(texts, sizes, strict=True)]
        if body and used + max(map(len, lines)) > room:
            yield "\n".join(body)
            body, used = [], 0
        used += max(map(len, lines))
        stubs = [_stacked(text, True, "t") for text in lines[: table.stubs]]
        entries = map(_entry, row.entries, lines[table.stubs :])
        body += [r"\midrule"] * bool(body and row.source and not before.source)
        body.append(_line([*stubs, *entries]))
    yield "\n".join(body)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: list[str], is_left: bool, anchor: str) -> str:
    """The lines as one cell, which stands on its top or its bottom line."""
    text = r"\\".join(map(escape, lines))
    column = "@{}l@{}" if is_left else "@{}r@{}"
    return (
        text if len(lines) < 2 else rf"\begin{{tabular}}[{anchor}]{{{column}}}{text}\end{{tabular}}"
    )


def _entry(entry: Entry, lines: list[str]) -> str:
    return _MARKS[entry.mark] % re.sub(r"-(?=\d)", "$-$", _stacked(lines, False, "t"))
