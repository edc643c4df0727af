"""Turns a study that is given as a dict into a document, and its arrays and frames into files."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from study.core.errors import InputError, SettingError, StoreError
from study.planning.study_file.document import Document
from study.planning.study_file.spec import TopLevel
from study.planning.study_file.validation import located, validate

_SHOWN_AS = "the study"
_ARRAYS = ("x", "y", "z")


def document_of(study: Mapping[str, Any], overrides: Sequence[str], root: Path) -> Document:
    """Returns the study's document. Data that is in memory is written under `root`/NAME/data."""
    data = study.get("data")
    if _is_in_memory(data) and not (isinstance(data, Mapping) and list(data) == ["path"]):
        data = {"path": data}
    if not isinstance(data, Mapping) or not _is_in_memory(data.get("path")):
        return _document(study, overrides)
    settings = {key: value for key, value in data.items() if key != "path"}
    document = _document({**study, "data": settings}, overrides)
    with located(document, ()):
        name = validate(TopLevel, {"name": "study"} | document.content, "a study").name
    with located(document, ("data",)):
        written = _write(data["path"], root.absolute() / name / "data")
    return _document({**study, "data": written | settings}, overrides)


def _document(study: Mapping[str, Any], overrides: Sequence[str]) -> Document:
    text = json.dumps(dict(study), ensure_ascii=False, default=_plain).encode()
    return Document(text, Path.cwd() / "study.yaml", _SHOWN_AS, overrides, is_file=False)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, range | Mapping):
        return list(value) if isinstance(value, range) else dict(value)
    remedy = "Save it in a file, and name it as file.py:name." * callable(value)
    raise InputError(
        f"{_SHOWN_AS} holds {value!r:.80}, which a study file cannot. {remedy}".strip()
    )


def _is_in_memory(value: Any) -> bool:
    """Whether it is a frame, an array, a tuple of arrays, or a mapping of domains to those."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_in_memory, value.values()))
    first = value[0] if isinstance(value, tuple | list) and value else value
    return len(getattr(first, "shape", ())) > 0


def _write(data: Any, parent: Path) -> dict[str, Any]:
    """Writes the data to a folder named after its content, and returns the keys that read it."""
    domains = {str(name): data[name] for name in data} if isinstance(data, Mapping) else {"": data}
    are_frames = {hasattr(rows, "to_parquet") for rows in domains.values()}
    if len(are_frames) > 1:
        raise SettingError("path", "mixes data frames and arrays. Give every domain in one form.")
    kind, ending = ("table", "parquet") if are_frames.pop() else ("features", "npz")
    domains = _with_columns_aligned(domains)
    contents = [(_parquet if kind == "table" else _npz)(name, domains[name]) for name in domains]
    content_hash = hashlib.sha256(b"".join(hashlib.sha256(c).digest() for c in contents))
    folder = parent / content_hash.hexdigest()[:16]
    files = {name: f"domain-{number}.{ending}" for number, name in enumerate(domains)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in zip(files.values(), contents, strict=True):
            (folder / file).write_bytes(content)
    except OSError as error:
        raise StoreError(f"The data cannot be written to {folder}: {error.strerror}.") from error
    keys: dict[str, Any] = {"kind": kind, "path": folder, "files": files}
    if len(files) == 1:
        alone = {"target": "none"} if kind == "features" else {}
        keys = {"kind": kind, "path": folder / min(files.values())} | alone
    has_latents = any(isinstance(r, tuple | list) and len(r) == 3 for r in domains.values())
    return keys | ({"latents": "z"} if has_latents else {})


def _with_columns_aligned(domains: dict[str, Any]) -> dict[str, Any]:
    """Arrays lose the names of their columns, so each `(frame, y)` gets the first one's order."""
    pairs = {
        n: r for n, r in domains.items() if isinstance(r, tuple | list) and hasattr(r[0], "columns")
    }
    first = next((list(x.columns) for x, *_ in pairs.values()), [])
    if other := next((name for name in pairs if set(pairs[name][0].columns) != set(first)), None):
        raise SettingError(
            "path", f"has other columns for {other} than for {next(iter(pairs))}. Align them."
        )
    return domains | {name: (x[first], *others) for name, (x, *others) in pairs.items()}


def _parquet(name: str, frame: Any) -> bytes:
    try:
        return bytes(frame.rename(columns=str).to_parquet(index=False))
    except (ValueError, TypeError) as error:
        problem = f"has the data frame {name}, which cannot be stored as a table: {error}"
        raise SettingError("path", problem) from error


def _npz(name: str, rows: Any) -> bytes:
    parts = rows if isinstance(rows, tuple | list) else (rows,)
    named = rows if isinstance(rows, Mapping) else dict(zip(_ARRAYS, parts, strict=False))
    if len(parts) > len(_ARRAYS):
        raise SettingError(
            "path", f"has {len(parts)} arrays for {name}. Give x, (x, y) or (x, y, z)."
        )
    arrays: dict[str, Any] = {}
    for key, part in named.items():
        if part is not None:
            values = part.detach().cpu() if hasattr(part, "detach") else part
            values = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
            arrays[str(key)] = _without_objects(values) if values.dtype == object else values
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def _without_objects(values: Any) -> Any:
    """Python objects would be pickled. None and NaN among them become empty text, for no label."""
    import pandas as pd

    return np.array(np.where(pd.isna(values), "", values).tolist(), dtype=str)
