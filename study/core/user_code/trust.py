"""Remembers which code this user has stored. A store can name any code, so no other just runs."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from study.core.errors import InputError
from study.core.settings import digest
from study.core.user_code.code import Code


class UntrustedCodeError(InputError):
    """A command would have to run stored code that this user did not store."""

    def __init__(self, what: str, where: str) -> None:
        super().__init__(
            f"{what} is code that was not stored from this account and machine, so it is not run. "
            f"Read it in {where} and, if you trust it, add --trust-code."
        )


def remember(code: Code) -> None:
    """Notes that this user stores the code. If that fails, it only needs `--trust-code` later."""
    with suppress(OSError):
        (mark := _mark(code)).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        mark.touch()


def check_trust(code: Code, trust_code: bool, where: str) -> None:
    """Raises an error unless the code may run. `where` says where the user can read it."""
    with suppress(OSError):
        if trust_code or _mark(code).stat().st_uid == os.getuid():
            return
    raise UntrustedCodeError(f"{code.title}@{code.version[:8]}", where)


def _mark(code: Code) -> Path:
    """Its name is a hash of the files' real content, and not of what the record says of them."""
    mark = hashlib.sha256(digest(code.model_dump(exclude={"folder", "version"})).encode())
    for path, content in sorted(code.contents.items()):
        mark.update(hashlib.sha256(path.encode()).digest() + hashlib.sha256(content).digest())
    return user_cache_path("latent-study") / "own-code" / mark.hexdigest()
