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
class ImageFile:
    """One image file and its label.

    Attributes:
        path: Where the file is.
        label: The name of its class, or "" if it has none.
        line: The `file:line` of the list that names the image, or "" if it was found in a folder.
    """

    path: str
    label: str
    line: str = ""


def class_name(folder: str) -> str:
    """Normalise a folder's name, so that `Alarm_Clock` and `alarm clock` are one class.

    The result is also independent of how the operating system stores accents.
    """
    return "_".join(unicodedata.normalize("NFC", folder).casefold().replace("_", " ").split())


def check_count(key: str, count: int) -> None:
    """Raise an error about the setting `key` if there are more than `MAX_IMAGES` images."""
    if count > MAX_IMAGES:
        raise SettingError(key, f"holds over {MAX_IMAGES:,} images, which is the limit. Use fewer.")


def scan_folders(root: Path) -> dict[str, list[ImageFile]]:
    """Return the images of each domain under `root`.

    A domain that has no class folders has no labels.
    """
    images_by_domain: dict[str, list[ImageFile]] = {}
    count = 0
    for domain in _image_subfolders(root)[1]:
        domain_root, classes = _image_subfolders(domain)
        images = images_by_domain[domain.name] = []
        for folder in classes or [domain_root]:
            for path in images_under(folder):
                images.append(ImageFile(path, class_name(folder.name) if classes else ""))
                check_count("path", count := count + 1)
    if len(images_by_domain) < 2 or not any(
        images[0].label for images in images_by_domain.values()
    ):
        raise SettingError(
            "path",
            f"is {root}, which holds no two domains with class folders. Lay it out as "
            "domain/class/image, or give lists.",
        )
    return images_by_domain


def _image_subfolders(folder: Path) -> tuple[Path, list[Path]]:
    """Return a folder and its subfolders that hold images.

    A single wrapper folder, such as `kfold` or `images`, is skipped.
    """
    subfolders = [
        path
        for path in _visible_entries(folder)
        if path.is_dir() and next(images_under(path), None)
    ]
    if len(subfolders) == 1 and (inner := _image_subfolders(subfolders[0]))[1]:
        return inner
    return folder, [] if [path.name.casefold() for path in subfolders] == ["images"] else subfolders


def images_under(folder: Path) -> Iterator[str]:
    """Yield the paths of all images under a folder, at any depth, sorted by name."""
    for path in _visible_entries(folder):
        if path.is_dir():
            yield from images_under(path)
        elif path.suffix.lower() in SUFFIXES:
            yield os.fspath(path)


def _visible_entries(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@")))
    return sorted(paths, key=lambda path: (path.name.casefold(), path.name))
