"""Finds images through lists: text files of `path label` lines."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.find.index import Index, Item, check_count, is_hidden
from study.datasets.find.splits import (
    NO_SPLIT,
    Splits,
    domains_and_splits,
    split_named,
    split_order,
    taken_apart,
    without_split,
)
from study.datasets.readers.archives import open_text
from study.datasets.readers.pictures import is_image

Lists = Path | tuple[Path, ...] | dict[str, Path | tuple[Path, ...]]
MAX_BYTES = 200_000_000
_LINE = re.compile(
    r"\"?(?P<path>.+?\.\w+)\"?"
    r"(?:[\s,;]+(?P<label>-?\d+)(?:[\s,;]+(?P<domain>[^\W\d][\w-]*))?)?[,;]*"
)


def read_lists(root: Path, lists: Lists, splits: Splits, encoding: str) -> Index:
    """Return the images of each domain, as the list files name them."""
    index, files = Index(root), list_files(lists)
    if isinstance(lists, dict):
        for name, own in files.items():
            for file, split in zip(own, _splits_of(own, splits), strict=True):
                index.items += (
                    replace(i, domain=name, split=split) for i in _lines(root, file, encoding)
                )
    else:
        lines = {name: list(_lines(root, file, encoding)) for name, (file,) in files.items()}
        if _hold_all_domains(index, lines, splits):
            _add_by_line(index, lines, splits)
        else:
            names = domains_and_splits(list(files), splits)
            for name in sorted(files, key=lambda name: split_order(names[name][1])):
                domain, split = names[name]
                index.items += (replace(i, domain=domain, split=split) for i in lines[name])
            index.cautions += _shared_folders(index) if splits != "none" else []
    index.check_domains(
        "lists",
        "Give a list for each, or one list whose paths start with the domain's folder. If splits "
        "such as train and test are your domains, set splits: none.",
    )
    index.keep_splits(splits)
    check_count("lists", len({item.path for item in index.items}))
    return index


def list_files(lists: Lists) -> dict[str, tuple[Path, ...]]:
    """Return the files that the setting `lists` stands for, by the name that it gives them."""
    if isinstance(lists, dict):
        files = {name: own if isinstance(own, tuple) else (own,) for name, own in lists.items()}
    else:
        prefix, suffix, paths = "", "", lists if isinstance(lists, tuple) else (lists,)
        if isinstance(lists, Path) and not lists.is_file():
            pattern = lists if "*" in lists.name else lists / "*.txt"
            prefix, _, suffix = pattern.name.partition("*")
            paths = tuple(p for p in pattern.parent.glob(pattern.name) if not is_hidden(p.name))
        files = {p.name.removeprefix(prefix).removesuffix(suffix or p.suffix): (p,) for p in paths}
        if len(files) < len(paths):
            raise _lists_error("two of the files have one name. Write lists as {domain: file}.")
    if not files or not all(files.values()):
        raise _lists_error("each domain must have a list." if files else f"none is at {lists}.")
    return dict(sorted(files.items(), key=lambda pair: pair[0].casefold()))


def is_table(file: Path, encoding: str) -> bool:
    """Whether a file is Parquet, or CSV or TSV whose first line is not that of a list."""
    if file.suffix.lower() not in (".csv", ".tsv") or not file.is_file():
        return file.suffix.lower() == ".parquet" and file.is_file()
    with open_text(file, encoding) as text:
        first = next((line for line in map(str.strip, text) if line[:1] not in ("", "#")), "")
    return not ((parsed := _LINE.fullmatch(first[:10_000])) and is_image(parsed["path"]))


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


def _lines(root: Path, file: Path, encoding: str) -> Iterator[Item]:
    """Yield the image of each line. Its domain is the word after its label, if there is one."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise _lists_error(f"{file} is over {MAX_BYTES:,} bytes, which is the limit.")
        with open_text(file, encoding) as text:
            lines = text.read().split("\n")
    except OSError as error:
        raise _lists_error(f"{file} cannot be read: {error.strerror}.") from error
    name, locator = file.relative_to(root) if file.is_relative_to(root) else file.name, None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        place, parsed = f"{name}:{number}", _LINE.fullmatch(line)
        if not parsed or not is_image(parsed["path"]):
            raise _lists_error(
                f"{place} should be an image's path and a whole number: {line[:80]!r}. For other "
                "columns, use a CSV file with a header."
            )
        locator = locator or Locator(parsed["path"], (root, file.parent))
        if not (path := locator.path(parsed["path"])).is_file():
            raise _lists_error(f"{place} names {parsed['path']}, which is not under {root}.")
        label = str(value) if (value := int(parsed["label"] or -1)) >= 0 else ""
        yield Item(str(path), parsed["domain"] or "", label=label, line=place)
    if locator is None:
        raise _lists_error(f"{file.name} names no image.")


def _shared_folders(index: Index) -> list[str]:
    """Warn of lists that may be splits by an unknown name: they share folders, unlike others."""
    users: dict[str, dict[str, None]] = defaultdict(dict)
    for item in index.items:
        users[item.path.rpartition(os.sep)[0]][item.domain] = None
    sharing = max(users.values(), key=len)
    if not 1 < len(sharing) < len(index.by_domain()):
        return []
    return [
        f"data: the lists {' and '.join(sorted(sharing)[:2])} are read as two domains, but name "
        "images in the same folders. If they are splits of one, write lists as {domain: [files]}. "
        "Otherwise set splits: none."
    ]


def _splits_of(files: Sequence[Path], splits: Splits) -> list[str]:
    """Return the split of each of one domain's lists, if all their names give one."""
    names = taken_apart([file.stem for file in files])
    named = [split_named(file.stem) or names[file.stem][1] for file in files]
    return [NO_SPLIT] * len(files) if splits == "none" or NO_SPLIT in named else named


def _hold_all_domains(index: Index, lists: dict[str, list[Item]], splits: Splits) -> bool:
    """Whether each line has its own domain: in a single list, or in one list for each split."""
    if len(lists) == 1 or any(item.domain for items in lists.values() for item in items):
        return True
    are_splits = splits != "none" and all(map(split_named, lists))
    if not are_splits or splits is not None:
        return are_splits
    # VisDA's lists, which are domains, lie in different folders or directly in the class folders.
    labels, tops = defaultdict(set), []
    for items in lists.values():
        paths = _differing_folders(index, items)
        tops.append({parts[0] for parts in paths if len(parts) > 1})
        for parts, item in zip(paths, items, strict=True):
            labels["".join(parts[:1])].add(item.label)
    if len(domains := [top for top in set.intersection(*tops) if len(labels[top] - {""}) > 1]) > 1:
        raise SettingError(
            "splits",
            f"is needed, since the lists {listed(list(lists))} may be domains, or splits of "
            f"{listed(sorted(domains))}. If they are domains, set splits: none. If they are "
            f"splits, set splits: [{', '.join(lists)}].",
        )
    return False


def _differing_folders(index: Index, items: Sequence[Item]) -> list[list[str]]:
    """Return the folders of each image's path, from the first in which the paths differ."""
    paths = [index.name(item).split(os.sep)[:-1] for item in items]  # noqa: PTH206
    pairs = zip(min(paths), max(paths), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return [parts[shared:] for parts in paths]


def _add_by_line(index: Index, lists: dict[str, list[Item]], splits: Splits) -> None:
    """Add each image to the domain that its line names, or else to that of its folder."""
    of_list = {name: without_split(name)[1] if len(lists) > 1 else NO_SPLIT for name in lists}
    names = sorted(lists, key=lambda name: split_order(of_list[name]))
    items = [item for name in names for item in lists[name]]
    own = [NO_SPLIT if splits == "none" else of_list[name] for name in names for _ in lists[name]]
    paths = _differing_folders(index, items)
    # A level of folders that are all named like splits lies above or below the domains.
    for level in (0, 1) if splits != "none" else ():
        if all(len(parts) > 1 and split_named(parts[level]) for parts in paths) and (
            level or any(len(parts) > 2 for parts in paths)
        ):
            own = [str(split_named(parts.pop(level))) for parts in paths]
            break
    is_named = any(item.domain for item in items)
    for item, parts, split in zip(items, paths, own, strict=True):
        if not (domain := item.domain if is_named else "".join(parts[:1])):
            raise _lists_error(
                f"{item.line} does not show the image's domain. Keep each domain in its own "
                "folder, write its name after the label, or give a list for each domain."
            )
        index.items.append(replace(item, domain=domain, split=split))
    if len({(item.domain, item.label) for item in index.items}) == len(
        domains := index.by_domain()
    ):
        raise _lists_error(
            f"{listed(list(domains))} have one label each, so they are classes and not domains. "
            "Give a list for each of two or more domains."
        )


def _lists_error(problem: str) -> SettingError:
    return SettingError("lists", f"cannot be used: {problem}")
