"""Trains on features of DomainNet's size, and prints the memory that each process has to itself.

    python benchmarks/large_data.py [--rows 600000] [--features 2048]

The data is random, with 345 classes and six domains in DomainNet's proportions. It needs twice the
data's size on disk. Memory that is a process's own is Linux's `RssAnon`, which leaves out the map.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

CLASSES = 345
SHARES = {"clipart": 8, "infograph": 9, "painting": 12, "quickdraw": 29, "real": 30, "sketch": 12}
STUDY = """
seeds: 2
data: {kind: features, path: data, target: real}
methods:
  ERM: {kind: erm, steps: 200, checkpoints: 2}
"""


def write_data(folder: Path, rows: int, features: int) -> None:
    """Writes a pair of .npy files for each domain, some rows at a time."""
    folder.mkdir()
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLASSES, features), np.float32)
    for name, share in SHARES.items():
        y = random.integers(CLASSES, size=rows * share // 100)
        np.save(folder / f"{name}_labels.npy", y)
        path, shape = folder / f"{name}_features.npy", (len(y), features)
        x = np.lib.format.open_memmap(path, "w+", np.float32, shape)
        for start in range(0, len(y), 10_000):
            labels = y[start : start + 10_000]
            noise = random.random((len(labels), features), np.float32)
            x[start : start + 10_000] = centres[labels] + 10 * noise
        x.flush()


def own_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--features", type=int, default=2_048)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_data(Path(folder, "data"), options.rows, options.features)
        Path(folder, "s.yaml").write_text(STUDY)
        command = [sys.executable, "-m", "study", "run", "s.yaml", "--no-figures"]
        driver, peaks = psutil.Popen(command, cwd=folder), {"driver": 0.0, "largest other": 0.0}
        while driver.poll() is None:
            with suppress(psutil.NoSuchProcess, OSError, IndexError):
                for process in (driver, *driver.children(recursive=True)):
                    role = "driver" if process is driver else "largest other"
                    peaks[role] = max(peaks[role], own_megabytes(process))
            time.sleep(0.1)
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, command)
    print(", ".join(f"{role} process: {peak:,.0f} MB of its own" for role, peak in peaks.items()))


if __name__ == "__main__":
    main()
