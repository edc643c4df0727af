import numpy as np
import pytest
from sklearn.decomposition import PCA, FastICA

from study.methods.linear import fit_ica


@pytest.mark.parametrize("sharpness", [1.0, 2.0])
def test_the_unmixing_is_that_of_scikit_learns_own_contrast(sharpness):
    random = np.random.default_rng(0)
    x = random.laplace(size=(500, 4)) @ random.normal(size=(4, 4))
    ica = FastICA(whiten=False, fun_args={"alpha": sharpness}, random_state=3)
    expected = ica.fit_transform(PCA(whiten=True, svd_solver="full").fit_transform(x))
    unmix, _ = fit_ica(x, 3, 200, sharpness)
    np.testing.assert_allclose(unmix(x), expected, atol=1e-8)
