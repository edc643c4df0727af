"""Packs what a Ray job needs from this machine: the code, the study file and its data.

A file that the study names by a relative path is sent. One with an absolute path is expected on
the cluster's head. The archive holds the packages at its top, the files under `sent-files/` with
their absolute paths, and the arguments of `study run` in `job.json`.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED, ZipFile

from study.core.errors import InputError
from study.core.runs import NETWORKS
from study.core.tasks import announce
from study.core.user_code.code import Reference, names_file
from study.core.user_code.loader import LoadedCode
from study.datasets.base import DataKind
from study.datasets.registry import DATA_KINDS
from study.launch.ray_tune.remote import PACKAGE
from study.launch.submit.request import Request
from study.launch.submit.targets import RayJobs
from study.planning.kinds import KindFinder, found_code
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
    codes, named = _inputs(request)
    on_head = sorted({str(path) for _, path in named if path.expanduser().is_absolute()})
    if all(Path(path).expanduser().exists() for path in on_head):
        request.check()
    else:
        announce("some of the data is not on this machine, so the job will check the study")
    if on_head:
        announce(f"the cluster's head must have {', '.join(on_head)}")

    names = {_mirrored(request.file): request.file} | _data_files(spec, named)
    for code in codes:
        names |= _code_files(code)
    analysis = Path(str(getattr(find_spec("study_analysis"), "origin", ""))).parent
    for package in (PACKAGE, analysis):
        names |= {str(file.relative_to(package.parent)): file for file in _files_under(package)}
    names |= {f"search_spaces/{path.name}": path for path in bundled_studies().values()}
    job = {
        "dir": target.dir,
        "name": spec.name,
        "id": request.identity.id,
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


def _inputs(request: Request) -> tuple[set[LoadedCode], list[tuple[Key, Path]]]:
    """The user's code, and each path as written, with the key that has it."""
    spec, find_code = request.spec, request.past.find_code
    codes: set[LoadedCode] = set()
    paths: list[tuple[Key, Path]] = []

    def add_code(key: Key, written: object) -> None:
        if not isinstance(written, str) or ":" not in written:
            return
        file = Path(Reference.parse(written).where).expanduser()
        if names_file(written) and file.is_absolute():
            paths.append((key, file))
        else:
            codes.add(found_code(find_code, key[-1], written, spec.document.folder_of(key)))

    for label, grid in spec.method_grids.items():
        with located(spec.document, ("methods", label)):
            for values in grid:
                for key in ("kind", *NETWORKS):
                    add_code(("methods", label, key), values.get(key))
    find_kind = KindFinder(DATA_KINDS, DataKind, find_code)
    with located(spec.document, ("data",)):
        for values in spec.data_grid:
            kind = find_kind(values["kind"], spec.document.folder_of(("data", "kind")))
            add_code(("data", "kind"), values["kind"])
            if names_file(str(values.get("backbone"))):
                add_code(("data", "backbone"), values["backbone"])
            written = {name: value for name, value in values.items() if name != "kind"}
            for name, value in validate(kind.cls, written, kind.name):
                paths += [(("data", name), path) for path in _paths_in(value)]
    return codes, list(dict.fromkeys(paths))


def _code_files(loaded: LoadedCode) -> dict[str, Path]:
    """The files of the user's code by their names in the archive, at whose top Python looks."""
    code = loaded.code
    keys = () if loaded.is_stored else (*code.contents, *loaded.spare_modules)
    files = {key: Path(loaded.files.place(key)) for key in keys}
    names = {_mirrored(file): file for file in files.values()}
    # On the head, a module that is not beside the study file has no other place on the path.
    for module, key in code.modules.items() if keys else ():
        if not (names_file(code.title) or code.home == os.curdir) or key.startswith(os.pardir):
            ending = "/__init__.py" if key.endswith("__init__.py") else ".py"
            names[module.replace(".", "/") + ending] = files[key]
    if not names_file(code.title) and code.home != os.curdir:
        names |= {key: file for key, file in files.items() if not key.startswith(os.pardir)}
    return names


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
