"""What the store holds about one attempt at a run."""

import json
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json

from study.core.code_version import code_version
from study.core.errors import InputError
from study.core.records import Status, Tag, check_format
from study.core.tags import unpacked
from study.store.view import AXIS

_SAME_IN_MANY_RUNS = {Tag.LABEL, Tag.VERSIONS, Tag.STATUS, Tag.FILES, Tag.CELL, Tag.SHOWN_AXES}
_CUT_AT = 8000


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
    def is_outdated(self) -> bool:
        """Whether the code of its method, its data or the engine has changed since it trained."""
        return _is_outdated(self.tags[Tag.VERSIONS]) or self.has_cut_config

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
    def files(self) -> dict[str, str]:
        """The `file_check` of each of its files, by path. For earlier releases, it is empty."""
        paths, checks = (self.tags.get(tag, "").split() for tag in (Tag.FILES, Tag.FILE_CHECKS))
        return dict(zip_longest(paths, checks[: len(paths)], fillvalue=""))

    @property
    def has_cut_config(self) -> bool:
        """Whether an earlier release put its settings in one tag, of which MLflow cut the end."""
        if len(text := self.tags.get(Tag.CONFIG, "")) >= _CUT_AT:
            try:
                json.loads(text)
            except ValueError:
                return True
        return False

    @property
    def config(self) -> dict[str, Any]:
        """The run's `data` and `method` settings, its `seed`, and the `sources` of plugins.

        If `has_cut_config`, the sources are lacking, and a long setting may end in "...".
        """
        if Tag.LONG_CONFIG in self.tags:
            return dict(unpacked(self.tags, Tag.LONG_CONFIG))
        if self.has_cut_config:
            return _config_from_remains(self.tags[Tag.CONFIG], self.params)
        return dict(from_json(self.tags[Tag.CONFIG]))

    @property
    def whole_config(self) -> dict[str, Any]:
        """The `config` from which the run's model can be built again."""
        if self.has_cut_config:
            raise InputError(
                f"MLflow kept only the first {_CUT_AT:,} characters of the settings of the run "
                f"{self.run_id}. Add --retrain to `study run` to train and record it again."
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


def file_check(content: bytes) -> str:
    """A file's size and checksum, as `BYTES:CRC32`."""
    return f"{len(content)}:{zlib.crc32(content):08x}"


def _config_from_remains(cut_text: str, params: Mapping[str, str]) -> dict[str, Any]:
    """Takes the settings before the cut from the tag, and the others from the params' texts."""
    config: dict[str, Any] = {"data": {}, "method": {}, "seed": None}
    for name, text in params.items():
        if name.startswith(AXIS):
            continue
        value = f"{text}..." if text.startswith(("[", "{")) else text
        with suppress(ValueError):
            value = json.loads(text)
        block, _, key = name.partition(".")
        (config[block] if key else config)[key or block] = value
    for block, settings in from_json(cut_text, allow_partial=True).items():
        if block in ("data", "method"):
            # The last setting that the tag holds may be the one that was cut.
            config[block] |= dict(list(settings.items())[:-1])
    return config


@lru_cache(maxsize=1024)
def _is_outdated(versions_tag: str) -> bool:
    versions = json.loads(versions_tag)
    # The first release recorded no modules, and its training code has changed since.
    return "modules" not in versions or versions["code"] != code_version(tuple(versions["modules"]))
