"""The three ways to run the step. Eager is the reference, and the others equal it to rounding."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal

import torch

from study.nn.kernels.library import Kernels, load_kernels, using_kernels
from study.training.step import Step

BackendName = Literal["eager", "kernels", "graph"]
_WATCHED_STEPS = 2
STEPS_BEFORE_REPLAY = 1 + _WATCHED_STEPS


class Eager:
    """PyTorch's own operations, one after the other.

    Attributes:
        notices: What the user should be told. The loop takes them away.
    """

    _kernels: Kernels | None = None

    def __init__(self) -> None:
        self.notices: list[str] = []

    def context(self) -> AbstractContextManager[None]:
        """What the steps, and evaluation, run in."""
        return using_kernels(self._kernels)

    def take(self, step: Step, done: int) -> None:
        step(done)


class CpuKernels(Eager):
    """The same, with the C kernels for the layers that have one."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._kernels = load_kernels(dtype)
        self.notices += filter(None, [self._kernels.warning])


class Graph(Eager):
    """Records the step once and replays it, as a CUDA graph.

    The first step makes what is made only once. The next two are watched, and a step that depends
    on anything but tensors stays eager. On the CPU the recording is a trace, which gains no speed
    and serves to check a method where there is no GPU.

    Attributes:
        obstacle: Why the step stays eager, once that is known.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._taken = 0
        self._operations: list[object] = []
        self._replay: Callable[[], object] | None = None

    @property
    def replays(self) -> bool:
        return self._replay is not None

    def take(self, step: Step, done: int) -> None:
        if self._replay:
            self._replay()
        elif self.obstacle:
            step(done)
        elif self._stream is None:
            self._prepare(step, done)
        else:
            # The steps before a capture have to run on its stream, which is not the default one.
            self._stream.wait_stream(default := torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._prepare(step, done)
            default.wait_stream(self._stream)

    def _prepare(self, step: Step, done: int) -> None:
        """Takes one step, on the way to the recording."""
        self._taken += 1
        if self._taken == 1:
            step(done)
            if step.model.stack.generator == 1:
                self._stay_eager(step, "its runs were begun with the older random generator")
            elif step.own_optimizers.parameters:
                self._stay_eager(step, "it steps an optimiser itself; use update_phases")
        elif self._taken <= STEPS_BEFORE_REPLAY:
            self._watch(step, done)
        elif self._stream is None:
            from torch.fx.experimental.proxy_tensor import make_fx

            self._replay = make_fx(lambda: step(done))()
        else:
            self._capture(step, done)

    def _watch(self, step: Step, done: int) -> None:
        from study.training.watch import Watch

        watch = Watch(step)
        watch.take(done)
        if watch.obstacles:
            self._stay_eager(step, watch.obstacles[0])
        elif self._operations and self._operations != watch.operations:
            self._stay_eager(step, "its operations differ from one step to the next")
        self._operations = list(watch.operations)

    def _capture(self, step: Step, done: int) -> None:
        """A capture runs nothing, so the step is taken after it."""
        graph = torch.cuda.CUDAGraph()
        try:
            # Threads that load images may go on using CUDA meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                step(done)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._stay_eager(step, f"CUDA refuses it: {str(error).strip().splitlines()[0]}")
            step(done)
        else:
            self._replay = graph.replay
            graph.replay()

    def _stay_eager(self, step: Step, reason: str) -> None:
        self.obstacle = reason
        method = type(step.model).__name__
        self.notices.append(f"{method} trains without a CUDA graph, and so more slowly: {reason}.")


def make_backend(name: BackendName | None, device: torch.device, dtype: torch.dtype) -> Eager:
    """Without a name, the fastest for the device that is not switched off in the environment."""
    if name is None:
        switch = "STUDY_GRAPHS" if device.type == "cuda" else "STUDY_KERNELS"
        fastest: BackendName = "graph" if device.type == "cuda" else "kernels"
        name = "eager" if os.environ.get(switch) == "off" else fastest
    if name == "graph":
        return Graph(device)
    return CpuKernels(dtype) if name == "kernels" else Eager()
