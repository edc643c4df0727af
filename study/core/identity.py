"""The identity of a study, which its folder keeps. A name alone does not tell two studies apart."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from study.core.errors import InputError, StoreError
from study.core.records import Origin

_FILE = "study.json"


class Identity(BaseModel, frozen=True):
    """Which study a folder holds.

    Attributes:
        id: A random id. The study's MLflow experiment has it in a tag, under whatever name.
        origin: The study file that owns the folder.
        relative_file: That file's path from the folder, which holds if both are moved together.
        is_former: Whether the folder is from an earlier format, whose experiment has no such tag.
        former_columns: See `Past`. It is None until it has been needed.
    """

    id: str
    origin: Origin | None = None
    relative_file: str = ""
    is_former: bool = False
    former_columns: list[str] | None = None

    @classmethod
    def read(cls, folder: Path) -> "Identity | None":
        """The identity of the study in `folder`, or None if it has had no study."""
        with suppress(OSError, ValueError):
            return cls.model_validate_json((folder / _FILE).read_bytes())
        is_former = any((folder / name).exists() for name in ("outbox.db", "submission.json"))
        return cls(id=secrets.token_hex(8), is_former=True) if is_former else None

    @classmethod
    def of(cls, folder: Path, origin: Origin | None) -> "Identity":
        """The identity that a study file has in `folder`. It is refused if that is another's."""
        identity = cls.read(folder) or cls(id=secrets.token_hex(8))
        if not origin:
            return identity
        if owner := identity._other_file(folder, origin):
            assert identity.origin
            # A dict or an unchanged copy of the file may use the study, and does not take it over.
            if not origin.file or origin.text == identity.origin.text:
                return identity
            raise InputError(
                f"{folder} holds the study of {owner}, and {origin.file} has the same name, "
                f"{folder.name}. Give it a name of its own with the key name, or use another "
                "--dir. If it replaces the other file, remove or rename that."
            )
        relative = os.path.relpath(origin.file, folder) if Path(origin.file).is_absolute() else ""
        return identity.model_copy(update={"origin": origin, "relative_file": relative})

    def save(self, folder: Path) -> "Identity":
        """Writes the identity in one step, if it has changed, and returns it."""
        if not (folder / _FILE).exists() or self != self.read(folder):
            partial = folder / f"{_FILE}.{os.getpid()}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                partial.write_text(self.model_dump_json(indent=1), encoding="utf-8")
                partial.replace(folder / _FILE)
            except OSError as error:
                raise StoreError(f"{folder} cannot be written: {error.strerror}.") from error
        return self

    def has_same_origin(self, other: Origin | None) -> bool:
        """Whether a stored study is this user's, with two of the same machine, path and text."""
        own = self.origin
        if not own or not other or own.user != other.user:
            return False
        is_same_file = bool(own.file) and own.file == other.file
        return (own.host == other.host) + is_same_file + (own.text == other.text) >= 2

    def _other_file(self, folder: Path, origin: Origin) -> str:
        """The file that owns the folder, if it is still there and is not that of `origin`."""
        if not self.origin or self.origin.file in ("", origin.file):
            return ""
        if not self.relative_file:
            return f"the bundled {self.origin.file}"
        places = [os.path.normpath(folder / self.relative_file), self.origin.file]
        return "" if origin.file in places else next(filter(os.path.isfile, places), "")
