"""Makes a method out of a user's training function, whose keyword arguments are its settings."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import ConfigDict, create_model, field_validator
from torch import Tensor

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import Settings
from study.core.user_code.loader import LoadedCode
from study.methods.base import Method
from study.nn.domains import Domains

GIVEN = ("data", "report", "seed", "device")
"""The arguments that a function gets from the study. It must take the first two."""
_PLAIN_TYPES: dict[type, Any] = {
    bool: bool,
    int: int | float,
    float: float,
    str: str,
    list: list[Any],
    tuple: tuple[Any, ...],
    dict: dict[str, Any],
    type(None): Any,
}


class ScriptSettings(Settings):
    """The base class of a training function's settings."""

    model_config = ConfigDict(protected_namespaces=())

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: Any) -> Any:
        annotation = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and annotation not in (bool, Any):
            raise ValueError("cannot be true or false")
        return value


class Script(Method):
    """A method that runs its own training loop. The engine only scores the models it reports.

    Attributes:
        code: The user's function.
        reported: The functions that it reported last, from inputs to outputs and to latents.
    """

    code: ClassVar[LoadedCode]
    reported: tuple[Callable[[Tensor], Tensor] | None, Callable[[Tensor], Tensor]]

    @classmethod
    def sees_target(cls, settings: Any) -> bool:
        """Return whether the function, or a file that it imports, names `x_target`."""
        code, function = cls.code.code, inspect.unwrap(cls.code.get())
        sources = (code.contents.get(path, b"") for path in code.modules.values())
        return "x_target" in function.__code__.co_names or any(b"x_target" in s for s in sources)

    @property
    def may_mix_rows(self) -> bool:
        """True, since the function may report any model."""
        return True

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Return the reported model's outputs for x (1, rows, features)."""
        model, _ = self.reported
        return None if model is None else model(x[0])[None]

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the reported encoder's latents for x (1, rows, features)."""
        return self.reported[1](x[0])[None]

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline images whose backbone is to be fine-tuned."""
        return "a function gets features, and cannot fine-tune" if shape.finetune else None


def script_of(code: LoadedCode) -> type[Script]:
    """Return a method that calls this function."""
    fields = _fields(code.name, inspect.signature(code.get()))
    settings = create_model("FunctionSettings", __base__=ScriptSettings, **fields)
    return type(f"Script of {code.name}", (Script,), {"Settings": settings, "code": code})


def _fields(name: str, signature: inspect.Signature) -> dict[str, Any]:
    """Return the type and the default of each argument that a study file can give."""
    if not {"data", "report"} <= signature.parameters.keys():
        problem = f"names {name}{signature}, which must take data and report"
        raise SettingError("kind", f"{problem}, as in def {name}(data, report, lr=0.01).")
    fields: dict[str, Any] = {}
    for key, parameter in signature.parameters.items():
        is_named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        is_required = parameter.default is parameter.empty
        if key in GIVEN or not is_named or key.startswith("_"):
            continue
        if not is_required and type(parameter.default) not in _PLAIN_TYPES:
            continue
        if key == "kind" or hasattr(ScriptSettings, key):
            raise SettingError("kind", f"names {name}, whose argument {key} needs another name.")
        annotation = Any if is_required else _PLAIN_TYPES[type(parameter.default)]
        if parameter.default is not None and parameter.annotation in (bool, int, float, str):
            annotation = parameter.annotation
        fields[key] = (annotation, ... if is_required else parameter.default)
    return fields
