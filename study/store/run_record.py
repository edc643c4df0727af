"""What the store holds about one attempt at a run."""

import json
import sys
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json

from study.core import migrations
from study.core.errors import InputError
from study.core.records import Imported, Status, Tag, check_format
from study.core.tags import unpacked
from study.core.user_code.code import Code

_SAME_IN_MANY_RUNS = {
    *(Tag.LABEL, Tag.VERSIONS, Tag.STATUS, Tag.FILES, Tag.CELL, Tag.SHOWN_AXES),
    *(Tag.DEVICE, Tag.PROGRESS, Tag.MODEL, Tag.CODE, Tag.IMPORTED),
}


@dataclass(frozen=True)
class RunRecord:
    """One MLflow run, read from its tags.

    Attributes:
        mlflow_run_id: It is empty while the run is only in the outbox.
        is_open: Whether MLflow still shows the run as running.
        params: MLflow's params. They are read only if `has_cut_config`.
        lost_file: What is wrong with one of its files, if they were checked and one is lost.
    """

    mlflow_run_id: str
    is_open: bool
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    lost_file: str = ""

    def __post_init__(self) -> None:
        check_format(int(self.tags[Tag.FORMAT]), f"The MLflow run {self.mlflow_run_id}")

    @classmethod
    def of(cls, mlflow_run_id: str, is_open: bool, tags: Mapping[str, str]) -> "RunRecord":
        """Makes a record that shares its repeated texts with the others, to save memory."""
        shared = {
            sys.intern(str(key)): sys.intern(value) if key in _SAME_IN_MANY_RUNS else value
            for key, value in tags.items()
        }
        return cls(mlflow_run_id, is_open, shared)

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
    def format(self) -> int:
        return int(self.tags[Tag.FORMAT])

    @property
    def is_incomplete(self) -> bool:
        """Whether it has lost a file or some of its settings, which `--retrain` brings back."""
        return bool(self.lost_file) or self.has_cut_config

    @property
    def versions(self) -> Mapping[str, Any]:
        """Its `revisions`, its `device`, and the version of Python and of each package."""
        return _parsed(self.tags.get(Tag.VERSIONS, "{}"))

    @property
    def train_seconds(self) -> float | None:
        """Its share of the time of every stack that it trained in, if that was recorded."""
        return float(self.tags[Tag.TRAIN_SECONDS]) if Tag.TRAIN_SECONDS in self.tags else None

    @property
    def device(self) -> str:
        """What it last trained on, such as `CPU, 2 threads` or a GPU's name. It may be empty."""
        kind = str(self.versions.get("device", "")).partition(" on ")[0]
        return self.tags.get(Tag.DEVICE, "CPU" if kind == "cpu" else kind)

    @property
    def revisions(self) -> Mapping[str, int]:
        """The revisions of the engine and of the built-in kinds that made it."""
        if self.format < migrations.FIRST_WITH_CODE:
            return migrations.first_revisions(self.config)
        return dict(self.versions.get("revisions", {}))

    @property
    def code(self) -> dict[str, Code]:
        """The user's code by role, without the files' content, which is in the artifact `CODE`."""
        by_role = unpacked(self.tags, Tag.CODE) if Tag.CODE in self.tags else {}
        return {role: Code.model_validate(fields) for role, fields in by_role.items()}

    @property
    def imported(self) -> Imported | None:
        """Where it came from, if `study import` has brought it in."""
        is_imported = Tag.IMPORTED in self.tags
        return Imported.model_validate(unpacked(self.tags, Tag.IMPORTED)) if is_imported else None

    @property
    def is_foreign(self) -> bool:
        """Whether another program made it, so that only its scores are known."""
        return bool((imported := self.imported) and imported.cell and imported.cell.is_foreign)

    def supersedes(self, earlier: "RunRecord | None") -> bool:
        """Whether this attempt stands for the run, in place of an earlier one.

        A result gives way only to a completed attempt that was made to replace a result.
        """
        if earlier is None or not earlier.status.is_result:
            return True
        return self.status.is_done and Tag.REPLACES in self.tags

    @cached_property
    def status(self) -> Status:
        return Status.RUNNING if self.is_open else Status(self.tags.get(Tag.STATUS, Status.KILLED))

    @property
    def files(self) -> dict[str, str]:
        """The `file_check` of each of its files, by path. It may be empty."""
        paths, checks = (self.tags.get(tag, "").split() for tag in (Tag.FILES, Tag.FILE_CHECKS))
        return dict(zip_longest(paths, checks[: len(paths)], fillvalue=""))

    @property
    def has_cut_config(self) -> bool:
        """Whether MLflow cut the end of its settings, as it could in format 1."""
        return migrations.has_cut_config(self.tags)

    @property
    def config(self) -> dict[str, Any]:
        """The run's `data` and `method` settings, and its `seed`.

        If `has_cut_config`, a long setting may end in "...".
        """
        if Tag.LONG_CONFIG in self.tags:
            return dict(unpacked(self.tags, Tag.LONG_CONFIG))
        if self.has_cut_config:
            return migrations.config_from_remains(self.tags[Tag.CONFIG], self.params)
        return dict(from_json(self.tags[Tag.CONFIG]))

    @property
    def whole_config(self) -> dict[str, Any]:
        """The `config` from which the run's model can be built again."""
        if self.is_foreign:
            raise InputError(f"Only the scores of the run {self.run_id} were imported.")
        if self.has_cut_config:
            raise InputError(
                f"MLflow kept only the first {migrations.CUT_AT:,} characters of the settings of "
                f"the run {self.run_id}. Add --retrain to `study run` to train and record it again."
            )
        return self.config

    @cached_property
    def selected(self) -> Mapping[str, dict[str, float]]:
        """For each selection rule, the metrics of the checkpoint that it picks."""
        return _Picks(self.tags) if self.status == Status.FINISHED else {}


class _Picks(Mapping[str, dict[str, float]]):
    """The metrics by rule. Only those that are asked for are kept unpacked, to save memory."""

    __slots__ = ("_checkpoints", "_rules", "_tags")

    def __init__(self, tags: Mapping[str, str]) -> None:
        self._tags = tags
        self._rules = _shared(tuple(unpacked(tags, Tag.SELECTED)["rules"].items()))
        self._checkpoints: dict[int, dict[str, float]] = {}

    def __getitem__(self, rule: str) -> dict[str, float]:
        if (number := self._rules[rule]) not in self._checkpoints:
            metrics = unpacked(self._tags, Tag.SELECTED)["checkpoints"][number]
            self._checkpoints[number] = {sys.intern(name): x for name, x in metrics.items()}
        return self._checkpoints[number]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)


@lru_cache(maxsize=4096)
def _shared(rules: tuple[tuple[str, int], ...]) -> dict[str, int]:
    return dict(rules)


def start_of(attempt: str) -> datetime:
    """The local time at which an attempt began, with which its id starts."""
    return datetime.fromtimestamp(int(attempt[:14], 16) / 10**6)


def file_check(content: bytes) -> str:
    """A file's size and checksum, as `BYTES:CRC32`."""
    return f"{len(content)}:{zlib.crc32(content):08x}"


@lru_cache(maxsize=1024)
def _parsed(text: str) -> dict[str, Any]:
    return dict(json.loads(text))
