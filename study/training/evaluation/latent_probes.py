"""Scores the split into z_c and z_s without the true latents, and gives each score its floors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset, Rows
from study.core.events import Metrics
from study.core.scores import PROBES, level_of
from study.methods.base import Method
from study.metrics.components import most_changing, other_components
from study.metrics.correlation import match
from study.metrics.probes import probe_accuracy
from study.nn.chunks import in_chunks
from study.training.data.batches import StackedRows
from study.training.evaluation.label_free_scores import metrics_by_run, restart_agreement
from study.training.evaluation.outputs import Function, apply_to_all_rows

MOST_DOMAINS, MOST_LATENTS = 64, 512
_ROWS = 1024
"""A probe learns from about this many rows, and is scored on no more."""


@dataclass(frozen=True)
class ProbedRows:
    """Some rows of each domain that the method sees. No test row is among them.

    A probe learns from training rows, and is scored on the sources' validation rows. The target
    has none, so every other one of its training rows is scored.

    Attributes:
        rows: Their `y` is that of the sources' rows, if those have classes.
        in_train: Each row's position in the training split, or -1.
    """

    rows: Rows
    is_scored: Array
    in_train: Array

    @classmethod
    def of(cls, data: Dataset, domains: int) -> "ProbedRows":
        """Takes evenly spaced rows of the first `domains` domains."""
        each, sizes = _ROWS // domains, [0] * data.shape.domains
        x, y, is_scored, in_train = [], [], [], []
        for domain in range(domains):
            is_source = domain < data.shape.sources
            for split in (data.train, data.validation)[: 1 + is_source]:
                ids = evenly_spaced(split.sizes[domain], each if is_source else 2 * each)
                ids += sum(split.sizes[:domain])
                x.append(split.take(ids, (len(ids),), None).x)
                if is_source and data.task == "classes" and split.y is not None:
                    y.append(split.y[ids])
                is_train = split is data.train
                scored = np.full(len(ids), not is_train) if is_source else np.arange(len(ids)) % 2
                is_scored.append(scored.astype(bool))
                in_train.append(ids if is_train else np.full(len(ids), -1))
                sizes[domain] += len(ids)
        rows = Rows(np.concatenate(x), tuple(sizes), np.concatenate(y) if y else None)
        return cls(rows, np.concatenate(is_scored), np.concatenate(in_train))


class LatentProbes:
    """The probes of one stack, whose members' data sets have one shape.

    Use it with the model in evaluation mode.

    Attributes:
        probed: The rows of each member.
    """

    def __init__(self, model: Method, data: Sequence[Dataset], rows_at_once: int) -> None:
        self._rows_at_once = rows_at_once
        self._model, device = model, model.stack.device
        sees_target = model.batches_hold_target(model.settings)
        self._domains = model.stack.shape.domains if sees_target else model.stack.shape.sources
        distinct = {id(own): own for own in data}
        rows_of = {key: ProbedRows.of(own, self._domains) for key, own in distinct.items()}
        self.probed = [rows_of[id(own)] for own in data]
        self._rows = StackedRows([own.rows for own in self.probed], model.stack, model.front)
        first = self.probed[0]
        self._is_scored = torch.from_numpy(first.is_scored).to(device)
        self._classes = {
            "domain": torch.from_numpy(first.rows.domain).to(device).expand(len(data), -1)
        }
        if labels := [own.rows.y for own in self.probed if own.rows.y is not None]:
            self._classes["label"] = torch.from_numpy(np.stack(labels)).to(device).long()
        self._untrained: Tensor | None = None
        self._first_features: Tensor | None = None
        self._pca_levels: dict[tuple[int, int, int], Metrics] = {}

    def latents(self, rows: StackedRows | None = None) -> Tensor:
        """Returns the latents (runs, rows, n) of the probed rows, or of others."""
        return self._applied(self._model.encode, rows or self._rows)

    def features(self) -> Tensor:
        """Returns what the method gets for the rows, (runs, rows, features)."""
        return self._applied(lambda x, _: x, self._rows)

    def note_untrained(self, with_latents: bool) -> None:
        """Keeps what the floors need of the model before its first step."""
        self._untrained = self.latents() if with_latents else None
        self._first_features = None if self._model.front is None else self.features()

    def scores(self, z: Tensor, members: Sequence[int], n_s: int) -> dict[str, Tensor]:
        """Returns the `PROBES` (members,) of these members' latents, whose last `n_s` are z_s."""
        if not n_s or z.shape[2] > MOST_LATENTS:
            return {}
        blocks = dict(zip(("content", "style"), z.tensor_split([-n_s], dim=2), strict=True))
        shape, scores = self._model.stack.shape, {}
        for name in PROBES:
            told, _, block = name.partition("_from_")
            if (y := self._classes.get(told)) is None:
                continue
            is_scored = self._is_scored[: y.shape[1]]
            fitted, scored = (~is_scored).nonzero()[:, 0], is_scored.nonzero()[:, 0]
            classes = self._domains if told == "domain" else shape.outputs
            if len(fitted) and len(scored) and classes > 1:
                probe = partial(
                    probe_accuracy,
                    fitted=fitted,
                    scored=scored,
                    classes=classes,
                    own_spreads=told == "domain",
                )
                size = z[0].numel() * (classes if told == "domain" else 1) + z.shape[1] * classes
                own = blocks[block][:, : y.shape[1]], y[list(members)]
                scores[name] = in_chunks(probe, *own, values_per_run=size)
        return scores

    def levels(self, member: int, restarts: Sequence[int], n: int, n_s: int) -> Metrics:
        """Returns a member's floors, for `n` latents. `restarts` are the members of its run."""
        (chance,) = metrics_by_run(self._chance(member, n, n_s), 1)
        floors = {"chance": chance, "pca": self._of_pca(member, n, n_s)}
        if len(restarts) == 1:
            floors["pca"] = {name: floors["pca"][name] for name in floors["pca"].keys() & PROBES}
        if (z := self._untrained) is not None and z[restarts].isfinite().all():
            (floors["untrained"],) = metrics_by_run(self.scores(z[[member]], [member], n_s), 1)
            identified, together = z[restarts][..., -n_s:], [range(len(restarts))]
            if agreements := restart_agreement(identified, together, ranks=self._domains > 1):
                floors["untrained"]["agreement"] = agreements[restarts.index(member)]
        return {level_of(name, level): own[name] for level, own in floors.items() for name in own}

    def _applied(self, function: Function, rows: StackedRows) -> Tensor:
        (outputs,) = apply_to_all_rows([function], rows, self._domains, self._rows_at_once)
        assert outputs is not None
        return outputs

    def _chance(self, member: int, n: int, n_s: int) -> dict[str, Tensor]:
        nothing = self._is_scored.new_zeros(1, len(self._is_scored), 0, dtype=torch.float64)
        return self.scores(nothing, [member], n_s) if n <= MOST_LATENTS else {}

    def _of_pca(self, member: int, n: int, n_s: int) -> Metrics:
        """Scores up to n principal components. Those that change most stand for z_s.

        PCA has no restarts, so its agreement is that of fits to two halves of the rows.
        """
        probed = self.probed[member]
        if (key := (id(probed), n, n_s)) in self._pca_levels:
            return self._pca_levels[key]
        x = (
            torch.from_numpy(probed.rows.x)
            if self._first_features is None
            else self._first_features[member]
        )
        x, fitted = x.cpu().double(), np.flatnonzero(~probed.is_scored)
        if n > MOST_LATENTS or len(fitted) < 4 or not x.isfinite().all():
            return {}

        def components(rows: Array) -> Tensor:
            z = _principal_components(x, rows, n)[None]
            sizes = np.bincount(probed.rows.domain[rows]).tolist()
            changing = most_changing(z[:, rows], sizes, min(n_s, z.shape[2]))
            return z[..., torch.cat([other_components(changing, z.shape[2]), changing], 1)[0]]

        z = components(fitted).to(self._is_scored.device)
        (levels,) = metrics_by_run(self.scores(z, [member], min(n_s, z.shape[2])), 1)
        if self._model.stack.members[-1].restart:
            halves = (components(fitted[start::2])[0, :, -n_s:].numpy() for start in (0, 1))
            levels["agreement"] = match(*halves, ranks=self._domains > 1).mcc
        return self._pca_levels.setdefault(key, levels)


def evenly_spaced(rows: int, count: int) -> Array:
    """Returns up to `count` positions among `rows`, from the first to the last."""
    return np.unique(np.linspace(0, rows - 1, min(rows, count)).astype(int))


def _principal_components(x: Tensor, rows: Array, n: int) -> Tensor:
    """Projects x (rows, features) on up to n principal axes of its `rows`."""
    x = x - x[rows].mean(0)
    own = x[rows]
    if own.shape[1] <= len(own):
        return x @ torch.linalg.eigh(own.T @ own).eigenvectors[:, -n:]
    return x @ (own.T @ torch.linalg.eigh(own @ own.T).eigenvectors[:, -min(n, len(own) - 1) :])
