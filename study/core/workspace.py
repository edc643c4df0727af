"""The folder and the MLflow store that studies are kept in."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from study.core.errors import InputError
from study.core.passwords import public_address


@dataclass(frozen=True)
class Workspace:
    """The folder that holds all studies, and the MLflow store that records them."""

    root: Path
    tracking_uri: str

    @classmethod
    def at(cls, folder: str | Path, tracking_uri: str | None = None) -> "Workspace":
        """Checks the values of `--dir` and `--tracking-uri`, and fills in the default store."""
        root = checked_root(folder)
        uri = (
            tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(root / "mlflow.db")
        )
        if uri.startswith("databricks"):
            raise InputError(
                f"The tracking URI {public_address(uri)} is not supported, because Databricks "
                "needs a workspace path as an experiment's name. Give a database or the address "
                "of an MLflow server."
            )
        if uri.startswith("file:") or "://" not in uri:
            raise InputError(
                f"The tracking URI {public_address(uri)} is a plain path. Give a database, such "
                "as sqlite:///mlflow.db, or the address of an MLflow server."
            )
        return cls(root, uri)

    @property
    def is_own(self) -> bool:
        """Whether the store is the default one, a SQLite file in `root`."""
        return self.tracking_uri == sqlite_uri(self.root / "mlflow.db")

    def anchored(self) -> "Workspace":
        """The same places from any working folder. An SQLite file's path may be relative."""
        here = sqlite_uri(Path.cwd())
        return replace(self, tracking_uri=re.sub("^sqlite:///(?!/)", f"{here}/", self.tracking_uri))

    def folder(self, study: str) -> Path:
        """The folder for one study's outbox, snapshots, artifacts and report."""
        return self.root / study

    def artifact_folder(self, study: str) -> Path:
        """The folder for a study's files, unless an MLflow server keeps them."""
        return self.folder(study) / "artifacts"


def checked_root(folder: str | Path) -> Path:
    """Checks the value of `--dir`, and returns it as an absolute path."""
    root = Path(folder).expanduser().resolve()
    if any(path.is_file() for path in (root, *root.parents)):
        raise InputError(f"--dir {folder} is a file or lies under one. Give a folder.")
    return root


def sqlite_uri(file: Path) -> str:
    return "sqlite:///" + quote(file.as_posix(), safe="/:")
