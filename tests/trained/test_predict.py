"""Tests that a stored run predicts with the accuracy that it recorded."""

import io

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from engine_support import information
from image_support import BACKBONE, make_images, make_weights
from record_support import planned, run_here
from run_support import read_report
from study import api
from study.cli import main
from study.core.notices import warn_once

SMALL = "steps: 30, batch_size: 8, width: 16, checkpoints: 3"


@pytest.fixture
def trained(tmp_path, workspace):
    """Trains one small run on a `data` block, and returns its row of runs.csv."""

    def train(data, kind="imsda"):
        run_here(
            planned(tmp_path, f"seeds: 1\ndata: {data}\nmethods: {{M: {{kind: {kind}, {SMALL}}}}}"),
            workspace,
        )
        return api.runs("s", dir=workspace.root).iloc[0]

    return train


@pytest.fixture
def command(workspace, capsys):
    """Runs a command in this process, checks its exit status, and returns what it printed."""

    def call(*arguments, expect=0):
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments), "--dir", str(workspace.root)])
        printed = capsys.readouterr()
        assert stopped.value.code == expect, printed
        return printed.err if expect == 2 else printed.out

    return call


@pytest.fixture
def sites(tmp_path):
    """Writes a CSV file for the domains east and west, and returns the table of west."""
    random = np.random.default_rng(0)
    (tmp_path / "sites").mkdir()
    for shift, site in enumerate(["east", "west"]):
        ill = random.random(80) < 0.5
        dose = 100 * (ill + shift + random.normal(size=80))
        frame = pd.DataFrame({"dose": np.where(random.random(80) < 0.1, np.nan, dose)})
        frame["ward"], frame["label"] = random.choice(["a", "b"], 80), np.where(ill, "ill", "=well")
        frame.to_csv(tmp_path / "sites" / f"{site}.csv", index=False)
    return frame


@pytest.mark.parametrize("kind", ["imsda", "erm_ica", "m3sda"])
def test_predict_on_a_table(tmp_path, trained, command, sites, kind):
    run = trained("{kind: table, path: sites, target: west, scale: per_domain}", kind)
    sites[["ward", "dose"]].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    predicted = pd.read_csv(io.StringIO(command("predict", run.run_id, tmp_path / "new.csv")))
    assert set(predicted.label) == {"ill", "'=well"}
    assert (predicted.label.str.lstrip("'") == sites.label).mean() == run.target_accuracy
    np.testing.assert_allclose(predicted.filter(like="probability.").sum(axis=1), 1, atol=1e-5)
    assert predicted.filter(regex=r"^z\.").shape == (80, 64)


def test_a_model_names_decodes_walks_and_restyles_its_latents(tmp_path, workspace, caplog):
    random = np.random.default_rng(0)
    frames = {
        site: pd.DataFrame({"dose": random.normal(mean, 10, 400), "age": random.normal(50, 5, 400)})
        for site, mean in (("east", 100), ("west", 300))
    }
    table = pd.concat(frames, names=["domain"]).reset_index(level=0)
    table.assign(label=np.arange(800) % 2).to_csv(tmp_path / "t.csv", index=False)
    data = "{kind: table, path: t.csv, target: west, scale: pooled}"
    method = "{kind: imsda_natural, n_s: 1, depth: 0, steps: 150, batch_size: 256}"
    run_here(planned(tmp_path, f"seeds: 1\ndata: {data}\nmethods: {{M: {method}}}"), workspace)
    model = api.load(api.runs("s", dir=workspace.root).run_id[0], dir=workspace.root)
    east = frames["east"]
    assert model.latents == {"z_c": ["z.1"], "z_s": ["z.2"]}
    np.testing.assert_allclose(model.decode(model.predict(east, "east"), "east"), east, rtol=1e-4)
    moved = model.restyle(east, "west", "east")
    assert moved.dose.mean() == pytest.approx(300, abs=3)
    assert moved.age.corr(east.age) > 0.98
    walked = model.walk(east, "z.2", "east", steps=3)
    assert np.ptp(walked.dose) > 30 > 2 > np.ptp(walked.age)
    for call, message in (
        (lambda: model.walk(east, "z.3"), "one of z.1 to z.2"),
        (lambda: model.decode([[1, 2, 3]]), "rows of z.1 to z.2"),
        (lambda: model.restyle(east, "north"), "^to "),
    ):
        with pytest.raises(api.InputError, match=message):
            call()
    assert "decoder restores" not in caplog.text


def test_a_decoder_that_has_hardly_trained_says_so(workspace, trained, sites, caplog):
    run = trained("{kind: table, path: sites, target: west}", "imsda")
    warn_once.cache_clear()
    api.load(run.run_id, dir=workspace.root).restyle(sites, "east")
    assert "too little to trust what it draws" in caplog.text


def test_a_model_without_a_decoder_says_so(workspace, trained, sites):
    run = trained("{kind: table, path: sites, target: west}", "erm")
    model = api.load(run.run_id, dir=workspace.root)
    assert list(model.latents) == ["z"]
    with pytest.raises(api.InputError, match="erm has no decoder"):
        model.restyle(sites, "east")


@pytest.mark.parametrize("first", [0, 1])
def test_a_libsvm_file_may_lack_the_first_and_last_features(tmp_path, workspace, trained, first):
    (tmp_path / "svm").mkdir()
    x, y = np.random.default_rng(0).random((40, 3)), np.arange(40) % 2
    for shift, name in enumerate("ab"):
        dump_svmlight_file(
            x + shift, y, str(tmp_path / "svm" / f"{name}.svm"), zero_based=not first
        )
    model = api.load(trained("{kind: features, path: svm, target: b}").run_id, dir=workspace.root)
    (new := tmp_path / "new.svm").write_text(f"0 {first + 1}:0.5\n")
    pd.testing.assert_frame_equal(model.predict(new), model.predict([[0, 0.5, 0]]))
    new.write_text("0 7:1\n")
    with pytest.raises(api.InputError, match=f"feature 7, and the model's are {first} to"):
        model.predict(new)


@pytest.mark.parametrize("finetune", ["false", "true", "layer4", "statistics"])
@pytest.mark.slow
def test_predict_on_images(tmp_path, workspace, trained, finetune):
    root, _ = make_images(tmp_path / "i"), make_weights(tmp_path / "w.safetensors")
    backbone = f"backbone: {BACKBONE}, weights: w.safetensors, size: 32, finetune: {finetune}"
    run = trained(f"{{kind: images, path: i, target: noisy, {backbone}}}")
    predicted = api.load(run.mlflow_run_id, dir=workspace.root).predict(root / "noisy")
    truth = np.where(predicted.row.str.contains("leaf"), "leaf", "fire engine")
    assert (predicted.label == truth).mean() == run.target_accuracy
    probabilities = predicted.filter(like="probability.").to_numpy(float)
    assert information(probabilities) == pytest.approx(run.information, rel=1e-2, abs=1e-6)
    caption = api.table("s", dir=workspace.root).caption
    use = {"false": "frozen,", "true": "fine-tuned,", "layer4": "fine-tuned from layer4 on"}
    use = use.get(finetune, "frozen but for its batch norm statistics")
    assert f"{BACKBONE} with the weights w.safetensors, {use}" in caption


@pytest.mark.slow
def test_export_repeat_and_their_refusals(tmp_path, trained, command, sites):
    run = trained("{kind: table, path: sites, target: west}")
    command("export", run.run_id, tmp_path / "model")
    predicted = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(sites[["dose", "ward"]])
    assert (predicted.label == sites.label).mean() == run.target_accuracy
    assert "exists already" in command("export", run.run_id, tmp_path / "model", expect=2)
    assert "No finished run" in command("predict", "' OR ''='", "x.csv", expect=2)
    sites[["dose", "label"]].to_csv(tmp_path / "short.csv")
    assert "lacks the column ward" in command(
        "predict", run.run_id, tmp_path / "short.csv", expect=2
    )

    assert "They agree." in command("repeat", run.run_id)
    moved = (tmp_path / "sites").rename(tmp_path / "moved")
    assert "They agree." in command("repeat", run.run_id, "--set", f"data.path={moved}")
    sites[1:].to_csv(moved / "west.csv", index=False)
    assert "has changed" in command("repeat", run.run_id, "--set", f"data.path={moved}", expect=2)


@pytest.mark.slow
def test_a_target_without_labels_gets_predictions_and_no_accuracy(
    tmp_path, workspace, trained, sites
):
    sites.drop(columns="label").to_csv(tmp_path / "sites" / "west.csv", index=False)
    run = trained("{kind: table, path: sites}")
    assert "target_accuracy" not in run
    api.report("s", dir=workspace.root)
    reported = read_report(tmp_path, "s", "predictions.csv")
    predicted = api.load(run.run_id, dir=workspace.root).predict(tmp_path / "sites" / "west.csv")
    assert list(reported.row) == list(predicted.row)
    assert list(reported.prediction.str.lstrip("'")) == list(predicted.label)


def test_trained_runs_predict_in_the_spelling_that_the_data_has_now(tmp_path, workspace, trained):
    rows = [f"{'ab'[i // 20]},{i % 7},{['very ill', 'well'][i % 2] * (i != 39)}" for i in range(40)]
    (table := tmp_path / "t.csv").write_text("\n".join(["domain,u,label", *rows]))
    first = trained("{kind: table, path: t.csv, target: b}")
    table.write_text(table.read_text().replace("very ill", "Very ill").replace("well", "Well"))
    assert trained("{kind: table, path: t.csv, target: b}").mlflow_run_id == first.mlflow_run_id
    api.export(api.load(first.run_id, dir=workspace.root), tmp_path / "model")
    predicted = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(pd.DataFrame({"u": [1]}))
    assert list(predicted)[2:4] == ["probability.Very ill", "probability.Well"]
    folder = api.report("s", figures=False, dir=workspace.root).folder
    assert set(pd.read_csv(folder / "predictions.csv").prediction) <= {"Very ill", "Well"}
