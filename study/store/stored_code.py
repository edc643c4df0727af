"""Lists the versions of a user's code that a study's runs have stored, and fetches them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from study.core.errors import LostFileError
from study.core.records import Tag
from study.core.user_code.code import CODE, Code, unpacked_code
from study.core.user_code.trust import check_trust
from study.core.user_code.versions import StoredVersion
from study.store.history import History
from study.store.lost_files import parsed_file
from study.store.run_record import RunRecord

_Holders = list[tuple[str, Code, list[RunRecord]]]
"""Each different record of one version, with its role and the runs that have it."""


def stored_versions(history: History, trust_code: bool = False) -> list[StoredVersion]:
    """The versions of methods, kinds of data and backbones, oldest first."""
    versions = []
    for holders in holders_by_version(history.records.values()).values():
        runs = {run.run_id for *_, records in holders for run in records if run.status.is_result}
        fetch = partial(_fetch, history, holders, trust_code)
        versions.append(StoredVersion([code for _, code, _ in holders], len(runs), fetch))
    return versions


def holders_by_version(records: Iterable[RunRecord]) -> dict[tuple[str, str], _Holders]:
    """Groups the runs of users' code by the name of the class or function, and its version."""
    by_tag = defaultdict(list)
    for record in records:
        if Tag.CODE in record.tags:
            by_tag[record.tags[Tag.CODE]].append(record)
    by_version: dict[tuple[str, str], _Holders] = defaultdict(list)
    for alike in by_tag.values():
        for role, code in alike[0].code.items():
            by_version[code.name, code.version].append((role, code, alike))
    return by_version


def run_code(history: History, record: RunRecord, trust_code: bool) -> dict[str, Code]:
    """By role, the code that a finished run has stored, if it may run."""
    by_role = parsed_file(history, record, CODE, unpacked_code)
    for code in by_role.values():
        check_trust(code, trust_code, _place(history, record))
    return by_role


def _fetch(history: History, holders: _Holders, trust_code: bool) -> Code:
    """Joins the files of a version's runs. Those that ended later may know more."""
    joined: Code | None = None
    for role, known, records in sorted(holders, key=lambda holder: -len(holder[1].digests)):
        if joined and known.digests.keys() <= joined.digests.keys():
            continue
        if code := _first_whole(history, role, records, trust_code):
            parts = ("modules", "digests", "contents")
            more = {part: getattr(code, part) | getattr(joined or code, part) for part in parts}
            joined = (joined or code).model_copy(update=more)
    if not joined:
        raise LookupError(f"No finished run of this version still has its file {CODE}")
    return joined


def _first_whole(
    history: History, role: str, records: Sequence[RunRecord], trust_code: bool
) -> Code | None:
    for record in (record for record in records if CODE in record.files):
        try:
            code = parsed_file(history, record, CODE, unpacked_code)[role]
        except LostFileError:
            continue
        check_trust(code, trust_code, _place(history, record))
        return code
    return None


def _place(history: History, record: RunRecord) -> str:
    local = history.artifact_folder / record.mlflow_run_id / "artifacts" / CODE
    return str(local) if local.is_file() else f"{CODE} among the run's artifacts in MLflow"
