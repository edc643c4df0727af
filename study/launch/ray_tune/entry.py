"""The function that Tune calls in a worker. It runs before PyTorch is imported."""

import gc
import os
from typing import Any

from ray import tune

from study.launch.ray_tune.environment import REAL_HOME
from study.launch.ray_tune.workers import this_worker


def enter_trial(config: dict[str, Any], job_server: Any) -> None:
    """Restores the home folder, reports the `worker`, imports the training code and trains."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ.pop(REAL_HOME)
    tune.report({"worker": this_worker()})
    threshold = gc.get_threshold()
    # During imports, the garbage collector would scan the libraries' objects again and again.
    gc.set_threshold(50_000)
    from study.launch.ray_tune.trial import run_trial

    gc.set_threshold(*threshold)
    run_trial(config, job_server)
