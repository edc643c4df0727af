"""Finds the rows that belong together: equal ones, and those of one group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from study.core.data import Array
from study.datasets.audit.columns import as_columns
from study.datasets.domain import Domain, Files
from study.datasets.scaling import row_blocks

_FIRST_COLUMNS, _SAMPLE_VALUES = 16, 2_000_000
_CHANCE = 30
"""Equal rows are natural unless they are this many times more common than independent columns
would make them. Real columns are correlated, which makes them more common too."""


def with_ties(
    files: Files, by_domain: bool, contents: Mapping[str, Array] | None, widths: Sequence[int]
) -> Files:
    """Return the domains with their `copies`, `groups` and `is_linked`.

    Args:
        by_domain: Whether each domain names its groups separately.
        contents: For rows that stand for something else, as images do, a hash of each.
        widths: For a table, the number of features that each column gives.
    """
    domains = list(files.values())
    owners = np.repeat(np.arange(len(domains)), [len(domain.y) for domain in domains])
    copies = (
        _numbered([contents[name] for name in files])
        if contents
        else _equal_rows(domains, owners, widths)
    )
    groups = None
    if len(named := [d.groups.astype(str) for d in domains if d.groups is not None]) == len(files):
        groups = _numbered(named) * len(domains) + (owners if by_domain else 0)
    is_copied, is_linked = np.bincount(copies)[copies] > 1, _is_shared(copies, owners)
    is_linked |= False if groups is None else _is_shared(groups, owners)
    ends, changed = np.cumsum([len(domain.y) for domain in domains]), {}
    for (name, domain), end in zip(files.items(), ends, strict=True):
        own = slice(end - len(domain.y), end)
        if groups is not None or is_copied[own].any():
            changed[name] = replace(
                domain,
                copies=copies[own] if is_copied[own].any() else None,
                groups=None if groups is None else groups[own],
                is_linked=bool(is_linked[own].any()),
            )
    return changed


def _numbered(parts: list[Array]) -> Array:
    return np.unique(np.concatenate(parts), return_inverse=True)[1]


def _is_shared(numbers: Array, owners: Array) -> Array:
    """Return a mask of the rows whose number occurs in more than one domain."""
    _, first, positions = np.unique(numbers, return_index=True, return_inverse=True)
    return np.asarray(np.bincount(positions, owners != owners[first][positions])[positions] > 0)


def _equal_rows(domains: list[Domain], owners: Array, widths: Sequence[int]) -> Array:
    """Number the rows so that equal ones have one number, unless that is natural for the data."""
    tables = [domain.x.reshape(len(domain.x), -1) for domain in domains]
    # Few rows agree even in a few columns, and only those are read whole.
    some = np.unique(np.linspace(0, tables[0].shape[1] - 1, _FIRST_COLUMNS).astype(int))
    hashes = np.concatenate([_hashes(block[:, some]) for x in tables for block in row_blocks(x)])
    numbers = _numbered([hashes])
    suspects, start = np.bincount(numbers)[numbers] > 1, 0
    for block in (block for x in tables for block in row_blocks(x)):
        own = np.flatnonzero(suspects[start : start + len(block)])
        hashes[start + own] = _hashes(block[own])
        start += len(block)
    _, first, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    if repeated := 1 - len(first) / len(numbers):
        chance = _chance_of_a_copy(tables, first, widths)
        if _CHANCE * chance >= repeated and not _is_copied(numbers, owners, chance / len(first)):
            return np.arange(len(numbers))
    return numbers


def _is_copied(numbers: Array, owners: Array, chance: float) -> bool:
    """Whether a domain shares far more rows with the others than rows agree within domains.

    Args:
        chance: The least probability that two rows are equal.
    """
    sizes = np.bincount(owners).astype(float)
    _, alike = np.unique(numbers * len(sizes) + owners, return_counts=True)
    chance = max(chance, (alike * (alike - 1.0)).sum() / max(1, (sizes * (sizes - 1)).sum()))
    expected = sizes * (len(owners) - sizes) * chance
    return bool((np.bincount(owners, _is_shared(numbers, owners)) > 3 * expected + 5).any())


def _hashes(x: Array) -> Array:
    bits = np.where(np.isnan(x := x.astype(np.float32)), np.float32("nan"), x + 0).view(np.uint32)
    factors = (
        np.random.default_rng(0).integers(2**63, size=(2, x.shape[1]), dtype=np.uint64) * 2 + 1
    )
    mixed = bits * factors[0]
    return np.asarray((mixed ^ (mixed >> np.uint64(32))) @ factors[1])


def _chance_of_a_copy(tables: list[Array], distinct: Array, widths: Sequence[int]) -> float:
    """The number of copies that a row would have by chance, if the columns were independent."""
    sample = np.sort(distinct[: max(50, _SAMPLE_VALUES // tables[0].shape[1])])
    starts = np.cumsum([0, *map(len, tables)])
    parts = np.split(sample, np.searchsorted(sample, starts[1:-1]))
    x = np.concatenate(
        [t[own - start] for t, own, start in zip(tables, parts, starts, strict=False)]
    )
    chance, seen = float(len(distinct)), set()
    for i, column in enumerate((as_columns(x, widths) if widths else x).T):
        values, firsts, positions, counts = np.unique(column, True, True, True)
        # A binary column that repeats another, or negates it, adds nothing.
        division = firsts[positions].tobytes() if len(values) == 2 else i
        if len(values) > 1 and division not in seen:
            seen.add(division)
            # Measured values agree only as often as they are seen to. Whole numbers always may.
            same = len(x) if (values % 1 > 0).any() else 0
            chance *= (int((counts**2).sum()) - same) / (len(x) ** 2 - same)
        if len(seen) > 1 and chance < 1e-12:
            break
    return 1.0 if len(seen) <= 1 else chance
