"""Time and memory of `study report` on 10,000 runs.

    python benchmarks/large_report.py

The runs are copies of one that was trained, with its scores jittered. They are made in SQL, since
recording them through MLflow's client would take far longer than the report.
"""

import random
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from study import api
from study.core.records import Tag
from study.core.tags import packed_tags, unpacked
from study.core.workspace import Workspace
from study.planning.plan import make_plan
from study.store.writer import Writer

STUDY = "seeds: 1\ndata: {kind: rotated_digits}\nmethods: {iMSDA: {kind: imsda, steps: 20}}"
LARGE = ["seeds=10", "data.target=each", f"methods.iMSDA.n_s={{grid: {list(range(1, 11))}}}"]
LARGE += [f"methods.iMSDA.alpha_2={{grid: {list(range(25))}}}"]
REPORT = """
import sys
from study import api
runs = len(api.report("s", dir=sys.argv[1]).runs)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**10
print(f"{runs:,} runs, peak {peak:.0f} MB, torch or Ray: {bool({'torch', 'ray'} & {*sys.modules})}")
"""


def copy_run(database: sqlite3.Connection, first: str, run_id: str, tags: dict[str, str]) -> None:
    new = uuid.uuid4().hex
    for table in ("runs", "tags", "params", "latest_metrics"):
        columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
        values = ", ".join(":new" if name == "run_uuid" else f'"{name}"' for name in columns)
        query = f"INSERT INTO {table} SELECT {values} FROM {table} WHERE run_uuid = :first"
        database.execute(query, {"new": new, "first": first})
    selected = unpacked(tags, Tag.SELECTED)
    for metrics in selected["checkpoints"]:
        metrics["target_accuracy"] += random.gauss(0, 0.02)
    for key, value in ({Tag.RUN_ID: run_id} | packed_tags(Tag.SELECTED, selected)).items():
        database.execute(
            "UPDATE tags SET value = ? WHERE run_uuid = ? AND key = ?", (value, new, key)
        )


def main() -> None:
    with TemporaryDirectory() as scratch:
        (study := Path(scratch, "s.yaml")).write_text(STUDY)
        first = api.run(study, dir=scratch, figures=False).runs.mlflow_run_id[0]
        plan = make_plan(study, LARGE)
        Writer(Workspace.at(scratch), "s").write_manifest(plan.manifest)
        with closing(sqlite3.connect(Path(scratch, "mlflow.db"))) as database, database:
            tags = dict(database.execute("SELECT key, value FROM tags WHERE run_uuid = ?", [first]))
            for planned in plan.runs:
                copy_run(database, first, planned.run.id, tags)
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", REPORT, scratch], check=True)
        print(f"{time.monotonic() - started:.1f} s, with imports and figures")


if __name__ == "__main__":
    main()
