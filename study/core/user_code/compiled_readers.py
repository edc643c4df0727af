"""Shows the files that libraries open in compiled code, where Python does not see them."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

READERS = {
    "h5py": ("File.__init__",),
    "pyarrow.parquet": ("read_table", "ParquetFile.__init__"),
    "pyarrow.feather": ("read_table", "read_feather"),
    "safetensors.numpy": ("load_file",),
    "safetensors.torch": ("load_file",),
}
"""By module, the functions whose first argument is a path. pandas reads through pyarrow's."""


class CompiledReaders:
    """Passes each reader's path and mode to `path_for`, and lets it open the path returned."""

    def __init__(self, path_for: Callable[[Any, str], Any]) -> None:
        self._path_for = path_for
        self._originals: list[tuple[Any, str, Any]] = []

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """Replaces the readers within the block. It imports no library."""
        for name in READERS.keys() & sys.modules.keys():
            self._replace(sys.modules[name])
        try:
            yield
        finally:
            while self._originals:
                setattr(*self._originals.pop())

    def replace_on_import(self, spec: ModuleSpec) -> None:
        """Replaces the readers of a module that is about to be imported, once it has run."""
        loader: Any = spec.loader

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._replace(module)

        loader.exec_module = exec_module

    def _replace(self, module: ModuleType) -> None:
        for dotted in READERS[module.__name__]:
            *owners, name = dotted.split(".")
            owner = reduce(getattr, owners, module)
            self._originals.append((owner, name, reader := getattr(owner, name)))
            setattr(owner, name, self._watched(reader))

    def _watched(self, reader: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(reader)
        first = next(name for name in signature.parameters if name != "self")

        @wraps(reader)
        def read(*arguments: Any, **options: Any) -> Any:
            call = signature.bind(*arguments, **options)
            path, mode = call.arguments[first], call.arguments.get("mode", "r")
            if isinstance(path, str | os.PathLike) and "://" not in os.fspath(path):
                call.arguments[first] = self._path_for(path, mode)
            return reader(*call.args, **call.kwargs)

        return read
