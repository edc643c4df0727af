"""What MLflow's UI needs to show a study as its report does. Nothing reads it back as a result.

Each run gets the name of its cell, a param for each setting that the study varies, and its scores
at the selected checkpoint. The experiment gets a saved view of those columns.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from study.core.records import Manifest, Tag, cell_name, plain
from study.core.scores import SCORES
from study.core.settings import digest

SELECTED, AXIS = "selected/", "axis."
"""The prefixes of the metrics and the params that are added."""
TRAIN_SECONDS = "train_seconds"
VIEW_KEY = "study"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
OTHER_TRIALS, EARLIER_VERSIONS = " (search)", "(earlier versions of the study)"
_NAME_CHARACTERS, _VALUE_CHARACTERS = 250, 500
_MOST_COLUMNS = 16
_RUNS_PER_PAGE = 100
"""The UI loads this many runs at a time, and a group's mean covers only those that are loaded."""
_PIXELS_PER_CHARACTER, _NAME_PIXELS = 6.5, (150, 800)
_NAME_COLUMN, _DATE_COLUMN = "attributes.`Run Name`", "runDateAndNestInfo"
"""The UI always shows both. The date's is made narrow, which leaves the run's status."""


class RunView:
    """Makes the tags, params and metrics that are added to one study's runs."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.rules = manifest.rules_by_label()
        self._untuned = {cell.config_id for cell in manifest.cells}
        self._varied = [name for name in varied_settings(manifest) if name.startswith("method.")]
        self.param_names = [_param(name) for name in (*self._varied, "method", "seed")]

    def first_group(self, label: str, axes: dict[str, Any], config_id: str, seed: int) -> str:
        """The group of a run that is starting. A search's winner is not known yet."""
        is_reported = config_id in self._untuned or seed in self.manifest.final_seeds
        return group_name(label, axes, is_reported)

    def params(self, label: str, config: Mapping[str, Any]) -> dict[str, str]:
        """The varied settings of the methods, with "none" for those that this method lacks.

        The UI's Compare page draws a param that is absent as though it had the largest value.
        """
        settings = (config["method"].get(name.partition(".")[2], "none") for name in self._varied)
        texts = (plain(value)[:_VALUE_CHARACTERS] for value in (*settings, label, config["seed"]))
        return dict(zip(self.param_names, texts, strict=True))

    def metrics(self, selected: Mapping[str, float]) -> dict[str, float]:
        """The scores among the metrics of the selected checkpoint."""
        names = sorted(n for n in selected if n in SCORES or n == self.manifest.metric)
        return {SELECTED + name: float(selected[name]) for name in names}


def group_name(label: str, axes: dict[str, Any], is_reported: bool) -> str:
    """A cell's name. The trials that it does not report are kept out of its group's mean."""
    return cell_name(label, axes)[:_NAME_CHARACTERS] + OTHER_TRIALS * (not is_reported)


def is_for_the_ui(metric: str, step: int) -> bool:
    """Whether this point is one that is added for the UI, and no part of a training curve."""
    return metric.startswith(SELECTED) or (metric, step) == (TRAIN_SECONDS, 0)


def scores_tag(metrics: Mapping[str, float]) -> dict[str, str]:
    """A tag from which it can be told, without reading a run's metrics, whether they are these."""
    return {Tag.SHOWN_SCORES.value: digest(dict(metrics))}


def varied_settings(manifest: Manifest) -> list[str]:
    """The dotted names of the axes and of the tuned settings."""
    return list(dict.fromkeys(n for cell in manifest.cells for n in (*cell.axes, *cell.ranges)))


def saved_view(manifest: Manifest, scores: Sequence[str] = (), runs: int = 0) -> str:
    """The value of `VIEW_TAG`: the runs grouped by cell, with the scores and the varied settings.

    Args:
        scores: The study's scores with the main one first, if they are known yet.
        runs: The number of runs in the experiment. If they fit one page, the best come first.
    """
    metrics = scores or dict.fromkeys([manifest.metric or "target_accuracy", "mcc"])
    params = (_param(n) if n.startswith("method.") else n for n in varied_settings(manifest))
    columns = [f"metrics.`{SELECTED}{name}`" for name in metrics]
    columns[1:1] = [f"params.`{name}`" for name in params][:_MOST_COLUMNS]
    by_score = bool(scores) and runs <= _RUNS_PER_PAGE and scores[0] in SCORES
    longest = max((len(cell_name(cell.label, cell.axes)) for cell in manifest.cells), default=0)
    least, most = _NAME_PIXELS
    name_width = min(most, round(least + _PIXELS_PER_CHARACTER * longest))
    state = {
        "orderByKey": columns[0] if by_score else f"tags.`{Tag.CELL}`",
        "orderByAsc": SCORES[scores[0]].direction < 0 if by_score else True,
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, _DATE_COLUMN, *columns],
        "columnWidths": {_NAME_COLUMN: name_width, _DATE_COLUMN: 40, columns[0]: 190},
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "tag", "groupByData": Tag.CELL}],
        },
    }
    return json.dumps({"name": "Cells and scores", "createdAt": 0, "state": json.dumps(state)})


def _param(name: str) -> str:
    return AXIS + name.removeprefix("method.")
