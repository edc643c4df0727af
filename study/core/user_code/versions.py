"""Decides which version of a user's code a study file names: the present one, or a stored one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from study.core.settings import digest
from study.core.user_code.code import ABSENT, Code, Reference
from study.core.user_code.loader import LoadedCode
from study.core.user_code.own_files import read_file

FindCode = Callable[[str, Path], LoadedCode]
"""Returns the code that a study file in the given folder names. Any error may be raised."""
SHOWN_DIGITS, _LEAST_DIGITS = 8, 4


@dataclass(frozen=True)
class StoredVersion:
    """One version of a class or function, as a study's runs have recorded it.

    Attributes:
        records: What the runs have recorded of it, without duplicates or the files' content.
        results: The number of those runs that have a result.
        fetch: Returns the code with all its files. It raises an error if the code may not run.
    """

    records: Sequence[Code]
    results: int
    fetch: Callable[[], Code]

    @property
    def first(self) -> Code:
        return self.records[0]


class CodeFinder:
    """The `FindCode` of one plan. `stored` is called only if the study names a user's code.

    Which files a run reads is known only once it has trained. So its id holds a *version*, which
    stays in use for as long as every file that its runs have read is unchanged.
    """

    def __init__(
        self, stored: Callable[[], Sequence[StoredVersion]] = tuple, needs_ids: bool = True
    ) -> None:
        """Unless the plan `needs_ids`, the store is read only for a `@VERSION`."""
        self._read_stored, self._needs_ids = stored, needs_ids
        self._found: dict[tuple[str, Reference], LoadedCode] = {}
        self._untried: set[tuple[str, str]] = set()

    def __call__(self, written: str, home: Path) -> LoadedCode:
        reference = Reference.parse(written)
        if reference.is_file:
            where = os.path.normpath(home / Path(reference.where).expanduser())
            reference = reference._replace(where=where)
        if (key := (str(home), reference)) not in self._found:
            if reference.version:
                self._found[key] = self._stored_code(reference)
            else:
                self._found[key] = loaded = LoadedCode.find(written, home)
                if self._needs_ids:
                    self._choose_version(loaded)
        return self._found[key]

    @cached_property
    def _stored(self) -> Sequence[StoredVersion]:
        return self._read_stored()

    def _stored_code(self, reference: Reference) -> LoadedCode:
        known = [v for v in self._stored if v.first.title == reference.title and v.results]
        matches = [v for v in known if v.first.version.startswith(reference.version)]
        if len(matches) != 1 or len(reference.version) < _LEAST_DIGITS:
            listed = ", ".join(version.first.version[:SHOWN_DIGITS] for version in known)
            raise LookupError(
                f"Give {_LEAST_DIGITS} or more digits of one of its stored versions: {listed}"
                if known
                else f"This study has stored no version of {reference.title}. Check --dir"
            )
        return LoadedCode(matches[0].fetch())

    def _choose_version(self, loaded: LoadedCode) -> None:
        code = loaded.code
        stored = [v for v in self._stored if (v.first.name, v.first.base) == (code.name, code.base)]
        used = {key: other for v in stored for other in v.records for key in _read(other, code)}
        now = {key: _digest_now(key, code, other) for key, other in used.items()}
        unchanged = [
            version
            for version in stored
            if all(
                now[k] == other.digests[k] for other in version.records for k in _read(other, code)
            )
        ]
        best = max(unchanged, key=lambda version: version.results, default=None)
        version = best.first.version if best else digest([code.base, now]) if stored else code.base
        if not best or not best.results:
            # Two copies of one file may each read another file that lies beside them.
            if (code.name, version) in self._untried:
                version = digest([version, code.home, code.title])
            self._untried.add((code.name, version))
        loaded.version = version
        for key in {key for other in (best.records if best else ()) for key in _read(other, code)}:
            if now[key] == ABSENT or Path(code.folder, key).exists():
                loaded.files.add(key)


def _read(recorded: Code, present: Code) -> set[str]:
    """The files that a run has used, apart from the modules that `base` covers."""
    covered = {recorded.modules.get(name) for name in (*present.modules, recorded.entry)}
    return {key for key in recorded.digests if key not in covered}


def _digest_now(key: str, present: Code, recorded: Code) -> str:
    """A file that the code names by an absolute path stays where it is when the code moves."""
    if (moved := read_file(f"{present.folder}/{key}", 0)[0]) or recorded.digests[key] == ABSENT:
        return moved
    is_outside = key.startswith(os.pardir)
    return read_file(os.path.normpath(f"{recorded.folder}/{key}"), 0)[0] if is_outside else ABSENT
