"""Finds what a finished run predicted at one checkpoint, and the labels to score it with."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.core.data import Array, Dataset, Task
from study.core.errors import InputError
from study.core.events import Metrics
from study.core.migrations import as_written
from study.core.predictions import OUTPUTS, PREDICTIONS, Predictions, TargetOutputs, checkpoint_key
from study.core.records import weights_path
from study.planning.data_cells import DataCell
from study.store.lost_files import whole_weights
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study.trained.model import TrainedModel, outputs_on
from study.trained.run_code import RunCode, code_of
from study.trained.runs import planned_again


@dataclass(frozen=True)
class StoredPredictions:
    """One run's predictions for the target's scored rows or, with `on_sources`, for held-out ones.

    What the run did not store is computed from its weights and its data.

    Attributes:
        metrics: The recorded metrics of the checkpoint.
        data_cells: The data that has been read so far, by its settings. Runs share it.
    """

    study: StoredStudy
    record: RunRecord
    metrics: Metrics
    data_cells: dict[str, DataCell]
    on_sources: bool = False
    trust_code: bool = False

    @property
    def task(self) -> Task:
        """The type of the labels."""
        if "target_r2" in self.metrics or "source_r2" in self.metrics:
            return "regression"
        return "classes" if PREDICTIONS in self.record.files or self.on_sources else "binary"

    @cached_property
    def labels(self) -> Array:
        """Class numbers (rows,), or values (rows, tasks) in the data's own units."""
        if self._predictions and self._predictions.labels:
            return np.array(self._predictions.labels)
        if self._outputs and self.task != "classes":
            return self._outputs.labels
        data = self._data
        y = data.validation.y if self.on_sources else data.test.y
        assert y is not None
        y = y if self.on_sources else y[-data.test.sizes[-1] :]
        return data.label_scaling.undo(y) if data.label_scaling else y

    @property
    def class_names(self) -> list[str]:
        """The sources' classes, and then those that only the target has."""
        stored = self._predictions
        if stored and stored.labels:
            return as_written(stored.names + stored.unseen, self.study.manifest)
        return [*self._data.classes, *self._data.unseen]

    @cached_property
    def classes(self) -> Array:
        """The predicted class of each row."""
        stored = self._predictions and self._predictions.at(self.metrics)
        return np.array(stored) if stored else self.outputs.argmax(1)

    @cached_property
    def outputs(self) -> Array:
        """The logits, or the predicted values, (rows, outputs)."""
        if self._outputs and (key := checkpoint_key(self.metrics)) in self._outputs.by_checkpoint:
            return self._outputs.by_checkpoint[key]
        # Weights are kept only for the restart that was chosen without labels.
        is_own = any(
            checkpoint_key(picked) == checkpoint_key(self.metrics)
            for rule, picked in self.record.selected.items()
            if not rule.startswith("oracle")
        )
        path = weights_path(int(self.metrics["step"]))
        if not is_own or not (weights := self.study.artifact(self.record, path, whole_weights)):
            raise InputError(
                f"The run {self.record.run_id} kept neither probabilities nor weights for the "
                "checkpoint that this rule picks. Give --select last, or another label-free rule."
            )
        data = self._data
        rows = data.validation if self.on_sources else data.test
        model = TrainedModel(self.record.whole_config, weights, self._code)
        outputs = outputs_on(model, rows, data.images)
        assert outputs is not None
        return outputs if self.on_sources else outputs[-rows.sizes[-1] :]

    @cached_property
    def _predictions(self) -> Predictions | None:
        if self.on_sources:
            return None
        return self.study.artifact(self.record, PREDICTIONS, Predictions.unpack)

    @cached_property
    def _outputs(self) -> TargetOutputs | None:
        if self.on_sources:
            return None
        return self.study.artifact(self.record, OUTPUTS, TargetOutputs.unpack)

    @cached_property
    def _code(self) -> RunCode:
        return code_of(self.study, self.record, self.trust_code)

    @cached_property
    def _data(self) -> Dataset:
        config = self.record.whole_config
        versions = [code.version for role, code in self.record.code.items() if role != "method"]
        if (key := json.dumps([config["data"], versions], sort_keys=True)) not in self.data_cells:
            code = self._code
            try:
                self.data_cells[key] = planned_again(self.record, code).configuration.data
            except InputError as error:
                problem = "This score needs the study's data, where it lay and as it was."
                raise InputError(f"{problem} {error}") from error
        return self.data_cells[key].built(config["seed"])
