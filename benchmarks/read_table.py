"""Times reading features from CSV files against `pandas.read_csv`, in seconds of CPU.

    python benchmarks/read_table.py [--rows 4110] [--features 2048] [--repeats 3]

The default is Office-31's size, in three files without a header. Imports are not timed.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import study.datasets.tables.parsing  # noqa: F401
from study.datasets.tables.table import Table

SHARES = {"amazon": 2817 / 4110, "dslr": 498 / 4110, "webcam": 795 / 4110}


def write_data(folder: Path, rows: int, features: int) -> None:
    random = np.random.default_rng(0)
    for name, share in SHARES.items():
        x = random.exponential(0.5, (round(rows * share), features))
        y = np.sort(random.integers(31, size=len(x)))
        np.savetxt(folder / f"{name}.csv", np.c_[x, y], "%.6f", ",")


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_110)
    parser.add_argument("--features", type=int, default=2_048)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_data(Path(folder), options.rows, options.features)
        paths = sorted(Path(folder).iterdir())
        readers = {
            "pandas.read_csv": lambda: [pd.read_csv(path, header=None) for path in paths],
            "first read": Table(path=Path(folder)).read,
            "later read": Table(path=Path(folder)).read,
        }
        times: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(options.repeats):
            with TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
                for name, read in readers.items():
                    times[name].append(cpu_seconds(read))
        print(f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB")
    for name, seconds in times.items():
        print(f"{name}: {median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main()
