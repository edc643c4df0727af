"""Packs what a Ray job needs from this machine: the code, the study file and its data.

A file that the study names by a relative path is sent. One with an absolute path is expected on
the cluster's head. The archive holds the packages at its top, the files under `sent-files/` with
their absolute paths, and the arguments of `study run` in `job.json`.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED, ZipFile

from study.core.errors import InputError
from study.core.tasks import announce
from study.core.user_code import UserFunction, names_file
from study.datasets.base import DataKind
from study.datasets.registry import DATA_KINDS
from study.launch.ray_tune.remote import packages_to_send
from study.launch.submit.request import Request
from study.launch.submit.targets import RayJobs
from study.methods.base import Method
from study.methods.registry import METHODS
from study.planning.auto import AUTO, AUTO_KINDS
from study.planning.kinds import find_kind
from study.planning.plan import plan_document
from study.planning.study_file.bundled import bundled_studies
from study.planning.study_file.document import Key
from study.planning.study_file.spec import Spec
from study.planning.study_file.validation import located, validate

MAX_BYTES = 95 * 10**6
"""Ray's dashboard takes an upload of 100 MiB, and this leaves room for the code."""


@dataclass(frozen=True)
class Bundle:
    """A job's working folder.

    Attributes:
        archive: The folder as a zip file.
        remote_folder: The study's folder on the head.
        uses_server: Whether the job has a tracking URI.
    """

    archive: bytes
    remote_folder: str
    uses_server: bool


def make_bundle(request: Request, target: RayJobs) -> Bundle:
    """Checks the study as far as its data is on this machine, and packs it."""
    spec, workspace = request.spec, request.workspace
    _check_places(request, target)
    classes, named = _inputs(spec)
    on_head = sorted({str(path) for _, path in named if path.expanduser().is_absolute()})
    if all(Path(path).expanduser().exists() for path in on_head):
        plan_document(spec.document)
    else:
        announce("some of the data is not on this machine, so the job will check the study")
    if on_head:
        announce(f"the cluster's head must have {', '.join(on_head)}")

    names = {_mirrored(request.file): request.file} | _data_files(spec, named)
    analysis = Path(str(getattr(find_spec("study_analysis"), "origin", ""))).parent
    for package in packages_to_send(classes) | {analysis}:
        names |= {str(file.relative_to(package.parent)): file for file in _files_under(package)}
    names |= {f"search_spaces/{path.name}": path for path in bundled_studies().values()}
    job = {
        "dir": target.dir,
        "name": spec.name,
        "cwd": _mirrored(Path.cwd()),
        "file": _mirrored(request.file),
        "flags": request.flags,
        "tracking_uri": None if workspace.is_own else workspace.tracking_uri,
    }
    with ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("job.json", json.dumps(job))
        for name, file in sorted(names.items()):
            try:
                archive.write(file, name)
            except OSError as error:
                raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    remote_folder = PurePosixPath("~", target.dir.removeprefix("~/"), spec.name)
    return Bundle(buffer.getvalue(), str(remote_folder), not workspace.is_own)


def _check_places(request: Request, target: RayJobs) -> None:
    try:
        address = urlsplit(target.address)
        is_web = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        is_web = False
    if not is_web or address.username:
        raise InputError(
            "--address should be that of the Ray dashboard, as in http://HEAD:8265, with no "
            "password. On one of the cluster's nodes, study run takes --address HEAD:PORT."
        )
    workspace = request.workspace
    if not workspace.is_own and workspace.tracking_uri.startswith("sqlite"):
        raise InputError(
            f"The cluster cannot write to {workspace.tracking_uri}, a file on this machine. Give "
            "an MLflow server that both can reach, or no tracking URI."
        )


def _inputs(spec: Spec) -> tuple[set[type], list[tuple[Key, Path]]]:
    """The classes of the data and methods, and each path as written, with the key that has it."""
    classes: set[type] = set()
    paths: list[tuple[Key, Path]] = []
    blocks: list[tuple[Key, Any, Any, type]] = [(("data",), spec.data_grid, DATA_KINDS, DataKind)]
    blocks += [
        (("methods", name), grid, METHODS, Method) for name, grid in spec.method_grids.items()
    ]
    for key, grid, bundled, base in blocks:
        with located(spec.document, key):
            for values in grid:
                if base is Method and values["kind"] == AUTO:
                    classes.update(METHODS[name] for name in AUTO_KINDS)
                    continue
                folder = spec.document.folder_of((*key, "kind"))
                kind = find_kind(values["kind"], bundled, base, folder)
                classes.add(kind.cls)
                if kind.source:
                    paths += [((*key, "kind"), p) for p in _code_files(kind.name, kind.imported)]
                if base is DataKind and names_file(backbone := str(values.get("backbone"))):
                    paths += _backbone_files(spec, backbone)
                if base is DataKind:
                    written = {name: value for name, value in values.items() if name != "kind"}
                    for name, value in validate(kind.cls, written, kind.name):
                        paths += [((*key, name), path) for path in _paths_in(value)]
    return classes, list(dict.fromkeys(paths))


def _code_files(written: str, imported: Iterable[str]) -> list[Path]:
    file = Path(written.rpartition(":")[0])
    return [file, *(file.parent / name for name in imported)]


def _backbone_files(spec: Spec, written: str) -> list[tuple[Key, Path]]:
    """A file that cannot be read here is either on the head, or is reported when it is packed."""
    key = ("data", "backbone")
    imported: Iterable[str] = ()
    with suppress(OSError, LookupError, SyntaxError, ValueError):
        imported = UserFunction.find(written, spec.document.folder_of(key)).sources
    return [(key, path) for path in _code_files(written, imported)]


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def _data_files(spec: Spec, named: list[tuple[Key, Path]]) -> dict[str, Path]:
    """The files under the relative paths, by their names in the archive."""
    files, size = {}, 0
    for key, written in named:
        if written.expanduser().is_absolute():
            continue
        path = spec.document.folder_of(key) / written
        matches = list(path.parent.glob(path.name)) if "*" in path.name else [path]
        if not matches or not matches[0].exists():
            raise spec.document.error(key, f"names {written}, which does not exist.")
        for file in (file for match in matches for file in _files_under(match)):
            if _mirrored(file) not in files:
                files[_mirrored(file)] = file
                size += file.stat().st_size
            if size > MAX_BYTES:
                raise spec.document.error(
                    key,
                    f"is {written}, and Ray takes only {MAX_BYTES // 10**6} MB with a job. Copy it "
                    "to the cluster's head, and give its absolute path there.",
                )
    return files


def _files_under(path: Path) -> Iterator[Path]:
    """The file itself, or the folder's files. Hidden ones, such as `.git`, are left out."""
    if path.is_file():
        yield path
    for folder, folders, files in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        visible = (Path(folder, name) for name in files if name[0] != ".")
        yield from filter(Path.is_file, visible)


def _mirrored(path: Path) -> str:
    """A file's name in the archive. Relative paths between files stay valid, even with `..`."""
    return f"sent-files{os.path.normpath(path)}"
