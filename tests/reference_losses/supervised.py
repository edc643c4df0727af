"""The losses of ERM, of IC-ERM with this project's penalties, and of IRM and group DRO."""

import math
from functools import partial
from itertools import permutations

import torch
from torch.nn import functional as F

from reference_losses.flows import log_abs_det_jacobian
from reference_losses.networks import encoder, invertible_encoder, mlp
from reference_losses.run import Loss
from reference_losses.target_terms import target_terms

FREQUENCIES = (0.5, 1, 2)
RISKS = {
    "classes": F.cross_entropy,
    "binary": F.binary_cross_entropy_with_logits,
    "regression": F.mse_loss,
}


def erm(run):
    """The mean of ℓ(Θ(Φ(x)), y). PCA and ICA come after training, and leave the loss as it is."""
    outputs = mlp(run, "head", phi(run))
    return Loss(risk(run, outputs) + target_terms(run, lambda: outputs.softmax(1)))


def ic_erm(run):
    """risk + independence × penalty(Φ(x)). With `iid`, the head sums the components."""
    settings = run.settings
    z = phi(run)
    penalty = {"hsic": hsic, "mutual_information": mutual_information}[settings.penalty](run, z)
    if settings.iid:
        outputs = run.parameters["head.scale"] * z.sum(1)[:, None] + run.parameters["head.shift"]
        penalty = penalty + run.term("marginal mismatch", marginal_mismatch(z))
    else:
        outputs = mlp(run, "head", z)
    independence = settings.independence * run.ramp(settings.ramp * settings.steps)
    on_target = target_terms(run, lambda: mlp(run, "head", phi(run)).softmax(1))
    return Loss(risk(run, outputs) + independence * penalty + on_target)


def ic_erm_exact(run):
    """supervision × risk − independence × log N(Φ(x); 0, I) |det ∂Φ/∂x| / n, without constants."""
    x, unmix = _whitened(run, "inputs", run.x), partial(invertible_encoder, run, name="invertible")
    z = unmix(x)
    outputs = mlp(run, "head", z)
    dependence = ((z**2).sum(1) / 2 - log_abs_det_jacobian(unmix, x)).mean() / z.shape[1]
    loss = run.settings.supervision * risk(run, outputs) + run.settings.independence * dependence
    return Loss(loss + target_terms(run, lambda: outputs.softmax(1)))


def irm(run):
    """Arjovsky et al. (2019), IRMv1: the risks, and their squared gradients by a factor w = 1."""
    outputs, settings = mlp(run, "head", phi(run)), run.settings
    risks, penalties = [], []
    for own, y in zip(outputs.split(run.sizes), run.y.split(run.sizes[:-1]), strict=False):
        w = torch.tensor(1.0, dtype=own.dtype, requires_grad=True)
        halves = (RISKS[run.task](w * own[i::2], y[i::2]) for i in (0, 1))
        first, second = (torch.autograd.grad(half, w, create_graph=True)[0] for half in halves)
        risks.append(RISKS[run.task](own, y))
        penalties.append(first * second)
    is_early = run.step < settings.anneal * settings.steps
    weight = min(1, settings.invariance) if is_early else settings.invariance
    loss = (run.term("risk", sum(risks)) + weight * sum(penalties)) / len(risks) / max(1, weight)
    return Loss(loss + target_terms(run, lambda: outputs.softmax(1)))


def group_dro(run):
    """Sagawa et al. (2020): exponentiated gradient ascent on q, and descent on Σ q R."""
    outputs = mlp(run, "head", phi(run))
    pairs = zip(outputs.split(run.sizes), run.y.split(run.sizes[:-1]), strict=False)
    risks = torch.stack([RISKS[run.task](*pair) for pair in pairs])
    q = run.parameters["log_q"].exp() * torch.exp(run.settings.group_lr * risks.detach())
    q = q / q.sum()
    loss = run.term("risk", q @ risks) + target_terms(run, lambda: outputs.softmax(1))
    return Loss(loss, buffers={"log_q": q.log()})


def phi(run):
    """The representation Φ(x)."""
    x = _whitened(run, "inputs", run.x) if run.settings.whiten else run.x
    return encoder(run, x, run.settings.activate_latents)


def risk(run, outputs):
    """The prediction loss, averaged over the labelled rows and over the tasks."""
    is_whitened = run.settings.whiten and run.task == "regression"
    y = _whitened(run, "labels", run.y) if is_whitened else run.y
    return run.term("risk", RISKS[run.task](run.sources(outputs), y))


def hsic(run, z):
    """The sum of HSIC over the ordered pairs of the n standardised components, divided by n.

    With m rows, HSIC = tr(K H L H) / m², as in Gretton et al. (2005). Here K and L come from the
    kernel k(a, b) = Σ cos(f (a − b)), and the bias tr(K H) tr(L H) / m³ is subtracted.
    """
    m, n = z.shape
    centring = torch.eye(m, dtype=z.dtype) - 1 / m
    kernels = [
        sum(torch.cos(f * (values[:, None] - values)) for f in FREQUENCIES) @ centring
        for values in _standardised(z).T
    ]
    pairs = list(permutations(kernels, 2))
    estimate = sum(torch.trace(kh @ lh) for kh, lh in pairs) / m**2
    bias = sum(torch.trace(kh) * torch.trace(lh) for kh, lh in pairs) / m**3
    return (run.term("HSIC", estimate) - run.term("bias of HSIC", bias)) / n


def mutual_information(run, z):
    """(−½ log det(correlations + 0.001 I) − Σ negentropy) / n.

    Negentropy is approximated as in Hyvärinen, New Approximations of Differential Entropy (1998).
    """
    n = z.shape[1]
    log_det = torch.logdet(torch.corrcoef(z.T) + 1e-3 * torch.eye(n, dtype=z.dtype))
    k_1, k_2 = 36 / (8 * math.sqrt(3) - 9), 24 / (16 * math.sqrt(3) - 27)
    negentropy = sum(
        k_1 * (s * torch.exp(-(s**2) / 2)).mean() ** 2
        + k_2 * (torch.exp(-(s**2) / 2).mean() - math.sqrt(1 / 2)) ** 2
        for s in _standardised(z).T
    )
    return (-run.term("log-determinant", log_det) / 2 - run.term("negentropy", negentropy)) / n


def marginal_mismatch(z):
    """The variance of the components' characteristic functions, summed over the frequencies."""
    z = (z - z.mean()) / z.std(correction=0)
    return sum(torch.exp(1j * f * z).mean(0).var(correction=0) for f in FREQUENCIES)


def _standardised(z):
    return (z - z.mean(0)) / z.std(0, correction=0)


def _whitened(run, name, values):
    """Apply the fixed linear map that was fitted before training."""
    weight, bias = run.parameters[f"{name}.do.weight"], run.parameters[f"{name}.do.bias"]
    return F.linear(values, weight, bias[0])
