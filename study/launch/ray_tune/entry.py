"""Where a trial begins in its worker, before any large library is imported."""

import gc
import os
from typing import Any

from study.launch.ray_tune.environment import REAL_HOME


def enter_trial(config: dict[str, Any], depot: Any) -> None:
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ.pop(REAL_HOME)
    before = gc.get_threshold()
    # The collector would look through the libraries' objects again and again as they are made.
    gc.set_threshold(50_000)
    from study.launch.ray_tune.trial import run_trial

    gc.set_threshold(*before)
    run_trial(config, depot)
