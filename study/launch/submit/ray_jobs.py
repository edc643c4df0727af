"""Talks to a Ray cluster through its jobs API."""

import base64
import logging
import secrets
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

from study.core.errors import InputError, StoreError
from study.core.tasks import announce
from study.launch.ray_tune.environment import environment, read_token_again
from study.launch.ray_tune.remote import refusal
from study.launch.submit.record import LOG_LINES, Job, Submission

if TYPE_CHECKING:
    from study.launch.submit.bundle import Bundle

_SAVE_SECONDS = 120
_FETCH_SECONDS = 300
_REPORT = "report: "
_PRINT_REPORT = f"""
import base64, os, shutil, sys, tempfile
folder = os.path.expanduser(sys.argv[1])
if os.path.isdir(folder):
    with tempfile.TemporaryDirectory() as scratch:
        with open(shutil.make_archive(scratch + "/report", "zip", folder), "rb") as archive:
            print({_REPORT!r} + base64.b64encode(archive.read()).decode())
"""
"""A job's log is the only way back that the jobs API has."""


def submit(bundle: "Bundle", address: str) -> Submission:
    """Uploads the bundle, and starts a job in it."""
    submission = Submission(
        cluster="Ray",
        id=f"study-{secrets.token_hex(6)}",
        address=address,
        remote_folder=bundle.remote_folder,
        uses_server=bundle.uses_server,
    )
    metadata = {"study_folder": bundle.remote_folder}
    with _client(address) as client, TemporaryDirectory() as scratch:
        for other in client.list_jobs():
            if other.metadata == metadata and not other.status.is_terminal():
                raise StoreError(
                    f"The Ray job {other.submission_id} is running {bundle.remote_folder}. Wait "
                    "for it, or give another --cluster-dir."
                )
        (archive := Path(scratch, "study.zip")).write_bytes(bundle.archive)
        # Ray would kill a job three seconds after it asked it to stop.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_SAVE_SECONDS + 5)}
        client.submit_job(
            entrypoint=f"exec python -m study.launch.submit.ray_job {_SAVE_SECONDS}",
            submission_id=submission.id,
            runtime_env={"working_dir": str(archive), "env_vars": variables},
            metadata=metadata,
        )
    return submission


def job(submission: Submission, folder: Path) -> Job:
    """Asks the cluster about the job. A cluster that has been restarted has forgotten it."""
    state, reason, lines = "ended", "", []
    with _client(submission.address) as client:
        if submission.id in {other.submission_id for other in client.list_jobs()}:
            details = client.get_job_info(submission.id)
            state = details.status.value.lower()
            # The message of a job that has run only repeats its log.
            if state in ("pending", "failed") and details.driver_exit_code is None:
                reason = details.message or ""
            if state != "pending":
                lines = client.get_job_logs(submission.id).splitlines()[-LOG_LINES:]
    log = shlex.join(["ray", "job", "logs", "--address", submission.address, submission.id])
    return Job(
        folder.name,
        "Ray",
        submission.id,
        state,
        is_active=state in ("pending", "running"),
        reason=reason,
        log="" if state == "ended" else log,
        last_lines=lines,
        remote_folder=submission.remote_folder,
        uses_server=submission.uses_server,
    )


def cancel(submission: Submission, folder: Path) -> None:
    """Stops the job, and waits while it saves its runs."""
    announce("waiting for the job to save its runs")
    with _client(submission.address) as client:
        client.stop_job(submission.id)
        _wait(client, submission.id, _SAVE_SECONDS + 30)


def fetch(submission: Submission, folder: Path) -> Path:
    """Copies the report from the head. It does not replace that of runs trained on this machine."""
    remote = f"{submission.remote_folder}/report"
    with _client(submission.address) as client:
        name = client.submit_job(entrypoint=shlex.join(["python", "-c", _PRINT_REPORT, remote]))
        if not _wait(client, name, _FETCH_SECONDS):
            client.stop_job(name)
            raise StoreError(f"The cluster did not send {remote} in time. Try again.")
        lines, state = client.get_job_logs(name).splitlines(), client.get_job_status(name)
        client.delete_job(name)
    if state != "SUCCEEDED":
        raise StoreError(f"The cluster could not send {remote}. {' '.join(lines[-1:])}")
    packed = [line.removeprefix(_REPORT) for line in lines if line.startswith(_REPORT)]
    if not packed:
        raise StoreError(f"The cluster's head has no {remote}. A job writes it when it ends.")
    report = folder / "fetched-report"
    try:
        with ZipFile(BytesIO(base64.b64decode(packed[0]))) as archive:
            shutil.rmtree(report, ignore_errors=True)
            archive.extractall(report)
    except OSError as error:
        raise StoreError(f"{report} cannot be written: {error.strerror}.") from error
    return report


def _wait(client: Any, name: str, seconds: float) -> bool:
    """Waits for a job to end, and tells whether it has."""
    deadline = time.monotonic() + seconds
    while not client.get_job_status(name).is_terminal():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


@contextmanager
def _client(address: str) -> Iterator[Any]:
    """A client of the jobs API. Its errors within the block become `StoreError`."""
    import requests
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    try:
        # Ray's own requests have no time limit.
        requests.get(f"{address.rstrip('/')}/api/version", timeout=10)
    except requests.RequestException as error:
        raise StoreError(
            f"No Ray dashboard answers at {address}. If it listens only on the head, forward its "
            "port with ssh -L or kubectl port-forward."
        ) from error
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
    read_token_again()
    try:
        # RAY_ADDRESS, if it is set, would otherwise win over the argument.
        with environment({"RAY_API_SERVER_ADDRESS": address}):
            client = JobSubmissionClient(address)
        yield client
    except (AuthenticationError, RuntimeError, OSError, ValueError) as error:
        if isinstance(error, RuntimeError) and "ray[default]" in str(error):
            raise InputError("Submitting to Ray needs pip install 'ray[default]'.") from error
        raise refusal(f"The Ray cluster at {address} refused a request", error) from error
