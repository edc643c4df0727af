"""The `study run` command that a job is to carry out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from study.core.workspace import Workspace
from study.planning.study_file.bundled import find_study
from study.planning.study_file.document import Document
from study.planning.study_file.spec import Spec, read_spec


@dataclass(frozen=True)
class Request:
    """A study with the flags of `study run`.

    Attributes:
        spec: The study file. Its data and methods have not been checked yet.
        flags: The flags that mean the same on any machine.
    """

    spec: Spec
    workspace: Workspace
    flags: list[str]

    @classmethod
    def of(
        cls,
        study: str | Path,
        overrides: Sequence[str],
        workspace: Workspace,
        figures: bool,
        retrain: bool,
    ) -> "Request":
        flags = [f"--set={override}" for override in overrides]
        flags += ["--no-figures"] * (not figures) + ["--retrain"] * retrain
        return cls(read_spec(Document.read(*find_study(study), overrides)), workspace, flags)

    @property
    def file(self) -> Path:
        """The study file's absolute path."""
        return self.spec.document.path.absolute()

    @property
    def folder(self) -> Path:
        """The study's folder under `--dir`."""
        return self.workspace.folder(self.spec.name)
