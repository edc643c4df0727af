import numpy as np
import pytest

from study.metrics import target

RANDOM = np.random.default_rng(0)
Y = np.arange(400) % 4
PAIRS = target.neighbour_pairs(9 * np.eye(4)[Y] + RANDOM.normal(size=(400, 4)))


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        (np.eye(4)[Y], [1, 1, 1, np.log(4)]),
        (np.eye(4)[0 * Y], [0, 0.5, 0, 0]),
        (np.full((400, 4), 0.25), [0, 0.25, 0, 0]),
        (np.eye(4)[RANDOM.permutation(Y)], [1, 1, 1, 0]),
    ],
    ids=["right", "collapsed", "unsure", "confident but random"],
)
def test_known_answers(p, expected):
    scores = (
        target.information(p),
        target.nuclear_norm(p),
        target.variety(p, Y),
        target.smoothness(p, PAIRS),
    )
    assert scores == pytest.approx(expected, abs=0.02)
