"""Submits through Ray's jobs API to a head that autoscales, with its workers on this machine.

It uses the node provider of Ray's `AutoscalingCluster`, but not that class: it runs `ray stop`,
which kills every Ray process on the machine, and it reads a file that Ray's wheel lacks.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil
import pytest
import requests
from ray.cluster_utils import FAKE_HEAD_NODE_ID

from run_support import descendants, environment, needs_isolation, study, wait_for

ADDRESS = "http://127.0.0.1:8265"
SUBMIT = ("submit", "s.yaml", "--address", ADDRESS, "--no-figures")
TOKEN = secrets.token_hex(32)
SCALING = {
    "cluster_name": "tests",
    "max_workers": 2,
    "idle_timeout_minutes": 0.1,
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": "127.0.0.1:6399",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
    },
    **{f"{kind}setup_commands": [] for kind in ("", "head_", "worker_")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    "initialization_commands": [],
    "file_mounts": {},
    "cluster_synced_files": [],
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    },
}


@pytest.fixture
def head(slow, tmp_path, monkeypatch):
    """Runs a head without CPUs, which sees none of the study's files. Yields its home folder."""
    needs_isolation()
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / "scaling.json").write_text(json.dumps(SCALING))
    hide = 'for path in "$1" "$2"; do mount -t tmpfs tmpfs "$path"; done; shift 2; exec "$@"'
    command = ["unshare", "--mount", "sh", "-ec", hide, "sh", slow.folder, tmp_path / "data"]
    command += ["ray", "start", "--head", "--block", "--num-cpus=0", "--port=6399"]
    command += [f"--autoscaling-config={home}/scaling.json", "--object-store-memory=100000000"]
    with TemporaryDirectory() as scratch, (home / "log").open("w") as log:
        variables = environment(
            HOME=str(home),
            PYTHONPATH=None,
            RAY_TMPDIR=scratch,
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=FAKE_HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=FAKE_HEAD_NODE_ID,
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            PYTHONUNBUFFERED="1",
        )
        node = subprocess.Popen(command, cwd="/", env=variables, stdout=log, stderr=log)
        try:
            wait_for(lambda: "--block" in (home / "log").read_text() or node.poll() is not None)
            assert node.poll() is None, (home / "log").read_text()
            yield home
        finally:
            for path in sorted(Path(scratch).glob("ray/session_latest/logs/job-driver-study*")):
                print(path.read_text())
            for process in [*descendants(node), node]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            node.wait()


def workers():
    """The number of live nodes besides the head."""
    headers = {"Authorization": f"Bearer {TOKEN}"}
    answer = requests.get(f"{ADDRESS}/api/v0/nodes", headers=headers, timeout=60).json()
    return sum(node["state"] == "ALIVE" for node in answer["data"]["result"]["result"]) - 1


def test_a_job_scales_up_is_cancelled_and_finishes(slow, head, undisturbed, monkeypatch):
    assert workers() == 0
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:9")  # --address must win over it.
    assert "~/studies/s on the head" in slow.command(*SUBMIT)
    assert "already has the Ray job" in slow.command(*SUBMIT, expect=1)
    assert "is running ~/studies/s" in slow.command(*SUBMIT, "--dir", "other", expect=1)
    slow.wait_until_training()
    assert workers() == 2
    assert "is running" in slow.command("status", "s", expect=1)
    assert "is stopped" in slow.command("cancel", "s")
    slow.assert_saved_and_closed(head)

    slow.hurry()
    slow.command(*SUBMIT)
    assert slow.wait_until_ended().state == "succeeded"
    assert "4 finished" in slow.command("status", "s")
    assert "fetched-report/index.html" in slow.command("fetch", "s")
    runs = pd.read_csv(slow.dir / "s/fetched-report/runs.csv", dtype={"run_id": str})
    slow.assert_same_as(undisturbed, runs)
    wait_for(lambda: workers() == 0, every=2)


def test_max_minutes_holds_for_the_stacks_that_wait(slow, head):
    # Four stacks of five minutes each, on two slots.
    flags = ["--set", "methods.M.width={grid: [8, 9, 10, 11]}", "--set", "max_minutes=1"]
    slow.command(*SUBMIT, *flags, "--cluster-dir", head / "elsewhere")
    wait_for(lambda: any("To train" in line for line in slow.job().last_lines), every=1)
    started = time.time()
    assert slow.wait_until_ended().state == "failed"
    assert 50 < (slow.control / "steps").stat().st_mtime - started < 70
    assert list(head.glob("elsewhere/s/checkpoints/*.safetensors"))


def test_data_that_only_the_head_has_is_checked_there(slow, head):
    output = slow.command(*SUBMIT, "--set", "data.path=/absent/features")
    assert "head must have /absent/features" in output
    assert slow.wait_until_ended().state == "failed"
    assert "/absent/features" in slow.command("status", "s", expect=1)
    assert "has no ~/studies/s/report" in slow.command("fetch", "s", expect=1)
    refused = study(slow.folder, "cancel", "s", expect=1, env=environment(RAY_AUTH_TOKEN="0" * 64))
    assert "the token is missing or wrong" in refused.stderr
