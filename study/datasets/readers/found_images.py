"""What the readers of image folders, lists and tables return, and the steps that they share."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from study.core.errors import SettingError, suggest
from study.core.words import counted, listed
from study.datasets.domain import LeftOut
from study.datasets.readers.pictures import SUFFIXES
from study.datasets.readers.splits import (
    FULL,
    Splits,
    domain_and_split,
    split_named,
    splits_to_read,
)

MAX_IMAGES = 1_000_000
NO_SPLIT = "unsplit"
"""The split of an image that has none, where others have one."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """One image file and its label.

    Attributes:
        path: Where the file is.
        label: The name of its class, or "" if it has none.
        line: The `file:line` of the list or table that names it, or "" if it was found in a folder.
        split: The data set's own split that it is in.
        is_unpacked: Whether `path` is a copy of an image that a table holds.
    """

    path: str
    label: str
    line: str = ""
    split: str = NO_SPLIT
    is_unpacked: bool = False


@dataclass
class FoundImages:
    """The images of each domain, with what the user should know about those that are not used."""

    root: Path
    domains: dict[str, list[ImageFile]] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def name(self, file: ImageFile | str | Path) -> str:
        """Return what a file is called in messages and predictions: its path from the root."""
        if isinstance(file, ImageFile):
            return file.line if file.is_unpacked else self.name(file.path)
        return str(file).removeprefix(f"{self.root}{os.sep}")

    def leave_out(self, domain: str, reason: str, files: Iterable[ImageFile | str]) -> None:
        """Record that these files are not used."""
        if names := list(dict.fromkeys(map(self.name, files))):
            self.left_out.append(LeftOut(domain, reason, names))

    def sort_domains(self) -> None:
        """Put the domains in the order of their names."""
        self.domains = dict(sorted(self.domains.items(), key=lambda pair: pair[0].casefold()))

    def keep_splits(self, wanted: Splits) -> None:
        """Keep the splits that the setting `splits` asks for. A domain without any stays whole."""
        by_domain = {
            name: list(dict.fromkeys(image.split for image in images))
            for name, images in self.domains.items()
        }
        known = list(dict.fromkeys(split for splits in by_domain.values() for split in splits))
        for split in wanted if isinstance(wanted, tuple) else ():
            if known == [NO_SPLIT]:
                raise SettingError("splits", "is set, but the data has no splits. Remove it.")
            if (split_named(split) or split) not in known:
                raise SettingError(
                    "splits", f"names {split}, which is not a split. {suggest(split, known)}"
                )
        for name, splits in by_domain.items():
            if splits != [NO_SPLIT]:
                self._keep(name, splits_to_read(name, splits, wanted), is_default=wanted is None)

    def count_once(self, key: str) -> None:
        """Drop repeated lines. It is an error in the setting `key` if they contradict the first."""
        seen: dict[str, tuple[str, ImageFile]] = {}
        for name, images in self.domains.items():
            self.domains[name] = []
            for image in images:
                if image.is_unpacked or image.path not in seen:
                    seen[image.path] = name, image
                    self.domains[name].append(image)
                    continue
                first_domain, first = seen[image.path]
                if first_domain != name:
                    raise SettingError(
                        key,
                        f"cannot be used: {first.line} and {image.line} put one image in two "
                        f"domains, {first_domain} and {name}. Give each image one domain.",
                    )
                if first.label != image.label:
                    raise SettingError(key, contradiction(first, image, "one image"))

    def report_unlisted(self) -> None:
        """Record the images that no line names, in the folders of those that are named."""
        folders: dict[str, set[str]] = defaultdict(set)
        named = {name for group in self.left_out for name in group.names}
        for domain, images in self.domains.items():
            for image in images:
                named.add(self.name(image))
                if not image.is_unpacked:
                    folders[image.path.rpartition(os.sep)[0]].add(domain)
        unlisted: dict[str, list[str]] = defaultdict(list)
        for folder, domains in folders.items():
            unlisted[min(domains) if len(domains) == 1 else ""] += [
                entry.path
                for entry in visible_entries(folder or os.curdir)
                if is_image(entry.name) and self.name(entry.path) not in named
            ]
        for domain, paths in unlisted.items():
            self.leave_out(domain, "that no line names", paths)

    def _keep(self, name: str, splits: Sequence[str], is_default: bool) -> None:
        images = self.domains[name]
        self.domains[name] = [image for image in images if image.split in splits]
        kept = {image.path for image in self.domains[name]}
        others = [image for image in images if image.path not in kept]
        other_splits = listed(list(dict.fromkeys(image.split for image in others)))
        why = f"for which {FULL} stands" if is_default else "which splits does not name"
        self.leave_out(name, f"in {other_splits}, {why}", others)
        count = len({image.path for image in images if image.split != FULL})
        if is_default and count > len(kept):
            self.cautions.append(
                f"data: only the split {FULL} of {name} is read. It has "
                f"{counted(len(kept), 'image')}, but the others have {count:,}. To read those, "
                "name them in splits."
            )


def domains_and_splits(names: Sequence[str], wanted: Splits) -> dict[str, tuple[str, str]]:
    """Take the names of lists or folders, such as `clipart_train`, apart.

    Unless `splits` names some, they stay whole if no domain then has two splits.
    """
    whole = {name: (name, NO_SPLIT) for name in names}
    if wanted == "none":
        return whole
    apart = taken_apart(names)
    count = Counter(domain for domain, _ in apart.values())
    for name, (domain, split) in apart.items():
        if split != NO_SPLIT and apart.get(domain) == (domain, NO_SPLIT):
            if wanted is None:
                raise SettingError(
                    "splits",
                    f"is needed, since {name} may be a split of {domain} or a domain of its own. "
                    f"Set splits: none for two domains, or name the splits to read, where {FULL} "
                    f"stands for {domain}.",
                )
            apart[domain] = domain, FULL
    return apart if wanted is not None or max(count.values(), default=0) > 1 else whole


def taken_apart(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return the domain and the split in each name. All may end alike, as `art_test_kfold` does."""
    apart = {name: _apart(name, name) for name in names}
    endings = {name.rpartition("_")[2] for name in names}
    if len(endings) == 1 and all(split == NO_SPLIT for _, split in apart.values()):
        return {name: _apart(name.rpartition("_")[0], name) for name in names}
    return apart


def _apart(stem: str, name: str) -> tuple[str, str]:
    domain, split = (stem, None) if split_named(stem) else domain_and_split(stem)
    return (domain, split) if split else (name, NO_SPLIT)


def split_order(split: str) -> int:
    """A key that sorts training first. An image in two splits is counted in the earlier."""
    return {"train": 0, "validation": 1}.get(split, 2)


def contradiction(first: ImageFile, second: ImageFile, what: str) -> str:
    """Say that two lines give `what` different labels."""
    return (
        f"cannot be used: {first.line} gives {what} the label {first.label or 'none'}, and "
        f"{second.line} gives it {second.label or 'none'}. Correct one of them."
    )


def class_name(folder: str) -> str:
    """Normalise a folder's name, so that `Alarm_Clock` and `alarm clock` are one class.

    The result is also independent of how the operating system stores accents.
    """
    return "_".join(unicodedata.normalize("NFC", folder).casefold().replace("_", " ").split())


def check_count(key: str, count: int) -> None:
    """Raise an error about the setting `key` if there are more than `MAX_IMAGES` images."""
    if count > MAX_IMAGES:
        raise SettingError(key, f"holds over {MAX_IMAGES:,} images, which is the limit. Use fewer.")


def is_image(name: str) -> bool:
    """Whether a file's name ends like that of an image that can be read."""
    return name[name.rfind(".") :].lower() in SUFFIXES


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Return a folder's files and folders by name, without those that operating systems add."""
    with os.scandir(folder) as entries:
        visible = [
            entry
            for entry in entries
            if not entry.name.startswith((".", "__MACOSX", "@"))
            and entry.name not in ("Thumbs.db", "desktop.ini")
        ]
    return sorted(visible, key=lambda entry: (entry.name.casefold(), entry.name))
