"""Starts a Ray of one node that contacts nothing but loopback.

Import this module before Ray: some of Ray's switches are read when it is imported.
"""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

# Without this Ray looks for the node's outside address, and listens on it.
os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
# Under `uv run`, Ray would upload the working folder and start its workers through uv.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

import ray

from study.core.errors import InputError
from study.planning.stacks import Allocation

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_worker_niceness": "0",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
}
# glibc would hand each step's activations back to the system and fault them in again.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


@contextmanager
def local_ray(allocation: Allocation) -> Iterator[Path]:
    """Runs Ray for the length of the block, and yields a scratch folder."""
    if ray.is_initialized():
        raise InputError("This process already uses Ray. Call ray.shutdown() first.")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(allocation.cpus))
    with TemporaryDirectory(prefix="study-") as scratch:
        # At every start Ray asks a cloud's metadata address which provider it is on. It has no
        # switch for that, but skips it when this file is in its home folder.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        token = Path(scratch, "token")
        token.write_text(secrets.token_hex(32))
        workers = {"env_vars": {"HOME": str(Path.home())}}
        with _environment(_QUIET | {"RAY_AUTH_TOKEN_PATH": str(token)}):
            try:
                with _environment({"HOME": scratch} | _KEEP_MEMORY | threads):
                    ray.init(
                        address="local",
                        num_cpus=allocation.slots * allocation.cpus,
                        num_gpus=None if allocation.gpus else 0,
                        include_dashboard=False,
                        log_to_driver=False,
                        logging_level=logging.CRITICAL,
                        runtime_env=workers,
                    )
                yield Path(scratch)
            finally:
                ray.shutdown()


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
