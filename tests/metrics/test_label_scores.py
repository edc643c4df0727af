"""Holds the scores of predicted labels to scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn import metrics

from study.core.data import UNKNOWN
from study.metrics import label_scores as module
from study.metrics.label_scores import label_scores

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes")


def plain(y, p):
    predicted, confidence = p.argmax(1), p.max(1)
    bins = [(confidence > low / 15) & (confidence <= (low + 1) / 15) for low in range(15)]
    gaps = [
        b.mean() * abs((predicted == y)[b].mean() - confidence[b].mean()) for b in bins if b.any()
    ]
    return {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "macro_f1": metrics.f1_score(y, predicted, average="macro"),
        "auroc": np.mean([metrics.roc_auc_score(y == c, p[:, c]) for c in set(y)]),
        "log_loss": metrics.log_loss(y, p, labels=range(p.shape[1])),
        "ece": sum(gaps),
    }


def of_run(scores, run=0):
    return {name: float(values[run]) for name, values in scores.items()}


@pytest.mark.parametrize("at_once", [2**22, 64])
@pytest.mark.parametrize(
    ("classes", "labels"), [(2, [0, 1]), (5, [0, 0, 0, 1, 2, 3, 4]), (5, [0, 3]), (3, [0, 1, 3, 4])]
)
def test_class_scores_with_absent_unseen_and_unlabelled_rows(monkeypatch, classes, labels, at_once):
    monkeypatch.setattr(module, "_VALUES_AT_ONCE", at_once)
    random = np.random.default_rng(0)
    y = random.choice([*labels, UNKNOWN], (2, 90))
    logits = random.normal(size=(2, 90, classes)) + 1.5 * (y[..., None] == np.arange(classes))
    logits[:, 45:60] = logits[:, :15]
    scores = label_scores("classes", torch.tensor(logits), torch.tensor(y))
    for run, known in enumerate(y != UNKNOWN):
        p = np.pad(softmax(logits[run, known], axis=1), [(0, 0), (0, 5 - classes)])
        assert of_run(scores, run) == pytest.approx(plain(y[run, known], p))


def test_auroc_is_undefined_for_one_class_and_exact_for_confident_models():
    logits = torch.tensor([[[0, 30.0], [0, 31], [0, 32], [0, 33]]])
    assert label_scores("classes", logits, torch.tensor([[1, 1, 1, 1]]))["auroc"].isnan()
    assert label_scores("classes", logits, torch.tensor([[0, 0, 1, 1]]))["auroc"] == 1


def test_several_tasks_give_the_mean_score_of_the_labelled_rows():
    random = np.random.default_rng(0)
    y = random.normal(size=(60, 2))
    outputs, spread = y + random.normal(size=y.shape), np.array([2.0, 30.0])
    y[:5, 0] = np.nan
    scores = label_scores("regression", *(torch.tensor(a)[None] for a in (outputs, y, spread)))
    pair = y[5:] * spread, outputs[5:] * spread
    assert of_run(scores) == pytest.approx(
        {
            "r2": metrics.r2_score(*pair),
            "mae": metrics.mean_absolute_error(*pair),
            "rmse": metrics.root_mean_squared_error(*pair),
        }
    )
    binary = np.where(np.isnan(y), np.nan, y > 0)
    scores = label_scores("binary", torch.tensor(outputs)[None], torch.tensor(binary)[None])
    tasks = zip(binary[5:].T.astype(int), expit(outputs[5:]).T, strict=True)
    first, second = (plain(labels, np.stack([1 - p, p], 1)) for labels, p in tasks)
    assert of_run(scores) == pytest.approx({k: (first[k] + second[k]) / 2 for k in first})
