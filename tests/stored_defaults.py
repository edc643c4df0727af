"""Lists the built-in settings' defaults. Run it to add new ones to first_defaults.json."""

import inspect
import json
from pathlib import Path

from pydantic_core import to_jsonable_python

from study import plugins
from study.core import settings
from study.datasets.registry import DATA_KINDS
from study.methods.registry import METHODS

FILE = Path(settings.__file__).with_name("first_defaults.json")


def settings_classes():
    """Every class that declares settings of a built-in kind, or that a plugin may subclass."""
    leaves = [
        *DATA_KINDS.values(),
        *(m.Settings for m in METHODS.values()),
        plugins.AdapterSettings,
    ]
    return {base for cls in leaves for base in cls.__mro__ if issubclass(base, settings.Settings)}


def unlisted_defaults():
    """By class, the settings with a default of which the file has no first one."""
    first, unlisted = json.loads(FILE.read_text()), {}
    for cls in settings_classes():
        known = {name for base in cls.__mro__ for name in first.get(base.__name__, ())}
        for name in inspect.get_annotations(cls).keys() & cls.model_fields.keys() - known:
            if not (field := cls.model_fields[name]).is_required():
                unlisted.setdefault(cls.__name__, {})[name] = to_jsonable_python(field.default)
    return unlisted


if __name__ == "__main__":
    table = json.loads(FILE.read_text())
    for owner, defaults in unlisted_defaults().items():
        table[owner] = table.get(owner, {}) | defaults
    lines = (f" {json.dumps(k)}: {json.dumps(table[k], sort_keys=True)}" for k in sorted(table))
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
