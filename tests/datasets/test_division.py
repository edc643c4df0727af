"""Equal rows and groups stay on one side of every split, and each seed has as many rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from record_support import planned
from study.core.errors import InputError
from study.plugins import Domain, FileKind

RANDOM = np.random.default_rng(0)
COLUMNS = ["row", "u", "v", "w"]


def patients(domain, names, sizes=1):
    """Rows with coin flips as labels. `row` tells them apart, and lets a test find the patient."""
    names = np.repeat(list(names), sizes)
    x = np.c_[names + RANDOM.uniform(0.1, 0.9, len(names)), RANDOM.normal(size=(len(names), 3))]
    labels = np.random.default_rng(1).integers(2, size=10_000)[names]
    return pd.DataFrame(x, columns=COLUMNS).assign(patient=names, domain=domain, label=labels)


def plan(folder, frames, keys="", top=""):
    pd.concat(frames).to_csv(folder / "t.csv", index=False)
    keys = keys if "group" in keys else f"{keys}, ignore: [patient]".lstrip(", ")
    keys = keys if "target:" in keys else f"{keys}, target: t"
    data = f"{{kind: table, path: t.csv, scale: none, keep: [row], {keys}}}"
    return planned(folder, f"{top}\nseeds: 1\ndata: {data}\nmethods: {{M: {{kind: erm}}}}")


def sides(plan, seed):
    """The patients of the labelled training rows, of the others, and of each held-out split."""
    cell = plan.cells[0].data
    data = cell.built(seed)
    assert data.shape == cell.shape
    labelled = len(data.train.y)
    parts = {"train": data.train.x[:labelled], "seen": data.train.x[labelled:]}
    parts |= {"validation": data.validation.x, "test": data.test.x}
    parts |= {"revealed": data.revealed.x} if data.revealed else {}
    return {name: x[:, 0].astype(int).tolist() for name, x in parts.items()}


def assert_apart(*parts):
    assert all(parts) and sum(len(set(part)) for part in parts) == len(set().union(*parts))


@pytest.mark.parametrize("keys", ["", "target_holdout: 1", "target_holdout: 0.5"])
def test_the_targets_rows_are_left_out_of_the_sources(tmp_path, keys):
    target = patients("t", range(100, 140))
    frames = [patients("a", range(60)), target[:25].assign(domain="a"), target]
    made = plan(tmp_path, frames, keys)
    rows = sides(made, 0)
    assert sorted(rows["train"] + rows["validation"]) == list(range(60))
    assert "leaves out 25 rows of a, such as t.csv:62" in " ".join(made.manifest.warnings)
    assert "Duplicates of the target's rows are left out" in made.manifest.cells[0].scored_on

    kept = plan(tmp_path, frames, f"{keys}, duplicates: keep".lstrip(", "))
    rows, caption = sides(kept, 0), kept.manifest.cells[0].scored_on
    assert len(rows["train"] + rows["validation"]) == 85
    assert "some of its rows" in caption and "never sees" not in caption
    assert kept.runs[0].run.id != made.runs[0].run.id


def test_a_source_that_is_a_copy_of_the_target_stops_the_study(tmp_path):
    target = patients("t", range(40))
    with pytest.raises(InputError, match="duplicates is needed, since 40 of the 40 rows of a"):
        plan(tmp_path, [target.assign(domain="a"), target])


@pytest.mark.parametrize("values", [[0, 1], [0.5, 1.5, 2.5], ["yes", "no"]])
def test_equal_rows_of_a_few_discrete_columns_are_natural(tmp_path, values):
    frames = [patients(name, range(200)) for name in "at"]
    for frame in frames:
        columns = [*COLUMNS, *"efgh"][: 8 if len(values) == 2 else 4]
        frame[columns] = RANDOM.choice(values, (200, len(columns)))
    made = plan(tmp_path, frames)
    assert made.cells[0].data.shape.train == (180, 200) and not made.manifest.cells[0].scored_on
    assert made.runs[0].run.id == plan(tmp_path, frames, "duplicates: keep").runs[0].run.id


def test_duplicates_changes_no_run_id_of_data_without_copies(tmp_path):
    frames = [patients("a", range(40)), patients("t", range(40, 80))]
    assert (
        plan(tmp_path, frames).runs[0].run.id
        == plan(tmp_path, frames, "duplicates: keep").runs[0].run.id
    )


def tied(how, domain, names):
    """Patients of one to five rows each, which are either a group or equal."""
    sizes = np.array(names) % 5 + 1
    if how:
        return patients(domain, names, sizes)
    frame = patients(domain, names)
    return frame.loc[frame.index.repeat(sizes)]


@pytest.mark.parametrize("how", ["group: patient", ""], ids=["groups", "equal rows"])
@pytest.mark.parametrize(
    ("keys", "apart"),
    [
        ("holdout: 0.2", ["train", "validation", "test"]),
        ("target: none", ["train", "validation", "test"]),
        ("target_holdout: 0.3", ["train", "validation", "seen", "test"]),
        ("target_labels: 2", ["train", "validation", "revealed", "test"]),
        ("target_labels: 2, target_holdout: 1", ["revealed", "test"]),
        ("target_labels: 2, target_labels_for: training", ["train", "test"]),
    ],
)
def test_rows_that_belong_together_stay_on_one_side(tmp_path, how, keys, apart):
    first = tied(how, "a", range(60))
    # Some patients are in two sources.
    second = [tied(how, "b", range(60, 120)), first[first.patient < 20].assign(domain="b")]
    made = plan(
        tmp_path, [first, *second, tied(how, "t", range(120, 180))], f"{keys}, {how}".rstrip(", ")
    )
    by_seed = [sides(made, seed) for seed in range(4)]
    for rows in by_seed:
        assert_apart(*(rows[name] for name in apart))
    assert len({tuple(sorted(rows["validation"])) for rows in by_seed}) == 4
    if "holdout: 0.2" in keys:
        assert len(by_seed[0]["validation"]) == pytest.approx(0.2 * 420, abs=6)
        assert len(by_seed[0]["train"] + by_seed[0]["validation"]) == 420


def test_a_patient_of_the_target_is_left_out_of_the_sources(tmp_path):
    frames = [patients("a", range(40), 3), patients("t", range(30, 60), 3)]
    rows = sides(made := plan(tmp_path, frames, "group: patient"), 0)
    assert set(rows["train"] + rows["validation"]) == set(range(30))
    assert made.cells[0].data.shape.features == 4
    rows = sides(plan(tmp_path, frames, "group: [domain, patient]"), 0)
    assert set(rows["train"] + rows["validation"]) == set(range(40))
    assert_apart(rows["train"], rows["validation"])


def test_domains_with_the_same_groups_stop_if_a_group_gives_the_label(tmp_path):
    frames = [patients(name, range(40), 3) for name in "at"]
    with pytest.raises(InputError, match=r"group gives a only groups.*\[domain, NAME\]"):
        plan(tmp_path, frames, "group: patient")
    frames[1]["label"] = RANDOM.integers(2, size=120)
    made = plan(tmp_path, frames, "group: patient")
    assert "target shares its groups" in made.manifest.cells[0].scored_on
    assert_apart(*(sides(made, 0)[name] for name in ("train", "validation")))


def test_one_group_cannot_be_divided(tmp_path):
    with pytest.raises(InputError, match=r"no row of a for training. It has too few groups"):
        plan(tmp_path, [patients("a", [1], 20), patients("t", [2], 20)], "group: patient")


def test_a_source_that_is_left_out_for_selection_shares_nothing_with_the_others(tmp_path):
    first = patients("a", range(40))
    frames = [
        first,
        first[:9].assign(domain="b"),
        patients("b", range(40, 80)),
        patients("t", range(80, 99)),
    ]
    rows = sides(plan(tmp_path, frames, "target_holdout: 1", "select: leave_one_out"), 0)
    assert sorted(rows["train"] + rows["validation"]) == list(range(80))


def test_the_targets_own_test_split_has_no_copy_in_training(tmp_path):
    target, source = patients("t", range(40, 80)), patients("a", range(40))
    frames = [source[:30].assign(split="train"), source[30:].assign(split="test")]
    frames += [target[:25].assign(split="train"), target[20:].assign(split="test")]
    rows = sides(made := plan(tmp_path, frames, "target_holdout: test"), 0)
    assert (rows["seen"], rows["test"]) == (list(range(40, 60)), list(range(60, 80)))
    assert "own test split" not in made.manifest.cells[0].scored_on
    assert (
        "sources' own test split is trained on"
        in plan(tmp_path, frames).manifest.cells[0].scored_on
    )


@pytest.mark.parametrize("group", ["patient", 5])
@pytest.mark.parametrize("form", ["npz", "npy"])
def test_feature_files_have_groups_in_an_array_or_a_column(tmp_path, group, form):
    for name, first in {"a": 0, "t": 50}.items():
        frame = patients(name, range(first, first + 40), 5)
        x = frame[[*COLUMNS, "patient"] if group == 5 else COLUMNS]
        arrays = {"x": x.to_numpy(), "y": frame.label} | (
            {} if group == 5 else {group: frame.patient}
        )
        if form == "npz":
            np.savez(tmp_path / name, **arrays)
        for role in arrays if form == "npy" else ():
            np.save(tmp_path / f"{name}_{role}", arrays[role])
    data = f"{{kind: features, path: ., scale: none, target: t, group: {group}}}"
    made = planned(tmp_path, f"seeds: 1\ndata: {data}\nmethods: {{M: {{kind: erm}}}}")
    assert made.cells[0].data.shape.features == 4
    assert_apart(*(sides(made, 0)[name] for name in ("train", "validation")))


def test_a_column_of_patients_is_not_just_to_be_ignored(tmp_path):
    frames = [patients("a", range(40), 5), patients("t", range(40, 80), 5)]
    assert "set group: patient" in " ".join(plan(tmp_path, frames).manifest.warnings)
    pd.concat(frames).assign(patient=lambda f: "p" + f.patient.astype(str)).to_csv(
        tmp_path / "t.csv"
    )
    with pytest.raises(InputError, match=r"column patient with 80 different.* set group: patient"):
        planned(tmp_path, "data: {kind: table, path: t.csv}\nmethods: {M: {kind: erm}}")


def test_discrete_rows_are_copies_if_far_more_are_shared_than_chance_explains(tmp_path):
    source = patients("a", range(600))
    source[COLUMNS] = RANDOM.integers(11, size=(600, 4))
    made = plan(tmp_path, [source, source[:200].assign(domain="t")])
    assert (
        370 < sum(made.cells[0].data.shape.train[:1] + made.cells[0].data.shape.validation) <= 400
    )


def test_copies_are_found_among_the_rows_that_a_users_kind_chooses(tmp_path):
    x = patients("a", range(60))[COLUMNS].to_numpy()

    class Mine(FileKind):
        def read(self):
            return {"a": Domain(x[:50], np.arange(50) % 2), "t": Domain(x[30:], np.arange(30) % 2)}

        def raw(self, files, name, seed):
            return replace(files[name], x=files[name].x[:9:-1], y=files[name].y[:9:-1])

    data = (kind := Mine(path=tmp_path, target="t", scale="none")).build(kind.load(), 0)
    sources = np.r_[data.train.x[: len(data.train.y), 0], data.validation.x[:, 0]]
    assert sorted(sources.astype(int)) == list(range(10, 40))


def test_the_caption_says_if_held_out_rows_have_copies_in_training(tmp_path):
    frames = [patients("a", range(40)), tied("", "t", range(40, 80))]
    caption = (
        plan(tmp_path, frames, "target_holdout: 0.3, duplicates: keep").manifest.cells[0].scored_on
    )
    assert "shares some of its rows" in caption and "never sees" not in caption
