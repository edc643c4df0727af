"""What the report says and draws about the latents, where the true ones are not known."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from image_support import BACKBONE, make_images, make_weights
from record_support import fill, planned, run_here
from study import api
from study.core.events import Outcome
from study.core.records import Status
from study.core.samples import Inspection
from study_analysis import figures
from study_analysis.document import Picture
from study_analysis.figures.inspections import stabilities

SWEEP = (
    "seeds: {}\ndata: {{kind: domain_shift, domains: 4}}\nmethods: {{M: {{kind: imsda, n_s: {}}}}}"
)
FREE, TRACE, LEAKS = 0.3, 0.4, 0.5


@pytest.fixture
def charts(monkeypatch):
    """The charts of the next report by their names. None is drawn."""
    made = {}

    def note(chart):
        made[chart.name] = chart
        return Picture(chart, dict.fromkeys(("png", "pdf", "svg"), b""))

    monkeypatch.setattr(figures, "picture", note)
    return made


def report_of(tmp_path, workspace, by_seed, n_s="{grid: [1, 2, 4]}", from_style=0.9):
    """`by_seed` has each seed's domain_from_content at each n_s. Chance is 0.25."""

    def events(run):
        at = [1, 2, 4].index(run.method.settings.n_s)
        value, style = by_seed[run.seed][at], float(np.broadcast_to(from_style, 3)[at])
        metrics = {"step": 1.0, "domain_from_content": value, "domain_from_style": style}
        floors = {"chance": 0.25, "pca": 0.5, "untrained": 0.6}
        metrics |= {f"domain_from_content_{name}": floor for name, floor in floors.items()}
        return [Outcome(0, Status.FINISHED, {"last": metrics}, {1: b"weights"})]

    fill(workspace, planned(tmp_path, SWEEP.format(len(by_seed), n_s)), events)
    return api.report("s", figures=False, dir=workspace.root)


@pytest.mark.parametrize(
    ("by_seed", "from_style", "sentence"),
    [
        ([(LEAKS, FREE, FREE)] * 2 + [(FREE,) * 3], 0.9, "recommend n_s 2. In 2 of 3 seeds"),
        ([(LEAKS, LEAKS, FREE)] * 3, 0.9, "has. The value 3 was not tried."),
        ([(LEAKS, TRACE, FREE)] * 3, (0.6, 0.89, 0.9), "recommend n_s 2. In 3 of 3 seeds"),
        ([(FREE,) * 3] * 3, (0.8, 0.9, 0.9), "recommend n_s 2. In 3 of 3 seeds"),
        ([(LEAKS, FREE, FREE), (FREE,) * 3, (LEAKS,) * 3], 0.9, "is enough: 1, 2 and none."),
        ([(LEAKS, FREE, FREE)] * 2, 0.9, "does not tell n_s. That needs 3 seeds."),
        ([(LEAKS,) * 3] * 3, 0.9, "At no value up to 4 does z_s take"),
        ([(FREE,) * 3] * 3, FREE, "cannot be told from either block"),
    ],
)
def test_a_sweep_recommends_an_n_s_or_says_why_not(
    tmp_path, workspace, by_seed, from_style, sentence
):
    report = report_of(tmp_path, workspace, by_seed, from_style=from_style)
    (finding,) = report.findings  # In particular, the largest n_s is not said to lead.
    assert sentence in finding
    assert not any(e.mark for table in report.tables for row in table.rows for e in row.entries)


def test_failed_splits_are_counted_and_each_score_stands_beside_its_floors(tmp_path, workspace):
    report = report_of(tmp_path, workspace, [(FREE,), (0.6,), (FREE,)], n_s=1)
    assert report.findings[0].startswith("M: in 1 of 3 runs, such as seed 1, the domain can still")
    assert "| 40.0 (60.0 / 50.0 / 25.0) |" in (report.folder / "report.md").read_text()


def test_stability_matches_components_whatever_their_order_and_sign():
    z = np.random.default_rng(0).normal(size=(4000, 4))
    first = Inspection(0, *[np.empty(0)] * 5, z[:, :3], "")
    others = [replace(first, anchors=z[:, order] * [1, -1, 1]) for order in ([2, 0, 1], [1, 3, 0])]
    assert stabilities(first, others) == pytest.approx([1, 1, 0.5], abs=0.05)


@pytest.mark.parametrize("seed", ["seed: 3", "samples: 300"])
def test_erm_ica_shows_stability_only_on_the_same_data(tmp_path, workspace, charts, seed):
    data = f"{{kind: multitask, latents: 3, tasks: 2, {seed}}}"
    text = f"seeds: 2\ndata: {data}\nmethods: {{M: {{kind: erm_ica, steps: 5, checkpoints: 1}}}}"
    run_here(planned(tmp_path, text), workspace)
    api.report("s", dir=workspace.root)
    *bars, weights = (chart := charts["components-1"]).panels
    assert np.shape(weights.values) == (3, 2)
    assert bool(bars) == ("seed" in seed) != ("set data.seed" in chart.caption)


def test_a_table_without_any_score_has_its_columns_in_a_figure(tmp_path, workspace, charts):
    random = np.random.default_rng(0)
    site = np.repeat([0, 1], 200)
    table = {"domain": site, "pitch": 9 * site + random.random(400), "age": random.random(400)}
    pd.DataFrame(table).assign(label=np.arange(400) % 2).to_csv(tmp_path / "t.csv", index=False)
    data = "{kind: table, path: t.csv, scale: pooled, target: '1'}"
    run_here(
        planned(
            tmp_path,
            f"seeds: 1\ndata: {data}\nmethods: {{M: {{kind: beta_vae, latents: 2, steps: 2}}}}",
        ),
        workspace,
    )
    api.report("s", dir=workspace.root)
    bars, moves = charts["latent-changes-1"].panels
    assert {name for name, _ in bars.shares} == set(moves.rows) == {"z.1", "z.2"}
    assert moves.columns == ["pitch", "age"]


@pytest.mark.slow
def test_features_of_images_are_drawn_as_real_images_while_those_exist(tmp_path, workspace):
    make_images(tmp_path / "i")
    make_weights(tmp_path / "w.safetensors")
    backbone = f"backbone: {BACKBONE}, weights: w.safetensors, size: 32"
    data = f"{{kind: images, path: i, target: noisy, {backbone}}}"
    method = "{kind: imsda, steps: 2, width: 8, checkpoints: 1}"
    run_here(planned(tmp_path, f"seeds: 1\ndata: {data}\nmethods: {{M: {method}}}"), workspace)
    folder = api.report("s", dir=workspace.root).folder
    assert {"walks-1.png", "styles-1.png"} <= {file.name for file in folder.glob("figures/*")}
    assert "too little to trust" in (folder / "report.md").read_text()
    shutil.rmtree(tmp_path / "i")
    api.report("s", dir=workspace.root)
    assert not list(folder.glob("figures/styles*"))
