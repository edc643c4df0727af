"""The losses of iMSDA and of the other generative models."""

from functools import partial

import torch
from torch.distributions import Normal
from torch.nn import functional as F

from reference_losses.flows import domain_flow, log_abs_det_jacobian
from reference_losses.networks import encoder, invertible_encoder, mlp
from reference_losses.run import Loss
from reference_losses.target_terms import target_terms


def imsda(run):
    """Kong et al. (2022), section 5: L = L_cls + alpha_1 L_ent + alpha_2 L_VAE."""
    settings = run.settings
    q, z = posterior_and_sample(run, run.x)
    flow = partial(domain_flow, run)
    z_tilde = flow(z)
    log_det = run.term("flow log-determinant", log_abs_det_jacobian(flow, z))
    kl = kl_divergence(run, q, log_standard_normal(z_tilde) + log_det)
    if settings.capacity:
        kl = (kl - settings.capacity * run.ramp(settings.capacity_steps)).abs()
    vae = reconstruction(run, z) + settings.beta * kl
    if run.task == "none":
        return Loss(vae)
    logits = mlp(run, "classifier", z_tilde)
    cross_entropy = run.term("cross-entropy", F.cross_entropy(run.sources(logits), run.y))
    on_target = target_terms(run, lambda: logits.softmax(1))
    return Loss(cross_entropy + on_target + settings.alpha_2 * vae)


def imsda_exact(run):
    """−log p(x | u), by the change of variables from x to z, and from z to (z_c, z̃_s)."""
    unmix, flow = partial(invertible_encoder, run), partial(domain_flow, run)
    z = unmix(run.x)
    log_likelihood = (
        run.term("prior", log_standard_normal(flow(z)))
        + run.term("flow log-determinant", log_abs_det_jacobian(flow, z))
        + run.term("encoder log-determinant", log_abs_det_jacobian(unmix, run.x))
    )
    return Loss(-log_likelihood.mean())


def imsda_natural(run):
    """−log p(h | u) of the whitened components h, and the step (F + damping)⁻¹ g."""
    settings, values = run.settings, run.parameters
    h = (run.x - values["subspace.mean"]) @ values["subspace.axes"] / values["subspace.spreads"]
    smoothness = 0.3 * (0.005 / 0.3) ** (run.step / settings.steps)
    unmix = partial(invertible_encoder, run, min_smoothness=smoothness)
    u = torch.repeat_interleave(torch.tensor(run.sizes))
    mean, log_scale = values["flow.mean"].T[u], values["flow.log_scale"].T[u]
    fixed = torch.arange(settings.latents) < settings.latents - (settings.n_s or settings.latents)
    prior = Normal(mean.masked_fill(fixed, 0), log_scale.masked_fill(fixed, 0).exp())
    losses = -run.term("prior", prior.log_prob(unmix(h)).sum(1)) - run.term(
        "encoder log-determinant", log_abs_det_jacobian(unmix, h)
    )
    information = [
        (means.var(correction=0) + scales.square().mean()).sqrt().log() - scales.log().mean()
        for means, scales in zip(values["flow.mean"], values["flow.log_scale"].exp(), strict=True)
    ]
    loss = losses.mean() + settings.sparsity * sum(torch.tanh(nats / 0.5) for nats in information)
    trained = {name: tensor for name, tensor in values.items() if tensor.requires_grad}

    def gradient(value):
        parts = torch.autograd.grad(value, [*trained.values()], retain_graph=True)
        return torch.cat([part.flatten() for part in parts])

    outer_products = torch.stack([torch.outer(row, row) for row in map(gradient, losses[::4])])
    fisher = run.term(
        "Fisher matrix", 0.9 * values["natural.fisher"] + 0.1 * outer_products.mean(0)
    )
    damped = fisher + torch.diag(1e-5 * fisher.diagonal() + settings.damping)
    step = torch.linalg.solve(damped, gradient(loss))
    step = step * min(1, 0.8 / (step @ gradient(loss)).sqrt())
    parts = zip(
        trained.items(), step.split([part.numel() for part in trained.values()]), strict=True
    )
    directions = {name: part.view_as(tensor) for (name, tensor), part in parts}
    return Loss(loss, directions=directions, buffers={"natural.fisher": fisher})


def beta_vae(run):
    """Higgins et al. (2017): ½ ‖x − x̂‖² + beta × KL(q(z | x) ‖ N(0, I))."""
    q, z = posterior_and_sample(run, run.x)
    kl = kl_divergence(run, q, log_standard_normal(z))
    return Loss(reconstruction(run, z) + run.settings.beta * kl)


def ivae(run):
    """Khemakhem et al. (2020): ½ ‖x − x̂‖² + beta × KL(q(z | x, u) ‖ p(z | u))."""
    u = torch.repeat_interleave(torch.tensor(run.sizes))
    q, z = posterior_and_sample(run, torch.cat([run.x, F.one_hot(u)], dim=1))
    prior = Normal(run.parameters["prior.mean"].T[u], run.parameters["prior.log_scale"].T[u].exp())
    kl = kl_divergence(run, q, prior.log_prob(z).sum(1))
    return Loss(reconstruction(run, z) + run.settings.beta * kl)


def posterior_and_sample(run, inputs):
    """Return the Gaussian posterior q, and one reparametrised sample from it for each row."""
    mean, log_variance = encoder(run, inputs).chunk(2, dim=1)
    q = Normal(mean, log_variance.exp().sqrt())
    return q, q.mean + q.stddev * run.draw("normal", mean)


def reconstruction(run, z):
    """The mean of ½ ‖x − x̂‖². The decoder reads z as it is before the flow."""
    errors = torch.linalg.vector_norm(run.x - mlp(run, "decoder", z), dim=1)
    return run.term("reconstruction", (errors**2 / 2).mean())


def kl_divergence(run, q, log_prior):
    """The mean of KL(q ‖ p) = −H(q) − E log p(z). H is exact, and E comes from the one sample."""
    entropy = run.term("posterior entropy", q.entropy().sum(1))
    return (-entropy - run.term("prior", log_prior)).mean()


def log_standard_normal(z):
    """log N(z; 0, I) of each row."""
    return Normal(torch.zeros_like(z), 1).log_prob(z).sum(1)
