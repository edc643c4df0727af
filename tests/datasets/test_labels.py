"""Labels that differ between domains are renamed or refused, and the plan shows what was read."""

import numpy as np
import pytest

from record_support import fill, finished, planned
from study import api
from study.cli.display import console, show_plan
from study.core.data import UNKNOWN
from study.core.errors import InputError
from study.datasets.audit.labels import relabelled
from study.datasets.domain import Domain, ReadFiles

STUDY = "seeds: 1\ndata: {kind: features, path: data, target: c}\nmethods: {M: {kind: erm}}"
WORDS = ["backpack", "mug"]


@pytest.fixture
def plan(tmp_path):
    """Plans three domains of 12 rows, with the sources' labels and the target's repeated."""

    def make(sources, target, *overrides):
        (tmp_path / "data").mkdir(exist_ok=True)
        for name, labels in zip("abc", (sources, sources, target), strict=True):
            x = np.random.default_rng(ord(name)).normal(size=(12, 2))
            np.savez(tmp_path / "data" / name, x=x, y=np.resize(labels, 12))
        return planned(tmp_path, STUDY, *(f"data.{override}" for override in overrides))

    return make


def data_of(plan):
    cell = plan.runs[0].configuration.data
    return cell.settings.build(cell.gathered(use_gpu=False), 0)


@pytest.mark.parametrize(
    ("sources", "target", "override", "expected"),
    [
        ([0, 1], [-1, 1], "class_map={-1: 0}", [0, 1]),
        ([0, 1], [1, 2], "class_map={c: {1: 0, 2: 1}}", [0, 1]),
        ([0, 1], [0, 1], "class_map={c: {0: 1, 1: 0}}", [1, 0]),
        (WORDS, ["mug", "back_pack"], "class_map={Back Pack: Backpack}", [1, 0]),
        (WORDS, [1, 0], "class_map={0: backpack, 1: mug}", [1, 0]),
        ([0, 1], [1, -1], "class_map={-1: null}", [1, UNKNOWN]),
        ([0, 1], [1, 7], "unseen_classes=true", [1, 2]),
        ([-1, 1], [-1], "class_map={c: {-1: -1}}", [0, 0]),
        (WORDS, ["unlabeled", "mug"], "holdout=0.1", [UNKNOWN, 1]),
    ],
)
def test_the_target_gets_the_sources_classes(plan, sources, target, override, expected):
    data = data_of(plan(sources, target, override))
    assert list(data.classes) == list(map(str, sources))
    assert data.test.y.tolist() == expected * 6


@pytest.mark.parametrize(
    ("sources", "target"), [([0, 1], [-1]), (WORDS, [-1]), (WORDS, ["Unlabelled"])]
)
def test_a_target_that_is_marked_as_unlabelled_gets_predictions_and_no_score(plan, sources, target):
    data = data_of(plan(sources, target, "target=each"))
    assert (data.domains, data.test.y, len(data.target_rows)) == (["a", "b", "c"], None, 12)


@pytest.mark.parametrize(
    ("sources", "target", "override", "message"),
    [
        ([0, 1], [-1, 1], "target=c", r"label -1 that no source has.*class_map, as in \{-1: 0\}"),
        (WORDS, ["mug", "back_pack"], "target=each", r"\{back_pack: backpack\}"),
        ([0, 1], [5, 6], "shared_classes=true", "leaves no class, since a has 0, 1.*c has 5, 6"),
        ([0, 1], [-1, 1], "shared_classes=true", "leaves only one class"),
        (["+", "-"], ["+", "neg"], "target=c", r'\{neg: "-"\}.* as wrong\.$'),
        ([0, 1], [0, 1, 2], "target=c", "or shared_classes: true to drop them"),
        ([0, 1], [-1, 1], "shifted_labels=true", "label -1 that no source has"),
        ([-1, 1], [-1], "target=c", "every row of c has the label -1"),
        (WORDS, WORDS, "class_map={mugs: cup}", "mugs, which is not a label. Did you mean mug"),
        (WORDS, WORDS, "class_map={d: {mug: cup}}", "d, which is not a domain"),
    ],
)
def test_classes_that_differ_are_refused(plan, sources, target, override, message):
    with pytest.raises(InputError, match=message):
        plan(sources, target, override)


def test_shared_classes_drops_the_others_and_changes_run_ids(plan):
    shared = plan([0, 1, 2], [1, 2, 3], "shared_classes=true", "shifted_labels=true")
    data = data_of(shared)
    assert (list(data.classes), data.test.y.tolist()) == (["1", "2"], [0, 1] * 4)
    assert sum(data.train.sizes + data.validation.sizes) == 24
    assert shared.manifest.data[0].notes == ["shared_classes drops the rows with the label 0, 3."]
    kept = plan([0, 1, 2], [1, 2, 3], "shifted_labels=true")
    assert kept.runs[0].run.id != shared.runs[0].run.id


def test_renamed_labels_give_the_run_ids_of_files_that_were_right(plan):
    renamed = plan([0, 1], [-1, 1], "class_map={-1: 0}")
    assert renamed.runs[0].run.id == plan([0, 1], [0, 1]).runs[0].run.id


def test_suspect_labels_are_warned_of(plan):
    assert "c has no row with the label 2" in " ".join(plan([0, 1, 2], [0, 1]).manifest.warnings)
    with_mark = plan([-1, 0, 1, 2], [-1, 0, 1, 2]).manifest.warnings
    assert "9 rows have the label -1, which is trained as a class" in " ".join(with_mark)
    among_words = plan([*WORDS, "-1"], [*WORDS, "-1"]).manifest.warnings
    assert "12 rows have the label -1" in " ".join(among_words)


@pytest.mark.parametrize(
    ("target", "class_map", "expected"),
    [([-1.0, -1.0], {}, ["", ""]), ([-1.0, 1.0], {"-1": "0"}, ["0.0", "1.0"])],
)
def test_whole_labels_of_a_users_kind_may_be_floats(target, class_map, expected):
    x = np.zeros((2, 1))
    files = {"a": Domain(x, np.array([0.0, 1.0])), "b": Domain(x, np.array(target))}
    first, second = (files | relabelled(ReadFiles(files), class_map)).values()
    assert (first.y.astype(str).tolist(), second.y.tolist()) == (["0.0", "1.0"], expected)


def test_empty_text_from_pandas_is_no_label():
    assert Domain(np.zeros((2, 1)), np.array(["a", ""], object)).known.tolist() == [True, False]


def test_the_plan_and_the_report_show_what_was_read(tmp_path, plan, workspace):
    made = plan(WORDS, ["mug", "mug", "unlabeled"])
    with console.capture() as printed:
        show_plan(api.plan(tmp_path / "s.yaml", dir=workspace.root))
    lines = [line.split() for line in printed.get().splitlines()]
    assert ["c", "12", "2", "1", "4", "0"] in lines
    assert ["backpack", "6", "6", "0"] in lines
    fill(workspace, made, lambda run: finished(0.5))
    text = (api.report("s", figures=False, dir=workspace.root).folder / "report.md").read_text()
    assert "| c | 12 | 2 | 1 | 4 | 0 |" in text
    assert "| mug | 6 | 6 | 8 |" in text
