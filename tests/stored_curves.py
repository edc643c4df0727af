"""Trains a few steps of every built-in kind. Run it to add new run ids to stored/curves.json.

It never changes the curve of a run id that is there. If the numbers have to change, add the
correction to study/core/revisions.py, which gives the runs new ids.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from image_support import make_images
from method_cases import CASES, NARROW
from study.core.events import Checkpoint
from study.datasets.registry import DATA_KINDS
from study.planning.plan import make_plan
from study.training.engine import Job, train_stack

FILE = Path(__file__).parent / "stored" / "curves.json"
EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
_KINDS = {cls: kind for kind, cls in DATA_KINDS.items()}
_ERM, _DIGITS = {"kind": "erm", **NARROW}, {"kind": "rotated_digits", "domains": 3}
_SCALED, _TABLE = _ERM | {"scale": "per_domain"}, {"kind": "table", "path": "t.csv", "target": "b"}
_IMAGES = {
    "kind": "images",
    "path": "images",
    "backbone": "net.py:f",
    "size": 16,
    "target": "noisy",
}
STUDIES = {
    **{
        name: (
            {"kind": _KINDS[type(data)], **data.model_dump(exclude_unset=True)},
            {"kind": kind, **given},
        )
        for name, (kind, data, given) in CASES.items()
    },
    "shapes": ({"kind": "shapes", "domains": 2, "samples": 100, "target": 1, "test_rows": 0}, _ERM),
    "more test rows": ({"kind": "shapes", "domains": 2, "samples": 100, "test_rows": 99}, _ERM),
    "drawn sources": (_DIGITS | {"domains": 5, "sources": 2, "source_rows": 90}, _ERM),
    "noise": (
        {"kind": "domain_shift", "domains": 3, "samples": 100, "classes": 2, "noise": 0.5},
        _ERM,
    ),
    "features": ({"kind": "features", "path": "arrays", "target": "b", "row_norm": "l2"}, _SCALED),
    "table": (_TABLE | {"target_holdout": 0.5, "scale": "pooled"}, _ERM),
    "groups": (_TABLE | {"group": ["domain", "w"]}, _ERM),
    "images": (_IMAGES, _SCALED),
    "fine-tuning": (_IMAGES | {"finetune": True, "mixed_precision": False}, _ERM),
    "sgd": (_DIGITS, _ERM | {"optimizer": "sgd", "schedule": "cosine", "class_weight": "balanced"}),
    # A bias before a batch norm has no gradient, and Adam's decay would amplify its rounding error.
    "adam": (
        _DIGITS,
        _ERM | {"optimizer": "adam", "weight_decay": 0.1, "restarts": 2, "batch_norm": "none"},
    ),
    "a plugin": (_DIGITS, _ERM | {"kind": f"{EXAMPLES}/coral.py:Coral"}),
}
"""By name, a `data` block and a method's block."""


def write_data(folder):
    make_images(folder / "images")
    (folder / "net.py").write_text(
        "import torch\ndef f():\n    layer = torch.nn.Conv2d(3, 4, 16, bias=False)\n"
        "    layer.weight.data = (torch.arange(3072.0) % 7 - 2).reshape(4, 3, 16, 16) / 512\n"
        "    return layer"
    )
    x, y = np.random.default_rng(0).integers(9, size=(2, 60, 3)), np.arange(60) % 2
    (folder / "arrays").mkdir()
    lines = ["u,v,w,colour,domain,label"]
    for name, rows in zip("ab", x + y[:, None], strict=True):
        np.savez(folder / "arrays" / name, x=rows, y=y)
        lines += (f"{u},{v},{w},c{u % 3},{name},{k}" for (u, v, w), k in zip(rows, y, strict=True))
    (folder / "t.csv").write_text("\n".join(lines))
    return folder


def curve_of(name, folder, noise=0.0):
    """Returns the run's id, and each of its metrics at each checkpoint."""
    data, method = STUDIES[name]
    (folder / "s.yaml").write_text(json.dumps({"seeds": 1, "data": data, "methods": {"m": method}}))
    (planned,) = make_plan(folder / "s.yaml").runs
    data = planned.configuration.data.built(0)
    if noise and not data.images:
        factors = 1 + noise * np.random.default_rng(0).normal(size=data.train.x.shape)
        data = replace(data, train=replace(data.train, x=(data.train.x * factors).astype("f4")))
    job = Job(planned.run.method.settings, data, 0)
    events = train_stack(planned.configuration.method, [job], dtype=torch.float64)
    points = [event for event in events if isinstance(event, Checkpoint)]
    return planned.run.id, {f"{k} at {p.step}": v for p in points for k, v in p.metrics.items()}


def close_to(value, tolerance=1e-3):
    return pytest.approx(value, rel=tolerance, abs=tolerance / 10)


if __name__ == "__main__":
    stored, renewed = json.loads(FILE.read_text()), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_data(Path(scratch))
        for name in STUDIES:
            run_id, curve = curve_of(name, folder)
            # A number that the data's last digit changes would also differ between machines.
            rounded = curve_of(name, folder, noise=1e-6)[1]
            stable = {
                k: float(f"{v:.6g}") for k, v in curve.items() if rounded[k] == close_to(v, 1e-4)
            }
            renewed[run_id] = stored.get(run_id, {"name": name, "curve": stable})
    lines = (f" {json.dumps(run_id)}: {json.dumps(entry)}" for run_id, entry in renewed.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
