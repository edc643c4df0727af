"""Gives a recorded run the user's code that trained it. Nothing else that a store names is run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from study.core.errors import InputError, SettingError
from study.core.migrations import former_code_hash, named_code
from study.core.notices import warn_once
from study.core.remaining import required_runs
from study.core.runs import NETWORKS
from study.core.user_code.code import CODE, Code, Reference
from study.core.user_code.loader import LoadedCode
from study.core.user_code.trust import UntrustedCodeError
from study.core.user_code.versions import CodeFinder, FindCode
from study.planning.kinds import found_code
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study.store.stored_code import run_code

RunCode = Mapping[str, LoadedCode]
"""The user's code of one run, by role."""


def code_of(study: StoredStudy, record: RunRecord, trust_code: bool) -> RunCode:
    """The run's stored code. A run of an earlier format has none, and gets the files it names."""
    if CODE in record.files:
        return loaded(run_code(study.history, record, trust_code))
    named = named_code(record.whole_config)
    if named and not trust_code:
        first = Reference.parse(next(iter(named.values())))
        raise UntrustedCodeError(first.title, first.where)
    by_role = code_on_disk(record.whole_config)
    is_last = bool(named) and any(
        run.id == record.run_id for run in required_runs(study.manifest, study.records)
    )
    for role, code in by_role.items():
        where = Reference.parse(named[role]).where
        then = study.manifest.inputs.get(where) if is_last else None
        if then and then not in (former_code_hash(code.code, kind) for kind in (True, False)):
            raise InputError(
                f"{where} has changed since the run {record.run_id}, which is from a release that "
                "did not store code. Restore the file, or run the study again."
            )
        if not then or len(code.files.digests) > 1:
            warn_once(
                f"The run is from a release that did not store code, so {code} is used as it is "
                "now. If any of its files has changed since, the results are wrong."
            )
    return by_role


def loaded(by_role: Mapping[str, Code]) -> RunCode:
    return {role: LoadedCode(code) for role, code in by_role.items()}


def code_on_disk(config: Mapping[str, Any]) -> RunCode:
    """Imports the code that the settings of a run of an earlier format name."""
    find = CodeFinder()
    return {
        role: found_code(find, role, written, Path(Reference.parse(written).where).parent)
        for role, written in named_code(config).items()
    }


def as_it_is_now(config: Mapping[str, Any], code: RunCode) -> RunCode:
    """Imports the files from which a run's `code` was stored."""
    find, written, present = CodeFinder(), _written(config), {}
    for role, loaded in code.items():
        (where, name, _), home = Reference.parse(written[role]), Path(loaded.files.home)
        if where.endswith(".py"):
            where = str(Path(loaded.files.folder, Path(where).name))
        try:
            present[role] = found_code(find, role, f"{where}:{name}", home)
        except SettingError as error:
            raise InputError(f"--edited: the run's {error}") from error
    return present


def _written(config: Mapping[str, Any]) -> dict[str, str]:
    """By role, the setting that may name a user's code."""
    written = {role: config[role]["kind"] for role in ("data", "method")}
    written["backbone"] = config["data"].get("backbone")
    written |= {role: config["method"].get(role) for role in NETWORKS}
    return {role: str(name) for role, name in written.items()}


def finder_of(config: Mapping[str, Any], code: RunCode) -> FindCode:
    """Returns a `FindCode` for a run's settings, which finds its own code and no other."""
    written = _written(config)
    by_name = {written[role]: code[role] for role in written.keys() & code.keys()}

    def find(name: str, folder: Path) -> LoadedCode:
        if name not in by_name:
            raise LookupError("The run has stored no such code")
        return by_name[name]

    return find
