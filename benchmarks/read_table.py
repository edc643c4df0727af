"""Compares reading features from CSV files with `pandas.read_csv`, in CPU time and in memory.

    python benchmarks/read_table.py [--rows 4110] [--features 2048] [--repeats 3] [--one-file]

The default is Office-31's size, in three files without a header. Each reader has a process of its
own. Imports count for neither the time nor the memory, and our audit of the data counts for both.
"""

import argparse
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import study.datasets.tables.parsing  # noqa: F401
from study.datasets.tables.table import Table

SHARES = {"amazon": 2817 / 4110, "dslr": 498 / 4110, "webcam": 795 / 4110}
READERS = ("pandas.read_csv", "first read", "later read")


def write_data(folder: Path, rows: int, features: int, one_file: bool) -> None:
    random = np.random.default_rng(0)
    for number, (name, share) in enumerate(SHARES.items()):
        x = random.exponential(0.5, (round(rows * share), features))
        y = np.sort(random.integers(31, size=len(x)))
        table = np.c_[np.full(len(x), number), x, y] if one_file else np.c_[x, y]
        with (folder / f"{'all' if one_file else name}.csv").open("a") as file:
            np.savetxt(file, table, "%.6f", ",")


def cost(reader: str, folder: Path) -> tuple[float, float]:
    """Returns the seconds of CPU, and the megabytes that reading adds to the process's peak."""
    paths = sorted(folder.iterdir())
    table = Table(path=folder) if paths[1:] else Table(path=paths[0], domain="1")
    seconds, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if reader == READERS[0]:
        _ = [pd.read_csv(path, header=None) for path in paths]
    else:
        table.load()
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return time.process_time() - seconds, added / 1e3


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_110)
    parser.add_argument("--features", type=int, default=2_048)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one-file", action="store_true")
    options = parser.parse_args()
    costs: dict[str, list[tuple[float, float]]] = {reader: [] for reader in READERS}
    with TemporaryDirectory() as name:
        apart(write_data, folder := Path(name), options.rows, options.features, options.one_file)
        for _ in range(options.repeats):
            with TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
                for reader in READERS:
                    costs[reader].append(apart(cost, reader, folder))
        print(f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f} MB")
    for reader, own in costs.items():
        seconds, megabytes = map(median, zip(*own, strict=True))
        print(f"{reader}: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
