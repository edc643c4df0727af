"""Stops at a column that gives the label away. It reads all labels, and changes no data."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError
from study.core.words import listed
from study.datasets.domain import Domain, Files

ALL = "all"
"""Under `keep`, it stands for every column."""
_MIN_ROWS = 8
"""Fewer rows than this can look like a count, or like the labels, by chance."""
_SAMPLE_ROWS, _SAMPLE_VALUES = 5000, 1_000_000
_MOST_CANDIDATES, _RUN = 20, 20


def check_columns(
    files: Files, columns: Mapping[str, list[str] | None], kept: Collection[str]
) -> list[str]:
    """Raise an error at a column that leaks the label, and warn of one that only counts rows.

    Args:
        columns: The categories of each column of the features, or None for a numeric one.
    """
    if ALL in kept:
        return []
    widths = [1 if categories is None else len(categories) for categories in columns.values()]
    spans = {
        name: range(end - width, end)
        for name, width, end in zip(columns, widths, np.cumsum(widths).tolist(), strict=True)
        if name not in kept and width
    }
    domains = list(files.values())
    counting = _counting_columns(domains, {n: s[0] for n, s in spans.items() if not columns[n]})
    by_count = [name for name in counting if _is_sorted_by(domains, spans[name][0])]
    # With one column, to find the label in it is the task itself.
    giving = _label_columns(domains, spans) if len(columns) > 1 else []
    giving = [name for name in giving if name not in counting]
    for found, problem in (
        (by_count, "counts rows that are sorted by label"),
        (giving, "alone gives the label"),
    ):
        if found:
            names = ", ".join(found[:_MOST_CANDIDATES])
            raise SettingError(
                "ignore",
                f"or keep is needed, since {'each of the columns' if found[1:] else 'the column'} "
                f"{listed(found)} {problem}. Leave it out with ignore: [{names}]. If it says which "
                f"rows belong together, as a patient's number does, set group: {found[0]}. If it "
                f"is real data, set keep: [{ALL if found[5:] else names}].",
            )
    advice = "List it under ignore, or under keep if it is data."
    return [f"data: the column {listed(counting)} counts the rows. {advice}"] if counting else []


def as_columns(x: Array, widths: Sequence[int]) -> Array:
    """Return features with each column's category as one number again, or NaN for none."""
    sizes = [width for width in widths if width]
    numbers = np.concatenate([np.arange(1, size + 1, dtype=np.float32) for size in sizes])
    x = np.add.reduceat(x * numbers, np.flatnonzero(numbers == 1), axis=1)
    return np.where((x == 0) & (np.array(sizes) > 1), np.nan, x)


def _counting_columns(domains: list[Domain], positions: Mapping[str, int]) -> list[str]:
    """Return the columns that number the rows of one domain, or of all domains together."""
    names = {i: name for name, i in positions.items()}
    largest = max((domain.x for domain in domains), key=len)
    whole = np.intersect1d(np.flatnonzero(~(largest[:32] % 1 > 0).any(axis=0)), list(names))
    whole = whole.astype(int)
    head = np.sort(largest[: min(1000, _SAMPLE_VALUES // (len(whole) + 1) + 32), whole], axis=0)
    # A count starts again in each split, so it may repeat a few times.
    distinct = 1 + (np.diff(head, axis=0) != 0).sum(axis=0)
    likely = [
        i
        for i in np.argsort(-distinct, kind="stable")
        if distinct[i] >= len(head) / 4 or head[0, i] >= 2**24
    ]
    found = []
    for column in sorted(whole[likely[:_MOST_CANDIDATES]].tolist()):
        parts = [domain.x[:, column] for domain in domains]
        if any(map(_is_count, [*parts, np.concatenate(parts)])):
            found.append(names[column])
    return found


def _is_count(values: Array) -> bool:
    values = values[~np.isnan(values)]
    if len(values) < _MIN_ROWS or not (values % 1 == 0).all():
        return False
    values = values if values[0] < values[-1] else values[::-1]
    steps = np.diff(values)
    is_shuffled_count = (np.diff(np.sort(values)) == 1).all()
    # Single precision loses small steps between large numbers, such as times in seconds.
    rises = (steps >= 0).all() and (steps[values[1:] < 2**24] > 0).all() and steps.any()
    return bool(is_shuffled_count or rises or (steps == 1).mean() >= 0.95)


def _is_sorted_by(domains: list[Domain], column: int) -> bool:
    """Whether labels that follow each other along a count are far more alike than others."""
    seen = by_chance = 0.0
    for domain in domains:
        if domain.labelled >= 2:
            y = domain.y[domain.known][np.argsort(domain.x[domain.known, column], kind="stable")]
            if y.ndim == 2:
                seen += float((np.diff(y, axis=0) ** 2 / (y.var(axis=0) + 1e-30)).sum())
                by_chance += 2 * (len(y) - 1) * (y.var(axis=0) > 0).sum()
            else:
                seen += (y[1:] != y[:-1]).sum()
                by_chance += len(y) - sum(n * n for n in domain.counts.values()) / len(y)
    return by_chance >= _MIN_ROWS and seen <= by_chance / 3


def _label_columns(domains: list[Domain], spans: Mapping[str, range]) -> list[str]:
    """Return the columns from which a label can be told, in a sample of the labelled rows."""
    if not (domains := [domain for domain in domains if domain.labelled]) or not spans:
        return []
    owners = np.repeat(np.arange(len(domains)), [domain.labelled for domain in domains])
    rows = np.concatenate([np.flatnonzero(domain.known) for domain in domains])
    # A patient's rows are usually neighbours, so the sample is made of runs of rows. Its shuffle
    # keeps rows that are sorted by class from looking separated when they tie.
    random = np.random.default_rng(0)
    runs = random.permutation(len(rows) // _RUN + 1)[np.arange(len(rows)) // _RUN]
    sample = random.permutation(np.argsort(runs, kind="stable")[:_SAMPLE_ROWS])
    ties = [d.copies if d.groups is None else d.groups for d in domains]
    units = [
        np.full(d.labelled, -1) if t is None else t[d.known]
        for d, t in zip(domains, ties, strict=True)
    ]
    unit = np.concatenate(units)[sample]
    labels = np.concatenate([domain.y[domain.known] for domain in domains])[sample]

    def values(chosen: Array, names: Sequence[str]) -> Array:
        """These columns in some rows of the sample."""
        positions = np.array([i for name in names for i in spans[name]], int)
        x = np.empty((len(chosen), len(positions)), np.float32)
        for i in np.unique(owners[sample[chosen]]):
            is_own = owners[sample[chosen]] == i
            x[is_own] = domains[i].x[np.ix_(rows[sample[chosen][is_own]], positions)]
        return as_columns(x, [len(spans[name]) for name in names])

    found: dict[str, None] = {}
    for task in labels.reshape(len(labels), -1).T[:_MOST_CANDIDATES]:
        _, y, counts = np.unique(task, return_inverse=True, return_counts=True)
        are_classes = len(y) >= 3 * len(counts) and (labels.ndim == 1 or len(counts) <= 10)
        if len(y) - counts.max() < _MIN_ROWS or not (are_classes or labels.ndim == 2):
            continue
        # Where there are too many columns to test all, only those of whole numbers are, and
        # those that pass on a few rows.
        firsts = [np.flatnonzero(y == label)[:24] for label in np.argsort(-counts)[:4]]
        first = np.sort(np.concatenate(firsts)) if are_classes else np.arange(len(y))[:96]
        tells, few = _tells_class if are_classes else _tells_value, values(first, list(spans))
        passes, is_whole = tells(few, y[first], unit[first]), ~(few % 1 > 0).any(axis=0)
        most = _SAMPLE_VALUES // len(y)
        rank = np.lexsort((~is_whole, ~passes))[:most]
        rank = rank if len(spans) <= most else rank[(passes | is_whole)[rank]]
        if not len(names := np.array(list(spans))[np.sort(rank)]):
            continue
        telling = tells(values(np.arange(len(y)), list(names)), y, unit)
        found |= dict.fromkeys(names[telling].tolist())
    return list(found)


def _tells_class(x: Array, y: Array, unit: Array) -> Array:
    """Return a mask of the columns in which each class has its own interval, or its own values.

    Args:
        unit: Equal for rows that stay together anyway, and so may share values. -1 is for none.
    """
    order = np.argsort(x, axis=0, kind="stable")
    steps = np.diff(np.take_along_axis(x, order, axis=0), axis=0)
    ties = (steps == 0) & ((np.diff(unit[order], axis=0) != 0) | (unit[order][1:] < 0))
    changes = (np.diff(y[order], axis=0) != 0) & ~np.isnan(steps)
    classes, counts = np.unique(y, return_counts=True)
    is_rare = y != classes[counts.argmax()]
    allowed = 0.04 * (~np.isnan(x[is_rare])).sum(axis=0)
    has_intervals = changes.sum(axis=0) - (len(counts) - 1) <= allowed
    has_ties = ties.sum(axis=0) >= 0.6 * (~np.isnan(steps)).sum(axis=0)
    has_values = has_ties & ((changes & ties).sum(axis=0) <= allowed)
    is_given = np.maximum(*(np.isnan(x[rows]).mean(axis=0) for rows in (is_rare, ~is_rare))) < 0.5
    return np.asarray((has_intervals | has_values) & is_given)


def _tells_value(x: Array, y: Array, unit: Array) -> Array:
    """Return a mask of the columns that sort the rows by their labels, up or down."""
    x, y, against = x[np.argsort(y)], np.sort(y), []
    for signed in (x, -x):
        order = np.argsort(signed, axis=0, kind="stable")
        steps = np.diff(np.take_along_axis(signed, order, axis=0), axis=0)
        against.append(((np.diff(y[order], axis=0) < 0) & (steps > 0)).sum(axis=0))
    levels = (steps > 0).sum(axis=0)
    is_given = (levels >= _MIN_ROWS) & (np.isnan(x).mean(axis=0) < 0.5)
    return np.asarray((np.minimum(*against) <= 0.02 * levels) & is_given)
