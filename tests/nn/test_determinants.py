"""Tests the log-determinant by Gaussian elimination."""

import pytest
import torch

from study.nn.determinants import by_elimination


@pytest.mark.parametrize("n", [1, 4, 20])
def test_elimination_gives_pytorchs_value_and_gradient_and_keeps_a_nan_in_its_run(n):
    random = torch.Generator().manual_seed(0)
    matrices = torch.randn(3, 2, n, n, generator=random, dtype=torch.float64)
    matrices[1, 0] = torch.eye(n).flip(0)
    matrices.requires_grad_()
    values = by_elimination(matrices), torch.linalg.slogdet(matrices).logabsdet
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), matrices) for value in values))
    matrices.data[0, 0, -1, -1] = torch.nan
    assert by_elimination(matrices).isnan().flatten().tolist() == [True] + [False] * 5
