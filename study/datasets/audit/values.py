"""Labels that are not classes: the numbers of a regression, several binary tasks, or none."""

from dataclasses import replace

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.domain import Domain, Files

_NO_NUMBER = frozenset({"", "?", "na", "n/a", "nan", "none", "null", "unlabeled", "unlabelled"})


def are_values(files: Files) -> bool:
    """Whether the labels were read as a matrix, with a column for each task."""
    return any(domain.y.ndim == 2 for domain in files.values())


def converted(files: Files, task: str) -> dict[str, Domain]:
    """Return the domains with labels as numbers (rows, tasks) or, for the task `none`, without.

    A domain in which every label is -1 has no labels.
    """
    if task == "none":
        return {name: replace(d, y=np.full(len(d.y), "")) for name, d in files.items()}
    numbers = {name: _numbers(name, domain) for name, domain in files.items()}
    widths = {y.shape[1]: name for name, y in numbers.items() if not np.isnan(y).all()}
    if len(widths) > 1:
        found = " and ".join(f"{name} with {width}" for width, name in widths.items())
        raise SettingError("path", f"holds {found} labels a row. Give every domain the same.")
    width = next(iter(widths), 1)
    return {
        name: replace(files[name], y=y if y.shape[1] == width else np.full((len(y), width), np.nan))
        for name, y in numbers.items()
    }


def _numbers(name: str, domain: Domain) -> Array:
    y = domain.y.reshape(len(domain.y), -1)
    if y.dtype.kind in "UO":
        texts, positions = np.unique(y, return_inverse=True)
        y = np.array([_number(name, str(text)) for text in texts])[positions].reshape(y.shape)
    if np.isinf(y).any():
        raise SettingError("path", f"holds {name}, which has an infinite label. Correct it.")
    return np.full(y.shape, np.nan) if (y[y == y] == -1).all() else y.astype(np.float64)


def _number(name: str, text: str) -> float:
    try:
        return np.nan if text.strip().casefold() in _NO_NUMBER else float(text)
    except ValueError:
        problem = f"is regression, but {name} has the label {text[:40]!r}, which is not a number."
        raise SettingError("task", problem) from None
