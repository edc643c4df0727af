"""The faults that the campaign causes from outside a driver.

Each takes the scene and returns whether it struck. One that finds no victim is not counted.
"""

import math
import os
import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from services import Cluster, Proxy


@dataclass
class Scene:
    """A study that is under way, and all that it depends on.

    Attributes:
        folder: The study's own folder, on a small disk.
        control: The folder in which the method leaves a file for each worker that trains.
        patience: The longest time for which a lasting fault is held.
        counts_cpu_time: Whether delays are in the driver's CPU time, and so ignore other load.
    """

    draws: random.Random
    folder: Path
    control: Path
    patience: float
    counts_cpu_time: bool
    proxy: Proxy | None = None
    cluster: Cluster | None = None
    driver: psutil.Process | None = None

    @property
    def is_running(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return self.driver is not None and self.driver.status() != psutil.STATUS_ZOMBIE
        return False

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """Waits for a condition while the driver runs, and returns whether it came true."""
        deadline = time.monotonic() + seconds
        while not condition():
            if not self.is_running or time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True

    def delay(self, seconds: float) -> None:
        """Lets the driver work for some time, unless it ends sooner."""
        if not self.counts_cpu_time:
            self.wait(lambda: False, seconds)
            return
        end = self._cpu_seconds() + seconds
        self.wait(lambda: self._cpu_seconds() >= end, 10 * seconds)

    def _cpu_seconds(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return sum(self.driver.cpu_times()[:2]) if self.driver else math.inf
        return math.inf

    def workers(self) -> list[int]:
        """The process ids of the workers that have taken a step within the last second."""
        files = sorted(self.control.glob("worker-*"))
        recent = [file for file in files if time.time() - file.stat().st_mtime < 1]
        return [int(file.name.partition("-")[2]) for file in recent]

    def processes(self, word: str) -> list[psutil.Process]:
        """The processes of this scene's Ray whose command has `word` at its start."""
        roots = [self.cluster.head, *self.cluster.nodes] if self.cluster else [self.driver]
        found = []
        for root in filter(None, roots):
            with suppress(psutil.NoSuchProcess):
                for process in root.children(recursive=True):
                    found += [process] * (word in "".join(process.cmdline()[:1]))
        return found


Harm = Callable[[Scene], bool]


def _send(victim: psutil.Process | int | None, number: signal.Signals) -> bool:
    with suppress(psutil.NoSuchProcess):
        (psutil.Process(victim) if isinstance(victim, int) else victim).send_signal(number)
        return True
    return False


def _signal_driver(number: signal.Signals, scene: Scene) -> bool:
    return scene.is_running and _send(scene.driver, number)


def _suspend_driver(scene: Scene) -> bool:
    if not _signal_driver(signal.SIGSTOP, scene):
        return False
    time.sleep(scene.patience)
    return _send(scene.driver, signal.SIGCONT)


def _training_worker(scene: Scene) -> int | None:
    scene.wait(scene.workers, 60)
    if not (workers := scene.workers()):
        return None
    worker = scene.draws.choice(workers)
    # It is a victim again only after another step.
    os.utime(scene.control / f"worker-{worker}", (0, 0))
    return worker


def _signal_worker(number: signal.Signals, scene: Scene) -> bool:
    return bool(worker := _training_worker(scene)) and _send(worker, number)


def _hang(scene: Scene) -> bool:
    if worker := _training_worker(scene):
        (scene.control / f"hang-{worker}").touch()
    return bool(worker)


def _signal_ray(word: str, number: signal.Signals, scene: Scene) -> bool:
    _training_worker(scene)
    victims = scene.processes(word)
    return bool(victims) and _send(scene.draws.choice(victims), number)


def _lose_node(scene: Scene) -> bool:
    assert scene.cluster
    if not (worker := _training_worker(scene)):
        return False
    for node in scene.cluster.nodes:
        if worker in [process.pid for process in node.children(recursive=True)]:
            scene.cluster.lose(node)
            scene.cluster.repair()
            return True
    return False


def _lose_head(scene: Scene) -> bool:
    assert scene.cluster and scene.cluster.head
    if not _training_worker(scene):
        return False
    scene.cluster.lose(scene.cluster.head)
    return True


def _fail_mlflow(fault: int | str, scene: Scene) -> bool:
    proxy = scene.proxy
    assert proxy
    before, proxy.fault = proxy.faulted, fault
    has_struck = scene.wait(lambda: proxy.faulted > before, 40)
    scene.delay(scene.draws.uniform(0, scene.patience))
    proxy.fault = None
    return has_struck


def _fill_disk(scene: Scene) -> bool:
    if not scene.is_running:
        return False
    filler = scene.folder.parent / "filler"
    with suppress(OSError):
        filler.write_bytes(bytes(2**26))
    scene.delay(scene.patience)
    filler.unlink(missing_ok=True)
    return True


def _tear(pattern: str, scene: Scene) -> bool:
    if not (paths := [path for path in sorted(scene.folder.glob(pattern)) if path.stat().st_size]):
        return False
    path = scene.draws.choice(paths)
    with path.open("r+b") as file:
        file.truncate(scene.draws.randrange(path.stat().st_size))
    return True


def _signals(victim: str, harm: Callable[..., bool], *names: str) -> dict[str, Harm]:
    return {f"{name} to {victim}": partial(harm, signal.Signals[name]) for name in names}


ENDING: dict[str, Harm] = {
    **_signals("the driver", _signal_driver, "SIGKILL", "SIGTERM", "SIGINT", "SIGUSR1"),
    "full disk": _fill_disk,
}
ENDING_ON_ONE_MACHINE = {
    **_signals("the raylet", partial(_signal_ray, "raylet"), "SIGKILL", "SIGTERM"),
    **_signals("the head", partial(_signal_ray, "gcs_server"), "SIGKILL"),
}
ENDING_ON_A_CLUSTER: dict[str, Harm] = {"lost head": _lose_head}
WITH_RAY: dict[str, Harm] = {
    **_signals("a worker", _signal_worker, "SIGKILL", "SIGTERM", "SIGSEGV", "SIGSTOP"),
    **_signals("the job server", partial(_signal_ray, "JobServer"), "SIGKILL"),
    "suspended driver": _suspend_driver,
    "hang": _hang,
}
ON_A_CLUSTER: dict[str, Harm] = {"lost node": _lose_node}
WITH_A_SERVER: dict[str, Harm] = {
    "MLflow down": partial(_fail_mlflow, "down"),
    "MLflow's answers lost": partial(_fail_mlflow, "mute"),
    **{f"MLflow answers {code}": partial(_fail_mlflow, code) for code in (403, 413, 503)},
}
BETWEEN_STARTS: dict[str, Harm] = {
    "torn snapshot": partial(_tear, "checkpoints/*.safetensors"),
    "torn outbox": partial(_tear, "outbox.db*"),
    "torn artifact": partial(_tear, "artifacts/**/*.*"),
}
