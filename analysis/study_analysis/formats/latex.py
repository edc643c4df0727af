"""Tables for LaTeX, which need booktabs and graphicx."""

import re
import unicodedata

from pylatexenc.latexencode import UnicodeToLatexEncoder

from study_analysis.tables import Entry, Table

_SPECIAL = {
    "±": r"$\pm$", "†": r"$^\dagger$", "²": r"$^2$", "[": "{[}", "]": "{]}", "*": "{*}",
    "|": r"\textbar{}", '"': "''",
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

    def piece(match: re.Match[str]) -> str:
        if match[1]:
            return _SYMBOLS[match[1]]
        character = match[2]
        if character in _SPECIAL:
            return _SPECIAL[character]
        base = unicodedata.normalize("NFD", character)[0]
        if base.isascii() or "α" <= character <= "ω" or character in "ßøØæÆ×–—’°":
            return str(_ENCODER.unicode_to_latex(character))
        return f"{{[}}U+{ord(character):04X}{{]}}"

    return _PIECES.sub(piece, " ".join(text.split()))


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
