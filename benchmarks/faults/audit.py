"""Checks a disturbed study against an undisturbed one, through MLflow's own client."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Run

NAME = "faults"
TOLERANCE = 1e-4
"""Runs that are tried again share other stacks, which changes rounding and nothing else."""


@dataclass(frozen=True)
class Result:
    """What MLflow holds of one run: its status, and its curves as rows of step and value."""

    status: str
    curves: dict[str, np.ndarray]


class Audit:
    """Follows one study through its starts. Each check raises an `AssertionError` if it fails.

    Attributes:
        log: The file in which the method names each run that it starts to train.
    """

    def __init__(self, tracking_uri: str, name: str, log: Path) -> None:
        self._uri, self._name, self.log = tracking_uri, name, log
        self._finished: dict[str, str] = {}
        self._finished_names: set[str] = set()

    def after_start(self) -> None:
        """Checks that no finished run has been lost, replaced or trained since the last check."""
        trained = set(self.log.read_text().splitlines()) if self.log.exists() else set()
        self.log.unlink(missing_ok=True)
        assert not trained & self._finished_names, f"Repeated: {trained & self._finished_names}"
        runs = [run for run in self._runs() if run.info.status == "FINISHED"]
        runs = [run for run in runs if run.data.tags["study.status"] == "finished"]
        finished = {run.data.tags["study.run_id"]: run.info.run_id for run in runs}
        assert len(finished) == len(runs), "A run is recorded twice."
        assert self._finished.items() <= finished.items(), "A finished run was lost or replaced."
        self._finished = finished
        self._finished_names = {
            " ".join(run.data.params[key] for key in ("method.width", "method.lr", "seed"))
            for run in runs
        }

    def results(self) -> dict[str, Result]:
        """Returns every run of the study by its id, and checks that each is there once."""
        runs, client = self._runs(), MlflowClient(self._uri)
        results = {
            run.data.tags["study.run_id"]: Result(
                run.data.tags.get("study.status", "open"),
                {metric: _curve(client, run, metric) for metric in ("loss", "validation_loss")},
            )
            for run in runs
        }
        assert len(results) == len(runs), "A run is recorded twice."
        return results

    def compare(self, expected: dict[str, Result]) -> float:
        """Checks the complete study, and returns the largest relative difference in a curve."""
        results, largest = self.results(), 0.0
        statuses = [{run: r.status for run, r in side.items()} for side in (results, expected)]
        assert statuses[0] == statuses[1], (
            f"Other runs: {statuses[0].items() ^ statuses[1].items()}"
        )
        for run, result in results.items():
            for metric, curve in result.curves.items():
                calm = expected[run].curves[metric]
                np.testing.assert_allclose(curve, calm, TOLERANCE, err_msg=f"{metric} of {run}")
                largest = max(largest, np.abs(curve / calm - 1).max())
        return largest

    def _runs(self) -> list[Run]:
        client = MlflowClient(self._uri)
        experiment = client.get_experiment_by_name(self._name)
        return client.search_runs([experiment.experiment_id]) if experiment else []


def _curve(client: MlflowClient, run: Run, metric: str) -> np.ndarray:
    points = client.get_metric_history(run.info.run_id, metric)
    return np.array(sorted((point.step, point.value) for point in points))
