"""What the store holds about one attempt at a run."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from study.core.code_version import code_version
from study.core.records import Status, Tag, check_format
from study.core.tags import unpacked


@dataclass(frozen=True)
class RunRecord:
    """One MLflow run, read from its tags.

    Attributes:
        is_open: Whether MLflow still shows the run as running.
    """

    mlflow_run_id: str
    is_open: bool
    tags: dict[str, str]

    def __post_init__(self) -> None:
        check_format(int(self.tags[Tag.FORMAT]), f"The MLflow run {self.mlflow_run_id}")

    @property
    def run_id(self) -> str:
        return self.tags[Tag.RUN_ID]

    @property
    def attempt(self) -> str:
        return self.tags[Tag.ATTEMPT]

    @property
    def note(self) -> str:
        return self.tags.get(Tag.NOTE, "")

    @property
    def is_outdated(self) -> bool:
        """Whether the code of its method, its data or the engine has changed since it trained."""
        return _is_outdated(self.tags[Tag.VERSIONS])

    def supersedes(self, earlier: "RunRecord | None") -> bool:
        """Whether this attempt stands for the run, in place of an earlier one.

        A result gives way only to a completed attempt that was made to replace it.
        """
        if earlier is None or not earlier.status.is_result:
            return True
        return self.status.is_done and self.tags.get(Tag.REPLACES) == earlier.attempt

    @cached_property
    def status(self) -> Status:
        return Status.RUNNING if self.is_open else Status(self.tags.get(Tag.STATUS, Status.KILLED))

    @property
    def config(self) -> dict[str, Any]:
        """The run's `data` and `method` settings, its `seed`, and the `sources` of plugins."""
        if Tag.LONG_CONFIG in self.tags:
            return dict(unpacked(self.tags, Tag.LONG_CONFIG))
        return dict(json.loads(self.tags[Tag.CONFIG]))

    @cached_property
    def selected(self) -> dict[str, dict[str, float]]:
        """For each selection rule, the metrics of the checkpoint that it picks."""
        if self.status != Status.FINISHED:
            return {}
        stored = unpacked(self.tags, Tag.SELECTED)
        return {rule: stored["checkpoints"][i] for rule, i in stored["rules"].items()}


@lru_cache(maxsize=1024)
def _is_outdated(versions_tag: str) -> bool:
    versions = json.loads(versions_tag)
    # The first release recorded no modules, and its training code has changed since.
    return "modules" not in versions or versions["code"] != code_version(tuple(versions["modules"]))
