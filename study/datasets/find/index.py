"""The index of a data set: a file, a domain, a split and a label for each item."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from study.core.errors import SettingError
from study.core.words import counted, listed
from study.datasets.domain import LeftOut
from study.datasets.find.splits import FULL, NO_SPLIT, Splits, splits_to_read

MAX_IMAGES = 1_000_000
_HIDDEN = re.compile(r"(\.(?!\.$)|~\$|__MACOSX|__pycache__|@\w{3}).*|Thumbs\.db|desktop\.ini")


@dataclass(frozen=True, slots=True)
class Item:
    """One image, or one file of rows.

    Attributes:
        label: An image's class as it is written, or "" if it has none.
        group: An image's group, such as its patient.
        line: The `file:line` of the list or table that names it, or "" if it was found in a folder.
        name: What messages and predictions call it, if not by its path from the root.
        beside: The other .npy files that describe its rows, each after its role, such as `labels`.
    """

    path: str
    domain: str
    split: str = NO_SPLIT
    label: str = ""
    group: str = ""
    line: str = ""
    name: str = ""
    beside: tuple[tuple[str, str], ...] = ()


@dataclass
class Index:
    """The items to read, with what the user should know about the files that are not used."""

    root: Path
    items: list[Item] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def name(self, file: Item | str | Path) -> str:
        """Return what a file is called in messages and predictions."""
        if isinstance(file, Item):
            return file.name or self.name(file.path)
        return str(file).removeprefix(f"{self.root}{os.sep}")

    def by_domain(self) -> dict[str, list[Item]]:
        """Return the items of each domain, with the domains in the order of their names."""
        domains = defaultdict(list)
        for item in self.items:
            domains[item.domain].append(item)
        return dict(sorted(domains.items(), key=lambda pair: pair[0].casefold()))

    def leave_out(self, is_unwanted: Callable[[Item], bool], reason: str) -> None:
        """Remove some items, and report the files that are then not read at all."""
        unwanted = [item for item in self.items if is_unwanted(item)]
        if unwanted:
            self.items = [item for item in self.items if not is_unwanted(item)]
            read = {item.path for item in self.items}
            self._report((i.domain, reason, self.name(i)) for i in unwanted if i.path not in read)

    def keep_splits(self, wanted: Splits) -> None:
        """Keep the splits that the setting `splits` asks for."""
        domains = self.by_domain()
        chosen = splits_to_read({d: {i.split for i in domains[d]} for d in domains}, wanted)
        why = "that are not read" if wanted else f"for which {FULL} stands"
        self.leave_out(lambda item: item.split not in chosen[item.domain], f"of splits {why}")
        for name, items in domains.items():
            full = len({item.path for item in items if item.split == FULL})
            others = len({item.path for item in items if item.split != FULL})
            if wanted is None and 1 < full < others:
                self.cautions.append(
                    f"data: only the split {FULL} of {name} is read. It has "
                    f"{counted(full, 'file')}, but the others have {others:,}. To read those, name "
                    "them in splits."
                )

    def account_for(self, paths: Iterable[str], reason: Callable[[str], str]) -> list[str]:
        """Report those of these files that are neither read nor reported yet, and return them.

        Each is counted under a domain, if that alone has items in the nearest folder that has any.
        """
        known = {self.name(p) for i in self.items for p in (i.path, *dict(i.beside).values())}
        known.update(name for group in self.left_out for name in group.names)
        owners = defaultdict(set)
        for folder, domain in {(i.path.rpartition(os.sep)[0], i.domain) for i in self.items}:
            for above in (Path(folder), *Path(folder).parents):
                owners[above].add(domain)

        def owner(path: str) -> str:
            domains = next((owners[f] for f in Path(path).parents if f in owners), set())
            return min(domains) if len(domains) == 1 else ""

        unused = [path for path in paths if self.name(path) not in known]
        self._report((owner(path), reason(path), self.name(path)) for path in unused)
        return unused

    def check_domains(self, key: str, remedy: str) -> None:
        """Raise an error about the setting `key` unless there are two domains or more."""
        if len(domains := list(self.by_domain())) < 2:
            found = f"only the domain {listed(domains)}" if domains else "no domain"
            raise SettingError(key, f"gives {found}, and two or more are needed. {remedy}".strip())

    def _report(self, files: Iterable[tuple[str, str, str]]) -> None:
        names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for domain, reason, name in files:
            names[domain, reason][name] = None
        self.left_out += [LeftOut(*why, list(own)) for why, own in names.items()]


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one of those that operating systems and editors add."""
    return bool(_HIDDEN.fullmatch(name))


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Return a folder's files and folders by name, without the hidden ones."""
    with os.scandir(folder) as found:
        visible = [entry for entry in found if not is_hidden(entry.name)]
    return sorted(visible, key=lambda entry: (entry.name.casefold(), entry.name))


def files_under(folder: str | Path, depth: int = 1000) -> Iterator[str]:
    """Yield the files in a folder by name, and those up to `depth` folders below it."""
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry.path
        elif depth:
            yield from files_under(entry.path, depth - 1)


def by_ending(path: str) -> str:
    """The reason why a file of another format is left out."""
    return f"ending in {suffix}" if (suffix := Path(path).suffix.lower()) else "without an ending"


def check_count(key: str, count: int) -> None:
    """Raise an error about the setting `key` if there are more than `MAX_IMAGES` images."""
    if count > MAX_IMAGES:
        raise SettingError(key, f"holds over {MAX_IMAGES:,} images, which is the limit. Use fewer.")
