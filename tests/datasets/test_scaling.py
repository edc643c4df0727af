"""What stands in for scikit-learn, so that it need not be imported, gives its results."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.preprocessing import StandardScaler

from study.datasets import scaling
from study.datasets.synthetic.rotated_digits import RotatedDigits


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("block_values", [60, 2**24])
def test_the_scaling_is_that_of_a_standard_scaler(monkeypatch, block_values):
    monkeypatch.setattr(scaling, "_BLOCK_VALUES", block_values)
    x = np.random.default_rng(0).normal(size=(101, 6)).astype(np.float32)
    x[:, 0], x[:, 1], x[:40, 2], x[:, 3], x[:, 4] = 0.1, np.nan, np.nan, x[:, 3] + 1e6, 0
    fitted = scaling.fit_scaling([(x[:30], None), (x[30:], None)], "none", "pooled")
    scaler = StandardScaler().fit(x)
    assert (fitted.shift == np.nan_to_num(scaler.mean_).astype(np.float32)).all()
    assert (fitted.spread == np.nan_to_num(scaler.scale_, nan=1).astype(np.float32)).all()


def test_the_digits_are_those_of_load_digits():
    upright, (x, y) = RotatedDigits().raw({}, "0", 0), load_digits(return_X_y=True)
    labels = {row.tobytes(): label for row, label in zip((x / 16).astype("f4"), y, strict=True)}
    assert [labels[row.tobytes()] for row in upright.x] == list(upright.y)
