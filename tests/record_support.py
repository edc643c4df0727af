"""Records made-up outcomes in a real MLflow store, with no training."""

from study.core.events import Checkpoint, Outcome
from study.core.records import Status
from study.planning.plan import make_plan


def planned(folder, text):
    (folder / "s.yaml").write_text(text, encoding="utf-8")
    return make_plan(folder / "s.yaml")


def finished(accuracy, oracle=None, position=0):
    """The events of a run with two checkpoints."""
    last = {"target_accuracy": accuracy, "step": 20.0}
    best = {"target_accuracy": oracle or accuracy, "step": 10.0}
    return [
        Checkpoint(position, 10, best),
        Checkpoint(position, 20, last),
        Outcome(position, Status.FINISHED, {"last": last, "oracle": best}, {20: b"weights"}),
    ]


def record(recorder, run, events):
    recorder.start([run], "cpu")
    recorder.record([run], events)
