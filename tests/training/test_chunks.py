"""A GPU evaluates many rows at once. That saves launches, and changes no score."""

import pytest
import torch

from engine_support import job, train
from method_cases import CASES, each_of
from study.training.data.batches import StackedRows


@each_of(CASES)
def test_the_scores_do_not_depend_on_the_rows_taken_at_once(kind, data, given, monkeypatch):
    for module in ("evaluator", "outputs"):
        monkeypatch.setattr(f"study.training.evaluation.{module}.CHUNK", 14)
    chunks, sizes = StackedRows.chunks, []
    monkeypatch.setattr(StackedRows, "chunks", lambda *a: sizes.append(a[2]) or chunks(*a))
    jobs, curves = [job(kind, data.build({}, 0), **given)], []
    for values in (1, 2**23):
        monkeypatch.setattr("study.nn.chunks._CPU_VALUES", values)
        curves.append(train(kind, jobs, dtype=torch.float64)[0].curve)
    assert sizes[0] == 14
    assert sizes[-1] > 1000
    for few, many in zip(*curves, strict=True):
        assert many == pytest.approx(few, rel=1e-6, abs=1e-7)
