"""From command to finished report, each in a fresh process and an empty folder."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from study.planning.stacks import allocate
from workloads import HERE, Workload


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    output: str


def product(workload: Workload) -> Timing:
    overrides = [f"--set={each}" for each in workload.overrides]
    return _timed("-m", "study", "run", str(workload.file), *overrides)


def baseline(workload: Workload) -> float:
    """Seconds for the whole study. The runs beyond the sample add their training time alone."""
    timing = _timed(
        str(HERE / "plain_tune.py"), workload.name, str(workload.sampled), *workload.overrides
    )
    trials = json.loads(timing.output.splitlines()[-1])
    others, slots = len(workload.plan.runs) - len(trials), allocate(workload.plan.spec).slots
    return timing.seconds + others * sum(trials) / len(trials) / slots


def _timed(*arguments: str) -> Timing:
    """`megabytes` is the most resident memory that the driver was seen with."""
    with TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        start, most = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                most = max(most, process.memory_info().rss)
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return Timing(seconds, most / 2**20, output.read())
