"""A study in a real MLflow server on PostgreSQL, with its files in S3-compatible storage."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import boto3
import numpy as np
import pytest
import requests
from mlflow import MlflowClient

from record_support import run_here
from run_support import environment, mlflow_runs, needs_isolation, read_report, study, wait_for
from skip_support import needs
from study import api
from study.cli import main
from study.core.workspace import Workspace
from study.planning.plan import make_plan

pytestmark = pytest.mark.ray
STUDY = """
seeds: 2
data: {kind: features, path: data, target: c}
methods: {ERM: {kind: erm, steps: 20, checkpoints: 2, width: 8}}
"""
KEY, SECRET, BUCKET = "tester", "not-a-secret", "studies"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, is_ready, stop=signal.SIGKILL, **options):
    """Runs a server for the length of the block, once `is_ready()`."""
    server = subprocess.Popen(command, process_group=0, **options)
    try:
        wait_for(lambda: server.poll() is not None or is_ready())
        assert server.poll() is None
        yield
    finally:
        if server.poll() is None:
            os.killpg(server.pid, stop)
        server.wait()


def answers(address):
    try:
        return requests.get(address, timeout=5).ok
    except requests.RequestException:
        return False


@pytest.fixture(scope="module")
def postgres():
    """Starts a temporary PostgreSQL server, and yields its URI."""
    needs_isolation()
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    needs(found[0], "PostgreSQL")
    programs, address = Path(found[0]).parent, ["-h", "127.0.0.1", "-p", str(port := free_port())]

    def is_ready():
        return not subprocess.run([programs / "pg_isready", "-qU", "study", *address]).returncode

    with TemporaryDirectory() as folder:
        options = {"cwd": folder, "user": "postgres"}
        shutil.chown(folder, "postgres")
        initdb = [programs / "initdb", "-D", "db", "-U", "study", "--no-sync"]
        subprocess.run(initdb, check=True, **options)
        command = [programs / "postgres", "-D", "db", "-k", folder, *address]
        with serving(command, is_ready, signal.SIGQUIT, **options):
            yield f"postgresql+psycopg2://study@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Starts MinIO, and sets the variables that lead to it, and yields a client."""
    needs_isolation()
    needs(shutil.which("minio"), "minio")
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    settings |= {"CALLHOME_ENABLE": "off"}
    variables = {
        "MLFLOW_S3_ENDPOINT_URL": f"http://{address}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        pytest.MonkeyPatch.context() as patch,
        serving(
            ["minio", "server", "--quiet", "--address", address, folder / "data"],
            lambda: answers(f"http://{address}/minio/health/cluster"),
            env=environment(HOME=str(folder), **{f"MINIO_{k}": v for k, v in settings.items()}),
        ),
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        client = boto3.client("s3", endpoint_url=f"http://{address}")
        client.create_bucket(Bucket=BUCKET)
        yield client


@pytest.fixture
def here(capsys):
    """Runs a command in this process, which spares it the imports, and returns what it printed."""

    def run(*arguments, expect=0):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        output = "".join(capsys.readouterr())
        assert stop.value.code == expect, output
        return output

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the study file and its data."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for domain in "abc":
        labels = np.arange(60) % 2
        features = generator.normal(size=(60, 4)) + labels[:, None]
        np.savez(tmp_path / "data" / f"{domain}.npz", x=features, y=labels)
    (tmp_path / "s.yaml").write_text(STUDY)
    return tmp_path


@contextmanager
def mlflow_server(postgres, port, *flags):
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", postgres]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", *flags]
    lean = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with serving(command, lambda: answers(f"http://127.0.0.1:{port}/health"), env=lean):
        yield


def keys_of(s3, prefix):
    listed = s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
    return [entry["Key"] for entry in listed.get("Contents", [])]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("proxied", ["--artifacts-destination"]),
        ("direct", ["--no-serve-artifacts", "--default-artifact-root"]),
    ],
)
def test_a_study_runs_resumes_reports_and_predicts(folder, here, postgres, s3, name, flags):
    port = free_port()
    store = ["--tracking-uri", uri := f"http://127.0.0.1:{port}"]
    run = ["run", "s.yaml", "--no-figures", "--set", f"name={name}", *store]
    server = postgres, port, *flags, f"s3://{BUCKET}/{name}"
    with mlflow_server(*server):
        study(folder, *run)
    first = read_report(folder, name, "runs.csv")

    # The server is down.
    run += ["--set", "seeds=3"]
    larger = make_plan("s.yaml", [f"name={name}", "seeds=3"]), Workspace.at("studies", uri)
    with pytest.raises(api.StoreError, match="safe in the outbox"):
        run_here(*larger)
    output = here(*run, expect=1)
    assert all(text in output for text in ("3 done already", "3 finished", "lacks 1 result"))

    with mlflow_server(*server):
        assert "3 done already" in here(*run)
        assert len(mlflow_runs(MlflowClient(uri), name)) == 3
        weights = [key for key in keys_of(s3, name) if "/weights/" in key]
        assert len({key.split("/")[2] for key in weights}) == 3
        assert not list(folder.glob("studies/*/artifacts"))

        # Another folder has nothing but the server.
        store += ["--dir", "elsewhere/studies"]
        assert "Warning" not in here("report", name, *store)
        runs = read_report(folder / "elsewhere", name, "runs.csv")
        assert runs[:2].equals(first)
        predict = ["predict", runs.run_id[2], "data/c.npz", *store]
        predicted = here(*predict)
        assert len(predicted.splitlines()) == 61

        for key in weights:
            if runs.mlflow_run_id[2] in key:
                s3.delete_object(Bucket=BUCKET, Key=key)
        assert "is missing. Add --retrain" in here(*predict, expect=1)
        assert run_here(*larger, retrain=True)[1] == [(1, 20)]
        assert here(*predict) == predicted


def test_without_a_server_the_files_go_to_the_folder_of_the_study(folder, here, postgres):
    store = ["--tracking-uri", postgres]
    run_here(make_plan("s.yaml"), Workspace.at("studies", postgres))
    assert "2 done already" in here("run", "s.yaml", "--no-figures", *store)
    assert len(list(folder.glob("studies/s/artifacts/*/artifacts/weights"))) == 2
    assert not list(folder.rglob("mlruns"))
    here("predict", read_report(folder, "s", "runs.csv").run_id[0], "data/c.npz", *store)
