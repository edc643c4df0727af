"""The losses of the methods that keep moving class centroids."""

import math
from itertools import product

import torch
from torch.distributions import Categorical
from torch.nn import functional as F

from reference_losses.adaptation import class_confusion, mean
from reference_losses.generative import (
    kl_divergence,
    log_standard_normal,
    posterior_and_sample,
    reconstruction,
)
from reference_losses.networks import encoder, layers, mlp
from reference_losses.run import Loss
from reference_losses.target_terms import target_terms


def shot(run):
    """Liang et al. (2020): smoothed cross-entropy, then L_ent + L_div + β × pseudo-labels."""
    settings, z = run.settings, encoder(run, run.x)
    all_p = mlp(run, "frozen", z).softmax(1)
    p, unit = run.target(all_p), F.normalize(run.target(z)).detach()
    soft = 0.9 * run.parameters["soft_centroids.means"] + 0.1 * (p.T @ unit) / p.sum(0)[:, None]
    labels = F.cosine_similarity(unit[:, None], soft, dim=2).argmax(1)
    hard = moved(run.parameters["hard_centroids.means"], unit, labels, 0.9)
    labels = F.cosine_similarity(unit[:, None], hard, dim=2).argmax(1)
    if run.step < settings.source_share * settings.steps:
        logits = mlp(run, "classifier", run.sources(z))
        loss = run.term("cross-entropy", F.cross_entropy(logits, run.y, label_smoothing=0.1))
    else:
        entropy = run.term("entropy", Categorical(p).entropy().mean())
        diversity = run.term("diversity", -Categorical(p.mean(0)).entropy())
        pseudo = F.nll_loss(p.log(), labels)
        loss = settings.alignment * (entropy + diversity) + settings.pseudo_labels * pseudo
    buffers = {"soft_centroids.means": soft, "hard_centroids.means": hard}
    return Loss(loss + target_terms(run, lambda: all_p), buffers=buffers)


def ltc_msda(run):
    """Wang et al. (2020): a graph network over prototypes and rows, and two relation losses."""
    z, old = F.normalize(encoder(run, run.x)), run.parameters["prototypes.means"]
    groups = prototype_of_rows(run, graph_network(run, old, z)[len(old) :])
    prototypes = moved(old, z, groups, 0.7)
    of_prototypes, logits = graph_network(run, prototypes, z).split([len(old), len(z)])
    by_domain = prototypes.chunk(len(run.sizes))
    blocks = [kernel(run, a, b) for a, b in product(by_domain, repeat=2)]
    distances = [torch.dist(a, b) / len(a) for a, b in product(blocks, repeat=2)]
    local = ((z - prototypes[groups])[groups >= 0] ** 2).sum() / len(z)
    loss = (
        run.term("cross-entropy", F.cross_entropy(run.sources(logits), run.y))
        + prototype_terms(run, logits, of_prototypes)
        + run.settings.alignment * mean(distances)
        + run.settings.compactness * local
    )
    return Loss(loss, buffers={"prototypes.means": prototypes})


def graph_network(run, prototypes, z):
    """The logits of the prototypes and then the rows. Edges lead only out of the prototypes."""
    h = torch.cat([prototypes, z])
    self_loops = torch.eye(len(h), dtype=h.dtype)[:, len(prototypes) :]
    adjacency = F.normalize(torch.cat([kernel(run, h, prototypes), self_loops], 1), p=1)
    (first, second), h = layers(run, "classifier"), h * math.sqrt(z.shape[1])
    h = F.leaky_relu(adjacency @ F.linear(h, *first), run.settings.slope)
    return adjacency @ F.linear(h, *second)


def t_svdnet(run):
    """Li et al. (2021): the tensor nuclear norm of the rotated tensor of similarities."""
    z = F.normalize(encoder(run, run.x))
    scale = math.sqrt(z.shape[1])
    logits = mlp(run, "classifier", scale * z)
    prototypes = moved(run.parameters["prototypes.means"], z, prototype_of_rows(run, logits), 0.7)
    tensor = torch.stack([kernel(run, a, a) for a in prototypes.chunk(len(run.sizes))], dim=1)
    norms = []
    for matrix in torch.fft.fft(tensor).unbind(2):
        # The model's ε comes from the real form of the slice, whose squared norm is twice as large.
        epsilon_squared = 2e-6 * matrix.detach().norm() ** 2
        norms.append((torch.linalg.svdvals(matrix) ** 2 + epsilon_squared).sqrt().sum())
        norms[-1] = norms[-1] + (matrix.shape[1] - min(matrix.shape)) * epsilon_squared.sqrt()
    losses = F.cross_entropy(run.sources(logits), run.y, reduction="none")
    if run.settings.uncertainty:
        variance = mlp(run, "variance", run.sources(z))[:, 0].tanh().exp()
        losses = losses / variance + variance.sqrt().log()
    loss = (
        run.term("cross-entropy", losses.mean())
        + prototype_terms(run, logits, mlp(run, "classifier", scale * prototypes))
        + run.settings.alignment * mean(norms)
    )
    return Loss(loss, buffers={"prototypes.means": prototypes})


def sig(run):
    """Li et al. (2023): a VAE, a domain predictor, class-aware alignment and class confusion."""
    settings, u = run.settings, torch.repeat_interleave(torch.tensor(run.sizes))
    q, z = posterior_and_sample(run, run.x)
    z_3, _, z_1, z_2 = z.split([settings.n_3, settings.n_4, settings.n_1, settings.n_2], dim=1)
    logits = mlp(run, "classifier", torch.cat([z_2, z_3, run.parameters["embedding"].T[u]], 1))
    classes, predicted = logits.shape[1], logits.argmax(1)
    joint, mu = (0.98 * run.parameters[f"label_shift.{name}"] for name in ("joint", "predicted"))
    for guess, label in zip(run.sources(predicted), run.y, strict=True):
        joint[guess, label] += 0.02 / len(run.y)
    for guess in run.target(predicted):
        mu[guess] += 0.02 / run.sizes[-1]
    given_class, shares = joint / joint.sum(0), joint.sum(0)
    for _ in range(10):
        shares = (F.normalize(given_class * shares, p=1) * mu).sum(0)
    weights = (shares / joint.sum(0))[run.y] if settings.label_shift else 1
    risk = (weights * F.cross_entropy(run.sources(logits), run.y, reduction="none")).mean()

    groups = u * classes + torch.cat([run.y, run.target(predicted)])
    centroids = moved(run.parameters["centroids.means"], z_3, groups, 0.7)
    *sources, target = centroids.split(classes)
    vae = reconstruction(run, z) + settings.beta * kl_divergence(run, q, log_standard_normal(z))
    domain = F.cross_entropy(mlp(run, "domain_head", torch.cat([z_1, z_2, z_3], 1)), u)
    loss = (
        run.term("cross-entropy", risk)
        + settings.alpha_2 * vae
        + settings.domain_labels * domain
        + settings.alignment * mean([shares @ (source - target).norm(dim=1) for source in sources])
        + settings.confusion * class_confusion(run.target(logits) / 2.5)
        + target_terms(run, lambda: logits.softmax(1))
    )
    shift = {"label_shift.joint": joint, "label_shift.predicted": mu}
    return Loss(loss, buffers=shift | {"centroids.means": centroids})


def moved(centroids, z, groups, momentum):
    """The centroids after a step towards the mean of their rows, if they have any."""
    return torch.stack(
        [
            momentum * old + (1 - momentum) * z[groups == k].mean(0) if k in groups else old
            for k, old in enumerate(centroids)
        ]
    )


def kernel(run, a, b):
    """exp(−‖a − b‖² / 2σ²) for each pair of rows."""
    return torch.exp(-((a[:, None] - b) ** 2).sum(2) / (2 * run.settings.bandwidth**2))


def prototype_of_rows(run, logits):
    """Each row's prototype, by its domain and class. It is −1 for an unsure target row."""
    u, target = torch.repeat_interleave(torch.tensor(run.sizes)), run.target(logits)
    groups = u * logits.shape[1] + torch.cat([run.y, target.argmax(1)])
    run.target(groups)[Categorical(logits=target).entropy() >= run.settings.max_entropy] = -1
    return groups


def prototype_terms(run, logits, of_prototypes):
    """The prototypes' cross-entropy, the entropy of confident target rows, and the target terms."""
    classes = logits.shape[1]
    labels = torch.arange(len(of_prototypes)) % classes
    entropies = Categorical(logits=run.target(logits)).entropy()
    confident = list(entropies[entropies < run.settings.max_entropy])
    return (
        run.term("prototype loss", F.cross_entropy(of_prototypes, labels))
        + run.settings.confident_entropy * mean(confident) / classes
        + target_terms(run, lambda: logits.softmax(1))
    )
