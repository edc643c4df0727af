"""Finds the files of a folder that has one file for each domain."""

from collections.abc import Sequence
from pathlib import Path

from study.core.errors import SettingError


def domain_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the folder's files with these suffixes, sorted by name in any letter case.

    Each file is one domain. It is an error if there are fewer than two, or two with the same stem.
    """
    if not folder.is_dir():
        raise SettingError("path", f"is {folder}, which is not a folder. Give the domains' folder.")
    by_stem: dict[str, Path] = {}
    for path in sorted(folder.iterdir(), key=lambda path: (path.stem.casefold(), path.name)):
        if path.suffix.lower() not in suffixes or path.name.startswith((".", "~$")):
            continue
        if by_stem.setdefault(path.stem, path) != path:
            problem = f"holds both {by_stem[path.stem].name} and {path.name}. Keep one."
            raise SettingError("path", problem)
    if len(by_stem) < 2:
        raise SettingError(
            "path",
            f"is {folder}, which has {len(by_stem)} files ending in {', '.join(suffixes)}. "
            "It needs one for each of two or more domains.",
        )
    return list(by_stem.values())
