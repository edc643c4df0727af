"""The fast search for a well-conditioned mixing matrix agrees with an exhaustive one."""

import numpy as np
import pytest

from study.core.seeds import generator
from study.datasets.synthetic.multitask import _mixing


@pytest.mark.parametrize("d", [2, 5, 16])
def test_the_mixing_is_the_best_conditioned_of_all_the_draws(d):
    random = generator(7, "mixing")
    for chosen in _mixing(7, d):
        draws = [random.uniform(-1, 1, (d, d)) for _ in range(1000)]
        matrices = [matrix / np.linalg.norm(matrix, axis=0) for matrix in draws]
        np.testing.assert_array_equal(chosen, min(matrices, key=np.linalg.cond))
