"""Reads a method's keys `encoder`, `decoder` and `classifier`, which name a user's modules."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from study.core.errors import SettingError
from study.core.runs import NETWORKS
from study.core.settings import Mark, Settings
from study.core.user_code.loader import LoadedCode
from study.methods.keywords import Keywords, is_reserved, keywords_of, with_settings
from study.methods.parts.networks import NetworkSettings
from study.methods.parts.own_networks import ROW_SHAPE, NetworkCode
from study.planning.study_file.validation import shown

BUILT_IN = "mlp"
"""As the value of such a key, it stands for the method's own network."""


class OwnNetworks:
    """Adds the modules' keyword arguments to a method's settings.

    An argument is a setting of the same name. If the method or another module has that name too,
    the argument is `ROLE_NAME`, and a value for `NAME` goes to all of them.

    Attributes:
        settings: The method's settings class, with the new settings.
    """

    def __init__(self, base: type[Settings], codes: Mapping[str, LoadedCode | None]) -> None:
        """`codes` has the keys that are given, with None for `BUILT_IN`."""
        own = {role: (code, _keywords(role, code)) for role, code in codes.items() if code}
        uses = Counter(name for _, keywords in own.values() for name in keywords)
        fields: Keywords = dict.fromkeys(codes, (Annotated[str, Mark.LOCATION], BUILT_IN))
        self._shared: dict[str, tuple[str, Any]] = {}
        networks = {}
        for role, (code, keywords) in own.items():
            keys = {}
            for name, (annotation, default) in keywords.items():
                is_taken = is_reserved(name) or name in (*NETWORKS, "scale")
                is_shared = name in base.model_fields or uses[name] > 1
                keys[name] = key = f"{role}_{name}" if is_shared or is_taken else name
                fields[key] = (annotation, default)
                if is_shared and not is_taken:
                    fields.setdefault(name, (Any, None))
                    self._shared[key] = (name, default)
            networks[role] = NetworkCode(role, code, keys)
        new = {name: field for name, field in fields.items() if name not in base.model_fields}
        self.settings: Any = base
        if codes:
            self.settings = with_settings(base, new)
            self.settings.own_networks = networks

    def completed(self, defaults: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the method's values, with those that follow from them for the modules."""
        values = {key: written.get(*shared) for key, shared in self._shared.items()}
        values = {key: value for key, value in values.items() if value is not ...}
        if "encoder" in getattr(self.settings, "own_networks", ()):
            # By default the module loses no layer and gains none.
            values |= {} if defaults.get("batch_norm") == "per_domain" else {"batch_norm": "pooled"}
            values |= dict.fromkeys({"activate_latents"} & self.settings.model_fields.keys(), False)
        return {**defaults, **values, **written}

    def explained(self, error: SettingError) -> SettingError:
        """Adds a hint if the value that the method refuses may be meant for a module."""
        keys = [key for key, (name, _) in self._shared.items() if name == error.key != key]
        hint = f" To give it to your module alone, write {' or '.join(keys)}." if keys else ""
        return SettingError(error.key, error.problem + hint)


def network_codes(
    base: type[Settings], values: Mapping[str, Any], find: Callable[[str, str], LoadedCode]
) -> dict[str, LoadedCode | None]:
    """By key, the code that a method's `values` name. `find` gets a key and its value."""
    codes: dict[str, LoadedCode | None] = {}
    for role in NETWORKS:
        if role not in values or role in base.model_fields:
            continue
        if not issubclass(base, NetworkSettings):
            problem = f"cannot be given, because this method has no {role} that can be replaced."
            raise SettingError(role, problem)
        if (written := values[role]) != BUILT_IN and not (
            isinstance(written, str) and ":" in written
        ):
            problem = f"is {shown(written)}, but should be file.py:Class, or {BUILT_IN}."
            raise SettingError(role, problem)
        codes[role] = None if written == BUILT_IN else find(role, written)
    return codes


def _keywords(role: str, code: LoadedCode) -> Keywords:
    try:
        (signature := inspect.signature(code.get())).bind_partial("shape", "outputs")
    except (TypeError, ValueError) as error:
        example = f"{code.name}(shape, outputs, channels=16)"
        problem = f"names {code}, which must take a row's shape and the number of outputs"
        raise SettingError(role, f"{problem}, as in {example}.") from error
    return keywords_of(code.get(), [*list(signature.parameters)[:2], ROW_SHAPE])
