"""Provides a fixture that plans a study file written by the test."""

import textwrap

import pytest

from study.planning.plan import make_plan


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plans the study file `s.yaml`, which is written from text or bytes."""
    monkeypatch.chdir(tmp_path)

    def make(content, *overrides):
        data = textwrap.dedent(content).encode() if isinstance(content, str) else content
        (tmp_path / "s.yaml").write_bytes(data)
        return make_plan("s.yaml", overrides)

    return make
