"""Writes and reads a pack: one zip file with all that a study's results were made from."""

import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from pydantic import BaseModel

from study.core.errors import InputError
from study.core.records import FORMAT, Manifest, Status, Tag, check_format
from study.core.remaining import required_runs
from study.core.user_code.code import CODE, Code, unpacked_code
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord

RESULTS = "runs.csv"
_INDEX = "pack.json"
_MAX_BYTES = 2 * 10**9
_NOT_PACKAGES = ("revisions", "device", "code", "modules", "python")


class _Index(BaseModel):
    """The content of pack.json.

    Attributes:
        manifest: It holds the study file's text, its `--set` values and the data's digests.
        runs: The tags of each finished run.
        code: By run id, the folder in the pack that holds the run's code.
    """

    format: int = FORMAT
    manifest: Manifest
    runs: list[dict[str, str]]
    code: dict[str, str]


@dataclass(frozen=True)
class Pack:
    """A pack that has been read.

    Attributes:
        records: Its finished runs, by run id.
        code: By run id and role, the user's code.
        results: The text of runs.csv.
    """

    manifest: Manifest
    records: dict[str, RunRecord]
    code: dict[str, dict[str, Code]]
    results: str


def write_pack(study: StoredStudy, sheets: Mapping[str, str], path: Path) -> None:
    """Writes the study as it was last run. `sheets` holds the text of its CSV files, by name."""
    needed = dict.fromkeys(run.id for run in required_runs(study.manifest, study.records))
    records = [study.records[run] for run in needed if study.status(run) == Status.FINISHED]
    if not records:
        raise InputError(f"{study.manifest.name} has no finished run to pack.")
    members: dict[str, str | bytes] = {**sheets, "requirements.txt": _requirements(records)}
    manifest = study.manifest
    if origin := manifest.origin:
        members[f"{PurePath(origin.file).stem or manifest.name}.yaml"] = origin.text
        unsigned = origin.model_copy(update={"user": "", "host": ""})
        manifest = manifest.model_copy(update={"origin": unsigned})
    folders: dict[str, str] = {}
    for record in records:
        if (check := record.files.get(CODE)) and check not in folders:
            folders[check] = folder = f"code/{len(folders) + 1}/"
            with ZipFile(io.BytesIO(study.artifact(record, CODE, bytes) or b"")) as code:
                members |= {folder + name: code.read(name) for name in code.namelist()}
    index = _Index(
        manifest=manifest,
        runs=[record.tags | {Tag.STATUS.value: record.status.value} for record in records],
        code={r.run_id: folders[r.files[CODE]] for r in records if CODE in r.files},
    )
    partial = path.with_name(f"{path.name}.partial")
    try:
        if path.exists():
            _read_index(path)  # Only an earlier pack is replaced.
        with ZipFile(partial, "w", ZIP_DEFLATED) as archive:
            for name, content in {_INDEX: index.model_dump_json(indent=1), **members}.items():
                archive.writestr(name, content)
        partial.replace(path)
    except InputError as error:
        raise InputError(f"{path} exists, and is not a pack. Give another --output.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def read_pack(path: Path) -> Pack:
    """Reads a pack. None of its code is run."""
    index = _read_index(path)
    try:
        content = path.read_bytes()
        by_folder = {folder: unpacked_code(content, folder) for folder in {*index.code.values()}}
        records = [RunRecord.of("", False, tags) for tags in index.runs]
        with ZipFile(path) as archive:
            results = archive.read(RESULTS).decode("utf-8-sig")
        code = {run: by_folder[folder] for run, folder in index.code.items()}
        return Pack(index.manifest, {r.run_id: r for r in records}, code, results)
    except (BadZipFile, zlib.error, LookupError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}. Ask for a new pack.") from error


def _read_index(path: Path) -> _Index:
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise InputError(f"{path} holds over {_MAX_BYTES // 10**9} GB. Is it a pack?")
            content = json.loads(archive.read(_INDEX))
        check_format(content["format"], str(path))
        return _Index.model_validate(content)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (BadZipFile, zlib.error, LookupError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a whole file from study pack.") from error


def packages_of(record: RunRecord) -> dict[str, str]:
    """The version of each installed package that a run has recorded."""
    return {name: v for name, v in record.versions.items() if name not in _NOT_PACKAGES}


def _requirements(records: list[RunRecord]) -> str:
    """The newest run's versions. Those of other runs, if they differ, are comments."""
    seen: dict[str, dict[str, None]] = {}
    for record in sorted(records, key=lambda record: record.attempt, reverse=True):
        for name, version in packages_of(record).items():
            seen.setdefault(name, {})[version] = None
    pythons = sorted({r.versions["python"] for r in records if "python" in r.versions})
    lines = [f"# Python {', '.join(pythons)}"]
    for name, (newest, *others) in sorted(seen.items()):
        lines.append(f"{name}=={newest}" + (f"  # also {', '.join(others)}" if others else ""))
    return "\n".join(lines) + "\n"
