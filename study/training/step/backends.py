"""The three ways to run the step. Eager is the reference, and the others equal it to rounding."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal

import torch

from study.nn.kernels.library import Kernels, load_kernels, using_kernels
from study.training.step.tape import Tape
from study.training.step.tracing import Watch
from study.training.step.training_step import Step

BackendName = Literal["eager", "kernels", "graph"]
STEPS_BEFORE_RECORDING = 3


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


class Replayed(Eager):
    """Records the step once on a tape, and replays it.

    The first step makes what is made only once. The next two are watched, and a step that depends
    on anything but tensors is never recorded. On its own this stands in for a CUDA graph where
    there is no GPU.
    """

    def __init__(self) -> None:
        super().__init__()
        self.replay: Callable[[], object] | None = None
        self._is_refused = False
        self._taken = 0
        self._operations: list[object] = []

    def take(self, step: Step, done: int) -> None:
        if self.replay:
            self.replay()
        elif self._is_refused:
            step(done)
        else:
            self._prepare(step, done)

    def _prepare(self, step: Step, done: int) -> None:
        """Takes one step, on the way to the recording."""
        self._taken += 1
        if self._taken == 1:
            step(done)
            if step.model.stack.generator == 1:
                self._refuse(step, "its runs were begun with the older random generator")
            elif step.own_optimizers.parameters:
                self._refuse(step, "it steps an optimiser itself; use update_phases")
        elif self._taken <= STEPS_BEFORE_RECORDING:
            watch = Watch(step)
            watch.take(done)
            if watch.obstacles:
                self._refuse(step, watch.obstacles[0])
            elif self._operations and self._operations != watch.operations:
                self._refuse(step, "its operations differ from one step to the next")
            self._operations = list(watch.operations)
        else:
            self._record(step, done)

    def _record(self, step: Step, done: int) -> None:
        self.replay = Tape(lambda: step(done))

    def _refuse(self, step: Step, reason: str) -> None:
        self._is_refused = True
        method = type(step.model).__name__
        self.notices.append(f"{method} trains without a CUDA graph, and so more slowly: {reason}.")


class CpuKernels(Replayed):
    """The C kernels, for the layers that have one. A built-in method's step is also replayed.

    A user's loss is called at every step, so that it can be printed from and debugged.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._kernels = load_kernels(dtype)
        self.notices += filter(None, [self._kernels.warning])

    def _prepare(self, step: Step, done: int) -> None:
        is_built_in = type(step.model).__module__.startswith("study.")
        # A tape would keep all of a backbone's activations and gradients, and gain nothing.
        if is_built_in and step.model.front is None:
            super()._prepare(step, done)
        else:
            self._is_refused = True
            step(done)

    def _refuse(self, step: Step, reason: str) -> None:
        self._is_refused = True


class CudaGraph(Replayed):
    """The recording is a CUDA graph, which launches all of a step's kernels at once."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._stream = torch.cuda.Stream(device)

    def _prepare(self, step: Step, done: int) -> None:
        # The steps before a capture have to run on its stream, which is not the default one.
        self._stream.wait_stream(default := torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            super()._prepare(step, done)
        default.wait_stream(self._stream)

    def _record(self, step: Step, done: int) -> None:
        """A capture runs nothing, so the step is taken after it."""
        graph = torch.cuda.CUDAGraph()
        try:
            # Threads that load images may go on using CUDA meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                step(done)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._refuse(step, f"CUDA refuses it: {str(error).strip().splitlines()[0]}")
            step(done)
        else:
            self.replay = graph.replay
            graph.replay()


def make_backend(name: BackendName | None, device: torch.device, dtype: torch.dtype) -> Eager:
    """Without a name, the fastest for the device that is not switched off in the environment."""
    on_cuda = device.type == "cuda"
    if name is None:
        is_off = os.environ.get("STUDY_GRAPHS" if on_cuda else "STUDY_KERNELS") == "off"
        name = "eager" if is_off else "graph" if on_cuda else "kernels"
    if name == "graph":
        return CudaGraph(device) if on_cuda else Replayed()
    return CpuKernels(dtype) if name == "kernels" else Eager()
