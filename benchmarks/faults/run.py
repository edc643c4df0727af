"""A seeded campaign of faults, after which no run may be lost, repeated or changed.

    python benchmarks/faults/run.py [--real 100] [--injected 900] [--seed 0]

Each round disturbs one small study until it is complete, and compares it with an undisturbed one.
In the real rounds the driver is `study run`, with Ray on one machine or with three nodes. In the
injected ones it is `rayless.py`. The seed fixes the faults' kinds and delays, but what a fault hits
depends on timing. It needs root, and mount and network namespaces of its own.
"""

import argparse
import multiprocessing
import os
import random
import secrets
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import harms
from audit import NAME, Audit, Result
from harms import Harm, Scene
from rayless import drive
from services import LOOPBACK, Cluster, Proxy, kill_all, mlflow_server, small_disk
from study import api
from study.core.quiet import quiet_mlflow
from study.core.workspace import Workspace

STUDY = Path(__file__).with_name("study.yaml")
FAULTS_PER_ROUND = 25
LONGEST_START_SECONDS = 600
PRELOADED = ("study_analysis.status", "optuna", "mlflow.store.tracking.sqlalchemy_store")
FORKS = multiprocessing.get_context("forkserver")


class Round:
    """One study, which is started again and again until it is complete.

    Attributes:
        faults: The faults that have struck, by kind.
    """

    def __init__(self, scene: Scene, is_real: bool) -> None:
        self.scene, self.is_real = scene, is_real
        self.faults: Counter[str] = Counter()
        self._name, self._root = scene.folder.name, scene.folder.parent
        self._uri = scene.proxy and f"http://{LOOPBACK}:{scene.proxy.server_port}"
        direct = scene.proxy and f"http://{LOOPBACK}:{scene.proxy.upstream_port}"
        self.audit = Audit(
            direct or f"sqlite:///{self._root}/mlflow.db", self._name, scene.control / "trained"
        )

    def complete(self, quota: int) -> None:
        """Causes about `quota` faults, and then lets the study end."""
        status = None
        for _ in range(quota + 5):
            # After a start that completes the study, a calm one delivers what was refused.
            is_calm = self.faults.total() >= quota or status == 0
            wait_for_status = self._start(is_calm)
            if not is_calm:
                self._disturb(quota)
            status = self._ended(wait_for_status)
            self.audit.after_start()
            if status == 0 and is_calm:
                api.table(self._name, dir=self._root, tracking_uri=self._uri)
                return
            if not is_calm and self.scene.draws.random() < 0.5:
                self._strike(harms.BETWEEN_STARTS)
        raise AssertionError(f"The study does not end:\n{self._output()}")

    def _start(self, is_calm: bool) -> Callable[[], int | None]:
        scene, overrides = self.scene, [f"name={self._name}"]
        for pattern in ("started", "scheduled", "hang-*", "worker-*"):
            for path in scene.control.glob(pattern):
                path.unlink()
        if not self.is_real:
            workspace = Workspace.at(self._root, self._uri)
            arguments = (STUDY, overrides, workspace, scene.draws.random(), 0.3 * (not is_calm))
            (process := FORKS.Process(target=drive, args=arguments)).start()
            scene.driver = psutil.Process(process.pid)
            scene.wait((scene.control / "started").exists, 60)
            return lambda: process.join() or process.exitcode
        command = [sys.executable, "-m", "study", "run", str(STUDY), "--no-figures"]
        command += ["--dir", str(self._root), "--set", *overrides]
        command += ["--tracking-uri", self._uri] if self._uri else []
        if scene.cluster:
            scene.cluster.repair()
            command += ["--address", scene.cluster.address]
        with (scene.control / "output").open("w") as output:
            scene.driver = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        return scene.driver.wait

    def _disturb(self, quota: int) -> None:
        """Causes some faults that the driver should outlive, and then one that may end it."""
        scene, draws = self.scene, self.scene.draws
        passing = dict(harms.WITH_A_SERVER if scene.proxy else {})
        ending = dict(harms.ENDING)
        if self.is_real:
            passing |= harms.WITH_RAY | (harms.ON_A_CLUSTER if scene.cluster else {})
            ending |= harms.ENDING_ON_A_CLUSTER if scene.cluster else harms.ENDING_ON_ONE_MACHINE
            # One start in four is struck while it starts up, and the others once they train.
            if draws.random() < 0.2:
                scene.delay(draws.uniform(1, 10))
                self._strike(harms.ENDING)
                return
            scene.wait(scene.workers, 120)
        elif draws.random() < 0.75:
            scene.wait((scene.control / "scheduled").exists, 120)
        for _ in range(draws.randint(0, 10 if self.is_real else 2) if passing else 0):
            if self.faults.total() < quota:
                scene.delay(draws.uniform(0, scene.patience / 2))
                self._strike(passing)
        scene.delay(draws.uniform(0, scene.patience if self.is_real else 1))
        self._strike(ending)

    def _strike(self, choices: dict[str, Harm]) -> None:
        kind = self.scene.draws.choice(list(choices))
        if choices[kind](self.scene):
            self.faults[kind] += 1
            if self.is_real:
                print(f"  {time.strftime('%X')} {kind}", flush=True)

    def _ended(self, wait_for_status: Callable[[], int | None]) -> int | None:
        """Waits for the driver to end, and checks that it did so in time and without a bug."""
        scene, left = self.scene, set()
        deadline = time.monotonic() + LONGEST_START_SECONDS
        while scene.is_running and scene.driver:
            assert time.monotonic() < deadline, f"The driver hangs:\n{self._output()}"
            with suppress(psutil.NoSuchProcess):
                left.update(scene.driver.children(recursive=True) if self.is_real else ())
            time.sleep(0.2 if self.is_real else 0.02)
        status = wait_for_status()
        kill_all(list(left))
        assert status != 2 and "Traceback" not in self._output(), self._output()
        if (log := scene.control / "faults").exists():
            self.faults.update(log.read_text().splitlines())
            log.unlink()
        return status

    def _output(self) -> str:
        return (self.scene.control / "output").read_text()


class Campaign:
    """The rounds, which share a folder, an MLflow server and the undisturbed results."""

    def __init__(self, folder: Path, proxy: Proxy, seed: int) -> None:
        self._folder, self._proxy, self._seed = folder, proxy, seed
        self._numbers = count()
        self._expected: dict[str, Result] = {}
        self.largest_difference = 0.0
        self._round(is_real=False, is_remote=False, quota=0)

    def cause(self, faults: int, is_real: bool) -> Counter[str]:
        """Runs rounds until this many faults have struck. One in three has remote services."""
        struck: Counter[str] = Counter()
        for number in count():
            if struck.total() >= faults:
                break
            quota = FAULTS_PER_ROUND if is_real else 4 * FAULTS_PER_ROUND
            struck += self._round(is_real, number % 3 == 0, quota)
            print(f"{struck.total()} {'real' if is_real else 'injected'} faults", flush=True)
        return struck

    def _round(self, is_real: bool, is_remote: bool, quota: int) -> Counter[str]:
        name, root = f"{NAME}-{next(self._numbers)}", self._folder / "disk"
        os.environ["PACE"] = "0.15" if is_real else "0"
        draws, control = random.Random(f"{self._seed} {name}"), Path(os.environ["CONTROL"])
        scene = Scene(draws, root / name, control, 4 if is_real else 0.3, not is_real)
        scene.proxy = self._proxy if is_remote else None
        with ExitStack() as exits:
            if is_real and is_remote:
                scene.cluster = Cluster(self._folder)
                exits.callback(scene.cluster.close)
            study = Round(scene, is_real)
            study.complete(quota)
        self._expected = self._expected or study.audit.results()
        difference = study.audit.compare(self._expected)
        self.largest_difference = max(self.largest_difference, difference)
        shutil.rmtree(scene.folder)
        return study.faults


def main() -> None:
    """Runs the campaign, and prints the faults that it survived."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--real", type=int, default=100)
    parser.add_argument("--injected", type=int, default=900)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    quiet_mlflow()
    FORKS.set_forkserver_preload(["__main__", *PRELOADED])
    with TemporaryDirectory() as scratch, small_disk(Path(scratch, "disk")):
        (control := Path(scratch, "control")).mkdir()
        os.environ.update(CONTROL=str(control), OMP_NUM_THREADS="1")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        # Ray would wait a minute for a lost head to return.
        os.environ["RAY_gcs_rpc_server_reconnect_timeout_s"] = "10"  # noqa: SIM112
        with mlflow_server(Path(scratch)) as proxy:
            campaign = Campaign(Path(scratch), proxy, options.seed)
            injected = campaign.cause(options.injected, is_real=False)
            real = campaign.cause(options.real, is_real=True)
    print(f"{'fault':32}{'real':>6}{'injected':>10}")
    for kind in sorted(real + injected):
        print(f"{kind:32}{real[kind]:6}{injected[kind]:10}")
    print(f"{'all':32}{real.total():6}{injected.total():10}")
    print(
        f"No run was lost or repeated. Curves differ by {campaign.largest_difference:.1g} at most."
    )


if __name__ == "__main__":
    main()
