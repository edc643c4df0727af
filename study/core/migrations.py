"""Everything that only the records of earlier formats need. docs/formats.md describes them.

Stored records are never rewritten. They are upgraded here each time that they are read.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from pydantic_core import from_json

from study.core.records import Manifest, Tag
from study.core.revisions import ENGINE
from study.core.settings import digest
from study.core.user_code.code import Code, names_file

FIRST_WITH_CODE = 3
"""From this format on, runs hold their code and revisions, and a study has an identity."""
FORMER_SNAPSHOT_ENDINGS = (".cpu.safetensors", ".cuda.safetensors")
CUT_AT = 8000
"""Format 1 put all settings in one tag, which MLflow cut at this length."""
FORMER_PIXEL_RANGE = ["0", "65535"]
"""The range of images of more than 8 bits, for a model that has not stored its own."""
_OTHER_GENERATOR = (
    "The run began in a release that drew other batches and noise from the same seed, so it "
    "cannot be repeated exactly."
)
_UNMARKED_START = re.compile(r"^# .+\n\n.*The whole report is .+\n", re.MULTILINE)
_UNMARKED_TABLE = re.compile(
    r"^### .+\n\n(\| .+ \|\n)+\n(Mean ± standard deviation|One seed\.|Each run|ORACLE).*$",
    re.MULTILINE,
)


def upgraded_ledger(values: dict[str, Any], metadata: Mapping[str, str]) -> dict[str, Any]:
    """The values in a snapshot. One of format 1 goes on with today's generator, and gets a note."""
    is_first = int(metadata["format"]) < FIRST_WITH_CODE and metadata.get("generator", "1") == "1"
    # A snapshot without sums was made at a checkpoint, where they are zero.
    lacking: dict[str, Any] = {"sums": [[] for _ in values["alive"]], "left_out": []}
    return lacking | {"note": _OTHER_GENERATOR if is_first else ""} | values


def why_unrepeatable(tags: Mapping[str, str]) -> str:
    """Why a finished run gives other numbers when it is trained again, or an empty text."""
    is_first = int(tags[Tag.FORMAT]) < FIRST_WITH_CODE and tags.get("study.generator", "1") == "1"
    return _OTHER_GENERATOR if is_first or _OTHER_GENERATOR in tags.get(Tag.NOTE, "") else ""


def first_revisions(config: Mapping[str, Any]) -> dict[str, int]:
    """The revisions of a run that recorded none. Both earlier formats are at revision 1."""
    kinds = (config[block].get("kind", ":") for block in ("data", "method"))
    return dict.fromkeys((ENGINE, *(kind for kind in kinds if ":" not in kind)), 1)


def named_code(config: Mapping[str, Any]) -> dict[str, str]:
    """By role, the user's code that a run's settings name. Earlier formats stored only its path."""
    sources = config.get("sources", {})
    named = {role: sources.get(role) or config[role]["kind"] for role in ("data", "method")}
    backbone = str(config["data"].get("backbone"))
    own = {role: written for role, written in named.items() if ":" in written}
    return own | ({"backbone": backbone} if names_file(backbone) else {})


def former_code_hash(code: Code, is_function: bool) -> str:
    """What earlier formats put in a run id for a user's code. For a class, that was its file."""
    return code.base if is_function else code.digests.get(code.modules.get(code.entry, ""), "")


def former_ids_hold(code: Code) -> bool:
    """Whether a class is one file, so that the ids of earlier formats cover all that it uses."""
    if code.installed or code.entry not in code.modules:
        return False
    alone = {"modules": {code.entry: code.modules[code.entry]}, "digests": {}}
    return code.model_copy(update=alone).content_hash() == code.version


def columns_key(columns: Mapping[str, Any]) -> str:
    """A hash of a table's column names and categories, which earlier formats left out of ids.

    A study keeps its earlier ids for as long as its table has the columns that its models know.
    """
    return digest(list(columns.items()))


def as_written(classes: Sequence[str], manifest: Manifest) -> list[str]:
    """A run's classes as the study's data spells them. Earlier runs stored them in lower case."""

    def lower(name: str) -> str:
        name = "_".join(normalize("NFKC", name).casefold().replace("_", " ").split()).rstrip(".")
        return {"false": "0", "true": "1"}.get(name, name)

    spellings = defaultdict(set)
    for name in {name for data in manifest.data for own in data.domains for name in own.classes}:
        spellings[lower(name)].add(name)
    names = [min(own) if len(own := spellings[lower(name)]) == 1 else name for name in classes]
    return names if len(set(names)) == len(names) else list(classes)


def with_columns_accepted(data: Mapping[str, Any]) -> dict[str, Any]:
    """The `keep` of a run from the time when a column that gives the label only drew a warning."""
    return {"keep": [*data.get("keep", ()), "all"]}


def has_cut_config(tags: Mapping[str, str]) -> bool:
    """Whether MLflow cut the end of a run's settings."""
    if len(text := tags.get(Tag.CONFIG, "")) >= CUT_AT:
        try:
            json.loads(text)
        except ValueError:
            return True
    return False


def config_from_remains(cut_text: str, params: Mapping[str, str]) -> dict[str, Any]:
    """Takes the settings before the cut from the tag, and the others from the params' texts."""
    config: dict[str, Any] = {"data": {}, "method": {}, "seed": None}
    for name, text in params.items():
        block, _, key = name.partition(".")
        if block in config:
            value = f"{text}..." if text.startswith(("[", "{")) else text
            with suppress(ValueError):
                value = json.loads(text)
            (config[block] if key else config)[key or block] = value
    for block, settings in from_json(cut_text, allow_partial=True).items():
        if block in ("data", "method"):
            # The last setting that the tag holds may be the one that was cut.
            config[block] |= dict(list(settings.items())[:-1])
    return config


def around_unmarked(description: str) -> tuple[str, str]:
    """What stands before and after our part of a description, if no tag says which part that is."""
    if not (start := _UNMARKED_START.search(description)):
        return description, ""
    findings, heading, tables = description[start.end() :].partition("## Results")
    kept = [line for line in findings.splitlines() if line and not (heading and line[:2] == "- ")]
    kept.append(_UNMARKED_TABLE.sub("", tables).strip("\n"))
    return description[: start.start()], "\n\n".join(filter(None, kept))
