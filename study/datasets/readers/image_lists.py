"""Reads image lists: text files of `path label` lines, for a domain, a split or all domains."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.readers.found_images import (
    NO_SPLIT,
    FoundImages,
    ImageFile,
    check_count,
    domains_and_splits,
    is_image,
    split_order,
    taken_apart,
)
from study.datasets.readers.list_labels import name_classes
from study.datasets.readers.splits import Splits, domain_and_split, split_named

Lists = Path | tuple[Path, ...] | dict[str, Path | tuple[Path, ...]]
MAX_BYTES = 200_000_000
_LINE = re.compile(
    r"(?P<path>.+?\.\w+)\"?(?:[\s,;]+(?P<label>-?\d+)(?:[\s,;]+(?P<domain>[^\W\d][\w-]*))?)?[,;]*"
)


class _Line(NamedTuple):
    """An image, and the domain that its line names after the label, or ""."""

    image: ImageFile
    domain: str


def read_lists(
    root: Path, lists: Lists, splits: Splits = None, trust_numbers: bool = False
) -> FoundImages:
    """Return the images of each domain, as the list files name them.

    A repeated line counts once. If the images lie in one folder per class, the folders' names
    replace the numeric labels. Unless `trust_numbers` is set, all lists must number them alike.
    """
    found = FoundImages(root)
    files = list_files(lists)
    lines = {name: [list(_read_list(root, file)) for file in files[name]] for name in files}
    joined = {name: [line for part in lines[name] for line in part] for name in files}
    if not isinstance(lists, dict) and _hold_all_domains(found, joined, splits):
        _add_by_line(found, joined, splits)
    elif isinstance(lists, dict):
        for name in files:
            for split, part in zip(_splits_of(files[name], splits), lines[name], strict=True):
                _add(found, name, split, part)
    else:
        names = domains_and_splits(list(files), splits)
        for name in sorted(files, key=lambda name: split_order(names[name][1])):
            _add(found, *names[name], joined[name])
        if splits != "none":
            _warn_of_shared_folders(found)
    if len(found.domains) < 2:
        raise _lists_error(
            "the lists must hold two or more domains. Give a list for each, or one list whose "
            "paths start with the domain's folder. If splits such as train and test are your "
            "domains, set splits: none."
        )
    found.sort_domains()
    found.keep_splits(splits)
    found.count_once("lists")
    check_count("lists", sum(map(len, found.domains.values())))
    name_classes(found, trust_numbers)
    found.report_unlisted()
    return found


def list_files(lists: Lists) -> dict[str, tuple[Path, ...]]:
    """Return the files that the setting `lists` stands for, by the name that it gives them."""
    if isinstance(lists, dict):
        files = {
            name: paths if isinstance(paths, tuple) else (paths,) for name, paths in lists.items()
        }
    else:
        prefix, suffix = "", ""
        if isinstance(lists, Path) and lists.is_file():
            lists = (lists,)
        elif isinstance(lists, Path):
            pattern = lists if "*" in lists.name else lists / "*.txt"
            prefix, _, suffix = pattern.name.partition("*")
            paths = (path for path in pattern.parent.glob(pattern.name) if path.name[0] != ".")
            if not (matches := tuple(paths)):
                raise _lists_error(f"no list is found at {lists}.")
            lists = matches
        files = {
            path.name.removeprefix(prefix).removesuffix(suffix or path.suffix): (path,)
            for path in lists
        }
        if len(files) < len(lists):
            raise _lists_error("two of the files have one name. Write lists as {domain: file}.")
    if not all(files.values()):
        raise _lists_error("each domain must have a list.")
    return dict(sorted(files.items(), key=lambda pair: pair[0].casefold()))


def names_image(line: str) -> bool:
    """Whether a file's first line is that of a list, and not the header of a table."""
    parsed = _LINE.fullmatch(line.strip().removeprefix('"'))
    return line.startswith("#") or not line.strip() or bool(parsed and is_image(parsed["path"]))


def _add(found: FoundImages, domain: str, split: str, lines: Sequence[_Line]) -> None:
    images = (replace(line.image, split=split) for line in lines)
    found.domains.setdefault(domain, []).extend(images)


def _warn_of_shared_folders(found: FoundImages) -> None:
    """Warn of lists that may be splits by an unknown name: they share folders, unlike others."""
    folders = {
        name: {image.path.rpartition(os.sep)[0] for image in images}
        for name, images in found.domains.items()
    }
    pairs = list(combinations(folders, 2))
    sharing = [(first, second) for first, second in pairs if folders[first] & folders[second]]
    if 0 < len(sharing) < len(pairs):
        found.cautions.append(
            f"data: the lists {' and '.join(sharing[0])} are read as two domains, but name images "
            "in the same folders. If they are splits of one, write lists as {domain: [files]}. "
            "Otherwise set splits: none."
        )


def _splits_of(files: Sequence[Path], splits: Splits) -> list[str]:
    """Return the split of each of one domain's lists, if all their names give one."""
    names = taken_apart([file.stem for file in files])
    named = [split_named(file.stem) or names[file.stem][1] for file in files]
    return [NO_SPLIT] * len(files) if splits == "none" or NO_SPLIT in named else named


def _hold_all_domains(found: FoundImages, lists: dict[str, list[_Line]], splits: Splits) -> bool:
    """Whether each line has its own domain: in a single list, or in one list for each split."""
    if len(lists) == 1 or any(line.domain for lines in lists.values() for line in lines):
        return True
    if splits == "none" or not all(map(split_named, lists)):
        return False
    if splits is not None:
        return True
    # VisDA's lists, which are domains, lie in different folders or directly in the class folders.
    folders = [_differing_folders(found, lines) for lines in lists.values()]
    tops = [{parts[0] for parts in paths if len(parts) > 1} for paths in folders]
    labels_by_top: dict[str, set[str]] = {top: set() for top in set.intersection(*tops)}
    for paths, lines in zip(folders, lists.values(), strict=True):
        for parts, line in zip(paths, lines, strict=True):
            if parts and parts[0] in labels_by_top and line.image.label:
                labels_by_top[parts[0]].add(line.image.label)
    if len(domains := [top for top, labels in labels_by_top.items() if len(labels) > 1]) > 1:
        raise SettingError(
            "splits",
            f"is needed, since the lists {listed(list(lists))} may be domains, or splits of "
            f"{listed(sorted(domains))}. If they are domains, set splits: none. If they are "
            f"splits, set splits: [{', '.join(lists)}].",
        )
    return False


def _differing_folders(found: FoundImages, lines: Sequence[_Line]) -> list[list[str]]:
    """Return the folders of each image's path, from the first in which the paths differ."""
    paths = [found.name(line.image).split(os.sep)[:-1] for line in lines]  # noqa: PTH206
    first, last, shared = min(paths), max(paths), 0
    while shared < len(first) and first[shared] == last[shared]:
        shared += 1
    return [parts[shared:] for parts in paths]


def _add_by_line(found: FoundImages, lists: dict[str, list[_Line]], splits: Splits) -> None:
    """Add each image to the domain that its line names, or else to that of its folder."""
    list_splits = {
        name: split_named(name) or domain_and_split(name)[1] if len(lists) > 1 else None
        for name in lists
    }
    names = sorted(lists, key=lambda name: split_order(list_splits[name] or ""))
    lines = [line for name in names for line in lists[name]]
    line_splits = [list_splits[name] for name in names for _ in lists[name]]
    paths = _differing_folders(found, lines)
    # A level of folders that are all named like splits lies above or below the domains.
    for level in (0, 1):
        if all(len(parts) > 1 and split_named(parts[level]) for parts in paths) and (
            level or any(len(parts) > 2 for parts in paths)
        ):
            if splits != "none":
                line_splits = [split_named(parts.pop(level)) for parts in paths]
            break
    is_named = any(line.domain for line in lines)
    for line, parts, split in zip(lines, paths, line_splits, strict=True):
        if not (domain := line.domain if is_named else "".join(parts[:1])):
            raise _lists_error(
                f"{line.image.line} does not show the image's domain. Keep each domain in its own "
                "folder, write its name after the label, or give a list for each domain."
            )
        _add(found, domain, split if split and splits != "none" else NO_SPLIT, [line])
    if all(len({image.label for image in images}) == 1 for images in found.domains.values()):
        raise _lists_error(
            f"{listed(list(found.domains))} have one label each, so they are classes and not "
            "domains. Give a list for each of two or more domains."
        )


def _read_list(root: Path, file: Path) -> Iterator[_Line]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise _lists_error(f"{file} is over {MAX_BYTES:,} bytes, which is the limit.")
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise _lists_error(f"{file} cannot be read as UTF-8 text: {error}.") from error
    name = str(file.relative_to(root)) if file.is_relative_to(root) else file.name
    locator = None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        place, parsed = f"{name}:{number}", _LINE.fullmatch(line.removeprefix('"'))
        if not parsed or not is_image(parsed["path"]):
            raise _lists_error(
                f"{place} should be an image's path and a whole number: {line[:80]!r}. For other "
                "columns, use a CSV file with a header."
            )
        locator = locator or Locator(parsed["path"], (root, file.parent))
        if not (path := locator.path(parsed["path"])).is_file():
            raise _lists_error(f"{place} names {parsed['path']}, which is not under {root}.")
        label = int(parsed["label"] or -1)
        image = ImageFile(str(path), str(label) if label >= 0 else "", place)
        yield _Line(image, parsed["domain"] or "")
    if locator is None:
        raise _lists_error(f"{file.name} names no image.")


class Locator:
    """Finds the files of a list that may come from another machine.

    Its first path shows from which folder they start, and how many of their own must be dropped.
    """

    def __init__(self, first: str, folders: Sequence[Path]) -> None:
        parts = PureWindowsPath(first).parts
        lengths = range(first[0] in "/\\" or ":" in parts[0], len(parts))
        choices = ((folder, length) for folder in folders for length in lengths)
        self._folder, self._dropped = next(
            (pair for pair in choices if pair[0].joinpath(*parts[pair[1] :]).is_file()),
            (folders[0], lengths.start),
        )

    def path(self, written: str) -> Path:
        """Return where a listed file would be on this machine."""
        return self._folder.joinpath(*PureWindowsPath(written).parts[self._dropped :])


def _lists_error(problem: str) -> SettingError:
    return SettingError("lists", f"cannot be used: {problem}")
