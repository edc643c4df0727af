"""Imports and runs one version of a user's code, apart from every other in the process."""

import importlib
import linecache
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, reduce
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from study.core.errors import suggest
from study.core.user_code.code import ABSENT, Code, Reference
from study.core.user_code.hooks import usual_spec, watching
from study.core.user_code.own_files import (
    imported_names,
    is_own,
    own_modules,
    package_digest,
)
from study.core.user_code.torch_settings import torch_settings_restored
from study.core.user_code.used_files import UsedFiles

_UNNAMED = "study_user_file"
"""The name of a file's module, if the file's own name is not free."""


class LoadedCode:
    """A user's class or function. Within `running`, its modules are the process's only own ones.

    They have their usual names, and are run from the text that was first read. So two versions of
    one module can be used in turn, and an edit does not reach a study that has begun.

    Attributes:
        is_stored: Whether it is a stored version, and not what lies on the disk now.
    """

    def __init__(
        self, code: Code, is_stored: bool = True, spare: Mapping[str, bytes] | None = None
    ) -> None:
        """Nothing is run before `get` is called."""
        self.is_stored = is_stored
        self._code, self._paths, self._imports = code, dict(code.modules), set(code.imports)
        entry = Path(code.folder, code.modules.get(code.entry, ""))
        self.files = UsedFiles(code, is_stored or not entry.exists(), spare or {})
        self._places = {self.files.place(key) for key in self._paths.values()}
        self._set_aside: dict[str, ModuleType] | None = None
        self._data: list[Path] = []
        self.forget()

    @classmethod
    def find(cls, written: str, home: Path) -> "LoadedCode":
        """Imports `file.py:name` or `package.module:name` from `home`. Any error may be raised."""
        importlib.invalidate_caches()
        reference, home = Reference.parse(written), home.resolve()
        folder, entry, file, installed = _locate(reference, home)
        relative_home = os.path.relpath(home, folder)
        fields: Any = {"title": reference.title, "entry": entry, "installed": installed}
        loaded = cls(Code(folder=str(folder), home=relative_home, **fields), is_stored=False)
        with loaded.running():
            if file:
                loaded._add_module(entry, file)
            loaded.get()
            loaded._add_later_imports()
            loaded.files.catch_up()
        base = loaded.code.content_hash()
        loaded._code = loaded._code.model_copy(update={"base": base, "version": base})
        return loaded

    @property
    def code(self) -> Code:
        """The code with every file that it has used so far."""
        files = self.files
        known = {"digests": dict(files.digests), "contents": dict(files.contents)}
        known |= {"modules": dict(self._paths), "outputs": sorted(files.outputs)}
        return self._code.model_copy(update=known | {"imports": sorted(self._imports)})

    @property
    def summary(self) -> Code:
        """The code without its files' content."""
        return self.code.model_copy(update={"contents": {}})

    @property
    def name(self) -> str:
        return self._code.name

    @property
    def host_path(self) -> list[str]:
        """`sys.path` as it is outside `running`."""
        return sys.path if self._set_aside is None else self._host_path

    @property
    def file(self) -> str:
        """The path of the file that defines it."""
        return self.files.place(self._paths.get(self._code.entry, self._file))

    @property
    def version(self) -> str:
        return self._code.version

    @version.setter
    def version(self, version: str) -> None:
        self._code = self._code.model_copy(update={"version": version})

    def get(self, module: str = "", name: str = "") -> Any:
        """Returns the class or function, or another one by its module and its name."""
        module, name, file = module or self._code.entry, name or self._code.name, self._file
        with self.running():
            if self._code.installed and not self._is_as_installed:
                raise ImportError(f"The package of {file} is not the one that the run used")
            try:
                with patch.object(sys, "argv", [self.file]):
                    found = importlib.import_module(module)
            except SystemExit as error:
                raise RuntimeError(
                    f"{file} exits when it is imported. Put the code that reads the command line "
                    'under if __name__ == "__main__":'
                ) from error
            if not hasattr(found, name.partition(".")[0]):
                own = [k for k, v in vars(found).items() if getattr(v, "__module__", "") == module]
                raise LookupError(
                    f"{file} defines no {name}. {suggest(name, own) if own else ''}".strip()
                )
            return reduce(getattr, name.split("."), found)

    def defines(self, value: Any) -> bool:
        """Whether `get` returns this class or function, given its module and its name."""
        found: Any = self._modules.get(getattr(value, "__module__", ""))
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is value

    def forget(self) -> None:
        """Lets the next `get` run the modules anew."""
        self._modules: dict[str, ModuleType] = {}
        self._search_path: list[str] | None = None
        for name in self._own_names() if self._set_aside is not None else ():
            del sys.modules[name]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Lets the code import its modules and open its files within the block."""
        if self._set_aside is not None:
            yield
            return
        self._set_aside = {name: sys.modules.pop(name) for name in own_modules()}
        self._set_aside_namesakes()
        self._host_path = sys.path.copy()
        sys.path[:] = self._search_path or [self.files.place(os.curdir), *sys.path]
        sys.modules.update(self._modules)
        self.files.begin()
        try:
            with watching(self), torch_settings_restored():
                yield
        finally:
            self._modules = {name: sys.modules.pop(name) for name in self._own_names()}
            self._search_path, sys.path[:] = sys.path.copy(), self._host_path
            sys.modules.update(self._set_aside)
            self._set_aside = None

    @contextmanager
    def reading_data(self, places: Iterable[Path]) -> Iterator[None]:
        """Runs the code. What it opens in these files or folders is data, and is never stored."""
        self._data = [place for path in places for place in (path.absolute(), path.resolve())]
        try:
            with self.running():
                yield
        finally:
            self._data = []

    def learn(self, other: Code) -> list[str]:
        """Adds the files that a worker's copy has used. Returns those that it saw differently."""
        files = self.files
        for key in set(other.outputs) - set(self._paths.values()):
            files.drop(key)
        self._imports |= set(other.imports)
        used = {key: other.digests[key] for key in other.digests.keys() - files.outputs}
        for key in used.keys() - files.digests.keys():
            files.add(key, key in other.modules.values())
            if files.digests[key] == ABSENT != used[key]:
                del files.digests[key]  # Only that node has it.
        self._paths |= {name: key for name, key in other.modules.items() if key in files.contents}
        return sorted(key for key in used if files.digests.get(key, used[key]) != used[key])

    def take_over(self, later: Code, rewritten: set[str]) -> None:
        """Takes all that a copy of it has learned in another process on this machine."""
        files = self.files
        files.digests, files.contents = dict(later.digests), dict(later.contents)
        files.outputs, files.rewritten = set(later.outputs), files.rewritten | rewritten
        self._paths, self._imports = dict(later.modules), set(later.imports)

    @cached_property
    def spare_modules(self) -> dict[str, bytes]:
        """The other modules of its packages. A node needs them if they are imported by name."""
        tops = {
            Path(self.files.place(key)).parents[name.count(".") - (not _is_package(key))]
            for name, key in self._paths.items()
            if "." in name or _is_package(key)
        }
        files = {self.files.key(str(file)): file for top in tops for file in top.rglob("*.py")}
        return {key: files[key].read_bytes() for key in files.keys() - self.files.digests.keys()}

    def __str__(self) -> str:
        return self._code.title

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedCode, (self.code, self.is_stored, self.spare_modules)

    def find_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Returns the module if it is the user's, and notes its file."""
        if name not in self._paths:
            spec = self._search(name, path)
            if not spec and any(known.startswith(f"{name}.") for known in self._paths):
                return ModuleSpec(name, None, is_package=True)
            if not spec or not spec.has_location or not is_own(name, spec):
                return spec
            if not str(spec.origin).endswith(".py"):
                self.files.add(self.files.key(str(spec.origin)))
                return spec
            self._add_module(name, self.files.key(str(spec.origin)))
        place, source = self.files.place(self._paths[name]), self.files.contents[self._paths[name]]
        self._places.add(place)
        # Tracebacks must show this text, also if the file has been edited since.
        linecache.cache[place] = len(source), None, decode_source(source).splitlines(True), place
        return spec_from_file_location(name, place, loader=_FromText(place, source))

    def has_module_at(self, path: str) -> bool:
        """Whether the file is that of one of its modules."""
        return path in self._places

    def opens(self, path: str, to_write: bool) -> str:
        """Notes that the code opens a file, and returns the path to open in its place."""
        if self._is_data(path):
            return path
        if not to_write:
            return self.files.to_read(self.files.meant_by(path))
        if self.files.key(path) not in self._paths.values():
            self.files.note_writing(self.files.in_run_folder(path))
        return path

    def looks_for(self, path: str) -> str:
        """Notes that the code asks whether a file exists, and returns the path to ask about."""
        return path if self._is_data(path) else self.files.to_look_for(self.files.meant_by(path))

    def lists(self, pattern: str) -> None:
        """Notes that the code lists files. Only a training function's may be relative."""
        files = self.files
        if not Path(pattern := files.in_run_folder(pattern)).is_absolute():
            for place in files.places_of(pattern) if files.is_in_own_folder else ():
                files.note_listing(place)
        elif not self._is_data(pattern):
            files.note_listing(pattern)

    def brings(self, path: str, found: str) -> None:
        """Copies an input into the run's own folder, for a reader that will look only there."""
        if self.files.is_in_own_folder and not Path(self.files.in_run_folder(path)).is_absolute():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(found, path)

    def _is_data(self, path: str) -> bool:
        return any(Path(path).absolute().is_relative_to(place) for place in self._data)

    @property
    def _file(self) -> str:
        return self._code.title.rpartition(":")[0]

    @cached_property
    def _is_as_installed(self) -> bool:
        spec = usual_spec(self._code.entry.partition(".")[0])
        return spec is not None and package_digest(spec) == self._code.installed

    def _own_names(self) -> set[str]:
        packages = {
            name.rsplit(".", i)[0] for name in self._paths for i in range(name.count(".") + 1)
        }
        return (packages & sys.modules.keys()) | set(own_modules())

    def _search(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Finds a module as Python would from the study file's folder."""
        if path is not None or name in sys.builtin_module_names:
            return usual_spec(name, path)
        usual = PathFinder.find_spec(name, self._host_path)
        if usual and name not in self._imports and not is_own(name, usual):
            return None  # A library must not get the user's `test.py` in place of Python's.
        entries = [e if e in self._host_path else self._absolute(e) for e in map(str, sys.path)]
        spec = PathFinder.find_spec(name, entries)
        return spec if spec and is_own(name, spec) else usual_spec(name)

    def _absolute(self, entry: str) -> str:
        return entry if Path(entry).is_absolute() else self.files.place(self.files.key(entry))

    def _add_module(self, name: str, key: str) -> None:
        self.files.add(key, is_module=True)
        self._paths[name] = key
        self._imports |= {dotted.partition(".")[0] for dotted in self._imported_by(name)}
        self._set_aside_namesakes()

    def _imported_by(self, name: str) -> Iterator[str]:
        key = self._paths[name]
        package = name if _is_package(key) else name.rpartition(".")[0]
        return imported_names(self.files.contents[key], package)

    def _set_aside_namesakes(self) -> None:
        """A module beside the file goes before an installed one that has been imported already."""
        assert self._set_aside is not None
        for top in (self._imports | self._paths.keys()) & sys.modules.keys():
            if top == "study" or is_own(top, getattr(sys.modules[top], "__spec__", None)):
                continue
            if any(Path(self.files.place(top + end)).is_file() for end in (".py", "/__init__.py")):
                names = [name for name in sys.modules.copy() if name.partition(".")[0] == top]
                self._set_aside |= {name: sys.modules.pop(name) for name in names}

    def _add_later_imports(self) -> None:
        """Adds the modules that are imported inside functions, without running them."""
        scanned: set[str] = set()
        while waiting := sorted(self._paths.keys() - scanned):
            scanned.update(waiting)
            for dotted in sorted(
                {name for module in waiting for name in self._imported_by(module)}
            ):
                top, *parts = dotted.split(".")
                if is_own(top, spec := self.find_spec(top, None)) and spec:
                    self._add_submodules(top, parts, list(spec.submodule_search_locations or ()))

    def _add_submodules(self, name: str, parts: Sequence[str], folders: Sequence[str]) -> None:
        for part in parts:
            name, folders = f"{name}.{part}", [f"{folder}/{part}" for folder in folders]
            files = (folder + end for folder in folders for end in ("/__init__.py", ".py"))
            if name not in self._paths and (file := next(filter(os.path.isfile, files), None)):
                self._add_module(name, self.files.key(file))


def running(code: LoadedCode | None) -> AbstractContextManager[None]:
    """`code.running()`, which does nothing for a built-in kind."""
    return code.running() if code else nullcontext()


class _FromText(SourceLoader):
    """Runs a module's text. Cached bytecode is checked only by size and time, and can be stale."""

    def __init__(self, place: str, source: bytes) -> None:
        self._place, self._source = place, source

    def get_filename(self, fullname: str) -> str:
        return self._place

    def get_data(self, path: str) -> bytes:
        return self._source if path == self._place else Path(path).read_bytes()


def _is_package(key: str) -> bool:
    return Path(key).name == "__init__.py"


def _locate(reference: Reference, home: Path) -> tuple[Path, str, str, str]:
    """Returns the code's folder, its module, and its file or the hash of its installed package."""
    where = reference.where
    if where == "__main__":
        where = str(Path(str(sys.modules[where].__file__)).absolute())
    if where.endswith(".py"):
        path = home / Path(where).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}")
        taken = usual_spec(path.stem) if path.stem.isidentifier() else None
        is_free = path.stem.isidentifier() and (not taken or is_own(path.stem, taken))
        is_free &= path.stem not in ("study", "__init__", "__main__")
        return path.parent.resolve(), path.stem if is_free else _UNNAMED, path.name, ""
    top = where.partition(".")[0]
    beside, usual = PathFinder.find_spec(top, [str(home)]), usual_spec(top)
    # As in Python, a folder without `__init__.py` gives way to an installed package.
    spec = beside if beside and (beside.has_location or not usual) else usual
    if not spec:
        raise ModuleNotFoundError(f"No module named {top!r}")
    if not is_own(top, spec):
        return home, where, "", package_digest(spec)
    place = next(iter(spec.submodule_search_locations or ()), None) or str(spec.origin)
    return Path(place).parent.resolve(), where, "", ""
