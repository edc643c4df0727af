"""Builds the JSON Schema of study files, which editors use to complete and check keys."""

from collections.abc import Mapping
from typing import Any

from study.core.records import Published, SearchSettings
from study.core.runs import NETWORKS
from study.core.scores import DIRECTIONS
from study.core.selection import RULES
from study.core.settings import Settings
from study.datasets.registry import DATA_KINDS
from study.datasets.scaling import SCALES
from study.methods.parts.networks import NetworkSettings
from study.methods.registry import METHODS
from study.planning.auto import AUTO
from study.planning.configurations import SCALE, STUDY_KEYS
from study.planning.study_file.ranges import RANGE_KINDS, UNTUNED
from study.planning.study_file.spec import Resources, SeedRange, TopLevel

_SWEPT = {"$ref": "#/$defs/swept"}


def study_schema() -> dict[str, Any]:
    """Returns the schema, with the settings of every built-in method and kind of data."""
    top = TopLevel.model_json_schema()
    method_settings = {name: method.Settings for name, method in METHODS.items()}
    shared = {key: {"enum": list(values)} for key, values in STUDY_KEYS.items()}
    shared[SCALE] = {"enum": list(SCALES)}
    methods = _by_kind(method_settings, shared)
    methods["properties"]["kind"]["anyOf"][0]["enum"].append(AUTO)
    top["properties"]["seeds"]["anyOf"][-1] = SeedRange.model_json_schema()
    top["properties"] |= {
        "data": _by_kind(DATA_KINDS, {}),
        "methods": {"type": "object", "additionalProperties": methods},
        "metric": {"enum": list(DIRECTIONS)},
        "select": {"enum": list(RULES)},
        "resources": Resources.model_json_schema(),
        "search": SearchSettings.model_json_schema(),
        "published": {"type": "array", "items": Published.model_json_schema()},
    }
    by_value = {"anyOf": [{"type": "array"}, {"const": UNTUNED}]}
    tuned = {"type": ["array", "object"], "additionalProperties": by_value}
    sweeps = dict.fromkeys(RANGE_KINDS, tuned) | {"grid": {"type": ["array", "object"]}}
    swept = {
        "type": "object",
        "properties": sweeps | {"given": {"type": "string"}},
        "additionalProperties": False,
        "minProperties": 1,
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Study file"}
    return top | header | {"required": ["data", "methods"], "$defs": {"swept": swept}}


def _by_kind(kinds: Mapping[str, type[Settings]], more_keys: dict[str, Any]) -> dict[str, Any]:
    cases = [
        {"if": {"properties": {"kind": {"const": name}}}, "then": _block(settings, more_keys)}
        for name, settings in kinds.items()
    ]
    kind = {"anyOf": [{"enum": list(kinds)}, {"type": "string", "pattern": ":"}, _SWEPT]}
    return {"type": "object", "required": ["kind"], "properties": {"kind": kind}, "allOf": cases}


def _block(settings: type[Settings], more_keys: dict[str, Any]) -> dict[str, Any]:
    """Returns one kind's schema. It requires no setting, since defaults depend on the data."""
    fields = _numbers_as_text(settings.model_json_schema()["properties"])
    properties = {name: {"anyOf": [field, _SWEPT]} for name, field in fields.items()}
    properties |= more_keys | {"kind": {}}
    if not issubclass(settings, NetworkSettings):
        return {"properties": properties, "additionalProperties": False}
    properties |= {role: {"anyOf": [{"type": "string"}, _SWEPT]} for role in NETWORKS}
    # A user's module brings settings of its own.
    has_module = {"anyOf": [{"required": [role]} for role in NETWORKS]}
    return {
        "properties": properties,
        "if": has_module,
        "else": {"propertyNames": {"enum": [*properties]}},
    }


def _numbers_as_text(schema: Any) -> Any:
    """Lets every text setting accept a number too, as in `target: 60`."""
    if isinstance(schema, list):
        return [_numbers_as_text(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _numbers_as_text(value) for key, value in schema.items()}
    return inner | ({"type": ["string", "number"]} if schema.get("type") == "string" else {})
