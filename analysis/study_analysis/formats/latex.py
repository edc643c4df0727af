"""Tables for LaTeX, which need booktabs and graphicx."""

import re
import unicodedata
from functools import cache

from pylatexenc.latexencode import UnicodeToLatexEncoder

from study_analysis.tables import Entry, Table

_SPECIAL = {
    "±": r"$\pm$", "†": r"$^\dagger$", "²": r"$^2$", "[": "{[}", "]": "{]}", "*": "{*}",
    "|": r"\textbar{}", '"': "''", "‡": r"$^\ddagger$", "→": r"$\rightarrow$", "↑": r"$\uparrow$",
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
_MARKS = {"": "%s", "best": r"\textbf{%s}", "tied": r"\underline{%s}", "open": "%s\\,?"}
_ENCODER = UnicodeToLatexEncoder(replacement_latex_protection="braces-all")


def escape(text: str) -> str:
    """Escapes text. A character that pdfLaTeX's fonts may lack is written as its code point."""
    return _PIECES.sub(lambda match: _escape_piece(match[0]), " ".join(text.split()))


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
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = []
    for before, row in zip([table.rows[0], *table.rows], table.rows, strict=False):
        body += [r"\midrule"] * (bool(row.source) and not before.source)
        body.append(line([*map(escape, row.stubs), *map(_entry, row.entries)]))
    caption = (
        f"{table.title}. {table.caption} {table.legend.format(best='Bold', tied='Underlined')}"
    )
    columns = "l" * table.stubs + "r" * (len(table.header) - table.stubs)
    lines = [
        r"% Needs \usepackage{booktabs, graphicx}",
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        rf"\label{{tab:{name}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(list(map(escape, table.header))),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _entry(entry: Entry) -> str:
    return _MARKS[entry.mark] % re.sub(r"-(?=\d)", "$-$", escape(entry.text))
