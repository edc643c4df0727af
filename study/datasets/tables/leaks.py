"""Finds columns that count rows or give the label away. It only warns, and changes no data."""

from collections.abc import Sequence

import numpy as np

from study.core.data import Array
from study.core.words import listed
from study.datasets.domain import Domain, Files

_MIN_ROWS = 8
"""Fewer rows than this can look like a count, or like the labels, by chance."""
_SAMPLE_ROWS, _SAMPLE_VALUES = 5000, 1_000_000
_MOST_CANDIDATES = 20


def leak_cautions(domains: Files, columns: Sequence[str], remedy: str) -> list[str]:
    """Return warnings about the columns of `domains`, in which a category is one number."""
    counting = _counting_columns(list(domains.values()))
    giving = [i for i in _label_columns(list(domains.values())) if i not in counting]
    problems = {
        "counts the rows. If they are sorted by class, that gives the label away": counting,
        "alone gives the label": giving,
    }
    return [
        f"data: the column {listed([columns[i] for i in found])} {problem}. {remedy}"
        for problem, found in problems.items()
        if found
    ]


def _counting_columns(domains: list[Domain]) -> list[int]:
    """Return the columns that number the rows of one domain, or of all domains together."""
    largest = max((domain.x for domain in domains), key=len)
    whole = np.flatnonzero((largest[:32] % 1 == 0).all(axis=0))
    head = np.sort(largest[: min(1000, _SAMPLE_VALUES // (len(whole) + 1) + 32), whole], axis=0)
    # A count starts again in each split, so it may repeat a few times.
    distinct = 1 + (np.diff(head, axis=0) != 0).sum(axis=0)
    likely = [i for i in np.argsort(-distinct, kind="stable") if distinct[i] >= len(head) / 4]
    found = []
    for column in whole[likely[:_MOST_CANDIDATES]].tolist():
        parts = [domain.x[:, column] for domain in domains]
        if any(map(_is_count, [*parts, np.concatenate(parts)])):
            found.append(column)
    return sorted(found)


def _is_count(values: Array) -> bool:
    if len(values) < _MIN_ROWS or not (values % 1 == 0).all():
        return False
    steps = np.diff(values)
    is_shuffled_count = (np.diff(np.sort(values)) == 1).all()
    return bool(is_shuffled_count or (steps > 0).all() or (steps == 1).mean() >= 0.95)


def _label_columns(domains: list[Domain]) -> list[int]:
    """Return the columns from which the label can be told, in a sample of the labelled rows."""
    domains = [domain for domain in domains if domain.y.ndim == 1 and domain.known.any()]
    if not domains:
        return []
    owners = np.repeat(np.arange(len(domains)), [domain.known.sum() for domain in domains])
    rows = np.concatenate([np.flatnonzero(domain.known) for domain in domains])
    labels = np.concatenate([domain.y[domain.known] for domain in domains])
    # The shuffle also keeps rows that are sorted by class from looking separated when they tie.
    sample = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS]
    _, y, counts = np.unique(labels[sample], return_inverse=True, return_counts=True)
    if len(y) - counts.max() < _MIN_ROWS or len(y) < 3 * len(counts):
        return []

    def telling(chosen: Array, columns: Array) -> Array:
        x = np.empty((len(chosen), len(columns)), np.float32)
        for i, domain in enumerate(domains):
            is_own = owners[sample[chosen]] == i
            x[is_own] = domain.x[np.ix_(rows[sample[chosen][is_own]], columns)]
        return columns[_tells_label(x, y[chosen])]

    # Few columns can tell even a few classes apart, so that is tried first.
    first = [np.flatnonzero(y == label)[:24] for label in np.argsort(-counts)[:4]]
    candidates = telling(np.sort(np.concatenate(first)), np.arange(domains[0].x.shape[1]))
    return list(telling(np.arange(len(y)), candidates[: _SAMPLE_VALUES // len(y)]).tolist())


def _tells_label(x: Array, y: Array) -> Array:
    """Return a mask of the columns in which each class has its own interval, or its own values."""
    order = np.argsort(x, axis=0, kind="stable")
    ties = np.diff(np.take_along_axis(x, order, axis=0), axis=0) == 0
    changes = np.diff(y[order], axis=0) != 0
    _, counts = np.unique(y, return_counts=True)
    allowed = 0.04 * (len(y) - counts.max())
    has_intervals = changes.sum(axis=0) - (len(counts) - 1) <= allowed
    has_values = (ties.mean(axis=0) >= 0.6) & ((changes & ties).sum(axis=0) <= allowed)
    return np.asarray(has_intervals | has_values)
