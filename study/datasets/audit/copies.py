"""Finds the rows that belong together: equal ones, and those of one group."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from study.core.data import Array
from study.datasets.domain import Domain, Files
from study.datasets.scaling import row_blocks

_FIRST_COLUMNS, _SAMPLE_VALUES = 16, 2_000_000
_CHANCE = 30
"""Equal rows are natural unless they are this many times more common than independent columns
would make them. Real columns are correlated, which makes them more common too."""


def with_ties(files: Files, by_domain: bool, contents: Mapping[str, Array] | None) -> Files:
    """Return the domains with their `copies`, `groups` and `is_linked`.

    Args:
        by_domain: Whether each domain names its groups separately.
        contents: For rows that stand for something else, as images do, a hash of each.
    """
    domains = list(files.values())
    owners = np.repeat(np.arange(len(domains)), [len(domain.y) for domain in domains])
    copies = _numbered([contents[name] for name in files]) if contents else _equal_rows(domains)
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


def _equal_rows(domains: list[Domain]) -> Array:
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
    repeated = 1 - len(first) / len(numbers)
    if repeated and _CHANCE * _chance_of_a_copy(tables, first) >= repeated:
        return np.arange(len(numbers))
    return numbers


def _hashes(x: Array) -> Array:
    bits = np.where(np.isnan(x := x.astype(np.float32)), np.float32("nan"), x + 0).view(np.uint32)
    factors = (
        np.random.default_rng(0).integers(2**63, size=(2, x.shape[1]), dtype=np.uint64) * 2 + 1
    )
    mixed = bits * factors[0]
    return np.asarray((mixed ^ (mixed >> np.uint64(32))) @ factors[1])


def _chance_of_a_copy(tables: list[Array], distinct: Array) -> float:
    """The number of copies that a row would have by chance, if the columns were independent."""
    sample = np.sort(distinct[: max(50, _SAMPLE_VALUES // tables[0].shape[1])])
    starts = np.cumsum([0, *map(len, tables)])
    parts = np.split(sample, np.searchsorted(sample, starts[1:-1]))
    x = np.concatenate(
        [t[own - start] for t, own, start in zip(tables, parts, starts, strict=False)]
    )
    chance, varying = float(len(distinct)), 0
    for column in x.T:
        values, counts = np.unique(column, return_counts=True)
        # Measured values agree only as often as they are seen to. Whole numbers always may.
        same = 0 if not (values % 1 > 0).any() else len(x)
        agreeing = (int((counts**2).sum()) - same) / max(1, len(x) ** 2 - same)
        chance, varying = chance * (agreeing if len(values) > 1 else 1), varying + (len(values) > 1)
        if varying > 1 and chance < 1e-12:
            break
    return 1.0 if varying <= 1 else chance
