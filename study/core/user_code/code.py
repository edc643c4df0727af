"""Defines a version of a user's code: the files that it imported or read."""

import hashlib
import io
import json
import re
from collections.abc import Mapping
from importlib.util import decode_source
from pathlib import PurePath
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from pydantic import BaseModel, Field

CODE = "code.zip"
"""The artifact that holds a run's code."""
ABSENT = ""
"""The digest of a file that the code tried to open, and that was not there."""
_INDEX = "index.json"


class Reference(NamedTuple):
    """The parts of `file.py:name@version` or `package.module:name@version`."""

    where: str
    name: str
    version: str

    @classmethod
    def parse(cls, written: str) -> "Reference":
        where, _, rest = written.rpartition(":")
        name, _, version = rest.partition("@")
        return cls(where, name, version)

    @property
    def is_file(self) -> bool:
        return self.where.endswith(".py")

    @property
    def title(self) -> str:
        """The reference without its folder and its version."""
        return f"{PurePath(self.where).name}:{self.name}"


class Code(BaseModel, frozen=True):
    """A user's class or function, with the user's own files that it has imported or read.

    Attributes:
        title: How a study file names it, without the folder, as in `mine.py:Mine`.
        folder: The absolute path of the folder in which it was found. Other paths start there.
        home: The study file's folder, from which the code's own relative paths start.
        entry: The name of the module that defines it.
        modules: The path of each of the user's modules, by its name.
        digests: A hash of each file, by its path.
        contents: The content of those files, except for large and hidden ones.
        outputs: The files that it wrote. They are not inputs, even if it read them first.
        imports: The top-level names that its modules import.
        installed: If `entry` is in an installed package, a hash of that package's source.
        base: A hash of the files that are known once it has been imported.
        version: Its part of a run id. It is `base`, unless the study has stored runs of that base
            which read other files while they trained.
    """

    title: str
    folder: str
    home: str
    entry: str
    modules: dict[str, str] = {}
    digests: dict[str, str] = {}
    contents: dict[str, bytes] = Field(default={}, exclude=True, repr=False)
    outputs: list[str] = Field(default=[], exclude=True)
    imports: list[str] = []
    installed: str = ""
    base: str = ""
    version: str = ""

    @property
    def name(self) -> str:
        """The name of the class or the function."""
        return self.title.rpartition(":")[2]

    def content_hash(self, unstored: bool = True) -> str:
        """A hash of the files. It depends neither on their folder nor on the first one's name.

        Without `unstored`, the files whose content is not kept are left out.
        """
        texts = {}
        for module, path in self.modules.items():
            ending = "/__init__.py" if path.endswith("__init__.py") else ".py"
            key = "" if module == self.entry else module.replace(".", "/") + ending
            texts[key] = _text(self.contents[path])
        read = self.digests.keys() - self.modules.values()
        texts |= {path: self.digests[path] for path in read if unstored or path in self.contents}
        return _hash(repr([texts.pop("", self.installed), sorted(texts.items())]).encode())


def names_file(written: str) -> bool:
    """Whether a setting has the form `file.py:name`."""
    return Reference.parse(written).is_file


def file_digest(path: str, content: bytes) -> str:
    """A hash of a file. That of a Python file does not depend on its line endings."""
    return _hash(_text(content).encode() if path.endswith(".py") else content)


def packed_code(by_role: Mapping[str, Code]) -> bytes:
    """A zip file with the code of a run's `method`, `data` and `backbone`, each in its folder."""
    index = {
        role: code.model_dump() | {"members": _members(role, code)}
        for role, code in by_role.items()
    }
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(ZipInfo(_INDEX), json.dumps(index, indent=1), ZIP_DEFLATED)
        for role, code in by_role.items():
            for path, member in index[role]["members"].items():
                archive.writestr(ZipInfo(member), code.contents[path], ZIP_DEFLATED)
    return buffer.getvalue()


def unpacked_code(content: bytes, folder: str = "") -> dict[str, Code]:
    """Reads what `packed_code` wrote, also from a `folder` of another archive. It runs none."""
    with ZipFile(io.BytesIO(content)) as archive:
        return {
            role: Code.model_validate(
                fields
                | {"contents": {k: archive.read(folder + v) for k, v in fields["members"].items()}}
            )
            for role, fields in json.loads(archive.read(folder + _INDEX)).items()
        }


def _members(role: str, code: Code) -> dict[str, str]:
    """Each file's name in the archive, which must not lead out of the folder it is unpacked in."""
    return {p: role + "/" + re.sub(r"(?<![^/])\.\./", "__/", p) for p in sorted(code.contents)}


def _text(content: bytes) -> str:
    try:
        return decode_source(content)
    except (SyntaxError, ValueError):
        return repr(content)  # Python will report this file if the code does import it.


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
