"""The flows' forward maps. No log-determinant is derived by hand: autograd computes them all.

A flow here maps the values z (rows,) of one component in one domain.
"""

import math

import torch
from torch.autograd.functional import jacobian
from torch.nn import functional as F

MINIMUM = 1e-3
"""A spline's smallest derivative at a knot, and a bin's smallest share of the interval."""
UNITS = 16


def log_abs_det_jacobian(function, z):
    """Return log |det ∂f/∂z| (rows,) of a function that maps every row of z (rows, n) alone."""
    matrices = jacobian(lambda z: function(z).sum(0), z, create_graph=True).transpose(0, 1)
    return torch.linalg.slogdet(matrices).logabsdet


def domain_flow(run, z):
    """Map (z_c, z_s) to (z_c, z̃_s), with the flow of each row's domain."""
    flow, n_s = FLOWS[run.settings.flow], run.settings.n_s
    z_c, z_s = z[:, :-n_s], z[:, -n_s:]
    z_tilde = [
        torch.stack([flow(run, rows[:, i], i, domain) for i in range(n_s)], dim=1)
        for domain, rows in enumerate(z_s.split(run.sizes))
    ]
    return torch.cat([z_c, torch.cat(z_tilde)], dim=1)


def affine(run, z, component, domain):
    """z̃ = (z − m_u) / s_u."""
    mean = run.parameters["flow.flow.mean"][component, domain]
    scale = run.parameters["flow.flow.log_scale"][component, domain].exp()
    return (z - mean) / scale


def rational_quadratic(run, z, component, domain):
    """Durkan et al., Neural Spline Flows (2019). It is the identity outside the knots."""
    x, y, d = _knots(run, component, domain)
    inside, k = _bins(x, z)
    s = (y[k + 1] - y[k]) / (x[k + 1] - x[k])
    xi = (z[inside] - x[k]) / (x[k + 1] - x[k])
    numerator = (y[k + 1] - y[k]) * (s * xi**2 + d[k] * xi * (1 - xi))
    denominator = s + (d[k + 1] + d[k] - 2 * s) * xi * (1 - xi)
    return z.masked_scatter(inside, y[k] + numerator / denominator)


def linear_rational(run, z, component, domain):
    """Dolatabadi et al., Invertible Generative Modeling using Linear Rational Splines (2020).

    A bin has a point at the fraction λ of its width, with the value y_m and the weight w_m. On
    either side of it, the spline is a weighted mean of the values at the two nearest points.
    """
    x, y, d = _knots(run, component, domain)
    inside, k = _bins(x, z)
    lam = 0.025 + 0.95 * run.parameters["flow.flow.cuts"][component, domain, k].sigmoid()
    phi = (z[inside] - x[k]) / (x[k + 1] - x[k])
    w_0, w_1 = 1, (d[k] / d[k + 1]).sqrt()
    w_m = (lam * w_0 * d[k] + (1 - lam) * w_1 * d[k + 1]) * (x[k + 1] - x[k]) / (y[k + 1] - y[k])
    y_m = _weighted_mean(y[k], (1 - lam) * w_0, y[k + 1], lam * w_1)
    left = _weighted_mean(y[k], w_0 * (lam - phi), y_m, w_m * phi)
    right = _weighted_mean(y_m, w_m * (1 - phi), y[k + 1], w_1 * (phi - lam))
    return z.masked_scatter(inside, torch.where(phi <= lam, left, right))


def sigmoidal(run, z, component, domain):
    """Huang et al., Neural Autoregressive Flows (2018): two layers h ↦ logit(W σ(a ⊙ U h + b))."""
    table = run.parameters["flow.flow.table"]
    if run.settings.flow_embedding:
        table = run.parameters["flow.flow.embedding"] @ table
    values = table[domain].view(run.settings.n_s, -1)[component]
    h = z[:, None]
    for inputs, outputs in ((1, UNITS), (UNITS, 1)):
        sizes = [UNITS * inputs, UNITS, UNITS, outputs * UNITS]
        (u, a, b, w), values = values[: sum(sizes)].split(sizes), values[sum(sizes) :]
        u, w = u.view(UNITS, inputs).softmax(1), w.view(outputs, UNITS).softmax(1)
        a = F.softplus(a + math.log(math.e - 1))  # A parameter of 0 gives a = 1.
        h = torch.logit(F.linear(torch.sigmoid(a * F.linear(h, u) + b), w))
    return h[:, 0]


FLOWS = {flow.__name__: flow for flow in (affine, rational_quadratic, linear_rational, sigmoidal)}


def _knots(run, component, domain):
    """Return the knots' positions x, values y and derivatives d, each (bins + 1,)."""
    bound, bins = run.settings.flow_bound, run.settings.flow_bins
    widths, heights, derivatives = (
        run.parameters[f"flow.flow.{name}"][component, domain]
        for name in ("widths", "heights", "derivatives")
    )

    def edges(logits):
        shares = MINIMUM + (1 - bins * MINIMUM) * logits.softmax(0)
        return -bound + 2 * bound * F.pad(shares.cumsum(0), (1, 0))

    one = derivatives.new_ones(1)
    return edges(widths), edges(heights), torch.cat([one, MINIMUM + F.softplus(derivatives), one])


def _bins(x, z):
    """Return which values of z lie between the knots x, and the bin of those that do."""
    inside = (x[0] < z) & (z < x[-1])
    return inside, (x <= z[inside, None]).sum(1) - 1


def _weighted_mean(a, weight_a, b, weight_b):
    return (weight_a * a + weight_b * b) / (weight_a + weight_b)
