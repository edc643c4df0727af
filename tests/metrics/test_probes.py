"""The probes against scikit-learn and known answers."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score

from study.metrics.probes import probe_accuracy

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(3, 4000, p=[0.6, 0.3, 0.1])
NOISE = RANDOM.normal(size=(4000, 2))


def probe(z, own_spreads, classes=3):
    rows = torch.arange(4000)
    z, y = torch.tensor(z)[None], torch.tensor(Y)[None]
    return probe_accuracy(z, y, rows[::2], rows[1::2], classes, own_spreads=own_spreads).item()


@pytest.mark.parametrize("model", [LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis])
def test_it_is_discriminant_analysis_with_equal_priors(model):
    z = (NOISE * (1 + Y[:, None]) + Y[:, None]) @ [[1, 2], [0, 1]]
    predicted = model(priors=[1 / 3] * 3).fit(z[::2], Y[::2]).predict(z[1::2])
    expected = balanced_accuracy_score(Y[1::2], predicted)
    assert probe(z, model is QuadraticDiscriminantAnalysis) == pytest.approx(expected, abs=0.01)


def test_only_own_spreads_tell_classes_that_differ_in_spread_alone():
    z = NOISE * 10.0 ** Y[:, None]
    assert probe(z, True) > 0.9
    assert probe(z, False) < 0.6


@pytest.mark.parametrize("own_spreads", [False, True])
def test_known_answers(own_spreads):
    assert probe(Y[:, None] + 0.01 * NOISE, own_spreads, classes=5) == 1
    for z in (NOISE[:, :0], 0 * NOISE):
        assert probe(z, own_spreads) == pytest.approx(1 / 3)
    # A probe that was scored on the rows that it learned from would be far above chance.
    assert probe(RANDOM.normal(size=(4000, 300)), own_spreads) == pytest.approx(1 / 3, abs=0.05)
