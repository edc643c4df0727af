"""The `Method` base class, which every built-in method and every plugin implements."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from study.core.data import Array, DataShape, Rows
from study.core.settings import Settings, TrainingSettings
from study.methods.batch import Batch
from study.methods.phases import MAIN, Group, Phase
from study.methods.stack import CPU, Member, Stack
from study.methods.target_terms import adds_target_terms
from study.nn.domains import Domains
from study.nn.losses import prediction_loss

__all__ = ["CPU", "Batch", "Member", "Method", "Stack"]


class Method(nn.Module):
    """A model and its loss function. The training engine runs the loop.

    It trains several runs at once, so each of its inputs, parameters and buffers has the runs as
    its first dimension. An attribute that is an ordinary PyTorch module gets that dimension from
    the engine: call it on (runs, rows, ...), and each run's copy sees (rows, ...).

    Attributes:
        Settings: The method's settings class. If it is a subclass of `TrainingSettings`, the method
            has a training loop.
        uses_target: Whether the batches include the target's rows, without their labels.
        default_scale: The `scale` of its data, if the study file gives none and the usual one would
            not do.
        own_scaling: How it scales its inputs again, if it does, in words for a caption.
        identifies_latents: Whether its latents are meant to be read one by one, so that the report
            describes them. It does so for every method that sets `changing`.
        changing: How many of the last latents are z_s, or None if the method does not say.
        front: The backbone when images are fine-tuned. The engine sets it, and passes the images
            through it before the method sees them.
        class_weights: The weight (runs, classes) of each class under `class_weight: balanced`. The
            engine sets it, and `label_loss` applies it.
    """

    Settings: ClassVar[type[Settings]]
    uses_target: ClassVar[bool] = False
    default_scale: ClassVar[str | None] = None
    own_scaling: ClassVar[str] = ""
    identifies_latents: ClassVar[bool] = False
    changing: int | None = None
    class_weights: Tensor | None = None
    has_weighted_classes = False

    def __init__(self, settings: Any, stack: Stack) -> None:
        """Build the model for a stack of runs.

        `settings` holds the values that all runs share. Read the others with `stack.per_run`.
        """
        super().__init__()
        self.settings = settings
        self.stack = stack
        self.front: nn.Module | None = None
        self.offered_logits: list[tuple[Batch, Tensor]] = []

    @property
    def domains_seen(self) -> int:
        """The number of domains that training may use, counted from the first."""
        return self.stack.shape.domains if self.uses_target else self.stack.shape.sources

    @classmethod
    def batches_hold_target(cls, settings: Any) -> bool:
        """Return whether batches include target rows, for the method or for the target terms."""
        return cls.uses_target or adds_target_terms(settings)

    @classmethod
    def sees_target(cls, settings: Any) -> bool:
        """Return whether training uses the target. If not, scaling and selection do not either."""
        return cls.batches_hold_target(settings)

    @property
    def is_built_in(self) -> bool:
        """Whether it has none of the user's code, neither as its class nor as a network."""
        return is_built_in(type(self), self.settings)

    @property
    def may_mix_rows(self) -> bool:
        """Whether a row's prediction may depend on other rows, as in no built-in method."""
        return not self.is_built_in

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return default settings that suit the data.

        `given` holds the settings that the user wrote. They take precedence over the defaults.
        """
        return {}

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Return the reason why the method does not apply to this data, or None if it applies."""
        return None

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        """Return whether several runs with these settings can train as one model.

        Planning tries a user's method in a stack, unless the method overrides this to return False.
        Its ordinary modules are then called just as they are, in a stack of one.
        """
        return False

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """Return the settings that have no effect on this data, each with the reason."""
        return {}

    @classmethod
    def loss_terms(cls, settings: Any, shape: DataShape) -> list[str]:
        """Return the settings that `ablate: terms` sets to 0, one at a time.

        By default these are the `Weight` settings that are above 0 and have an effect.
        """
        idle = idle_settings(cls, settings, shape)
        return [name for name in settings.loss_weights() if name not in idle]

    @classmethod
    def cautions(cls, settings: Any, shape: DataShape) -> list[str]:
        """Return a warning for each assumption of the method's theory that does not hold."""
        return []

    def prepare(self, run: int, rows: Rows) -> None:
        """Do any set-up that one run needs before training, given its training rows."""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss to minimise under the key `loss`, and any other terms to record.

        Every value has the shape (runs,).
        """
        raise NotImplementedError

    def label_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the mean loss (runs,) of outputs (runs, rows, outputs) on the labelled rows.

        It is the cross-entropy, with any `class_weight`, or else the squared or logistic loss.
        """
        return row_losses(self, outputs, batch).mean(1)

    @property
    def label_term(self) -> str:
        """The name under which `label_loss` is recorded."""
        return "cross_entropy" if self.stack.shape.task == "classes" else "risk"

    def parameter_groups(self) -> dict[str, Group]:
        """Return the parameter groups that have their own optimisers, by name.

        All other parameters form the group `main`.
        """
        return {}

    def update_phases(self) -> dict[str, Phase]:
        """Return the updates of one training step, in order.

        By default there is one update, in which all groups minimise `loss`.

        The last phase's loss is recorded as `loss`, and an earlier one's as `NAME_loss`.
        """
        return {MAIN: Phase(self.loss, (MAIN, *self.parameter_groups()))}

    def end_of_step(self, batch: Batch) -> None:
        """Update state such as a moving average or a memory bank, without gradients.

        Keep that state in buffers or frozen parameters, and change them in place.
        """

    def offer_logits(self, logits: Tensor, batch: Batch) -> None:
        """Pass on the whole batch's logits, so the target terms need no second forward pass."""
        self.offered_logits.append((batch, logits))

    def training_logits(self, batch: Batch) -> Tensor | None:
        """Return the logits (runs, rows, classes) on which the target terms are computed."""
        return self.predict(batch.x, batch.domains)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the estimated latents (runs, rows, n) of x (runs, rows, features)."""
        raise NotImplementedError

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Return logits or regression outputs (runs, rows, outputs), or None without labels."""
        return None

    def elbo(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Return each row's evidence lower bound (runs, rows), or None if there is none."""
        return None

    def estimate_changing(self) -> Tensor | None:
        """Return each run's own estimate of `changing`, (runs,), or None if there is none."""
        return None

    def own_scores(self) -> dict[str, Tensor]:
        """Return any values (runs,) of the model to record at a checkpoint, by name."""
        return {}

    def represent(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Return the representation (runs, rows, n) for `finish`, or None to skip that step."""
        return None

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        """Fit a post-processing step, such as ICA, to one run's training rows.

        It is called before each evaluation, and must not affect later training. It may return a
        warning.
        """
        return None

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        """Do the work of `finish` for several runs, and return each run's warning or None.

        `representations` is (len(runs), rows, n), on the stack's device, and is finite.
        """
        arrays = representations.cpu().double().numpy()
        return [self.finish(*arguments) for arguments in zip(runs, arrays, rows, strict=True)]


def is_built_in(method: type[Method], settings: Settings) -> bool:
    """Return whether none of the user's code trains with this method and these settings."""
    return method.__module__.startswith("study.") and not getattr(settings, "own_networks", None)


def row_losses(model: Method, outputs: Tensor, batch: Batch) -> Tensor:
    """Return the loss of each labelled row, (runs, rows). Their mean is `Method.label_loss`."""
    assert batch.y is not None
    if outputs.shape[1] > batch.labelled:
        outputs = outputs[:, : batch.labelled]
    losses = prediction_loss(outputs, batch.y, model.stack.shape.task)
    if model.class_weights is not None:
        losses, model.has_weighted_classes = losses * model.class_weights.gather(1, batch.y), True
    return losses


def idle_settings(method: type[Method], settings: Settings, shape: DataShape) -> dict[str, str]:
    """Return the settings that the data or the other settings make unused, with the reasons."""
    idle = method.idle(settings, shape)
    if not predicts_classes(method, shape):
        idle = idle | {"class_weight": "unless classes are predicted"}
    return idle | (settings.idle() if isinstance(settings, TrainingSettings) else {})


def predicts_classes(method: type[Method], shape: DataShape) -> bool:
    """Return whether the method gives each row of this data a class."""
    return shape.task == "classes" and method.predict is not Method.predict


def may_stack(method: type[Method], settings: Settings, shape: DataShape) -> bool:
    """Return whether runs of this method can train together on this data.

    A run that fine-tunes a whole backbone trains alone, whatever the method.
    """
    return method.stackable(settings) and (not shape.finetune or bool(shape.frozen_blocks))


def without_run_dimension(model: Method) -> str | None:
    """Return the name of a parameter or buffer that lacks the run dimension, or None."""
    state = model.state_dict().items()
    return next((name for name, values in state if values.shape[:1] != (model.stack.size,)), None)


def needs_domains(shape: DataShape) -> str | None:
    """Return a reason to decline data that has only one domain, or None if it has more."""
    return "it needs two or more domains" if shape.domains < 2 else None
