"""What a cell's latents stand for: which change with the domain, and what each one moves."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy.optimize import linear_sum_assignment

from study.core.data import Array
from study.core.samples import Inspection
from study_analysis.charts import Bars, Chart, HeatMap, Panel, Tiles
from study_analysis.featured import featured
from study_analysis.figures.latents import moment, sample_of
from study_analysis.layouts import Tabulator
from study_analysis.selection import CellResult

_MOST_METHODS, _MOST_BARS, _MOST_SEEDS, _MOST_ROWS, _MOST_TASKS = 3, 12, 10, 24, 16
_THUMBNAIL = 96
_ERASED = "Changes that scaling or a batch norm for each domain has removed cannot show here."


def inspection_charts(tabulator: Tabulator) -> Iterator[Chart]:
    """Figures of the first few methods whose runs describe their latents."""
    shown = featured(tabulator, len(tabulator.results))
    cells = ((cell, own) for cell in shown.cells if (own := _inspection(cell)))
    for number, (cell, own) in zip(range(1, _MOST_METHODS + 1), cells, strict=False):
        name = f"{shown.name(cell)}, seed={next(iter(cell.records))}"
        for chart in (
            _changes(own),
            _components(own, cell),
            _walks(own, cell),
            _restyled(own, cell),
        ):
            if chart:
                caption = f"The latents of {name}, {moment(shown)}. {chart.caption} {shown.text()}"
                yield Chart(f"{chart.name}-{number}", caption, chart.panels)


def stabilities(first: Inspection, others: Sequence[Inspection]) -> Array:
    """Each identified latent's mean absolute correlation with its partner in the other seeds."""
    own, matched = first.anchors.astype(float), []
    for other in others:
        table = np.abs(own.T @ other.anchors.astype(float)) / len(own)
        rows, columns = linear_sum_assignment(table, maximize=True)
        matched.append(np.bincount(rows, table[rows, columns], own.shape[1]))
    return np.asarray(np.mean(matched, axis=0).clip(max=1))


def _inspection(cell: CellResult, seed: int | None = None) -> Inspection | None:
    sample = sample_of(cell, seed)
    return sample.inspection if sample else None


def _names(own: Inspection, positions: Sequence[int] | Array) -> list[str]:
    """The latents' columns in `study predict`, with their blocks."""
    first_style = len(own.information) - own.n_s
    blocks = ["" if not own.n_s else " (z_s)" if i >= first_style else " (z_c)" for i in positions]
    return [f"z.{i + 1}{block}" for i, block in zip(positions, blocks, strict=True)]


def _changes(own: Inspection) -> Chart | None:
    panels: list[Panel] = []
    sentences = []
    if len(own.domains) > 1:
        shares = (1 - np.exp(-2 * own.information)).clip(0, 1)
        is_style = np.arange(len(shares)) >= len(shares) - min(own.n_s, _MOST_BARS // 2)
        order = sorted(np.lexsort((-shares, ~is_style))[:_MOST_BARS], key=lambda i: -shares[i])
        bars = list(zip(_names(own, order), shares[order].tolist(), strict=True))
        panels.append(Bars("Change with the domain", "share of its variance", "", bars))
        sentences += [
            "A bar is the share of a latent's variance that is not within domains.",
            _ERASED,
        ]
    if own.walks is None:
        unit = "correlation" if own.explained is None else "standard deviations"
        rows, columns = _names(own, own.shown), own.features.tolist()
        panels.append(_signed("What each latent moves", "feature", columns, rows, own.moves, unit))
        sentences.append(
            "The model has no decoder, so the map has each latent's correlation with the features."
            if own.explained is None
            else "The map says how far one standard deviation of a latent moves the decoded "
            f"features. {_explained(own)}"
        )
    return Chart("latent-changes", " ".join(sentences), panels) if panels else None


def _components(own: Inspection, cell: CellResult) -> Chart | None:
    """Stability over seeds and the weights in the tasks. With a split, the stability of z_s."""
    seeds = [_inspection(cell, seed) for seed in list(cell.records)[1:_MOST_SEEDS]]
    others = [other for other in seeds if other and other.anchor_hash == own.anchor_hash]
    count, order = own.anchors.shape[1], np.arange(own.anchors.shape[1])
    panels: list[Panel] = []
    sentences = []
    if others:
        values = stabilities(own, others)
        order = np.argsort(-values, kind="stable")[:_MOST_ROWS]
        names = _names(own, order + len(own.information) - count)
        bars = list(zip(names, values[order].tolist(), strict=True))
        panels.append(Bars("Stability over seeds", "correlation with its match", "", bars))
        sentences.append(
            f"A bar is a latent's mean absolute correlation with its match in {len(others)} other "
            "seeds, on the same rows. A stable latent need not be a true one."
        )
    elif any(seeds):
        sentences.append("Stability over seeds needs the same data for every seed: set data.seed.")
    if own.task_weights is not None:
        weights = own.task_weights[order[:_MOST_ROWS], :_MOST_TASKS]
        rows, tasks = _names(own, order[:_MOST_ROWS]), [str(i + 1) for i in range(weights.shape[1])]
        panels.append(
            _signed("Weight in each task", "task or class", tasks, rows, weights, "weight")
        )
        sentences.append("The weights are those of a linear fit, in standard deviations.")
    sentences += [f"These are {_MOST_ROWS} of the {count} latents."] * (count > _MOST_ROWS)
    return Chart("components", " ".join(sentences), panels) if panels else None


def _walks(own: Inspection, cell: CellResult) -> Chart | None:
    if own.walks is None or (pictures := _pictures(own.walks, cell)) is None:
        return None
    steps = ["low", *[""] * (pictures.shape[1] - 2), "high"]
    tiles = Tiles(
        "Along each latent", "", "", steps, _names(own, own.shown[: len(pictures)]), pictures
    )
    return Chart("walks", f"One row, while one latent goes through its range. {_how(own)}", [tiles])


def _restyled(own: Inspection, cell: CellResult) -> Chart | None:
    if own.restyled is None or (pictures := _pictures(own.restyled, cell)) is None:
        return None
    domains = own.domains[own.drawn_domains].tolist()
    tiles = Tiles(
        "In each domain's style", "redrawn as", "from", ["real", *domains], domains, pictures
    )
    text = f"A row of each domain, with its z_c and z̃_s kept. {_how(own)}"
    return Chart("styles", text, [tiles])


def _how(own: Inspection) -> str:
    if own.walks is not None and own.walks.ndim == 2:
        nearest = "Each picture is the real image, of any domain, nearest to the decoded features."
        return f"{nearest} {_explained(own)} {_ERASED}"
    return _explained(own)


def _explained(own: Inspection) -> str:
    share = max(0.0, own.explained or 0)
    text = f"The decoder restores {share:.0%} of the variance of x"
    return f"{text}, which is too little to trust this figure." if share < 0.5 else f"{text}."


def _signed(
    title: str, across: str, columns: list[str], rows: list[str], values: Array, unit: str
) -> HeatMap:
    """The colours show the sizes, and the texts the signs too."""
    texts = [[f"{value:z.1f}" for value in row] for row in values]
    notes = [[f"{value:z.2f}" for value in row] for row in values]
    sizes, scale = np.abs(values).tolist(), (unit, 0.0, max(1.0, float(np.abs(values).max())))
    return HeatMap(title, across, "", columns, rows, sizes, texts, notes, scale)


def _pictures(stored: Array, cell: CellResult) -> Array | None:
    """Returns the pixels. Real images are read from the data's folder, if this machine has them."""
    if stored.ndim > 2:
        return stored
    root = Path(cell.config["data"]["path"])
    try:
        pixels = [_thumbnail((root if root.is_dir() else root.parent) / n) for n in stored.flat]
    except OSError:
        return None
    return np.reshape(pixels, (*stored.shape, _THUMBNAIL, _THUMBNAIL, 3))


def _thumbnail(path: Path) -> Array:
    with Image.open(path) as image:
        small = ImageOps.exif_transpose(image)
        if small.mode.startswith(("I", "F")):  # More than 8 bits.
            values = np.asarray(small, float)
            small = Image.fromarray(np.uint8(255 * (values - values.min()) / (np.ptp(values) or 1)))
        white = Image.new("RGBA", small.size, "white")
        small = Image.alpha_composite(white, small.convert("RGBA")).convert("RGB")
        return np.asarray(small.resize((_THUMBNAIL, _THUMBNAIL)))
