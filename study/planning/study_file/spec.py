"""The top level of a study file."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from study.core.errors import suggest
from study.core.records import Published, SearchSettings
from study.core.selection import DEFAULT, RULES
from study.core.settings import Seed, Settings
from study.planning.study_file.document import Document
from study.planning.study_file.validation import located, validate

MAX_RUNS = 100_000
_NAME = re.compile(r"\w[\w .+-]{0,99}")


class Resources(Settings):
    """What one stack reserves. `gpus` of None means one if there is any."""

    cpus: PositiveInt = 1
    gpus: NonNegativeFloat | None = None

    @field_validator("gpus")
    @classmethod
    def _share_or_whole(cls, gpus: float | None) -> float | None:
        if gpus is not None and not (gpus == 0 or 0.01 <= gpus <= 1):
            raise ValueError("should be 0, or a share of one GPU from 0.01 to 1")
        return gpus


class TopLevel(Settings):
    name: str
    seeds: PositiveInt | tuple[Seed, ...] = 3
    data: dict[str, Any]
    methods: dict[str, Any]
    select: str = DEFAULT
    resources: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    published: tuple[dict[str, Any], ...] = ()
    max_runs: PositiveInt = MAX_RUNS
    max_minutes: PositiveFloat | None = None
    retries: NonNegativeInt = 3
    save_seconds: NonNegativeFloat = 60.0

    @field_validator("name")
    @classmethod
    def _usable_as_folder(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        if not _NAME.fullmatch(name) or name.endswith((".", " ")) or name.startswith("mlflow."):
            raise ValueError("names a folder: use up to 100 letters, digits, spaces, _, + and -")
        return name

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if isinstance(seeds, tuple) and (not seeds or len(set(seeds)) < len(seeds)):
            raise ValueError("should list one or more seeds, each once")
        return seeds

    @field_validator("select")
    @classmethod
    def _known_rule(cls, select: str) -> str:
        if select not in RULES:
            raise ValueError(f"is no selection rule. {suggest(select, RULES)}")
        return select


@dataclass(frozen=True)
class Spec:
    """A study whose top level is sound. `data` and `methods` still hold their grids."""

    document: Document
    name: str
    seeds: Sequence[int]
    data: dict[str, Any]
    methods: dict[str, dict[str, Any]]
    select: str
    resources: Resources
    search: SearchSettings
    published: list[Published]
    max_runs: int
    max_minutes: float | None
    retries: int
    save_seconds: float

    def check_runs(self, configurations: int, searches: int) -> None:
        # len() of a range overflows at sizes that a slip of the finger can reach.
        seeds = self.seeds.stop if isinstance(self.seeds, range) else len(self.seeds)
        runs = configurations * seeds + searches * self.search.final_seeds
        if runs > self.max_runs:
            raise self.document.error(
                ("max_runs",),
                f"is {self.max_runs:,}, and this study has {runs:,} runs or more. Use fewer grid "
                f"values or seeds, or raise the limit with --set max_runs={runs}.",
            )


def read_spec(document: Document) -> Spec:
    with located(document, ()):
        top = validate(TopLevel, {"name": document.path.stem} | document.content, "a study file")
    with located(document, ("resources",)):
        resources = validate(Resources, top.resources or {}, "resources")
    with located(document, ("search",)):
        search = validate(SearchSettings, top.search or {}, "search")
    with located(document, ("published",)):
        published = [validate(Published, each, "a published figure") for each in top.published]

    methods = {}
    for label, block in top.methods.items():
        key = ("methods", label)
        if block is None and document.is_overridden(key):
            continue
        if not label.strip() or not label.isprintable() or len(label) > 200:
            raise document.error(key, "needs a label of 1 to 200 printable characters.")
        if not isinstance(block, dict) or "kind" not in block:
            others = [other for other in top.methods if other != label]
            hint = suggest(label, others) if others and document.is_overridden(key) else ""
            raise document.error(key, f"needs a kind, as in {{kind: erm}}. {hint}".strip())
        methods[label] = block
    if not methods:
        raise document.error(("methods",), "is empty. Add one, as in Source only: {kind: erm}.")
    if "kind" not in top.data:
        raise document.error(("data",), "needs a kind, as in kind: rotated_digits.")
    seeds = range(top.seeds) if isinstance(top.seeds, int) else top.seeds
    checked: dict[str, Any] = {
        "seeds": seeds,
        "methods": methods,
        "resources": resources,
        "search": search,
        "published": published,
    }
    return Spec(document, **dict(top) | checked)
