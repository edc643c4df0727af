"""What MLflow's UI needs to show a study as its report does. Nothing reads it back as a result.

Each run gets the name of its cell, a param for each setting that the study varies, and its scores
and model at the selected checkpoint. The lists of runs and of cells each get a saved view.
"""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from study.core.records import Manifest, Tag, cell_name, plain, weights_path
from study.core.scores import DIRECTIONS, SCORES
from study.core.selection import RULES
from study.core.settings import digest
from study.store.names import metric_name

SELECTED, AXIS = "selected/", "axis."
"""The prefixes of the metrics and the params that are added to a run."""
MEAN, SPREAD, UNRANKED = "mean/", "std/", "unranked/"
"""The prefixes of a cell's metrics."""
TRAIN_SECONDS, SEEDS = "train_seconds", "seeds"
DESCRIPTION = "mlflow.note.content"
VIEW_KEY = "study"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
OTHER_TRIALS, EARLIER_VERSIONS = " (search)", "(earlier versions of the study)"
_NAME_CHARACTERS, _VALUE_CHARACTERS = 250, 500
_MOST_COLUMNS = 16
_SMALL, _LARGE = 1000, 10**9
_PIXELS_PER_CHARACTER, _NAME_PIXELS = 6.5, (150, 800)
_NAME_COLUMN, _DATE_COLUMN = "attributes.`Run Name`", "runDateAndNestInfo"
"""The UI always shows both. The date's is made narrow, which leaves the run's status."""


class RunView:
    """Makes the tags, params and metrics that are added to one study's runs."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.rules = manifest.rules_by_label()
        self._untuned = {cell.config_id for cell in manifest.cells}
        self._varied = varied_settings(manifest)
        self.param_names = [_param(name) for name in (*self._varied, "method", "seed")]

    def first_group(self, label: str, axes: dict[str, Any], config_id: str, seed: int) -> str:
        """The group of a run that is starting. A search's winner is not known yet."""
        is_reported = config_id in self._untuned or seed in self.manifest.final_seeds
        return group_name(label, axes, is_reported)

    def params(self, label: str, settings: Mapping[str, Any]) -> dict[str, str]:
        """The varied ones of these dotted settings, with "none" for those that are absent.

        The UI's Compare page draws a param that is absent as though it had the largest value.
        """
        values = (*(settings.get(name, "none") for name in self._varied), label)
        texts = (sortable(value)[:_VALUE_CHARACTERS] for value in values)
        return dict(zip(self.param_names, (*texts, str(settings.get("seed"))), strict=True))

    def scores(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """The scores among a checkpoint's metrics."""
        names = sorted(n for n in metrics if n in SCORES or n == self.manifest.metric)
        return {name: float(metrics[name]) for name in names}

    def result(
        self, selected: Mapping[str, float], rule: str, files: Sequence[str]
    ) -> tuple[dict[str, float], dict[str, str]]:
        """The metrics and tags that show the checkpoint which `rule` has selected for a run."""
        metrics = {SELECTED + name: value for name, value in self.scores(selected).items()}
        tags = scores_tag(metrics)
        if any(path.startswith("weights/") for path in files):
            # Such a rule may pick another restart than the one whose weights that step has.
            path = "" if RULES[rule].reads_truth else weights_path(int(selected.get("step", -1)))
            tags[Tag.MODEL] = path if path in files else f"not kept for the rule {rule}"
        return metrics, tags


def sortable(value: Any) -> str:
    """A setting as text. Numbers from 0 to a billion are padded, to sort as text in their order.

    The UI's list sorts every param as text, and so does Compare once any run has a word in it.
    """
    if type(value) not in (int, float) or not 0 <= value < _LARGE:
        return plain(value)
    whole, point, decimals = f"{Decimal(repr(value)):f}".partition(".")
    # Compare shows only ten characters. A tab sorts before a space, and saves room for decimals.
    return (f"\t{whole:>3}" if value < _SMALL else f"{whole:>9}") + point + decimals


def group_name(label: str, axes: dict[str, Any], is_reported: bool) -> str:
    """A cell's name. The trials that it does not report get another."""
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


def runs_view(manifest: Manifest, scores: Sequence[str] = ()) -> str:
    """The saved view of the runs, with the newest first. `scores` begins with the main one."""
    names = scores or dict.fromkeys([manifest.metric or "target_accuracy", "mcc"])
    main, *others = (_metric(SELECTED + name) for name in names)
    state, model = f"tags.`{Tag.PROGRESS}`", f"tags.`{Tag.MODEL}`"
    columns = [state, main, *_axis_columns(manifest), *others, _metric(TRAIN_SECONDS), model]
    return _saved(manifest, "Runs and scores", columns, "attributes.start_time", False)


def cells_view(manifest: Manifest, scores: Sequence[str]) -> str:
    """The saved view of the cells, with the best first."""
    first = [prefix + name for name in scores[:1] for prefix in (MEAN, SPREAD)]
    last = [*(MEAN + name for name in scores[1:]), *(UNRANKED + name for name in scores[:1])]
    columns = [*map(_metric, [*first, SEEDS]), *_axis_columns(manifest)]
    columns += map(_metric, [*last, TRAIN_SECONDS])
    is_ascending = bool(scores) and DIRECTIONS[scores[0]] < 0
    return _saved(manifest, "Cells and scores", columns, columns[0], is_ascending)


def _saved(manifest: Manifest, name: str, columns: list[str], key: str, is_ascending: bool) -> str:
    longest = max((len(cell_name(cell.label, cell.axes)) for cell in manifest.cells), default=0)
    least, most = _NAME_PIXELS
    widths = {column: round(_PIXELS_PER_CHARACTER * len(column)) for column in columns}
    widths[_NAME_COLUMN] = min(most, round(least + _PIXELS_PER_CHARACTER * longest))
    state = {
        "orderByKey": key,
        "orderByAsc": is_ascending,
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, _DATE_COLUMN, *columns],
        "columnWidths": widths | {_DATE_COLUMN: 40},
        "groupBy": None,
    }
    return json.dumps({"name": name, "createdAt": 0, "state": json.dumps(state)})


def _axis_columns(manifest: Manifest) -> list[str]:
    return [f"params.`{_param(name)}`" for name in varied_settings(manifest)][:_MOST_COLUMNS]


def _metric(name: str) -> str:
    return f"metrics.`{metric_name(name)}`"


def _param(name: str) -> str:
    return AXIS + name.removeprefix("method.")
