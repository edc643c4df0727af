import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from mlflow import MlflowClient

from run_support import (
    are_gone,
    client,
    descendants,
    environment,
    mlflow_runs,
    needs_isolation,
    study,
    wait_for,
)
from skip_support import needs
from study import api
from study.core.records import Status
from study.store.outbox import Outbox

pytestmark = pytest.mark.ray
AGAIN = ("run", "s.yaml", "--no-figures")
SIGNALS = {
    "SIGKILL": lambda driver: driver.kill(),
    "SIGTERM": lambda driver: driver.terminate(),
    "Ctrl-C": lambda driver: os.killpg(driver.pid, signal.SIGINT),
}


def wait_until_saved(scene):
    """Until both narrow runs are in MLflow, and both held ones have a snapshot."""
    folder = scene.folder / "studies"
    wait_for(lambda: api.status("s", dir=folder).counts.get(Status.FINISHED) == 2)
    wait_for(lambda: len(list(folder.glob("s/checkpoints/*.safetensors"))) == 2)


def is_ray_agent(process):
    with suppress(psutil.NoSuchProcess):
        return "".join(process.cmdline()).strip().endswith("Agent")
    return False


@pytest.fixture(autouse=True)
def _two_slots():
    needs(len(os.sched_getaffinity(0)) > 1, "two cores")


def test_a_driver_that_is_stopped_in_each_way(scene, undisturbed):
    lingering = []
    for (name, stop), step in zip(SIGNALS.items(), (25, 45, 65), strict=True):
        driver = scene.start_held(step)
        wait_until_saved(scene)
        if name == "SIGTERM":
            with pytest.raises(api.StoreError, match="another process"):
                api.run(scene.folder / "s.yaml", dir=scene.folder / "studies")
        processes = descendants(driver)
        if name == "SIGKILL":
            # Ray's agents then try for a minute to report the death, so they are checked last.
            lingering = [process for process in processes if is_ray_agent(process)]
        stop(driver)
        output = driver.communicate(timeout=90)[0]
        wait_for(partial(are_gone, set(processes) - set(lingering)))
        if name != "SIGKILL":
            assert (driver.returncode, "Stopped." in output) == (1, True), output
            assert "Traceback" not in output
            states = sorted(run.info.status for run in mlflow_runs(client(scene.folder), "s"))
            assert states == ["FINISHED", "FINISHED", "KILLED", "KILLED"]
    scene.release()
    assert "To train: 2 runs" in study(scene.folder, *AGAIN).stdout
    scene.assert_whole(client(scene.folder), undisturbed)
    assert len(scene.starts()) == 4
    wait_for(partial(are_gone, lingering))


def test_a_killed_worker(scene, undisturbed):
    driver = scene.start_held(45)
    wait_until_saved(scene)
    processes = descendants(driver)
    os.kill(scene.waiting()[0], signal.SIGKILL)
    scene.release()
    output = driver.communicate(timeout=120)[0]
    assert driver.returncode == 0, output
    wait_for(lambda: are_gone(processes))
    scene.assert_whole(client(scene.folder), undisturbed)
    assert len(scene.starts()) == 4


def test_a_full_disk(scene, undisturbed):
    needs_isolation()
    folder = scene.folder / "studies"
    empty = (folder / "mlflow.db").read_bytes()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    try:
        (folder / "mlflow.db").write_bytes(empty)
        driver = scene.start_held(45)
        wait_until_saved(scene)
        processes = descendants(driver)
        with suppress(OSError):
            (folder / "filler").write_bytes(bytes(2**24))
        scene.release()
        output = driver.communicate(timeout=120)[0]
        assert driver.returncode == 1, output
        assert "full" in output or "No space" in output
        assert "Traceback" not in output
        wait_for(lambda: are_gone(processes))
        (folder / "filler").unlink()
        study(scene.folder, *AGAIN)
        scene.assert_whole(client(scene.folder), undisturbed)
        assert len(scene.starts()) == 4
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, stop=signal.SIGKILL, **options):
    def answers():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = subprocess.Popen(command, process_group=0, **options)
    try:
        wait_for(answers)
        yield
    finally:
        os.killpg(server.pid, stop)
        server.wait()


@pytest.fixture
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    needs(found[0], "PostgreSQL")
    programs, port = Path(found[0]).parent, free_port()
    with TemporaryDirectory() as folder:
        options = {"cwd": folder} | ({"user": "postgres"} if os.geteuid() == 0 else {})
        shutil.chown(folder, options.get("user", os.geteuid()))
        subprocess.run(
            [programs / "initdb", "-D", "db", "-U", "study", "--no-sync"], check=True, **options
        )
        command = [
            programs / "postgres",
            "-D",
            "db",
            "-p",
            str(port),
            "-h",
            "127.0.0.1",
            "-k",
            folder,
        ]
        with serving(command, port, signal.SIGQUIT, **options):
            yield f"postgresql+psycopg2://study@127.0.0.1:{port}/postgres"


def test_an_outage_of_an_mlflow_server_on_postgres(tmp_path, scene, undisturbed, postgres):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", postgres]
    command += [
        "--port",
        str(port),
        "--workers",
        "1",
        "--artifacts-destination",
        tmp_path / "files",
    ]
    lean = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    uri = f"http://someone:hunter2@127.0.0.1:{port}"
    with serving(command, port, env=lean):
        driver = scene.start_held(45, "--tracking-uri", uri)
        wait_for(lambda: len(mlflow_runs(MlflowClient(uri), "s")) == 4)
    scene.release()
    wait_for(lambda: len(Outbox(scene.folder / "studies" / "s").ended_runs()) >= 2)
    refused = study(scene.folder, "status", "s", "--tracking-uri", uri, expect=1).stderr
    with serving(command, port, env=lean):
        output = driver.communicate(timeout=120)[0]
        assert driver.returncode == 0, output
        scene.assert_whole(MlflowClient(uri), undisturbed, tracking_uri=uri)
        assert api.load(undisturbed.run_id[0], tracking_uri=uri).classes == ["0", "1", "2"]
        recorded = str(mlflow_runs(MlflowClient(uri), "s"))
    assert len(scene.starts()) == 4
    written = b"".join(p.read_bytes() for p in (scene.folder / "studies").rglob("*") if p.is_file())
    assert "hunter2" not in output + refused + recorded + written.decode("latin-1")
