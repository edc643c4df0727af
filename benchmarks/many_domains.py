"""Times the planning of a study in which each of many domains is the target, in seconds of CPU.

    python benchmarks/many_domains.py [--repeats 3] [DOMAINS ...]

Each domain is a feature file of 100 rows. The study has source only and iMSDA, with three seeds.
"""

import argparse
import time
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from study.planning.plan import make_plan


def seconds_to_plan(domains: int) -> float:
    random = np.random.default_rng(0)
    methods = {kind: {"kind": kind, "batch_size": 1024} for kind in ("erm", "imsda")}
    with TemporaryDirectory() as folder:
        for i in range(domains):
            np.savez(f"{folder}/d{i}", x=random.normal(size=(100, 20)), y=np.arange(100) % 4)
        start = time.process_time()
        make_plan({"seeds": 3, "data": {"kind": "features", "path": folder}, "methods": methods})
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("domains", type=int, nargs="*", default=[50, 200])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seconds_to_plan(2)  # Imports are not timed.
    for domains in options.domains:
        seconds = median(seconds_to_plan(domains) for _ in range(options.repeats))
        print(f"{domains} domains: {seconds:.2f} s")


if __name__ == "__main__":
    main()
