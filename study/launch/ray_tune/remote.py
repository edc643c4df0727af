"""What joining a Ray cluster and submitting a job to one have in common."""

import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from study.core.errors import StoreError
from study.planning.kinds import FILE_MODULE_PREFIX

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The variable in which Ray gives a job's driver the job's runtime_env."""
_TOKEN_ERROR = re.compile(r"authenticat|auth(?:entication)?[ _]token", re.IGNORECASE)


def packages_to_send(classes: Iterable[type]) -> set[Path]:
    """This package, and the modules of `classes` that are not installed or a `file.py:Class`."""
    packages = {Path(__file__).parents[2]}
    for name in {cls.__module__.partition(".")[0] for cls in classes}:
        module = sys.modules[name]
        path = Path(next(iter(getattr(module, "__path__", ())), None) or str(module.__file__))
        if not name.startswith(FILE_MODULE_PREFIX) and not path.is_relative_to(
            sysconfig.get_path("purelib")
        ):
            packages.add(path)
    return packages


def refusal(problem: str, error: Exception) -> StoreError:
    """The error to show for one of Ray's. It gives advice on tokens only if they are the cause."""
    if _TOKEN_ERROR.search(f"{type(error).__name__} {error}"):
        return StoreError(
            f"{problem}: the token is missing or wrong. Set RAY_AUTH_MODE=token, and "
            "RAY_AUTH_TOKEN to the cluster's token. If the cluster has none, set "
            "RAY_AUTH_MODE=disabled."
        )
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return StoreError(f"{problem}: {reason}")
