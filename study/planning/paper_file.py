"""Reads and validates a paper file."""

import re
from typing import Any

from study.core.errors import suggest
from study.core.paper import (
    PaperFigure,
    PaperFile,
    PaperKeys,
    PaperNumber,
    PaperStudy,
    PaperTable,
)
from study.planning.study_file.document import Document, Key
from study.planning.study_file.validation import SettingsT, located, shown, validate

_FILE_NAME, _MACRO_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"), re.compile(r"[A-Za-z]+")
_OWN_FILES = ("numbers", "protocol")


class PaperDocument(Document):
    """The content of a paper file."""

    NEEDS = "a paper file needs the keys studies and tables."


def read_paper(document: Document) -> PaperFile:
    """Raises an `InputError`, with its line, at the first mistake."""
    with located(document, ()):
        keys = validate(PaperKeys, document.content, "a paper file")
    if not keys.tables and not keys.figures:
        raise document.error(("tables",), "is missing. Name a table or a figure.")
    studies = [
        _block(document, ("studies",), PaperStudy, {"file": s} if isinstance(s, str) else s)
        for s in keys.studies
    ]
    _check_file_names(document, keys)
    paper = PaperFile(
        studies,
        {n: _block(document, ("tables", n), PaperTable, v) for n, v in keys.tables.items()},
        {n: _block(document, ("figures", n), PaperFigure, v) for n, v in keys.figures.items()},
        {n: _block(document, ("numbers", n), PaperNumber, v) for n, v in keys.numbers.items()},
        keys.names,
        keys.output,
        keys.width,
    )
    for name, number in paper.numbers.items():
        if not _MACRO_NAME.fullmatch(name):
            raise document.error(("numbers", name), "cannot be a macro's name. Use only letters.")
        if number.table not in paper.tables:
            problem = f"is {number.table}, which is no table. {suggest(number.table, paper.tables)}"
            raise document.error(("numbers", name, "table"), problem)
    return paper


def _block(document: Document, key: Key, model: type[SettingsT], values: Any) -> SettingsT:
    values = {} if values is None else values
    if not isinstance(values, dict):
        raise document.error(key, f"has {shown(values)}, but needs a mapping of keys to values.")
    with located(document, key):
        return validate(model, values, f"a paper's {key[0]}")


def _check_file_names(document: Document, keys: PaperKeys) -> None:
    """Names that differ only in letter case are one file on some systems."""
    taken = set(_OWN_FILES)
    for block, names in (("tables", keys.tables), ("figures", keys.figures)):
        for name in names:
            if not _FILE_NAME.fullmatch(name):
                problem = "cannot be a file's name. Use letters, digits, - and _."
                raise document.error((block, name), problem)
            if name.lower() in taken:
                problem = f"would write {name}.tex, which is another file's name. Rename it."
                raise document.error((block, name), problem)
            taken.add(name.lower())
