"""What joining a Ray cluster and submitting a job to one have in common."""

import re
from pathlib import Path

from study.core.errors import StoreError

PACKAGE = Path(__file__).parents[2]
"""This package, which is sent to the nodes. The user's code travels with each stack."""
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The variable in which Ray gives a job's driver the job's runtime_env."""
_TOKEN_ERROR = re.compile(r"authenticat|auth(?:entication)?[ _]token", re.IGNORECASE)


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
