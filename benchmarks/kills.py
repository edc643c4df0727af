"""Kills a study's driver at seeded random moments, and checks that nothing is lost or repeated.

    python benchmarks/kills.py [--kills 30] [--seed 0]

The study grows by a seed whenever it gets to finish, so that every kill finds work under way.
"""

import argparse
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from mlflow import MlflowClient

from study import api

STUDY = """
save_seconds: 0
data: {kind: multitask, latents: 4, tasks: 4, samples: 500}
methods:
  ERM: {kind: erm, steps: 600, batch_size: 32, width: {grid: [8, 9, 10, 11]}}
"""
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def start(folder: Path, name: str, seeds: int) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "study", "run", "s.yaml", "--no-figures", "--dir", name]
    command += ["--set", f"seeds={seeds}"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def finished(folder: Path) -> dict[str, str]:
    runs = api.runs("s", dir=folder / "killed").query("status == 'finished'")
    return dict(zip(runs.run_id, runs.mlflow_run_id, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    moments = random.Random(options.seed)
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("s.yaml").write_text(STUDY)
        started = time.monotonic()
        start(folder, "killed", seeds := 1).communicate()
        span, done, kills = time.monotonic() - started, finished(folder), 0
        while kills < options.kills:
            seeds += len(done) > 4 * seeds - 4
            driver, number = start(folder, "killed", seeds), moments.choice(SIGNALS)
            try:
                driver.communicate(timeout=(moment := moments.uniform(0.3, 0.9) * span))
            except subprocess.TimeoutExpired:
                driver.send_signal(number)
                driver.communicate()
                kills += 1
            before, done = done, finished(folder)
            assert before.items() <= done.items(), "A finished run was lost or replaced."
            print(
                f"{kills} kills; {number.name} at {moment:.1f} s; {len(done)} finished", flush=True
            )

        for name in ("killed", "calm"):
            start(folder, name, seeds).communicate()
        killed, calm = (api.runs("s", dir=folder / name) for name in ("killed", "calm"))
        np.testing.assert_allclose(killed.validation_loss, calm.validation_loss, rtol=1e-3)
        client = MlflowClient(f"sqlite:///{folder}/killed/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("s").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * 4 * seeds
        for run in runs:
            steps = sorted(
                point.step for point in client.get_metric_history(run.info.run_id, "loss")
            )
            assert steps == list(range(60, 601, 60)), steps
        print(f"All {len(runs)} runs are there once, with the results of an undisturbed study.")


if __name__ == "__main__":
    main()
