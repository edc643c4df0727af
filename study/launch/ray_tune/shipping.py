"""Pickles a stack's runs so that a worker imports the user's code from the text it is sent."""

import io
from collections.abc import Collection
from types import FunctionType
from typing import Any

from ray.cloudpickle import CloudPickler

from study.core.user_code.loader import LoadedCode


def pickled(value: Any, codes: Collection[LoadedCode]) -> bytes:
    """Pickles `value`. A class or function of `codes` goes by its name, together with its code."""

    class Pickler(CloudPickler):
        def reducer_override(self, obj: Any) -> Any:
            for code in codes if isinstance(obj, type | FunctionType) else ():
                if code.defines(obj):
                    return LoadedCode.get, (code, obj.__module__, obj.__qualname__)
            return super().reducer_override(obj)

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
