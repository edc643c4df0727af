"""Finds the images of a `domain/class/image` folder, which may have a level of splits too."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.find.index import Index, Item, by_ending, check_count, entries
from study.datasets.find.splits import (
    NO_SPLIT,
    Splits,
    domains_and_splits,
    split_named,
    split_order,
)
from study.datasets.names import folded, tidy
from study.datasets.readers.pictures import is_image

_NOTES = frozenset({".csv", ".json", ".md", ".pdf", ".py", ".sh", ".txt", ".yaml"})
_ARCHIVE = re.compile(r"(.+?)\.(?:zip|tar|tgz|tar\.\w+|7z|rar)", re.IGNORECASE)
_SHARD = re.compile(r"(?:trunk|shard|chunk|batch|part)_?\d+")
"""The name of a folder that only divides many files up, as in VisDA's test set."""


@dataclass
class _Folder:
    """A folder with its files, its subfolders that hold an image at some depth, and the others."""

    path: Path
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    folders: list["_Folder"] = field(default_factory=list)
    imageless: list["_Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.name

    def tree(self) -> Iterator["_Folder"]:
        yield self
        for folder in self.folders + self.imageless:
            yield from folder.tree()


class _Part(NamedTuple):
    """A folder that holds the class folders of one domain, or of one of its splits."""

    domain: str
    split: str
    folder: _Folder


def scan_folders(root: Path, splits: Splits) -> Index:
    """Return the images of each domain under `root`. One without class folders has no labels."""
    index, tree = Index(root), _read_tree(root, [0])
    _Scan(index, splits).add_all(tree)
    if len(index.by_domain()) < 2 or not any(item.label for item in index.items):
        lost = "".join(f" Note that {text.removeprefix('data: ')}" for text in index.cautions[:3])
        raise SettingError(
            "path",
            f"is {root}, which holds no two domains with class folders. Lay it out as "
            f"domain/class/image, or give lists, or give a table of the images as path.{lost}",
        )
    paths = (path for folder in tree.tree() for path in folder.images + folder.other_files)
    index.account_for(paths, lambda p: "outside the class folders" if is_image(p) else by_ending(p))
    index.keep_splits(splits)
    return index


def _read_tree(path: Path, count: list[int]) -> _Folder:
    folder = _Folder(path)
    for entry in entries(path):
        if entry.is_dir():
            inner = _read_tree(Path(entry.path), count)
            (folder.folders if inner.images or inner.folders else folder.imageless).append(inner)
        else:
            (folder.images if is_image(entry.name) else folder.other_files).append(entry.path)
    count[0] += len(folder.images)
    check_count("path", count[0])
    return folder


class _Scan:
    """Decides what each level of folders stands for."""

    def __init__(self, index: Index, splits: Splits) -> None:
        self._index, self._splits = index, splits

    def add_all(self, root: _Folder) -> None:
        """Add the images of the whole tree to the index."""
        top = self._top_parts(root)
        classes = {p.domain: self._names(p.folder) for p in top if not self._holds_splits(p.folder)}
        parts = [inner for part in top for inner in self._divided(part, classes)]
        if not any(self._subfolders(part.folder) for part in parts) and len(parts) > len(top):
            raise _ambiguous(sorted({part.folder.name for part in parts}), "classes")
        count = Counter(name for names in classes.values() for name in names)
        for part in sorted(parts, key=lambda part: split_order(part.split)):
            self._add(part, set(count - Counter(classes.get(part.domain))))

    def _top_parts(self, root: _Folder) -> list[_Part]:
        """Find the domains, which may lie inside the splits or have them in their names."""
        folders = self._enter(root, "domain")
        if self._are_splits(folders) and self._splits_hold_domains(folders):
            if len(folders) == 1 and all(map(self._holds_splits, self._subfolders(folders[0]))):
                return self._top_parts(folders[0])
            return [
                _Part(domain.name, str(split_named(split.name)), domain)
                for split in folders
                for domain in self._enter(split, "domain")
            ]
        names = domains_and_splits([folder.name for folder in folders], self._splits)
        return [_Part(*names[folder.name], folder) for folder in folders]

    def _splits_hold_domains(self, splits: Sequence[_Folder]) -> bool:
        """Tell `split/domain/class` from domains that are named like splits, as VisDA's are."""
        inner = [folder for split in splits for folder in self._subfolders(split)]
        if not (deep := {folder.name for folder in inner if self._subfolders(folder)}):
            return False
        if len(splits) == 1 or self._splits is not None:
            return True
        if len(inner) > len(splits) and self._share_subfolders(inner):
            return True
        if len(inner) <= len(splits) or deep <= {folder.name for folder in inner if folder.images}:
            return False
        raise _ambiguous([split.name for split in splits], "domains")

    def _divided(self, part: _Part, classes: dict[str, set[str]]) -> list[_Part]:
        """Divide a domain's folder into its splits, if it has any."""
        if part.split != NO_SPLIT or not self._holds_splits(part.folder):
            return [part]
        if any(map(self._names(part.folder).issubset, classes.values())):
            return [part]
        splits = self._enter(part.folder, "class")
        return [_Part(part.domain, str(split_named(split.name)), split) for split in splits]

    def _add(self, part: _Part, classes_of_others: set[str]) -> None:
        """Add the images of one domain or split."""
        names = self._names(part.folder)
        are_shards = all(map(_SHARD.fullmatch, names)) and classes_of_others.isdisjoint(names)
        labelled = [("", part.split, part.folder)]
        if names and not (are_shards and classes_of_others):
            labelled, folders = [], self._enter(part.folder, "class")
            self._check_are_classes(part, folders)
            for folder in folders:
                inner = [(part.split, folder)]
                if (
                    part.split == NO_SPLIT
                    and not folder.images
                    and self._are_splits(folder.folders)
                ):
                    inner = [(str(split_named(split.name)), split) for split in folder.folders]
                inner.sort(key=lambda pair: split_order(pair[0]))
                labelled += [(tidy(folder.name), *pair) for pair in inner]
        for label, split, top in labelled:
            paths = (path for folder in top.tree() for path in folder.images)
            self._index.items += (Item(path, part.domain, split, label) for path in paths)

    def _check_are_classes(self, part: _Part, folders: Sequence[_Folder]) -> None:
        """Stop or warn if the folders that are taken for classes seem to hold the real ones."""
        if self._splits == "none":
            return
        splits = [folder for folder in folders if split_named(folder.name)]
        names, is_deep = [folder.name for folder in folders], self._share_subfolders(folders)
        if (splits and is_deep) or (len(splits) > 1 and any(split.folders for split in splits)):
            raise _ambiguous(names, "classes")
        if is_deep and split_named(part.domain):
            raise _ambiguous([part.domain], "domains")
        if is_deep:
            self._index.cautions.append(
                f"data: the classes of {part.domain} are {listed(names)}, though these hold "
                "folders of the same names. If that is right, set splits: none. If the inner "
                "folders are the classes, give lists."
            )

    def _subfolders(self, folder: _Folder) -> list[_Folder]:
        """Return the subfolders with images. A lone wrapper, such as `kfold`, is looked through."""
        folders = folder.folders
        if len(folders) != 1 or self._are_splits(folders):
            return folders
        if (name := folded(folders[0].name)).startswith("unlabel"):
            return folders
        return self._subfolders(folders[0]) or ([] if name == "images" else folders)

    def _enter(self, folder: _Folder, level: str) -> list[_Folder]:
        """Return `_subfolders`, and warn of what could be another domain or class beside them."""
        folders, name = self._subfolders(folder), self._index.name
        while True:
            for empty in folder.imageless:
                files = (file for inner in empty.tree() for file in inner.other_files)
                endings = sorted({Path(file).suffix.lower() for file in files})
                is_notes = endings and _NOTES.issuperset(endings) and not empty.imageless
                if level == "class" or not is_notes:
                    content = (
                        f"has only files ending in {listed(endings)}" if endings else "is empty"
                    )
                    self._index.cautions.append(
                        f"data: the folder {name(empty.path)} {content}, so it is not read as a "
                        f"{level}. If it is one, give it JPEG or PNG images."
                    )
            unpacked = {inner.name.casefold() for inner in folder.folders}
            self._index.cautions += [
                f"data: the archive {name(path)} is not read. If it is a {level}, unpack it."
                for path in folder.other_files
                if len(unpacked) > 1 and (archive := _ARCHIVE.fullmatch(Path(path).name))
                if archive[1].casefold() not in unpacked
            ]
            if folder.folders is folders or not folder.folders:
                return folders
            folder = folder.folders[0]

    def _names(self, folder: _Folder) -> set[str]:
        return {folded(inner.name) for inner in self._subfolders(folder)}

    def _are_splits(self, folders: Sequence[_Folder]) -> bool:
        names = [folder.name for folder in folders]
        return self._splits != "none" and bool(names) and all(map(split_named, names))

    def _holds_splits(self, folder: _Folder) -> bool:
        return self._are_splits(self._subfolders(folder))

    def _share_subfolders(self, folders: Iterable[_Folder]) -> bool:
        """Whether folders of different names hold the same classes, as domains and splits do."""
        pairs = {
            (folder.name, name)
            for folder in folders
            if not folder.images and len(self._subfolders(folder)) > 1
            for name in self._names(folder)
            if not split_named(name)
        }
        return len({name for _, name in pairs}) < len(pairs)


def _ambiguous(names: Sequence[str], level: str) -> SettingError:
    remedy = "give lists, or keep only split folders at that level, with class folders below"
    if level == "domains" and len(names) > 1:
        remedy = f"set splits: [{', '.join(filter(split_named, names))}]"
    return SettingError(
        "splits",
        f"is needed, since the folders {listed(names)} may be splits or {level}. If they are "
        f"{level}, set splits: none. If they are splits, {remedy}.",
    )
