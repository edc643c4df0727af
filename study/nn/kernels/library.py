"""Compiles the kernels for this processor, once, into the user's cache folder."""

import ctypes
import hashlib
import os
import shlex
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from platformdirs import user_cache_path
from torch import Tensor

_SOURCES = Path(__file__).parent
_FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast", "-fPIC", "-shared")
_TUNING = ("-mtune=generic", "--param=avoid-fma-max-bits=0")
"""Tuned for AMD, GCC splits the fused multiply-adds of a sum, which takes 1.6 times as long."""
_TYPES = {torch.float32: "float", torch.float64: "double"}
count, pointer, double = ctypes.c_int64, ctypes.c_void_p, ctypes.c_double
_SIGNATURES = {
    "mlp_kept": (count, [pointer]),
    "mlp_scratch": (count, [pointer]),
    "mlp_forward": (None, [count, count, *[pointer] * 5, count]),
    "mlp_backward": (None, [count, count, *[pointer] * 6]),
    "spline_forward": (None, [count, count, *[pointer] * 5]),
    "spline_backward": (None, [count, count, *[pointer] * 6]),
    "descend": (None, [count, count, pointer, double, count]),
}


class View(ctypes.Structure):
    _fields_ = (("data", pointer), ("run", count), ("row", count), ("column", count))


class Parameter(ctypes.Structure):
    _fields_ = (("values", pointer), ("gradient", pointer))


def parameter(values: Tensor) -> Parameter:
    assert values.grad is not None
    return Parameter(values.data_ptr(), values.grad.data_ptr())


def view(values: Tensor | None) -> View:
    return View() if values is None else View(values.data_ptr(), *values.stride())


def kernels_for(values: Tensor) -> ctypes.CDLL | None:
    """None off the CPU, without a working C compiler, or if `STUDY_KERNELS` is `off`."""
    if not values.is_cpu or values.dtype not in _TYPES or os.environ.get("STUDY_KERNELS") == "off":
        return None
    return _load(os.environ.get("CC", "cc"), _TYPES[values.dtype])


def over_runs(call: Callable[[int, int], None], runs: int) -> None:
    """Shares the runs among PyTorch's number of threads, as `call(first, last)`."""
    parts = min(runs, torch.get_num_threads())
    if parts == 1:
        return call(0, runs)
    edges = [runs * i // parts for i in range(parts + 1)]
    for _ in _threads(parts).map(call, edges, edges[1:]):
        pass
    return None


@cache
def _threads(number: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(number, initializer=torch.set_flush_denormal, initargs=(True,))


@cache
def _load(compiler: str, real: str) -> ctypes.CDLL | None:
    try:
        command = [*shlex.split(compiler), *_FLAGS, *_TUNING, f"-DREAL={real}"]
        library = ctypes.CDLL(str(_compiled(command)))
    except (OSError, subprocess.CalledProcessError):
        return None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def _compiled(command: list[str]) -> Path:
    # The compiler's macros name the processor's features, which differ between a cluster's nodes.
    key = hashlib.sha256(_output([*command, "-dM", "-E", "-x", "c", os.devnull]))
    for source in sorted(_SOURCES.glob("*.[ch]")):
        key.update(source.read_bytes())
    path = user_cache_path("latent-study") / f"kernels-{key.hexdigest()[:16]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            built = Path(scratch, path.name)
            _output([*command, *map(str, _SOURCES.glob("*.c")), "-o", str(built), "-lm"])
            built.replace(path)
    return path


def _output(command: list[str]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout
