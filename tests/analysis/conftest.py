import pytest

from record_support import fill, planned
from study import api
from study.core.events import Outcome
from study.core.records import Status


@pytest.fixture
def stored(tmp_path, workspace):
    """Stores a study whose runs get the scores `scores_of(run)`, or diverge if that is None."""

    def store(text, scores_of, *overrides):
        def events_of(run):
            if (scores := scores_of(run)) is None:
                return [Outcome(0, Status.DIVERGED)]
            metrics = scores if isinstance(scores, dict) else {"target_accuracy": scores}
            return [Outcome(0, Status.FINISHED, {"last": metrics | {"step": 1}})]

        plan = planned(tmp_path, text, "select=last", *overrides)
        fill(workspace, plan, events_of)
        return api.report(plan.spec.name, figures=False, dir=workspace.root)

    return store
