"""What the representations look like, at the last checkpoint of a cell's first seed."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from study.core.data import Array
from study.core.samples import SAMPLE, Sample
from study_analysis.charts import Chart, Cloud, Series, in_groups, paged
from study_analysis.featured import Featured, featured
from study_analysis.layouts import Tabulator
from study_analysis.selection import CellResult

_MOST_METHODS, _MOST_LATENTS = 16, 6
_MOST_EMBEDDINGS, _EMBEDDINGS_AT_ONCE, _MOST_EMBEDDED_ROWS = 8, 4, 400
_MOST_LEVELS = 4
"""A true latent with no more values than this is discrete."""


def latent_charts(tabulator: Tabulator) -> Iterator[Chart]:
    """Each method's latents against the true ones, and its source and target rows by t-SNE."""
    shown = featured(tabulator, _MOST_METHODS)
    samples = {cell: sample for cell in shown.cells if (sample := sample_of(cell))}
    known = {cell: sample for cell, sample in samples.items() if sample.true is not None}
    for number, (cell, sample) in enumerate(known.items(), 1):
        yield _against_truth(f"latents-{number}", shown, cell, sample)
    shown = featured(tabulator, _MOST_EMBEDDINGS)
    panels = [
        _embedding(f"{shown.name(cell)}, seed={next(iter(cell.records))}", samples[cell])
        for cell in shown.cells
        if cell in samples and samples[cell].is_target.any()
    ]
    caption = f"t-SNE of held-out source rows and target rows, {moment(shown)}. {shown.text()}"
    pages = [panels[group] for group in in_groups(len(panels), _EMBEDDINGS_AT_ONCE)]
    yield from paged("t-sne", caption, pages, across=2)


def sample_of(result: CellResult, seed: int | None = None) -> Sample | None:
    """The stored latents of one of a cell's runs, by default its first."""
    record = result.records[next(iter(result.records)) if seed is None else seed]
    return result.study.optional_artifact(record, SAMPLE, Sample.unpack)


def moment(shown: Featured) -> str:
    """Says in a caption when, and on which data, the latents were taken."""
    return "at the last checkpoint" + f" ({shown.where})" * bool(shown.where)


def _against_truth(file: str, shown: Featured, result: CellResult, sample: Sample) -> Chart:
    assert sample.true is not None
    columns, rows = _shown(sample.names), _shown(sample.estimated_names)
    true, estimated = sample.true[:, columns].T, sample.estimated[:, rows].T
    is_discrete = [len(np.unique(values)) <= _MOST_LEVELS for values in true]
    across = [(_strips if d else _spread)(v) for d, v in zip(is_discrete, true, strict=True)]
    grid = list(np.ndindex(len(rows), len(columns)))
    x = np.array([j + across[j] for _, j in grid])
    y = np.array([len(rows) - 1 - i + _spread(estimated[i]) for i, _ in grid])
    domains = [(int(domain), sample.domain == domain) for domain in np.unique(sample.domain)]
    series = [_dots("", domain, x[:, own], y[:, own]) for domain, own in domains]
    labels = [sample.names[j] for j in columns], [sample.estimated_names[i] for i in rows]
    is_cut = len(columns) < len(sample.names) or len(rows) < len(sample.estimated_names)
    name = f"{shown.name(result)}, seed={next(iter(result.records))}"
    sentences = [
        f"True against estimated latents of {name}, {moment(shown)}.",
        "Each colour is a domain." * (len(series) > 1),
        "These are the first few latents of each block." * is_cut,
        "The rows are the model's own blocks, each in the order that matches the truth best.",
        "An identified component is a curve where the names are the same." * (not all(is_discrete)),
        "A discrete latent has a strip for each value, in which the dots are spread sideways. "
        "If it is identified, its strips there differ in height." * any(is_discrete),
        shown.text(),
    ]
    cloud = Cloud(name, series, "true", "estimated", *labels)
    return Chart(file, " ".join(filter(None, sentences)), [cloud])


def _shown(names: tuple[str, ...]) -> list[int]:
    """The positions of the first few latents of each block."""
    blocks: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        blocks.setdefault(name.rpartition(" ")[0], []).append(position)
    return [
        position for block in blocks.values() for position in block[: _MOST_LATENTS // len(blocks)]
    ]


def _spread(values: Array) -> Array:
    """Puts values within a unit square's margins."""
    values = values.astype(float)
    finite = values[np.isfinite(values)]
    if not len(finite) or not np.ptp(finite):
        return np.where(np.isfinite(values), 0.5, np.nan)
    return 0.08 + 0.84 * (values - finite.min()) / np.ptp(finite)


def _strips(values: Array) -> Array:
    levels, level = np.unique(values, return_inverse=True)
    sideways = np.random.default_rng(0).uniform(0.25, 0.75, len(values))
    return 0.08 + 0.84 * (level + sideways) / len(levels)


def _dots(name: str, style: int, x: Array, y: Array) -> Series:
    return Series(name, style, x.ravel().tolist(), y.ravel().tolist(), [], "points")


def _embedding(title: str, sample: Sample) -> Cloud:
    from sklearn.manifold import TSNE

    stride = 1 + len(sample.estimated) // _MOST_EMBEDDED_ROWS
    values, is_target = sample.estimated[::stride].astype(np.float32), sample.is_target[::stride]
    points = np.zeros((len(values), 2))
    if np.isfinite(values).all() and np.ptp(values, axis=0).any():
        perplexity = min(30, len(values) / 4)
        tsne = TSNE(perplexity=perplexity, max_iter=350, init="random", random_state=0, angle=0.8)
        with threadpool_limits(1):  # Threads only wait for each other on so few points.
            points = tsne.fit_transform(values)
    groups = enumerate(("sources", "target"))
    series = [_dots(name, i, *points[is_target == i].T) for i, name in groups]
    return Cloud(title, series, "t-SNE 1", "t-SNE 2")
