"""The record of a study's last submission, and what the cluster says about its job."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from study.core.errors import InputError

FORMAT = 1
LOG_LINES = 5
_FILE = "submission.json"


class Submission(BaseModel, frozen=True):
    """Where a job was sent. It holds no token or password.

    Attributes:
        id: The job's id on its cluster.
        address: For Ray, the address of the jobs API.
        remote_folder: For Ray, the study's folder on the head.
        uses_server: For Ray, whether the job was given a tracking URI.
    """

    format: int = FORMAT
    cluster: Literal["Slurm", "Ray"]
    id: str
    address: str = ""
    remote_folder: str = ""
    uses_server: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Submission | None":
        """The submission recorded in a study's folder, if there is one."""
        path = folder / _FILE
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise InputError(f"{path} was written by a later release. Upgrade latent-study.")
            return cls.model_validate(content)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} cannot be read. It only names the study's last job, so see on the cluster "
                "that this job has ended, and then delete the file."
            ) from error

    def write(self, folder: Path) -> None:
        """Replaces the record in one step, so that a reader never sees half of it."""
        partial = (folder / _FILE).with_suffix(".partial")
        partial.write_text(self.model_dump_json(indent=1), encoding="utf-8")
        partial.replace(folder / _FILE)


@dataclass(frozen=True)
class Job:
    """A study's job, as its cluster sees it now.

    Attributes:
        name: The study's name.
        cluster: `Slurm` or `Ray`.
        state: The cluster's own word, in lower case. It is `ended` if the cluster has forgotten
            the job, and `unknown` if the cluster cannot be asked.
        is_active: Whether the job is queued or running.
        reason: Why the job is pending, or why its state is unknown.
        restarts: How many times the job has been requeued.
        log: The path of the log, or a command that prints it.
        last_lines: The end of the log.
        remote_folder: The study's folder on the cluster, if that is not under `--dir`.
        uses_server: Whether such a job records in an MLflow store that was named by its URI.
    """

    name: str
    cluster: str
    id: str
    state: str
    is_active: bool = False
    reason: str = ""
    restarts: int = 0
    log: str = ""
    last_lines: list[str] = field(default_factory=list)
    remote_folder: str = ""
    uses_server: bool = False

    @property
    def has_succeeded(self) -> bool:
        """Whether the job ended with the study complete."""
        return self.state in ("completed", "succeeded")
