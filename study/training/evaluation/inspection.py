"""Finds out what a trained model's latents stand for. It uses no true latent or target label."""

import hashlib
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from study.core.data import Array, Dataset, Rows, RowsOfTable, feature_names
from study.core.samples import Inspection
from study.methods.base import Method
from study.metrics.components import domain_information
from study.nn.domains import Domains
from study.training.data.batches import StackedRows
from study.training.evaluation.decodings import Decodings, can_decode
from study.training.evaluation.latent_probes import MOST_LATENTS, LatentProbes

_SHOWN_LATENTS, _SHOWN_STYLES, _SHOWN_FEATURES, _SHOWN_TASKS = 12, 8, 12, 64
_ANCHORS, _HASHED_COLUMNS = 192, 64


class Inspector:
    """Applies a whole stack to some rows, and describes each member's latents.

    Build it after training, with the model in evaluation mode and without gradients.
    """

    def __init__(self, model: Method, data: Sequence[Dataset], probes: LatentProbes) -> None:
        self._model, self._data, self._probed = model, data, probes.probed
        z = probes.latents()
        self._z = z.cpu().double()
        self._decodings = self._x = self._predictions = None
        if z.shape[2] > MOST_LATENTS:
            return
        x, stack = probes.features(), model.stack
        domains = Domains(self._probed[0].rows.sizes, stack.device, stack.dtype)
        self._x = x.cpu()
        if can_decode(model):
            self._decodings = Decodings(model, x, z, domains, data[0])
        if not model.changing and (predictions := model.predict(x, domains)) is not None:
            self._predictions = predictions[..., :_SHOWN_TASKS].cpu().double()
        self._anchors = self._encoded_anchors(probes)

    def inspection(self, member: int, n_s: int) -> Inspection | None:
        """Describes the latents of one member, of which the last `n_s` are z_s."""
        z, data, probed = self._z[member], self._data[member], self._probed[member]
        if self._x is None or not np.isfinite(z.numpy()).all() or len(z) < 2:
            return None
        n, unit = z.shape[1], _standardised(z)
        if self._decodings:
            moves = self._decodings.moves[member]
        else:
            moves = (unit.T @ _standardised(self._x[member].double()) / len(z)).numpy()
        styles = np.arange(n - n_s, n)[:_SHOWN_STYLES]
        others = np.argsort(-np.square(moves[: n - n_s]).sum(1), kind="stable")
        shown = np.concatenate([styles, np.sort(others[: _SHOWN_LATENTS - len(styles)])])
        strongest = np.argsort(-np.abs(moves[shown]).max(0), kind="stable")
        features, names = (
            np.sort(strongest[:_SHOWN_FEATURES]),
            feature_names(data.columns, moves.shape[1]),
        )
        weights = None
        if self._predictions is not None and np.isfinite(self._predictions[member].numpy()).all():
            outputs = _standardised(self._predictions[member])
            weights = np.linalg.lstsq(unit.numpy(), outputs.numpy(), 1e-4)[0].astype(np.float32)
        anchors, anchor_hashes = self._anchors
        drawn = self._decodings.drawings(member, shown, data, probed) if self._decodings else {}
        return Inspection(
            n_s=n_s,
            domains=np.array(data.domains, str)[: np.count_nonzero(probed.rows.sizes)],
            information=domain_information(z[None], probed.rows.sizes)[0].numpy(),
            shown=shown,
            features=np.array([names[i] for i in features]),
            moves=moves[np.ix_(shown, features)].astype(np.float32),
            anchors=_standardised(anchors[member][:, -n_s:]).numpy().astype(np.float16),
            anchor_hash=anchor_hashes[member],
            explained=self._decodings.explained[member] if self._decodings else None,
            task_weights=weights,
            **drawn,
        )

    def _encoded_anchors(self, probes: LatentProbes) -> tuple[Tensor, list[str]]:
        """Returns the members' latents (runs, rows, n) of their anchors, and a hash of those."""
        model, domains = self._model, np.count_nonzero(self._probed[0].rows.sizes)
        distinct = {id(data): data for data in self._data}
        rows_of = {key: _anchors(data, int(domains)) for key, data in distinct.items()}
        rows = [rows_of[id(data)] for data in self._data]
        z = probes.latents(StackedRows(rows, model.stack, model.front))
        hashes = {
            key: hashlib.sha256(own.x.tobytes()).hexdigest()[:16] for key, own in rows_of.items()
        }
        return z.cpu().double(), [hashes[id(data)] for data in self._data]


def _anchors(data: Dataset, domains: int) -> Rows:
    """Picks rows by a hash of their values, so that seeds with other splits pick the same ones."""
    parts, splits = [], [data.train, data.validation, *([] if data.has_target else [data.test])]
    for domain in range(domains):
        ids = [sum(rows.sizes[:domain]) + np.arange(rows.sizes[domain]) for rows in splits]
        hashes = np.concatenate([*map(_row_hashes, splits, ids)])
        chosen = hashes.argsort(kind="stable")[: max(2, _ANCHORS // domains)]
        split = np.repeat(np.arange(len(splits)), [*map(len, ids)])[chosen]
        positions = np.concatenate(ids)[chosen]
        x = np.empty((len(chosen), data.train.features), np.float32)
        for i, rows in enumerate(splits):
            x[split == i] = rows.take(positions[split == i], (), None).x
        parts.append(x)
    sizes = (*map(len, parts), *[0] * (data.shape.domains - domains))
    return Rows(np.concatenate(parts), sizes)


def _row_hashes(rows: Rows, ids: Array) -> Array:
    table, positions = (
        (rows.table, rows.positions[ids]) if isinstance(rows, RowsOfTable) else (rows.x, ids)
    )
    columns = table[:, :: -(-table.shape[1] // _HASHED_COLUMNS)][positions]
    bits = np.ascontiguousarray(columns, np.float32).view(np.uint32).astype(np.uint64)
    return bits @ np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / values.std(0, correction=0).clamp(min=1e-12)
