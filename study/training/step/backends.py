"""Provides three ways to run a training step: eager PyTorch, C kernels and a CUDA graph.

Eager PyTorch is the reference. The other two give the same results up to rounding.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal

import torch
from torch import Tensor

from study.nn.kernels.library import Kernels, load_kernels, using_kernels
from study.training.step.tape import Tape
from study.training.step.tracing import StepTrace
from study.training.step.training_step import Step

BackendName = Literal["eager", "kernels", "graph"]
STEPS_BEFORE_RECORDING = 3
_TOLERANCE = 1e-6


class Eager:
    """Runs the step with ordinary PyTorch operations, one after the other.

    Attributes:
        notices: Messages for the user. The loop removes them as it reports them.
    """

    _kernels: Kernels | None = None

    def __init__(self) -> None:
        self.notices: list[str] = []

    def context(self) -> AbstractContextManager[None]:
        """Returns the context in which training steps and evaluation must run."""
        return using_kernels(self._kernels)

    def run_step(self, step: Step, done: int) -> None:
        """Runs one training step. `done` is the number of steps before it."""
        step(done)


class Replayed(Eager):
    """Records the step once on a `Tape`, and replays the recording for all later steps.

    The first step is a warm-up, which does any lazy initialisation. The next two are traced, and a
    step that depends on anything but tensors is never recorded. With a user's code, the first
    replay is also compared with an eager step. Used directly, this class imitates a CUDA graph on a
    machine without a GPU.
    """

    def __init__(self) -> None:
        super().__init__()
        self.replay: Callable[[], object] | None = None
        self._stays_eager = False
        self._warm_up_steps = 0
        self._operations: list[object] = []
        self._changed: list[Tensor] = []
        self._is_trusted = False

    def run_step(self, step: Step, done: int) -> None:
        """Replays the step if it is recorded, and otherwise runs it eagerly."""
        if self.replay and (self._is_trusted or step.model.is_built_in):
            self.replay()
        elif self.replay:
            self._is_trusted = _replays_alike(step, done, self.replay, self._changed)
            self._changed = []
            if not self._is_trusted:
                self.replay = None
                reason = "a replayed step differs from an eager one; keep its state in buffers"
                self._fall_back_to_eager(step, reason)
        elif self._stays_eager:
            step(done)
        else:
            self._warm_up_or_record(step, done)

    def _warm_up_or_record(self, step: Step, done: int) -> None:
        """Runs one of the first steps: the warm-up, a traced step, or the recorded step."""
        self._warm_up_steps += 1
        if self._warm_up_steps == 1:
            step(done)
            if step.method_optimizers.parameters:
                self._fall_back_to_eager(step, "it steps an optimiser itself; use update_phases")
        elif self._warm_up_steps <= STEPS_BEFORE_RECORDING:
            trace = StepTrace(step)
            trace.run(done)
            if trace.obstacles:
                self._fall_back_to_eager(step, trace.obstacles[0])
            elif self._operations and self._operations != trace.operations:
                self._fall_back_to_eager(step, "its operations differ from one step to the next")
            self._operations = list(trace.operations)
            self._changed = [] if step.model.is_built_in else trace.changed
        else:
            self._record(step, done)

    def _record(self, step: Step, done: int) -> None:
        self.replay = Tape(lambda: step(done))

    def _fall_back_to_eager(self, step: Step, reason: str) -> None:
        self._stays_eager = True
        method = type(step.model).__name__
        self.notices.append(f"{method} trains without a CUDA graph, and so more slowly: {reason}.")


class CpuKernels(Replayed):
    """Runs layers through their C kernels, and replays the step of a built-in method.

    A user's loss is called at every step. A user's encoder, decoder or classifier is replayed.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._kernels = load_kernels(dtype)
        self.notices += filter(None, [self._kernels.warning])

    def _warm_up_or_record(self, step: Step, done: int) -> None:
        has_built_in_loss = type(step.model).__module__.startswith("study.")
        # A tape would keep all of a backbone's activations and gradients, and gain nothing.
        if has_built_in_loss and step.model.front is None:
            super()._warm_up_or_record(step, done)
        else:
            self._stays_eager = True
            step(done)

    def _fall_back_to_eager(self, step: Step, reason: str) -> None:
        self._stays_eager = True


class CudaGraph(Replayed):
    """Records the step as a CUDA graph, which launches all of its kernels at once."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._stream = torch.cuda.Stream(device)

    def _warm_up_or_record(self, step: Step, done: int) -> None:
        # The steps before a capture have to run on its stream, which is not the default one.
        self._stream.wait_stream(default := torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            super()._warm_up_or_record(step, done)
        default.wait_stream(self._stream)

    def _record(self, step: Step, done: int) -> None:
        """Captures the graph and then replays it once, because a capture computes nothing."""
        graph = torch.cuda.CUDAGraph()
        try:
            # Threads that load images may go on using CUDA meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                step(done)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._fall_back_to_eager(step, f"CUDA refuses it: {str(error).strip().splitlines()[0]}")
            step(done)
        else:
            self.replay = graph.replay
            graph.replay()


def _replays_alike(
    step: Step, done: int, replay: Callable[[], object], changed: list[Tensor]
) -> bool:
    """Takes one eager step, and returns whether a replay from the same state gives the same.

    The eager result is what stays. `changed` has any other tensors that the step changes in place.
    """
    to_start = step.saved(changed)
    step(done)
    to_end, eager = step.saved(changed), [tensor.detach().clone() for tensor in step.tensors()]
    to_start()
    replay()
    is_alike = all(
        torch.allclose(*pair, _TOLERANCE, _TOLERANCE**2, equal_nan=True)
        for pair in zip(step.tensors(), eager, strict=True)
    )
    to_end()
    return is_alike


def make_backend(
    name: BackendName | Eager | None, device: torch.device, dtype: torch.dtype
) -> Eager:
    """Creates the named back end, or by default the fastest one for the device.

    `STUDY_GRAPHS=off` (on a GPU) or `STUDY_KERNELS=off` (on the CPU) makes eager the default.
    """
    if isinstance(name, Eager):
        return name
    on_cuda = device.type == "cuda"
    if name is None:
        is_off = os.environ.get("STUDY_GRAPHS" if on_cuda else "STUDY_KERNELS") == "off"
        name = "eager" if is_off else "graph" if on_cuda else "kernels"
    if name == "graph":
        return CudaGraph(device) if on_cuda else Replayed()
    return CpuKernels(dtype) if name == "kernels" else Eager()
