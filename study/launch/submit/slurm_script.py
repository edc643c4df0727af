"""Checks a study against what is asked of Slurm, and writes its batch script."""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from study.core.errors import InputError
from study.core.passwords import may_hold_password
from study.launch.submit.request import Request
from study.launch.submit.targets import Slurm

_URI = "MLFLOW_TRACKING_URI"
_SAVE_SECONDS = 120
"""How long before the time limit the runs are told to save. A short job gives a quarter."""
_OWN_FLAGS = {"nodes": "--nodes", "time": "--time", "partition": "--partition"} | {
    "cpus-per-task": "--cpus",
    "gpus": "--gpus",
}
_RESERVED = (
    *("array", "chdir", "clusters", "error", "export", "no-requeue", "ntasks", "ntasks-per-node"),
    *("open-mode", "output", "signal", "test-only", "wait", "wrap"),
)


@dataclass(frozen=True)
class BatchScript:
    """A script for sbatch.

    Attributes:
        options: The options in its `#SBATCH` lines.
        secrets: Variables that it expects in its environment, since they must not be written down.
    """

    text: str
    options: list[str]
    secrets: dict[str, str]


def batch_script(request: Request, slurm: Slurm) -> BatchScript:
    """Plans the study, and returns its script. Bad input raises an `InputError`."""
    _check_counts(slurm)
    extra = [_checked_option(option) for option in slurm.options]
    save_seconds = min(_SAVE_SECONDS, _seconds(slurm.time) // 4) if slurm.time else _SAVE_SECONDS
    workspace, name = request.workspace, request.spec.name
    if "\\" in str(request.folder):
        raise InputError(f"Slurm cannot write a log under {request.folder}. Give another --dir.")
    options = [
        f"--job-name={name}",
        f"--nodes={slurm.nodes}",
        "--ntasks-per-node=1",
        *_hardware(request, slurm),
        *([f"--time={slurm.time}"] if slurm.time else []),
        *([f"--partition={slurm.partition}"] if slurm.partition else []),
        f"--chdir={Path.cwd()}",
        f"--output={str(request.folder).replace('%', '%%')}/slurm-%j.log",
        "--open-mode=append",
        "--export=ALL",
        "--requeue",
        f"--signal=B:USR1@{save_seconds}",
        *extra,
    ]
    directives = [_directive(option) for option in options]
    request.check()

    secrets = {}
    if workspace.is_own:
        store = f"unset {_URI}"
    elif may_hold_password(workspace.tracking_uri):
        secrets = {_URI: workspace.tracking_uri}
        store = f': "${{{_URI}:?may hold a password, so set it before you call sbatch}}"'
    else:
        store = f"export {_URI}={shlex.quote(workspace.tracking_uri)}"
    program = [sys.executable, "-m", "study.launch.submit.slurm_job"]
    command = [
        [*program, str(request.folder), str(save_seconds)],
        [str(request.file), f"--dir={workspace.root}", *request.flags],
    ]
    lines = ["#!/bin/bash", *directives, "", store]
    lines += ["exec " + " \\\n  ".join(map(shlex.join, command)), ""]
    return BatchScript("\n".join(lines), options, secrets)


def _check_counts(slurm: Slurm) -> None:
    for flag, count, least in (("nodes", slurm.nodes, 1), ("gpus", slurm.gpus, 0)):
        if count < least:
            raise InputError(f"--{flag} is {count}, but should be at least {least}.")


def _hardware(request: Request, slurm: Slurm) -> list[str]:
    """The options that ask for each node's CPUs and GPUs."""
    needed, error = request.spec.resources, request.spec.document.error
    if needed.gpus and not slurm.gpus:
        raise error(("resources", "gpus"), f"is {needed.gpus:g}, but the job has none. Add --gpus.")
    if needed.gpus == 0 and slurm.gpus:
        raise error(("resources", "gpus"), "is 0, so the job's GPUs would idle. Remove --gpus.")
    cpus = slurm.cpus
    if cpus is not None and cpus < needed.cpus:
        raise InputError(f"--cpus is {cpus}, but resources.cpus gives one stack {needed.cpus}.")
    if cpus is None and slurm.gpus:
        cpus = slurm.gpus * int(1 / (needed.gpus or 1)) * needed.cpus + 1
    gpus = [f"--gres=gpu:{slurm.gpus}"] if slurm.gpus else []
    return [*gpus, f"--cpus-per-task={cpus}" if cpus else "--exclusive"]


def _checked_option(written: str) -> str:
    option = written if written.startswith("-") else f"--{written}"
    if not (match := re.fullmatch(r"--([a-z][a-z-]+)(=.*)?", option, re.DOTALL)):
        raise InputError(
            f"--sbatch {written}: write one long option, as in --sbatch account=lab or "
            "--sbatch exclusive."
        )
    if match[1] in _OWN_FLAGS:
        raise InputError(f"--sbatch {written}: use {_OWN_FLAGS[match[1]]} instead.")
    if match[1] in _RESERVED:
        raise InputError(f"--sbatch {written}: the job could not be followed or requeued with it.")
    return option


def _seconds(time: str) -> int:
    """Reads a time limit as Slurm does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", time):
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
        if (seconds := seconds + 86_400 * int(match[1] or 0)) >= 60:
            return seconds
    raise InputError(
        f"--time is {time}, but should be a minute or more, written as 90 (minutes), 12:00:00 or "
        "2-00:00:00 (days first)."
    )


def _directive(option: str) -> str:
    """An `#SBATCH` line. Unlike a shell, sbatch takes a backslash as an escape in any quotes."""
    if not option.isprintable():
        raise InputError(f"{option!r} holds a line break or the like, which Slurm cannot take.")
    name, equals, value = option.partition("=")
    if not re.fullmatch(r"[\w@%+=:,./-]*", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"#SBATCH {name}{equals}{value}"
