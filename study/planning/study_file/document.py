"""Parses a study file's YAML, and remembers the line of each key for error messages."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scalarbool import ScalarBoolean

from study.core.errors import InputError

Key = tuple[str, ...]
"""The path to a value, such as `("methods", "iMSDA", "lr")`."""

MAX_BYTES = 1_000_000
_MAX_VALUES = 1_000_000
_NAMING = {"target", "sources", "splits", "class_map", "label", "domain", "group", "sheet"}
"""The keys of `data` whose values are names, even where they look like numbers."""
_PICKING = {"tables": {"where"}, "figures": {"where"}, "numbers": {"row", "column", "minus"}}
"""The same for the entries of a paper file."""
_RESPELLED = re.compile(r"0\w+(\.\d*)?|\d+\.\d+0|\d+[_eE]\w+")


class Document:
    """The content of a study file, with the `--set` overrides applied.

    Attributes:
        path: The file's path.
        is_file: Whether the study was read from a file, and not given as a dict.
        content: The file's keys and values, as plain Python objects.
    """

    NEEDS = "a study file needs the keys data and methods."

    def __init__(
        self,
        text: bytes,
        path: Path,
        shown_as: str,
        overrides: Sequence[str],
        is_file: bool = True,
    ) -> None:
        self.path, self.text, self.overrides = path, text, overrides
        self.is_file = is_file
        self._shown_as = shown_as
        self._lines: dict[Key, int] = {}
        self._overrides: dict[Key, str] = {}
        self._value_count = 0
        self.content = self._parse(text, (), None)
        if not isinstance(self.content, dict):
            raise InputError(f"{shown_as}:1: {self.NEEDS}")
        for override in overrides:
            self._apply_override(override)

    @classmethod
    def read(cls, path: Path, shown_as: str, overrides: Sequence[str] = ()) -> "Document":
        """Reads the file at `path`. Error messages call it `shown_as`."""
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{shown_as} cannot be read: {error.strerror}.") from error
        if len(text) > MAX_BYTES:
            raise InputError(f"{shown_as} is over {MAX_BYTES:,} bytes. Is it a study file?")
        return cls(text, path, shown_as, overrides)

    def error(self, key: Key, problem: str) -> InputError:
        """Returns an error that starts with the line or flag that set `key`, or its parent."""
        location = self._shown_as + ":1" * self.is_file
        for length in range(len(key), 0, -1):
            if key[:length] in self._overrides:
                location = f"--set {self._overrides[key[:length]]}"
                break
            if self.is_file and key[:length] in self._lines:
                location = f"{self._shown_as}:{self._lines[key[:length]]}"
                break
        return InputError(f"{location}: {'.'.join(key)} {problem}")

    def is_overridden(self, key: Key) -> bool:
        """Tells whether a `--set` flag gave the value at `key`."""
        return any(key[: len(prefix)] == prefix for prefix in self._overrides)

    def folder_of(self, key: Key) -> Path:
        """Returns the folder from which a relative path at `key` starts."""
        return Path.cwd() if self.is_overridden(key) else self.path.absolute().parent

    def _apply_override(self, override: str) -> None:
        dotted, equals, text = override.partition("=")
        if not equals or not all(part.strip() for part in dotted.split(".")):
            raise InputError(f"--set {override}: write KEY=VALUE, as in --set data.domains=5.")
        parts = [part.strip() for part in dotted.split(".")]
        node, key = self.content, Key()
        while True:
            # A label may hold dots, so the longest key that exists is the one meant.
            candidates = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
            name = next((name for name in candidates if name in node), parts[0])
            key, parts = (*key, name), parts[name.count(".") + 1 :]
            if not parts:
                break
            if not isinstance(node.get(name), dict):
                node[name] = {}
                self._overrides[key] = override
            node = node[name]
        for origins in (self._lines, self._overrides):
            for replaced in [known for known in origins if known[: len(key)] == key]:
                del origins[replaced]
        node[name] = self._parse(text.strip(), key, f"--set {override}")
        self._overrides[key] = override

    def _parse(self, text: bytes | str, key: Key, override: str | None) -> Any:
        location = override or self._shown_as
        try:
            yaml = YAML()
            if (node := yaml.compose(text)) is None:
                return None
            _keep_spellings(node, key, set())
            content = yaml.constructor.construct_document(node)
            return self._to_plain(content, key, override is None)
        except RecursionError as error:
            raise InputError(f"{location}: the values are nested too deeply.") from error
        except ReaderError as error:
            raise InputError(f"{location}: this is not UTF-8 text. Save it as UTF-8.") from error
        except (YAMLError, ValueError, TypeError) as error:
            mark = getattr(error, "problem_mark", None)
            if mark and not override:
                location = f"{location}:{mark.line + 1}"
            if b"\xc2\xa0" in (text.encode() if isinstance(text, str) else text):
                remedy = "It holds a no-break space, as pasted text may. Use plain spaces."
                raise InputError(f"{location}: this is not valid YAML. {remedy}") from error
            raise InputError(f"{location}: {_explain_yaml_error(error)}") from error

    def _to_plain(self, node: Any, key: Key, record_lines: bool) -> Any:
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise InputError(f"{self._shown_as} holds over {_MAX_VALUES:,} values. Use fewer.")
        if isinstance(node, Mapping):
            plain = {}
            for yaml_key, value in node.items():
                child = (*key, str(yaml_key))
                if (
                    record_lines
                    and isinstance(node, CommentedMap)
                    and yaml_key in (node.lc.data or ())
                ):
                    self._lines[child] = node.lc.key(yaml_key)[0] + 1
                if child[-1] in plain:
                    raise self.error(child, "is given twice. Keep one.")
                plain[child[-1]] = self._to_plain(value, child, record_lines)
            return plain
        if isinstance(node, list):
            return [self._to_plain(value, key, record_lines) for value in node]
        if isinstance(node, bool | ScalarBoolean):
            return bool(node)
        for scalar_type in (int, float, str):
            if isinstance(node, scalar_type):
                return scalar_type(node)
        if node is None or isinstance(node, date):
            return node and str(node)
        raise self.error(key, "has a YAML tag. Write a plain value.")


def _keep_spellings(node: Any, key: Key, seen: set[int], is_key: bool = False) -> None:
    """Makes text of a name such as `010` or `1.10`, which as a number would be another name."""
    if isinstance(node, ScalarNode):
        is_name = is_key or (key[:1] == ("data",) and not _NAMING.isdisjoint(key[1:2]))
        is_name |= key[:1] in _PICKING and not _PICKING[key[0]].isdisjoint(key[2:3])
        if (
            is_name
            and str(node.tag).endswith((":int", ":float"))
            and _RESPELLED.fullmatch(node.value)
        ):
            node.tag = "tag:yaml.org,2002:str"
    elif id(node) not in seen:
        seen.add(id(node))
        for item in node.value:
            name, value = item if isinstance(node, MappingNode) else (None, item)
            if name is not None and key[:1] in (("data",), ("names",), ("published",)):
                _keep_spellings(name, key, seen, is_key=True)
            _keep_spellings(value, key if name is None else (*key, str(name.value)), seen)


def _explain_yaml_error(error: Exception) -> str:
    problem = str(getattr(error, "problem", None) or error)
    if isinstance(error, DuplicateKeyError):
        name = problem.removeprefix("found duplicate key ").split(" with value ")[0].strip('"')
        return f"{name} is a duplicate key. Keep one, or sweep it with {{grid: [...]}}."
    if "'\\t'" in problem:
        return "YAML does not allow a tab here. Use spaces."
    return f"this is not valid YAML ({problem}). Check the indentation, brackets and quotes."
