"""Writes the pages in this folder from the code. `make reference` runs it."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from docstring_parser import DocstringStyle, parse
from pydantic.fields import FieldInfo

from study.cli import app
from study.core.data import DataShape, Family, Task
from study.core.paper import PaperFigure, PaperKeys, PaperNumber, PaperStudy, PaperTable
from study.core.records import Published, SearchSettings, plain
from study.core.scores import DIRECTIONS
from study.core.selection import RULES
from study.core.settings import Mark, Settings
from study.datasets.registry import DATA_KINDS
from study.methods.registry import METHODS
from study.planning.study_file.spec import Resources, SeedRange, TopLevel

Kinds = Mapping[str, type[Settings]]

BLOCKS: Kinds = {
    "Top level": TopLevel,
    "`seeds`": SeedRange,
    "`resources`": Resources,
    "`search`": SearchSettings,
    "`published`": Published,
    "A paper file": PaperKeys,
    "A paper's `studies`": PaperStudy,
    "A paper's `tables`": PaperTable,
    "A paper's `figures`": PaperFigure,
    "A paper's `numbers`": PaperNumber,
}
METHOD_KINDS: Kinds = {name: method.Settings for name, method in METHODS.items()}

_INTRODUCTION = """\
# Study-file keys

This page lists every key of a [study file](../study-files.md).
`make reference` writes it from the code.
"""
_DATA_INTRODUCTION = """\
These keys go under `data`, beside `kind`. A kind takes its own keys and the groups of shared keys
that it links to. [Data](../data.md) describes the file formats.
"""
_METHOD_INTRODUCTION = """\
These keys go under a method's label, beside `kind`. A kind takes its own keys and the groups of
shared keys that it links to. [Methods](../methods.md) gives the losses and the defaults that
depend on the data. Every method also takes `ablate: terms`, which adds a row for each of its loss
terms switched off, and its own [`scale`](../protocols.md#scaling). One with network keys takes
your own [`encoder`, `decoder` and `classifier`](../extending.md#an-encoder-decoder-or-classifier).

The column "stacks" says whether runs that differ in the key can still train in one
[stack](../concepts.md#stacks). A grid over such a key is the cheapest kind of ablation.
"""
_COMMANDS_INTRODUCTION = """\
# Commands

This page lists every command and flag, like `study COMMAND --help`.
`make reference` writes it from the code.

The exit status is 0 when the study is complete, 1 when work is left or has failed, and 2 for bad
input.
"""
_TYPE_NAMES = {
    bool: "`true` or `false`",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_NO_PRACTICAL_BOUND = 2**63
_GROUP_NAMES = {"Adapter": "Adaptation", "Erm": "ERM", "Observed": "Real data", "Vae": "VAE"}


def _shape(family: Family, task: Task, features: int, outputs: int) -> DataShape:
    has_target = task == "classes"
    sizes = (1000,) * (1 if family == "multitask" else 4)
    return DataShape(family, task, features, outputs, has_target, sizes, sizes, sizes)


# A default that is the same for all these shapes is shown as a value.
_SHAPES = (
    _shape("domain_shift", "none", 4, 0),
    _shape("domain_shift", "classes", 4, 3),
    _shape("multitask", "regression", 16, 16),
    _shape("multitask", "regression", 16, 1),
    _shape("multitask", "binary", 16, 16),
    _shape("features", "classes", 512, 7),
)


def main() -> None:
    for name, text in {"keys.md": keys_page(), "commands.md": commands_page()}.items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")


def commands_page() -> str:
    """The Markdown page of every command, with its arguments and flags."""
    text = app.generate_docs(output_format="markdown")
    # The site has its own table of contents, so the text starts after that of cyclopts.
    return f"{_COMMANDS_INTRODUCTION}\n{text[text.index('**Commands**') :]}"


def keys_page() -> str:
    """The Markdown page of every key of a study file."""
    parts = [_INTRODUCTION]
    for title, settings in BLOCKS.items():
        parts += [f"## {title}", _table(settings, settings.model_fields, [])]
    parts += ["## Kinds of data", _DATA_INTRODUCTION, *_kind_sections(DATA_KINDS)]
    parts += ["## Shared data keys", *_shared_sections(DATA_KINDS)]
    parts += ["## Kinds of method", _METHOD_INTRODUCTION, *_kind_sections(METHOD_KINDS)]
    parts += ["## Shared method keys", *_shared_sections(METHOD_KINDS)]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def description(settings: type[Settings], key: str) -> str:
    """The key's entry under `Attributes:` in the nearest class that has one, or an empty text."""
    for base in _bases(settings):
        docstring = parse(inspect.cleandoc(base.__doc__ or ""), DocstringStyle.GOOGLE)
        for attribute in docstring.params:
            if attribute.arg_name == key and attribute.description:
                return " ".join(attribute.description.split())
    return ""


def _bases(settings: type[Settings]) -> list[type[Settings]]:
    return [base for base in settings.__mro__ if issubclass(base, Settings)]


def _own_keys(settings: type[Settings]) -> list[str]:
    """The keys that a class declares itself, and those that it describes anew."""
    declared = inspect.get_annotations(settings)
    parents = _bases(settings)[1:]
    return [
        key
        for key in settings.model_fields
        if key in declared
        or all(description(settings, key) != description(parent, key) for parent in parents)
    ]


def _shared_groups(kinds: Kinds) -> dict[type[Settings], list[str]]:
    """The classes whose keys several kinds take, each with the names of those kinds."""
    users = defaultdict(list)
    for name, settings in kinds.items():
        for base in reversed(_bases(settings)):
            users[base].append(name)
    return {base: names for base, names in users.items() if len(names) > 1 and _own_keys(base)}


def _group_title(group: type[Settings]) -> str:
    """A heading such as "Target term keys", for the class `TargetTermSettings`."""
    stem = re.sub("(Settings|Kind)$", "", group.__name__)
    words = re.sub("(?<=.)(?=[A-Z])", " ", stem).capitalize()
    return f"{_GROUP_NAMES.get(stem, words)} keys"


def _kind_sections(kinds: Kinds) -> list[str]:
    shared, parts = _shared_groups(kinds), []
    for name, settings in kinds.items():
        bases = _bases(settings)
        keys = dict.fromkeys(key for base in bases if base not in shared for key in _own_keys(base))
        titles = [_group_title(base) for base in bases if base in shared]
        links = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
        parts += [f"### `{name}`", _table(settings, keys, [name] if kinds is METHOD_KINDS else [])]
        if links:
            parts.append(f"It {'also ' if keys else ''}takes: {links}.")
    return parts


def _shared_sections(kinds: Kinds) -> list[str]:
    parts = []
    for group, names in _shared_groups(kinds).items():
        parts += [
            f"### {_group_title(group)}",
            f"These are keys of {_names(names)}.",
            _table(group, _own_keys(group), names if kinds is METHOD_KINDS else []),
        ]
    return parts


def _table(settings: type[Settings], keys: Iterable[str], methods: Sequence[str]) -> str:
    """A row for each key. `methods` names the methods that take the keys, if any do."""
    rows = []
    for key in keys:
        field = settings.model_fields[key]
        row = {"key": f"`{key}`", "values": _type(field.annotation, field.metadata)}
        if methods:
            row["default"] = _default_among(methods, key)
            row["stacks"] = "yes" if Mark.PER_RUN in field.metadata else "no"
        else:
            row["default"] = _field_default(field)
        # These keys get their default and their values outside the class.
        if (settings, key) == (TopLevel, "name"):
            row["default"] = "the file's name"
        if (settings, key) == (TopLevel, "select"):
            row["values"] = _names(RULES)
        if (settings, key) == (TopLevel, "metric"):
            row["values"] = _names(DIRECTIONS)
        rows.append(row | {"description": _escape(description(settings, key))})
    if not rows:
        return ""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape(text: str) -> str:
    """Keeps a bar from ending a table's cell, and a `<` from starting a tag, outside code."""
    escapes = {"|": r"\|", "<": "&lt;"}
    return re.sub("`[^`]*`|[|<]", lambda match: escapes.get(match[0], match[0]), text)


def _type(annotation: Any, constraints: Sequence[Any] = ()) -> str:
    """The values that an annotation allows, in words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0], arguments[1:])
    if origin is Literal:
        return _names(arguments)
    if origin in (Union, UnionType):
        return ", or ".join(_type(option) for option in arguments if option is not NoneType)
    if origin in (tuple, list):
        return "list"
    if origin is dict:
        return "mapping"
    return f"{_TYPE_NAMES[annotation]} {', '.join(_bounds(constraints))}".strip()


def _bounds(constraints: Sequence[Any]) -> list[str]:
    bounds = []
    for constraint in constraints:
        if isinstance(constraint, FieldInfo):
            bounds += _bounds(constraint.metadata)
        for name, sign in _BOUNDS.items():
            limit = getattr(constraint, name, None)
            if limit is not None and limit < _NO_PRACTICAL_BOUND:
                bounds.append(f"{sign}\N{NO-BREAK SPACE}{limit:,}")
    return bounds


def _default_among(methods: Sequence[str], key: str) -> str:
    """The most common default of a key, followed by the methods that have another."""
    by_default = defaultdict(list)
    for name in methods:
        by_default[_method_default(name, key)].append(name)
    usual, *others = sorted(by_default, key=lambda default: -len(by_default[default]))
    return "; ".join([usual, *(f"{other} for {_names(by_default[other])}" for other in others)])


def _method_default(name: str, key: str) -> str:
    method = METHODS[name]
    fallback = _field_default(method.Settings.model_fields[key])
    by_shape = (method.defaults(shape, {}) for shape in _SHAPES)
    values = {_value(defaults[key]) if key in defaults else fallback for defaults in by_shape}
    return values.pop() if len(values) == 1 else "depends on the data"


def _field_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return _value(field.get_default(call_default_factory=True))


def _value(value: Any) -> str:
    if value in (None, "", (), {}):
        return "not set"
    return f"`{value:g}`" if isinstance(value, float) else f"`{plain(value)}`"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    main()
