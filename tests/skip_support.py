"""Skips tests that cannot run here. It imports only pytest, so it works without MLflow."""

import os

import pytest


def needs(condition, reason):
    """Skips the test unless `condition` holds. In CI it fails instead, since all tests must run."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")
