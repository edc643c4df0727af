"""Finds the tables or feature files of each domain and split in a folder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.find.index import Index, Item, by_ending, entries, files_under, is_hidden
from study.datasets.find.splits import NO_SPLIT, Splits, split_named, split_order, without_split
from study.datasets.readers import formats
from study.datasets.readers.roles import FEATURES, Roles, without_role

Patterns = str | dict[str, str | tuple[str, ...]] | None
"""The `files` setting: a pattern whose `*` is the domain, or the files of each domain."""

_NOTES = re.compile(
    r"(readme|licen[cs]e|citation|changelog|notes|makefile)\b.*"
    r"|.*\.(md|rst|names|pdf|html|docx?|py|m|r|sh|ipynb|ya?ml|toml|log|bib|png|jpe?g|md5|sha256)",
    re.IGNORECASE,
)
_SHARD = re.compile(r"-\d{5}-of-\d{5}")
"""Hugging Face cuts a split into files such as `train-00000-of-00002.parquet`."""


@dataclass(frozen=True)
class FileFinder:
    """Makes the index of a folder that has the files of two or more domains.

    Attributes:
        endings: The format that each known ending stands for.
        file_format: The format of the files, if their endings do not tell it.
        roles: The words by which the .npy files of one domain are told apart.
    """

    folder: Path
    endings: Mapping[str, str]
    file_format: str | None
    splits: Splits
    roles: Roles

    def find(self, patterns: Patterns) -> Index:
        """Return the files that `patterns` names, or else all that have a known ending."""
        if not self.folder.is_dir():
            problem = f"is {self.folder}, which is not a folder. Give the domains' folder."
            raise SettingError("path", problem)
        index, paths = Index(self.folder), list(files_under(self.folder, 1))
        if patterns:
            index.items = list(self._chosen(patterns))
        else:
            index.items = self._items(files_under(self.folder, 0))
            if len(index.items) < 2:
                index.items = self._items(paths := list(files_under(self.folder, 2)))
            _refuse_pairs_of_domains(index)
        if not isinstance(patterns, dict):
            _refuse_repeats(index)
        if not patterns and self.splits is None and len(index.by_domain()) == len(index.items):
            # No two files are joined, so `source_train` and `target_test` keep their names.
            index.items = [
                item if os.sep in name or _is_npy(name) else replace(item, domain=_stem(name))
                for item, name in zip(index.items, map(index.name, index.items), strict=True)
            ]
        index.items.sort(key=lambda item: (item.domain.casefold(), split_order(item.split)))
        index.check_domains("files" if patterns else "path", self._advice(index, paths))
        index.keep_splits(self.splits)
        if patterns:
            index.account_for(paths, lambda _: "not chosen by the key files")
        else:
            index.cautions += self._lost_domains(index, index.account_for(paths, self._reason))
        return index

    def _is_readable(self, path: Path) -> bool:
        found = formats.format_of(path, self.endings)
        is_other = formats.ending(path) in formats.TELLING or _NOTES.fullmatch(path.name)
        return found == self.file_format or not is_other if self.file_format else bool(found)

    def _items(self, paths: Iterable[str]) -> list[Item]:
        """Return an item for each file of rows. Other .npy files go with that of the features."""
        items: list[tuple[Path, str]] = []
        beside: dict[tuple[Path, str], dict[str, str]] = defaultdict(dict)
        for path in sorted(filter(self._is_readable, map(Path, paths))):
            rest, role = without_role(path.stem, self.roles) if _is_npy(path) else ("/", "")
            if role in ("", FEATURES):
                items.append((path, rest))
            elif (other := beside[path.parent, rest].setdefault(role, str(path))) != str(path):
                problem = f"holds both {Path(other).name} and {path.name}. Keep one."
                raise SettingError("path", problem)
        return [
            self._named(
                Item(str(path), "", beside=tuple(beside[path.parent, rest].items())),
                _stem(path.relative_to(self.folder).as_posix()),
            )
            for path, rest in items
        ]

    def _named(self, item: Item, name: str) -> Item:
        """Give an item the domain and the split in a path without its ending, as `amazon/train`."""
        *folders, last = _SHARD.sub("", name).split("/")
        if _is_npy(item.path) and (folders or without_role(last, self.roles)[0]):
            last = without_role(last, self.roles)[0]
        parts = [part for part in (*folders, last) if part] or [name]
        taken = [without_split(part, inside=True) for part in parts]
        if self.splits == "none" or not (domain := next((d for d, _ in taken if d), "")):
            return replace(item, domain="_".join(parts), split=NO_SPLIT)
        split = next((split for _, split in taken if split != NO_SPLIT), NO_SPLIT)
        return replace(item, domain=domain, split=split)

    def _chosen(self, patterns: str | dict[str, str | tuple[str, ...]]) -> Iterator[Item]:
        """Yield the files that the setting `files` names."""
        taken: set[Path] = set()
        by_folder: dict[Path, dict[str, Item]] = {}
        for domain, group in patterns.items() if isinstance(patterns, dict) else [("", patterns)]:
            written = [group] if isinstance(group, str) else group or [""]
            matches, count = [match for pattern in written for match in self._matches(pattern)], 0
            for path, matched in matches:
                if path in taken:
                    raise SettingError("files", f"names {path.name} twice. Name each file once.")
                taken.add(path)
                if path.parent not in by_folder:
                    items = self._items(files_under(path.parent, 0))
                    by_folder[path.parent] = {item.path: item for item in items}
                if item := by_folder[path.parent].get(str(path)):
                    count += 1
                    # Under a domain's name, even a file that is only named `train` is a split.
                    whole = f"domain/{_stem(path.relative_to(self.folder).as_posix())}"
                    item = self._named(item, whole if domain else matched)
                    yield replace(item, domain=domain or item.domain)
            if domain and not count:
                advice = formats.how_to_read(matches[0][0])
                raise SettingError("files", f"gives {domain} nothing that is read. {advice}")

    def _matches(self, written: str) -> list[tuple[Path, str]]:
        """Return the files that match a pattern, each with the part that the `*` stands for."""
        pattern = Path(written).as_posix()
        if Path(pattern).is_absolute() or pattern == "." or "**" in pattern:
            problem = f"has {written!r}. Give a pattern within path, with one * for each level."
            raise SettingError("files", problem)
        fixed, matches = re.split(r"[*?[\]]", pattern), []
        for path in sorted(self.folder.glob(pattern)):
            name = path.relative_to(self.folder).as_posix()
            if not path.is_dir() and not any(map(is_hidden, name.split("/"))):
                end = len(name) - len(fixed[-1]) if fixed[-1] else len(_stem(name))
                matches.append((path, name[len(fixed[0]) : end] or _stem(name)))
        if not matches:
            present = listed([entry.name for entry in entries(self.folder)])
            problem = f"has {written}, which matches no file. The folder holds {present}."
            raise SettingError("files", problem)
        return matches

    def _advice(self, index: Index, paths: list[str]) -> str:
        """Say what to do if the files make fewer than two domains."""
        if len(index.items) > 1:
            first, second = map(index.name, index.items[:2])
            return f"If {first} and {second} are two domains, set splits: none."
        unread = (
            p for p in map(Path, paths) if not (_NOTES.fullmatch(p.name) or self._is_readable(p))
        )
        advice = next(map(formats.how_to_read, unread), "")
        return f"{self.folder} needs a file for each, ending in {', '.join(self.endings)}. {advice}"

    def _reason(self, path: str) -> str:
        if not self._is_readable(Path(path)):
            return by_ending(path)
        return "of labels without features" if Path(path).parent == self.folder else "in folders"

    def _lost_domains(self, index: Index, unused: list[str]) -> list[str]:
        """Warn of files that were not read, and that could hold a domain or its labels."""
        domains = index.by_domain()
        suspects = [
            path
            for path in map(Path, unused)
            if not _NOTES.fullmatch(path.name)
            and _stem(path.name) not in domains
            and (path.parent == self.folder or formats.ending(path) in formats.TELLING)
        ]
        if not suspects:
            return []
        if not formats.format_of(suspects[0], self.endings):
            advice = formats.how_to_read(suspects[0])
        elif _is_npy(suspects[0]):
            advice = "Name a pair as in NAME_features.npy and NAME_labels.npy."
        else:
            advice = "List each domain's files under files."
        return [
            f"data: left out {listed(list(map(index.name, suspects)))}, so a domain may be lost. "
            f"{advice} To end this warning, name the files to read under files."
        ]


def pairs_of_domains(name: str) -> list[tuple[str, str]]:
    """Return each way to read a name such as `amazon_dslr` as two names."""
    return [(name[: mark.start()], name[mark.end() :]) for mark in re.finditer("[-_]", name)]


def _is_npy(path: str | Path) -> bool:
    return str(path).lower().endswith(".npy")


def _stem(name: str) -> str:
    """Return a path without its ending. The `.train` of `amazon.train` is a split, and stays."""
    path = Path(name)
    path = path.with_suffix("") if formats.is_compressed(path) else path
    return (path if split_named(path.suffix[1:]) else path.with_suffix("")).as_posix()


def _refuse_pairs_of_domains(index: Index) -> None:
    """Stop at names such as `amazon_dslr`: dslr's rows, from a network fine-tuned on amazon."""
    named = {pair: item for item in index.items for pair in pairs_of_domains(item.domain)}
    domains = {domain for _, domain in named}
    first: dict[str, str] = {}
    for other, domain in sorted(pair for pair in named if pair[0] in domains):
        if (source := first.setdefault(domain, other)) != other:
            one = named[source, domain]
            pattern = index.name(one).replace(one.domain, one.domain.removesuffix(domain) + "*")
            raise SettingError(
                "files",
                f"is needed, since {index.name(one)} and {index.name(named[other, domain])} look "
                f"like the same domain, {domain}, with features from networks trained on different "
                f'sources. For the source {source}, set files: "{pattern}" and sources: '
                f'[{source}]. If each file is a domain of its own, set files: "*".',
            )


def _refuse_repeats(index: Index) -> None:
    """Check that the names give each split of each domain one file, or the shards of one."""
    for domain, items in index.by_domain().items():
        distinct = {_SHARD.sub("", index.name(item)): item for item in items}
        for one, other in permutations(distinct.values(), 2):
            if one.split in (other.split, NO_SPLIT):
                remedy = (
                    "Keep one" if one.split == other.split else "Set splits: none for two domains"
                )
                names = index.name(one), index.name(other)
                raise SettingError(
                    "path",
                    f"holds both {' and '.join(names)}. {remedy}, or list each domain's files, as "
                    f"in files: {{{domain}: [{', '.join(names)}], ...}}.",
                )
