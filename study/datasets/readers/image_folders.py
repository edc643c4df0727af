"""Finds the images of a `domain/class/image` folder."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from study.core.errors import SettingError
from study.datasets.readers.pictures import SUFFIXES

MAX_IMAGES = 1_000_000


@dataclass(frozen=True, slots=True)
class Listed:
    """One image. `label` is empty where it has none, and `line` says where a list names it."""

    path: str
    label: str
    line: str = ""


def class_name(folder: str) -> str:
    """The same for `Alarm_Clock` and `alarm clock`, and however a system stores accents."""
    return "_".join(unicodedata.normalize("NFC", folder).casefold().replace("_", " ").split())


def check_count(key: str, count: int) -> None:
    if count > MAX_IMAGES:
        raise SettingError(key, f"holds over {MAX_IMAGES:,} images, which is the limit. Use fewer.")


def scan_folders(root: Path) -> dict[str, list[Listed]]:
    """A domain whose images lie in no class folders has no labels."""
    found: dict[str, list[Listed]] = {}
    count = 0
    for domain in _branches(root)[1]:
        inside, classes = _branches(domain)
        images = found[domain.name] = []
        for folder in classes or [inside]:
            for path in images_under(folder):
                images.append(Listed(path, class_name(folder.name) if classes else ""))
                check_count("path", count := count + 1)
    if len(found) < 2 or not any(images[0].label for images in found.values()):
        raise SettingError(
            "path",
            f"is {root}, which holds no two domains with class folders. Lay it out as "
            "domain/class/image, or give lists.",
        )
    return found


def _branches(folder: Path) -> tuple[Path, list[Path]]:
    """The sub-folders that hold images, below any lone wrapper such as `kfold` or `images`."""
    below = [each for each in _visible(folder) if each.is_dir() and next(images_under(each), None)]
    if len(below) == 1 and (inner := _branches(below[0]))[1]:
        return inner
    return folder, [] if [each.name.casefold() for each in below] == ["images"] else below


def images_under(folder: Path) -> Iterator[str]:
    for path in _visible(folder):
        if path.is_dir():
            yield from images_under(path)
        elif path.suffix.lower() in SUFFIXES:
            yield os.fspath(path)


def _visible(folder: Path) -> list[Path]:
    paths = (each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX", "@")))
    return sorted(paths, key=lambda path: (path.name.casefold(), path.name))
