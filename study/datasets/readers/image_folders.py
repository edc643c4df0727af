"""Finds the images of a `domain/class/image` folder, which may have a level of splits too."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.readers.folder_tree import Folder, read_tree
from study.datasets.readers.found_images import (
    NO_SPLIT,
    FoundImages,
    ImageFile,
    class_name,
    domains_and_splits,
    split_order,
)
from study.datasets.readers.splits import Splits, split_named

_NOTES = frozenset({".csv", ".json", ".md", ".pdf", ".py", ".sh", ".txt", ".yaml"})
_ARCHIVE = re.compile(r"(.+?)\.(?:zip|tar|tgz|tar\.\w+|7z|rar)", re.IGNORECASE)
_SHARD = re.compile(r"(?:trunk|shard|chunk|batch|part)_?\d+")
"""The name of a folder that only divides many files up, as in VisDA's test set."""


class _Part(NamedTuple):
    """A folder that holds the class folders of one domain, or of one of its splits."""

    domain: str
    split: str
    folder: Folder


def scan_folders(root: Path, splits: Splits = None) -> FoundImages:
    """Return the images of each domain under `root`. One without class folders has no labels."""
    found = _Scan(root, splits).run()
    if len(found.domains) < 2 or not any(
        image.label for images in found.domains.values() for image in images
    ):
        lost = "".join(f" Note that {text.removeprefix('data: ')}" for text in found.cautions[:3])
        raise SettingError(
            "path",
            f"is {root}, which holds no two domains with class folders. Lay it out as "
            f"domain/class/image, or give lists, or give a table of the images as path.{lost}",
        )
    found.keep_splits(splits)
    return found


class _Scan:
    """Decides what each level of folders stands for, and accounts for every file."""

    def __init__(self, root: Path, splits: Splits) -> None:
        self._found = FoundImages(root)
        self._splits = splits
        self._other_files: dict[str, list[str]] = defaultdict(list)

    def run(self) -> FoundImages:
        """Read the whole tree."""
        top = self._top_parts(read_tree(self._found.root))
        classes = {
            part.domain: {class_name(folder.name) for folder in self._subfolders(part.folder)}
            for part in top
            if not self._holds_splits(part.folder)
        }
        parts = [inner for part in top for inner in self._divided(part, classes)]
        if not any(self._subfolders(part.folder) for part in parts) and len(parts) > len(top):
            raise self._ambiguous(sorted({part.folder.name for part in parts}), "classes")
        for part in sorted(parts, key=lambda part: split_order(part.split)):
            others = set().union(*(classes[name] for name in classes if name != part.domain))
            self._add(part, others)
        for domain, paths in self._other_files.items():
            by_suffix = defaultdict(list)
            for path in paths:
                by_suffix[Path(path).suffix.lower()].append(path)
            for suffix, files in by_suffix.items():
                reason = f"ending in {suffix}" if suffix else "without an ending"
                self._found.leave_out(domain, reason, files)
        self._found.sort_domains()
        return self._found

    def _top_parts(self, root: Folder) -> list[_Part]:
        """Find the domains, which may lie inside the splits or have them in their names."""
        if self._holds_splits(root) and self._splits_hold_domains(self._subfolders(root)):
            splits = self._enter(root, "")
            if len(splits) == 1 and all(map(self._holds_splits, self._subfolders(splits[0]))):
                return self._top_parts(splits[0])
            return [
                _Part(domain.name, str(split_named(split.name)), domain)
                for split in splits
                for domain in self._enter(split, "")
            ]
        folders = self._enter(root, "")
        names = domains_and_splits([folder.name for folder in folders], self._splits)
        return [_Part(*names[folder.name], folder) for folder in folders]

    def _splits_hold_domains(self, splits: Sequence[Folder]) -> bool:
        """Tell `split/domain/class` from domains that are named like splits, as VisDA's are."""
        inner = [folder for split in splits for folder in self._subfolders(split)]
        deep = {folder.name for folder in inner if self._subfolders(folder)}
        if not deep:
            return False
        if len(splits) == 1 or self._splits is not None:
            return True
        if all(len(self._subfolders(split)) < 2 for split in splits):
            return False
        if self._share_subfolders(inner):
            return True
        if deep <= {folder.name for folder in inner if folder.images}:
            return False
        raise self._ambiguous([split.name for split in splits], "domains")

    def _divided(self, part: _Part, classes: dict[str, set[str]]) -> list[_Part]:
        """Divide a domain's folder into its splits, if it has any."""
        if part.split != NO_SPLIT or not self._holds_splits(part.folder):
            return [part]
        names = {class_name(folder.name) for folder in self._subfolders(part.folder)}
        if any(names <= known for known in classes.values()):
            return [part]
        return [
            _Part(part.domain, str(split_named(folder.name)), folder)
            for folder in self._enter(part.folder, part.domain)
        ]

    def _add(self, part: _Part, classes_of_others: set[str]) -> None:
        """Add the images of one domain or split."""
        images = self._found.domains.setdefault(part.domain, [])
        names = {class_name(folder.name) for folder in self._subfolders(part.folder)}
        are_shards = all(map(_SHARD.fullmatch, names)) and classes_of_others.isdisjoint(names)
        if not names or (are_shards and classes_of_others):
            images += [ImageFile(path, "", split=part.split) for path in part.folder.all_images()]
            self._other_files[part.domain] += part.folder.all_other_files()
            return
        folders = self._enter(part.folder, part.domain)
        self._check_are_classes(part, folders)
        for folder in folders:
            self._other_files[part.domain] += folder.all_other_files()
            label, by_split = class_name(folder.name), [(part.split, folder)]
            if part.split == NO_SPLIT and not folder.images and self._are_splits(folder.folders):
                by_split = [(str(split_named(inner.name)), inner) for inner in folder.folders]
            for split, inner in sorted(by_split, key=lambda pair: split_order(pair[0])):
                images += [ImageFile(path, label, split=split) for path in inner.all_images()]

    def _check_are_classes(self, part: _Part, folders: Sequence[Folder]) -> None:
        """Stop or warn if the folders that are taken for classes seem to hold the real ones."""
        if self._splits == "none":
            return
        splits = [folder for folder in folders if split_named(folder.name)]
        names = [folder.name for folder in folders]
        is_deep = self._share_subfolders(folders)
        if (splits and is_deep) or (len(splits) > 1 and any(split.folders for split in splits)):
            raise self._ambiguous(names, "classes")
        if is_deep and split_named(part.domain):
            raise self._ambiguous([part.domain], "domains")
        if is_deep:
            self._found.cautions.append(
                f"data: the classes of {part.domain} are {listed(names)}, though these hold "
                "folders of the same names. If that is right, set splits: none. If the inner "
                "folders are the classes, give lists."
            )

    def _subfolders(self, folder: Folder) -> list[Folder]:
        """Return the subfolders with images. A lone wrapper, such as `kfold`, is looked through."""
        folders = folder.folders
        if len(folders) != 1 or self._are_splits(folders):
            return folders
        name = class_name(folders[0].name)
        if name.startswith("unlabel"):
            return folders
        return self._subfolders(folders[0]) or ([] if name == "images" else folders)

    def _enter(self, folder: Folder, domain: str) -> list[Folder]:
        """Return `_subfolders`, and record all else that lies in the folder and its wrappers."""
        folders, level = self._subfolders(folder), "class" if domain else "domain"
        while True:
            self._found.leave_out(domain, f"beside the {level} folders", folder.images)
            self._other_files[domain] += folder.other_files
            for empty in folder.imageless:
                self._lose(empty, domain, level)
            self._warn_of_archives(folder, level)
            if folder.folders is folders or not folder.folders:
                return folders
            folder = folder.folders[0]

    def _lose(self, folder: Folder, domain: str, level: str) -> None:
        """Record a folder without images that lies where a domain or a class would."""
        name, files = self._found.name(folder.path), list(folder.all_other_files())
        self._found.leave_out(domain, f"in {name}, which has no image that can be read", files)
        suffixes = sorted({Path(file).suffix.lower() for file in files})
        if level == "domain" and files and _NOTES.issuperset(suffixes) and not folder.imageless:
            return
        content = f"has only files ending in {listed(suffixes)}" if files else "is empty"
        self._found.cautions.append(
            f"data: the folder {name} {content}, so it is not read as a {level}. If it is one, "
            "give it JPEG or PNG images."
        )

    def _warn_of_archives(self, folder: Folder, level: str) -> None:
        unpacked = {inner.name.casefold() for inner in folder.folders}
        for path in folder.other_files if len(folder.folders) > 1 else ():
            archive = _ARCHIVE.fullmatch(Path(path).name)
            if archive and archive[1].casefold() not in unpacked:
                self._found.cautions.append(
                    f"data: the archive {self._found.name(path)} is not read. If it is a {level}, "
                    "unpack it."
                )

    def _are_splits(self, folders: Sequence[Folder]) -> bool:
        names = [folder.name for folder in folders]
        return self._splits != "none" and bool(names) and all(map(split_named, names))

    def _holds_splits(self, folder: Folder) -> bool:
        return self._are_splits(self._subfolders(folder))

    def _share_subfolders(self, folders: Iterable[Folder]) -> bool:
        """Whether folders of different names hold the same classes, as domains and splits do."""
        pairs = {
            (folder.name, class_name(inner.name))
            for folder in folders
            if not folder.images and len(self._subfolders(folder)) > 1
            for inner in self._subfolders(folder)
            if not split_named(inner.name)
        }
        return any(count > 1 for count in Counter(name for _, name in pairs).values())

    def _ambiguous(self, names: Sequence[str], level: str) -> SettingError:
        splits = [name for name in names if split_named(name)]
        can_be_named = level == "domains" and len(names) > 1
        remedy = (
            f"set splits: [{', '.join(splits)}]"
            if can_be_named
            else "give lists, or keep only split folders at that level, with class folders below"
        )
        return SettingError(
            "splits",
            f"is needed, since the folders {listed(names)} may be splits or {level}. If they are "
            f"{level}, set splits: none. If they are splits, {remedy}.",
        )
