"""Finds the files of a folder that has one file for each domain."""

from collections.abc import Sequence
from pathlib import Path

from study.core.errors import SettingError


def domain_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """The folder's files of these kinds, one to a domain, by name without regard to letter case."""
    if not folder.is_dir():
        raise SettingError("path", f"is {folder}, which is no folder. Give the domains' folder.")
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir(), key=lambda path: (path.stem.casefold(), path.name)):
        if path.suffix.lower() not in suffixes or path.name.startswith((".", "~$")):
            continue
        if found.setdefault(path.stem, path) != path:
            problem = f"holds both {found[path.stem].name} and {path.name}. Keep one."
            raise SettingError("path", problem)
    if len(found) < 2:
        raise SettingError(
            "path",
            f"is {folder}, which has {len(found)} files ending in {', '.join(suffixes)}. "
            "It needs one for each of two or more domains.",
        )
    return list(found.values())
