"""Divides the rows of the domains into those for training, for selection and for the score."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from study.core.data import Array
from study.core.draws import even_shares
from study.core.errors import SettingError, suggest
from study.core.seeds import generator
from study.core.words import counted, listed
from study.datasets.domain import Domain
from study.datasets.protocol import Protocol
from study.datasets.ties import draw_sides, exchanged, units_of

_MIN_ROWS = 3
_NO_ROWS = np.arange(0)


@dataclass(frozen=True)
class Part:
    """One domain as a method sees it.

    Attributes:
        origin: The domain that its rows are from. The arrays are positions in that.
        ties: A hash of the rows that were kept together or left out, or "" if there are none.
    """

    name: str
    origin: str
    train: Array
    validation: Array = field(default_factory=_NO_ROWS.copy)
    test: Array = field(default_factory=_NO_ROWS.copy)
    ties: str = ""


class Division(NamedTuple):
    """The rows of one run. `revealed` are target rows whose labels selection may read."""

    sources: list[Part]
    target: Part | None
    revealed: Array

    @property
    def parts(self) -> list[Part]:
        """The sources, and then any target."""
        return [*self.sources, self.target] if self.target else self.sources


class Divider:
    """Divides the domains in use, of which any target is the last. It reads no feature.

    Attributes:
        hidden: For the domains that have any, a mask of the rows that `target_holdout` hides.
        overlap: Likewise the rows that are equal to scored ones, or in a group with them. They are
            left out, unless the protocol keeps copies.
        overlaps_with: For each of those domains, the one whose rows are scored.
        same_groups: The same for domains that have no other groups, and so keep theirs.
    """

    def __init__(self, protocol: Protocol, domains: Mapping[str, Domain], has_target: bool) -> None:
        self._protocol, self._domains, names = protocol, domains, list(domains)
        self.target = names.pop() if has_target else None
        self.sources = names if protocol.train_on == "sources" else []
        self.hidden: dict[str, Array] = {}
        self.overlap: dict[str, Array] = {}
        self.overlaps_with: dict[str, str] = {}
        self.same_groups: dict[str, str] = {}
        self._target_ties = ""
        self._last: tuple[int, Division] | None = None
        if self.target is None:
            self._refuse_without_target()
            return
        if isinstance(split := protocol.target_holdout, str):
            self._hide_split(split, self.target)
        elif split:
            self._hide_share(split, self.target)
        # To leave one out scores each source on the others, so those must not overlap either.
        linked = [name for name in self.sources if domains[name].is_linked]
        for i, name in enumerate(linked):
            for other in (self.target, *(linked[:i] if protocol.leave_one_out else ())):
                if domains[other].is_linked:
                    self._find_overlap(name, other, _ties(domains[other]))

    def unseen(self, name: str) -> Array | None:
        """Return a mask of a domain's rows that training never sees, or None if it sees all."""
        hidden = self.hidden.get(name)
        if name not in self.overlap or self._protocol.keeps_copies:
            return hidden
        return self.overlap[name] if hidden is None else hidden | self.overlap[name]

    def divide(self, seed: int) -> Division:
        """Return the rows of one run. Their numbers are the same for every seed."""
        if self._last is None or self._last[0] != seed:
            self._last = seed, self._divide(seed)
        return self._last[1]

    def _divide(self, seed: int) -> Division:
        protocol, name = self._protocol, self.target
        if name is None:
            return Division(self._thinned(self._held_out(self.sources, seed, True)), None, _NO_ROWS)
        target, unseen = self._domains[name], self.unseen(name)
        seen = np.arange(len(target.y)) if unseen is None else np.flatnonzero(~unseen)
        scored = (
            np.flatnonzero(self.hidden.get(name, _NO_ROWS)) if protocol.target_holdout else seen
        )
        self._check_sizes(name, len(seen), len(scored))
        ties = self._target_ties + self._left_out(name)
        if protocol.train_on == "target":
            (own,) = self._held_out([name], seed, is_scored=False)
            labelled = Part(f"{name} (labelled)", name, own.train, own.validation, ties=own.ties)
            return Division([labelled], Part(name, name, seen, test=scored, ties=ties), _NO_ROWS)

        sources, revealed = self._thinned(self._held_out(self.sources, seed, False)), _NO_ROWS
        if protocol.leave_one_out and len(sources) < 2:
            raise SettingError("leave_one_out", "needs two or more sources.")
        if protocol.target_labels:
            pool = seen if len(seen) else scored
            revealed = spent = self._revealed(name, pool, generator(seed, "target labels"))
            if pool is scored and (units := self._units({name: pool})):
                spent, ties = self._spent_groups(name, pool, units[0], seed), ties + _hash(units)
                revealed = self._revealed(name, spent, generator(seed, "target labels"))
            scored = np.setdiff1d(scored, spent)
            if not target.known[scored].any():
                raise SettingError("target_labels", f"leaves no row of {name} to score. Lower it.")
        if protocol.target_labels and protocol.target_labels_for == "training":
            sources, revealed = [*sources, Part(f"{name} (labelled)", name, revealed)], _NO_ROWS
        return Division(sources, Part(name, name, seen, test=scored, ties=ties), revealed)

    def _hide_split(self, split: str, target: str) -> None:
        domain = self._domains[target]
        if split not in domain.split_names:
            own = sorted(domain.split_names)
            hint = suggest(split, own) if own else "It has none. Give a fraction, as in 0.3."
            problem = f"is {split}, which is not a split of {target}. {hint}"
            raise SettingError("target_holdout", problem)
        for name, own_rows in self._domains.items():
            if split in own_rows.split_names:
                self.hidden[name] = np.asarray(own_rows.splits == split)
        copies, groups = (None if t is None else t[self.hidden[target]] for t in _ties(domain))
        self._find_overlap(target, target, (copies, groups))

    def _hide_share(self, share: float, target: str) -> None:
        rows = len(self._domains[target].y)
        random, count = generator(self._protocol.split_seed, "target holdout"), round(share * rows)
        if 0 < count < rows and (units := self._units({target: np.arange(rows)})):
            self.hidden[target] = draw_sides(units, [[count]], random)[units[0]] == 1
            self._target_ties = _hash(units)
        else:
            self.hidden[target] = random.permutation(rows) < count

    def _find_overlap(self, name: str, other: str, scored: tuple[Array | None, ...]) -> None:
        domain = self._domains[name]
        nothing = np.zeros(len(domain.y), bool)
        is_seen = ~self.hidden.get(name, nothing) & ~self.overlap.get(name, nothing)
        is_copy, is_grouped = (
            nothing if own is None or theirs is None else is_seen & np.isin(own, theirs)
            for own, theirs in zip(_ties(domain), scored, strict=True)
        )
        if domain.groups is not None and is_grouped.any():
            if len(np.unique(domain.groups[is_seen & ~is_grouped])) < 2:
                self.same_groups.setdefault(name, other)
            else:
                is_copy = is_copy | is_grouped
        if is_copy.any():
            self.overlap[name] = is_copy | self.overlap.get(name, nothing)
            self.overlaps_with.setdefault(name, other)

    def _left_out(self, name: str) -> str:
        is_dropped = name in self.overlap and not self._protocol.keeps_copies
        return _hash([self.overlap[name]]) if is_dropped else ""

    def _units(self, rows: Mapping[str, Array]) -> list[Array]:
        """Number these rows of some domains by what they are tied to. It is empty if none are."""
        ties = []
        for name, own in rows.items():
            copies, groups = _ties(self._domains[name])
            copies = None if self._protocol.keeps_copies else copies
            ties.append([None if numbers is None else numbers[own] for numbers in (copies, groups)])
        if all(numbers is None for own_ties in ties for numbers in own_ties):
            return []
        units = units_of(ties, sizes := list(map(len, rows.values())))
        return units if max(own.max() for own in units) + 1 < sum(sizes) else []

    def _held_out(self, names: list[str], seed: int, is_scored: bool) -> list[Part]:
        """Hold out rows of each domain. Domains that are tied to each other are drawn together."""
        linked = [name for name in names if self._domains[name].is_linked]
        parts, rows = {}, {name: self._usable(name, is_scored) for name in linked}
        if len(linked) > 1 and (units := self._units(rows)):
            domains = np.bincount(np.concatenate(list(map(np.unique, units))))
            tied = [name for name, own in zip(linked, units, strict=True) if domains[own].max() > 1]
            parts = self._draw({name: rows[name] for name in tied}, seed, is_scored)
        protocol = self._protocol
        settings = (protocol.holdout, protocol.target_holdout, protocol.keeps_copies, is_scored)

        def alone(name: str) -> Part:
            return self._draw({name: self._usable(name, is_scored)}, seed, is_scored)[name]

        for name in (name for name in names if name not in parts):
            if name == self.target or name in self.overlap:
                parts[name] = alone(name)
            else:
                key = (name, seed, settings)
                parts[name] = self._domains[name].once("held out", key, partial(alone, name))
        return [parts[name] for name in names]

    def _thinned(self, parts: list[Part]) -> list[Part]:
        """Keep `source_rows` of the training and validation rows, which are in random order."""
        if (total := self._protocol.source_rows) is None:
            return parts
        sizes = [len(part.train) + len(part.validation) for part in parts]
        if not _MIN_ROWS * len(parts) <= total <= sum(sizes):
            names = listed([part.name for part in parts])
            limits = f"from {_MIN_ROWS * len(parts):,} to {sum(sizes):,} with the sources {names}"
            raise SettingError("source_rows", f"is {total:,}, but must be {limits}.")
        held_out = max(len(parts), round(self._protocol.holdout * total))
        held_out = max(held_out, total - sum(len(part.train) for part in parts))
        validation = even_shares(held_out, [len(part.validation) for part in parts])
        train = even_shares(total - sum(validation), [len(part.train) for part in parts])
        return [
            replace(part, train=part.train[:trained], validation=part.validation[:checked])
            for part, trained, checked in zip(parts, train, validation, strict=True)
        ]

    def _usable(self, name: str, is_scored: bool) -> Array:
        domain, unseen = self._domains[name], self.unseen(name)
        usable = domain.known | (is_scored and not domain.labelled)
        rows = np.flatnonzero(usable if unseen is None else usable & ~unseen)
        if len(rows) < _MIN_ROWS and self._left_out(name):
            raise SettingError(
                "duplicates",
                f"is needed, since {self.overlap[name].sum():,} of the {len(usable):,} rows of "
                f"{name} are also in {self.overlaps_with[name]}, and too few others are left. "
                f"Leave {name} out of the sources, or set it to keep for a published protocol.",
            )
        if len(rows) < _MIN_ROWS:
            key = "train_on" if name == self.target else "sources"
            raise SettingError(key, f"uses {name}, which has under {_MIN_ROWS} rows with labels.")
        return rows

    def _draw(self, rows: Mapping[str, Array], seed: int, is_scored: bool) -> dict[str, Part]:
        """Divide these rows into training, validation and, if they are scored, test rows."""
        counts = [max(1, round(self._protocol.holdout * len(own))) for own in rows.values()]
        if units := self._units(rows):
            sides = draw_sides(units, [[n] * (1 + is_scored) for n in counts], generator(0, "ties"))
            owners = np.repeat(np.arange(len(units)), list(map(len, units)))
            purpose = f"ties {min(rows).casefold()}"
            sides = exchanged(sides, np.concatenate(units), owners, generator(seed, purpose))
        parts = {}
        for i, (name, own) in enumerate(rows.items()):
            order = generator(seed, f"holdout {name.casefold()}").permutation(len(own))
            side = sides[units[i][order]] if units else np.arange(len(own)) // counts[i] + 1
            side[side > 1 + is_scored] = 0
            train, validation, test = (own[order[side == number]] for number in range(3))
            if not len(train):
                remedy = "It has too few groups, or different rows." if units else "Lower it."
                raise SettingError("holdout", f"leaves no row of {name} for training. {remedy}")
            ties = self._left_out(name) + (_hash(units[i : i + 1]) if units else "")
            parts[name] = Part(name, name, train, validation, test, ties)
        return parts

    def _revealed(self, name: str, rows: Array, random: np.random.Generator) -> Array:
        """Draw from `rows` those to reveal, of each class that training has."""
        target, wanted = self._domains[name], self._protocol.target_labels
        rows = random.permutation(rows[target.known[rows]])
        groups = {"": rows}
        if target.y.ndim == 1:
            known = set().union(*(self.classes(source) for source in self.sources))
            shared = sorted(known.intersection(target.y[rows].tolist()))
            groups = {f" of the class {c}": rows[target.y[rows] == c] for c in shared}
        for which, group in (groups or {"": _NO_ROWS}).items():
            if len(group) < wanted:
                found = f"{name} has {counted(len(group), 'labelled row')}{which} to reveal"
                raise SettingError("target_labels", f"is {wanted}, but {found}. Lower it.")
        return np.sort(np.concatenate([group[:wanted] for group in groups.values()]))

    def _spent_groups(self, name: str, rows: Array, units: Array, seed: int) -> Array:
        """Return the rows of the groups from which this seed reveals. None of them is scored."""
        target = self._domains[name]
        is_spent = np.zeros(units.max() + 1, int)
        is_spent[units[np.isin(rows, self._revealed(name, rows, generator(0, "ties")))]] = 1
        labels = target.y[rows] if target.y.ndim == 1 else target.known[rows]
        kinds = np.unique(labels, return_inverse=True)[1]
        return rows[exchanged(is_spent, units, kinds, generator(seed, "ties"))[units] == 1]

    def classes(self, name: str) -> Iterable[Any]:
        """Return the labels of a domain's rows that are neither hidden nor left out."""
        domain = self._domains[name]
        if (unseen := self.unseen(name)) is None:
            return domain.counts
        return set(domain.y[domain.known & ~unseen].tolist())

    def _check_sizes(self, name: str, seen: int, scored: int) -> None:
        holdout = self._protocol.target_holdout
        if not holdout and scored < _MIN_ROWS:
            raise SettingError("sources", f"uses {name}, which has under {_MIN_ROWS} rows.")
        if scored < _MIN_ROWS or (seen < _MIN_ROWS and holdout != 1):
            raise SettingError(
                "target_holdout",
                f"leaves {counted(seen, 'row')} of {name} for training and {scored:,} for the "
                f"score. Each needs {_MIN_ROWS} or more, unless it is 1.",
            )

    def _refuse_without_target(self) -> None:
        for key in ("train_on", "target_holdout", "target_labels"):
            if getattr(self._protocol, key) != Protocol.model_fields[key].default:
                raise SettingError(key, "needs a target domain, and this data has none.")


def _ties(domain: Domain) -> tuple[Array | None, Array | None]:
    return domain.copies, domain.groups


def _hash(arrays: Iterable[Array]) -> str:
    return hashlib.sha256(b"".join(a.astype(np.int64).tobytes() for a in arrays)).hexdigest()[:16]
