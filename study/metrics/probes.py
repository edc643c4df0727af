"""A probe, which measures how well a class can be told from some latents."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot


def probe_accuracy(
    z: Tensor, y: Tensor, fitted: Tensor, scored: Tensor, classes: int, *, own_spreads: bool
) -> Tensor:
    """Return the balanced accuracy (runs,) of a Gaussian classifier with equal priors.

    This is linear discriminant analysis. With `own_spreads` it is quadratic, and each class's
    covariance is shrunk towards the pooled one by as many rows as z has columns. Both have a closed
    form, so there is nothing to tune.

    Args:
        z: (runs, rows, n). With n = 0 the result is the chance level.
        y: (runs, rows), the classes.
        fitted, scored: The positions of the rows that the probe learns from, and is scored on.
    """
    truth = one_hot(y[:, scored], classes).double()
    sizes, n = truth.sum(1), z.shape[2]
    if not n:
        return 1 / (sizes > 0).sum(1).double()
    z, members = z.double().nan_to_num(0, 0, 0), one_hot(y[:, fitted], classes).double()
    z = (z - z.mean(1, keepdim=True)) / z.std(1, keepdim=True).clamp(min=1e-12)
    known, new, counts = z[:, fitted], z[:, scored], members.sum(1)
    means = members.mT @ known / counts.clamp(min=1)[..., None]
    centred = known - members @ means
    ridge = (1e-6 + (n / len(fitted)) ** 2 / 10) * torch.eye(n, dtype=z.dtype, device=z.device)
    pooled = centred.mT @ centred / len(fitted) + ridge
    if own_spreads:
        scatter = (members.mT[..., None] * centred[:, None]).mT @ centred[:, None]
        covariances = (scatter + n * pooled[:, None]) / (counts + n)[..., None, None]
        factors = torch.linalg.cholesky_ex(covariances).L
        gaps = (new[:, None] - means[:, :, None]).mT
        distances = torch.linalg.solve_triangular(factors, gaps, upper=False).square().sum(2)
        logits = -distances.mT / 2 - factors.diagonal(dim1=2, dim2=3).log().sum(2)[:, None]
    else:
        weights = torch.linalg.solve_ex(pooled, means.mT).result
        logits = new @ weights - (means.mT * weights).sum(1, keepdim=True) / 2
    predicted = logits.masked_fill(counts[:, None] == 0, -torch.inf).argmax(2)
    hits = (truth * (predicted == y[:, scored])[..., None]).sum(1)
    return (hits / sizes.clamp(min=1)).sum(1) / (sizes > 0).sum(1)
