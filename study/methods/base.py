"""What a method provides, and what the engine gives it."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from study.core.data import Array, DataShape, Rows
from study.core.settings import Settings
from study.methods.batch import Batch
from study.methods.phases import MAIN, Group, Phase
from study.methods.stack import CPU, Member, Stack
from study.methods.target_terms import adds_target_terms
from study.nn.domains import Domains

__all__ = ["CPU", "Batch", "Member", "Method", "Stack"]


class Method(nn.Module):
    """A model and its loss. The engine owns the loop.

    Every parameter and buffer of a stackable method has the runs as its first dimension. A method
    that is not stackable may hold ordinary modules; its inputs have a first dimension of one.

    Attributes:
        Settings: The method's settings. With `TrainingSettings` it has a training loop.
        uses_target: Whether the target's rows, without labels, are in its batches.
        first_order: It has no effect. A loss may take any derivative.
        changing: How many of the last latents are z_s, for a method that says so.
        front: A fine-tuned backbone. The engine sets it, and passes the images through it.
    """

    Settings: ClassVar[type[Settings]]
    uses_target: ClassVar[bool] = False
    first_order: ClassVar[bool] = False
    changing: int | None = None

    def __init__(self, settings: Any, stack: Stack) -> None:
        """`settings` holds the shared values; per-run ones come from `stack.per_run`."""
        super().__init__()
        self.settings = settings
        self.stack = stack
        self.front: nn.Module | None = None
        self.offered_logits: list[tuple[Batch, Tensor]] = []

    @property
    def domains_seen(self) -> int:
        """How many domains, counted from the first, training may see."""
        return self.stack.shape.domains if self.uses_target else self.stack.shape.sources

    @classmethod
    def batches_hold_target(cls, settings: Any) -> bool:
        """Whether the target's rows are in the batches, for the method or for the target terms."""
        return cls.uses_target or adds_target_terms(settings)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Values that suit the data, for the settings that are not among those `given`."""
        return {}

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Why the method does not apply to this data, if it does not."""
        return None

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        return False

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """The settings that can have no effect on this data, each with the reason."""
        return {}

    @classmethod
    def cautions(cls, settings: Any, shape: DataShape) -> list[str]:
        """Where these settings lie outside the method's theory."""
        return []

    def prepare(self, run: int, rows: Rows) -> None:
        """The step before training, for one run, on its training rows."""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """`loss`, which is minimised, and any terms to record; each of shape (runs,)."""
        raise NotImplementedError

    def parameter_groups(self) -> dict[str, Group]:
        """The parameters that have optimisers of their own. The rest are the group `main`."""
        return {}

    def update_phases(self) -> dict[str, Phase]:
        """The updates that make one step, in order. By default all groups descend `loss`.

        The last phase's loss is recorded as `loss`, and an earlier one's as `NAME_loss`.
        """
        return {MAIN: Phase(self.loss, (MAIN, *self.parameter_groups()))}

    def end_of_step(self, batch: Batch) -> None:
        """Updates state such as a moving average or a memory bank. No gradient is recorded.

        Keep that state in buffers or frozen parameters, and change them in place.
        """

    def offer_logits(self, logits: Tensor, batch: Batch) -> None:
        """A loss may pass on the whole batch's logits, to save the target terms a forward pass."""
        self.offered_logits.append((batch, logits))

    def training_logits(self, batch: Batch) -> Tensor | None:
        """The logits through which the target terms train the model, (runs, rows, classes)."""
        return self.predict(batch.x, batch.domains)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """The estimated latents, (runs, rows, n)."""
        raise NotImplementedError

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Logits or regression outputs, (runs, rows, outputs), if the method predicts labels."""
        return None

    def elbo(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Each row's evidence lower bound, (runs, rows), if the method has one."""
        return None

    def represent(self, x: Tensor, domains: Domains) -> Tensor | None:
        """What `finish` is fitted to, (runs, rows, n). None for a method without that step."""
        return None

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        """The step after training, for one run, on its training rows. It may return a warning.

        It is called before each evaluation, and must not change how training goes on.
        """
        return None

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        """`finish` for several runs at once, with the warning of each.

        `representations` is (len(runs), rows, n), on the stack's device, and is finite.
        """
        arrays = representations.cpu().double().numpy()
        return [self.finish(*arguments) for arguments in zip(runs, arrays, rows, strict=True)]


def may_stack(method: type[Method], settings: Settings, shape: DataShape) -> bool:
    """A fine-tuned backbone is an ordinary module, and so trains alone whatever the method."""
    return method.stackable(settings) and not shape.finetune


def without_run_dimension(model: Method) -> str | None:
    """The name of a parameter or stored buffer whose first dimension is not the stack's size."""
    state = model.state_dict().items()
    return next((name for name, values in state if values.shape[:1] != (model.stack.size,)), None)


def needs_domains(shape: DataShape) -> str | None:
    """The reason with which a method that compares domains declines data that has one."""
    return "it needs two or more domains" if shape.domains < 2 else None
