"""Skips tests. It imports nothing that a machine for the engine's tests alone may lack."""

import os

import pytest


def needs(condition, reason):
    """Skips a test that cannot run here. In CI every test must."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")
