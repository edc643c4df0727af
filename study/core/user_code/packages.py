"""Finds the versions of the installed packages that a user's code imports."""

import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import packages_distributions, version

from study.core.user_code.code import Code


def package_versions(codes: Iterable[Code]) -> dict[str, str]:
    """The version of each such package, by the name under which it is installed."""
    tops: set[str] = set()
    for code in codes:
        own = {module.partition(".")[0] for module in code.modules}
        tops |= {*code.imports, code.entry.partition(".")[0]} - own
    tops -= {*sys.stdlib_module_names, "study", "torch", "numpy"}  # These are always recorded.
    return {name: _version(name) for top in sorted(tops) for name in _packages().get(top, ())}


@cache
def _packages() -> Mapping[str, list[str]]:
    return packages_distributions()


_version = cache(version)
