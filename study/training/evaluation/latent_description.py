"""Decides what is recorded about a stack's latents beyond the scores against the true ones."""

from collections.abc import Callable, Sequence

from study.core.data import Dataset
from study.core.events import Metrics
from study.core.samples import Inspection
from study.core.settings import TrainingSettings, restarts_of
from study.methods.base import Method
from study.methods.stack import seeded
from study.training.evaluation.inspection import Inspector
from study.training.evaluation.label_free_scores import metrics_by_run
from study.training.evaluation.latent_probes import MOST_DOMAINS, LatentProbes
from study.training.evaluation.outputs import evaluating


class LatentDescription:
    """Gives each member its probes, their floors and its inspection, where the method has any.

    Build it before the first step, since it notes what the untrained networks give.

    Args:
        fit: Runs the method's fit after training, such as ICA, for these members.
    """

    def __init__(
        self,
        model: Method,
        data: Sequence[Dataset],
        rows_at_once: int,
        fit: Callable[[Sequence[int]], object],
    ) -> None:
        self._model, self._data, stack = model, data, model.stack
        self._is_split = bool(model.changing) or model.estimate_changing() is not None
        self._has_floors = self._is_split or any(member.restart for member in stack.members)
        self._probes = None
        self._inspector: Inspector | None = None
        if not (self._has_floors or model.identifies_latents) or stack.shape.domains > MOST_DOMAINS:
            return
        self._probes = LatentProbes(model, data, rows_at_once)
        if self._has_floors:
            # A user's method need not be able to encode before its first step.
            is_asked = type(model).__module__.startswith("study.")
            is_asked &= isinstance(model.settings, TrainingSettings)
            with evaluating(model):
                if is_asked:
                    fit(range(stack.size))
                self._probes.note_untrained(is_asked)

    def scores(self, n_s: Sequence[int]) -> list[Metrics]:
        """Returns every member's probes at a checkpoint, given each one's number of z_s."""
        scores: list[Metrics] = [{} for _ in n_s]
        if self._probes and self._is_split:
            with evaluating(self._model), seeded(None, self._model.stack.device):
                z = self._probes.latents()
            for count in set(n_s):
                members = [member for member, own in enumerate(n_s) if own == count]
                values = self._probes.scores(z[members], members, count)
                for member, own in zip(members, metrics_by_run(values, len(members)), strict=True):
                    scores[member] = own
        return scores

    def levels(self, member: int, n: int, n_s: int) -> Metrics:
        """Returns the floors of a member that has n latents."""
        if not (self._probes and self._has_floors):
            return {}
        own = self._model.stack.members[member]
        restarts = [member - own.restart + i for i in range(restarts_of(own.settings))]
        return self._probes.levels(member, restarts, n, n_s)

    def inspection(self, member: int, n_s: int) -> Inspection | None:
        """Describes a member's latents. Call it only after the last step."""
        if not (self._probes and (self._is_split or self._model.identifies_latents)):
            return None
        if not self._inspector:
            with evaluating(self._model):
                self._inspector = Inspector(self._model, self._data, self._probes)
        return self._inspector.inspection(member, n_s)
