"""Loads the results that a paper's study files ask for as they stand, whatever was run last."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from study.core.errors import IncompleteError, InputError, SettingError
from study.core.identity import Identity
from study.core.outdated import outdated_runs
from study.core.paper import PaperStudy
from study.core.passwords import public_address
from study.core.remaining import remaining
from study.core.tasks import announce
from study.core.words import counted
from study.core.workspace import Workspace
from study.planning.changes import changes
from study.planning.plan import Plan
from study.store.imports import with_imports
from study.store.lock import is_locked
from study.store.reader import StoredStudy, read_history


def current_studies(
    wanted: Sequence[PaperStudy],
    workspace: Workspace,
    plan_of: Callable[[str, Sequence[str]], Plan],
    start: Path,
) -> dict[str, list[StoredStudy]]:
    """The studies by label. Call it in the paper file's folder.

    Raises an `IncompleteError`, with commands to type in `start`, if a result is missing or stale.
    """
    studies: dict[str, list[StoredStudy]] = defaultdict(list)
    problems = []
    for number, entry in enumerate(wanted, 1):
        announce("reading studies", number, len(wanted))
        try:
            plan = plan_of(entry.file, entry.set)
        except InputError as error:
            raise SettingError("studies", f"has {entry.file}. {error}") from error
        name = plan.manifest.name
        identity = Identity.of(workspace.folder(name), plan.manifest.origin)
        history = read_history(workspace, name, identity)
        manifest = with_imports(plan.manifest.continuing(history.manifest), history.records)
        study, label = StoredStudy(manifest, history.records, history), entry.label or name
        _check_label(label, study, studies[label])
        studies[label].append(study)
        if lacking := _lacking(study):
            reasons = changes(plan, history.manifest, history.records)
            reasons += (
                [f"`study status {shlex.quote(name)}` says why."] if "failed" in lacking else []
            )
            if is_locked(workspace.folder(name)):
                reasons.append("It is being trained now, so wait for that first.")
            text = " ".join([f"{label} lacks results: {lacking}.", *reasons])
            problems.append(f"{text}\n  {_command(entry, workspace, start)}")
    if problems:
        ending = "Nothing was written. Run that, and then this command again."
        raise IncompleteError("\n".join([*problems, ending]))
    return dict(studies)


def _check_label(label: str, study: StoredStudy, others: Sequence[StoredStudy]) -> None:
    """Studies that share a label are one column, in which a method's label must mean one thing."""
    own = {cell.label for cell in study.manifest.cells}
    for other in others:
        shared = own & {cell.label for cell in other.manifest.cells}
        if shared or other.manifest.name == study.manifest.name:
            problem = f"has two studies called {label}"
            problem += f", and both have the method {min(shared)}" if shared else ""
            raise SettingError("studies", f"{problem}. Give one of them another label.")


def _lacking(study: StoredStudy) -> str:
    """As in `6 runs missing, 1 run failed`. It is empty if the study is complete."""
    counts = remaining(study.manifest, study.records).counts()
    left = {str(status): count for status, count in counts.items() if not status.is_done}
    left["outdated by a correction"] = sum(outdated_runs(study.manifest, study.records).values())
    return ", ".join(f"{counted(count, 'run')} {why}" for why, count in left.items() if count)


def _command(entry: PaperStudy, workspace: Workspace, start: Path) -> str:
    words = [
        "study",
        "run",
        entry.file,
        *(word for value in entry.set for word in ("--set", value)),
    ]
    if workspace.root != Path("studies").resolve():
        words += ["--dir", str(workspace.root)]
    if not workspace.is_own and workspace.tracking_uri != os.environ.get("MLFLOW_TRACKING_URI"):
        words += ["--tracking-uri", public_address(workspace.tracking_uri)]
    if Path.cwd() == start:
        return shlex.join(words)
    return f"(cd {shlex.quote(os.path.relpath(Path.cwd(), start))} && {shlex.join(words)})"
