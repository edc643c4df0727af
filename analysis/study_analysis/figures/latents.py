"""What the representations line_style like, at the last checkpoint of each method's first seed."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from study.core.colours import COLOURS
from study.core.records import run_name
from study.core.samples import SAMPLE, Sample
from study_analysis.document import Picture
from study_analysis.figures.style import legend, panels, picture
from study_analysis.layouts import Tabulator
from study_analysis.selection import grouped

_MOST_METHODS, _MOST_LATENTS = 6, 5


def latent_pictures(tabulator: Tabulator) -> Iterator[Picture]:
    """Each method is shown in its last cell, which no score has chosen.

    Of many methods, these are the first, which is usually the baseline, and the last ones.
    """
    samples = {}
    finished = [result for result in tabulator.results if result.records]
    first, *others = grouped(finished, ["label"]).values()
    for *_, last in [first, *others[1 - _MOST_METHODS :]]:
        seed, record = next(iter(last.records.items()))
        if sample := last.study.optional_artifact(record, SAMPLE, Sample.unpack):
            samples[last.cell.label] = (
                run_name("", last.cell.axes, seed).strip(),
                sample,
            )
    for number, (label, (where, sample)) in enumerate(samples.items(), 1):
        if sample.true is not None and number <= 2:
            yield _against_truth(f"latents-{number}", f"{label} {where}", sample)
    if embedded := {label: pair for label, pair in samples.items() if pair[1].is_target.any()}:
        yield _tsne(embedded)


def _against_truth(file: str, name: str, sample: Sample) -> Picture:
    assert sample.true is not None
    count = min(_MOST_LATENTS, sample.true.shape[1], sample.estimated.shape[1])
    true, estimated = sample.true[:, -count:], sample.estimated[:, -count:]
    figure, axes = panels(count**2, count, (1.0, 0.95), sharex="col", sharey="row")
    colours = np.array(COLOURS)[sample.domain % len(COLOURS)]
    for (i, j), ax in zip(np.ndindex(count, count), axes, strict=True):
        ax.scatter(true[:, j], estimated[:, i], s=1.5, c=colours, linewidths=0, rasterized=True)
        ax.set(
            xticks=[], yticks=[], xlabel=sample.names[-count:][j], ylabel=sample.names[-count:][i]
        )
        ax.label_outer()
    figure.supxlabel("true", fontsize=8)
    figure.supylabel("estimated", fontsize=8)
    caption = (
        f"True against estimated latents of {name}, coloured by domain. The estimates are put in "
        "the order that matches the truth best. An identified component is a curve on the diagonal."
    )
    return picture(figure, file, caption)


def _tsne(samples: dict[str, tuple[str, Sample]]) -> Picture:
    from sklearn.manifold import TSNE

    figure, axes = panels(len(samples), size=(2.3, 2.2))
    for ax, (label, (_, sample)) in zip(axes, samples.items(), strict=True):
        values = sample.estimated[:: 1 + len(sample.estimated) // 400].astype(np.float32)
        is_target = sample.is_target[:: 1 + len(sample.estimated) // 400]
        points = np.zeros((len(values), 2))
        if np.ptp(values, axis=0).any():
            perplexity = min(30, len(values) / 4)
            tsne = TSNE(
                perplexity=perplexity, max_iter=350, init="random", random_state=0, angle=0.8
            )
            with threadpool_limits(1):  # Threads only wait for each other on so few points.
                points = tsne.fit_transform(values)
        for i, (name, marker) in enumerate([("sources", "o"), ("target", "^")]):
            ax.scatter(
                points[is_target == i, 0],
                points[is_target == i, 1],
                s=7,
                c=COLOURS[i],
                marker=marker,
                linewidths=0,
                alpha=0.7,
                gid=name,
            )
        ax.set(title=label, xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    legend(figure, axes)
    run_names = {where for where, _ in samples.values()}
    named = [f"{label} {where}" for label, (where, _) in samples.items()]
    runs = run_names.pop() if len(run_names) == 1 else "; ".join(named)
    return picture(figure, "t-sne", f"t-SNE of held-out source rows and target rows, for {runs}.")
