"""Gives planning a study's past. MLflow is imported and read only if the plan needs it."""

import json
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from study.core.errors import LostFileError, StoreError
from study.core.identity import Identity
from study.core.migrations import FIRST_WITH_CODE, columns_key
from study.core.past import Past
from study.core.records import Origin
from study.core.settings import digest
from study.core.snapshots import snapshot_metadata
from study.core.user_code.versions import CodeFinder, StoredVersion
from study.core.workspace import Workspace

if TYPE_CHECKING:
    from study.store.history import History


def study_past(
    workspace: Workspace,
    name: str,
    origin: Origin,
    trust_code: bool = False,
    needs_ids: bool = True,
) -> Past:
    """Returns the past of a study file. One whose name belongs to another file is refused."""
    identity = Identity.of(folder := workspace.folder(name), origin)

    def history() -> "History":
        from study.store.reader import read_history

        return read_history(workspace, name, identity)

    def versions() -> list[StoredVersion]:
        if workspace.is_own and not workspace.root.exists():
            return []
        from study.store.stored_code import stored_versions

        return stored_versions(history(), trust_code)

    @cache
    def former_columns() -> list[str]:
        if not identity.is_former or identity.former_columns is not None or not needs_ids:
            return identity.former_columns or []
        columns = _former_columns(history())
        with suppress(StoreError):
            # It never changes, and a server's files cannot be read during an outage.
            Identity.of(folder, None).model_copy(update={"former_columns": columns}).save(folder)
        return columns

    return Past(CodeFinder(versions, needs_ids), former_columns)


def _former_columns(history: "History") -> list[str]:
    """The columns that the models of earlier formats know, from one model for each `data` block."""
    from study.store.lost_files import parsed_file

    by_data: dict[str, str] = {}
    for record in history.records.values():
        weights = next((path for path in record.files if path.startswith("weights/")), None)
        if (
            weights
            and record.format < FIRST_WITH_CODE
            and (key := digest(record.config["data"])) not in by_data
        ):
            with suppress(LostFileError):
                metadata = parsed_file(history, record, weights, snapshot_metadata)
                by_data[key] = columns_key(json.loads(metadata["study"])["columns"] or {})
    return sorted(set(by_data.values()))
