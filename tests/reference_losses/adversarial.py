"""The losses of DANN's successors. No gradient is reversed: each player has its own objective."""

import math

import torch
from torch.distributions import Categorical
from torch.nn import functional as F

from reference_losses.adaptation import alignment, classifier_loss, mean
from reference_losses.networks import encoder, mlp
from reference_losses.run import Loss
from reference_losses.target_terms import target_terms


def game(run, common, domain, **others):
    """The adversary minimises `domain`, and the encoder minimises common − λ × domain."""
    players = {"encoder": common - alignment(run) * domain, "classifier": common}
    return Loss(common + domain, players | others)


def cdan(run):
    """Long et al. (2018): the discriminator reads the outer product of z and the prediction."""
    z = encoder(run, run.x)
    p = mlp(run, "classifier", z).softmax(1).detach()
    joint = torch.stack([torch.outer(*row).flatten() for row in zip(p, z, strict=True)])
    d = mlp(run, "discriminator", joint)[:, 0].sigmoid()
    w = 1 + torch.exp(-Categorical(p).entropy()) * run.settings.entropy_weights
    source = -(run.sources(w * d.log())).sum() / run.sources(w).sum()
    target = -(run.target(w * (1 - d).log())).sum() / run.target(w).sum()
    return game(run, classifier_loss(run, z), run.term("domain loss", (source + target) / 2))


def mdd(run):
    """Zhang et al. (2019): the rival maximises γ E_s log σ_h(f′) + E_t log(1 − σ_h(f′))."""
    z = encoder(run, run.x)
    predicted = mlp(run, "classifier", z).argmax(1)
    q = mlp(run, "rival", z).softmax(1)[range(len(z)), predicted]
    source = run.term("agreement", -run.settings.margin_factor * run.sources(q).log().mean())
    target = run.term("disagreement", -(1 - run.target(q)).log().mean())
    return game(run, classifier_loss(run, z), source + target)


def cmss(run):
    """Yang et al. (2020): the manager weighs the source rows so as to maximise D's loss."""
    z = encoder(run, run.x)
    w = mlp(run, "manager", run.sources(run.x))[:, 0].softmax(0) * len(run.y)
    d = mlp(run, "discriminator", z)[:, 0].sigmoid()
    log_likelihood = (w * run.sources(d).log()).mean() + (1 - run.target(d)).log().mean()
    domain = run.term("domain loss", -log_likelihood / 2)
    return game(run, classifier_loss(run, z), domain, manager=-domain)


def mian(run):
    """Park and Lee (2021): each domain against the rest, and a spectral penalty that decays."""
    z = encoder(run, run.x)
    losses = []
    for u, h in enumerate(mlp(run, "discriminator", z).sigmoid().split(run.sizes)):
        log_p = [(h[:, k] if k == u else 1 - h[:, k]).log().mean() for k in range(len(run.sizes))]
        losses.append(-sum(log_p))
    gamma = run.settings.spectral * (2 - 2 / (1 + math.exp(-10 * run.step / run.settings.steps)))
    spectrum = sum(torch.linalg.svdvals(part)[0] ** 2 for part in z.split(run.sizes))
    common = classifier_loss(run, z) + gamma * spectrum
    return game(run, common, run.term("domain loss", mean(losses)))


def mdan(run):
    """Zhao et al. (2018): the encoder descends (1 / γ) log Σ exp(γ (ℓ_i − μ d_i))."""
    z, gamma = encoder(run, run.x), run.settings.sharpness
    logits = mlp(run, "classifier", z)
    pairs = zip(logits.split(run.sizes), run.y.split(run.sizes[:-1]), strict=False)
    risks = run.term("cross-entropy", torch.stack([F.cross_entropy(*pair) for pair in pairs]))
    domain = run.term("domain loss", sum(source_and_target_losses(run, z, 1)) / 2)
    errors = risks - alignment(run) * domain
    on_target = target_terms(run, lambda: logits.softmax(1))
    soft_maximum = (gamma * errors).exp().sum().log() / gamma + on_target
    weights = (gamma * errors).softmax(0).detach()
    players = {"encoder": soft_maximum, "classifier": soft_maximum}
    return Loss(weights @ (risks + domain) + on_target, players)


def dctn(run):
    """Xu et al. (2018): first the discriminators, then confusion and pseudo-labels."""
    z, sources = encoder(run, run.x), len(run.sizes) - 1
    on_source, on_target = source_and_target_losses(run, z, 1)
    alpha = run.parameters["concentration"]
    if run.update == 0:
        return Loss(
            run.term("domain loss", (on_source + on_target).mean() / 2),
            updated={"discriminators"},
            buffers={"concentration": 0.9 * alpha + 0.1 * on_source},
        )
    heads = ["classifier", *(f"others.{index}" for index in range(sources - 1))]
    logits = [mlp(run, name, z) for name in heads]
    own = torch.cat([logits[j].split(run.sizes)[j] for j in range(sources)])
    confusion = sum(source_and_target_losses(run, z, 0.5))[(on_source + on_target).argmax()] / 2
    scores = [
        -(1 - mlp(run, f"discriminators.{j}", z).sigmoid()).log().detach() + alpha[j]
        for j in range(sources)
    ]
    p = sum(s * of_head.softmax(1) for s, of_head in zip(scores, logits, strict=True)) / sum(scores)
    confidence, labels = run.target(p).max(1)
    is_kept = confidence > run.settings.confidence
    kept = [(run.target(of_head)[is_kept], labels[is_kept]) for of_head in logits]
    pseudo = mean([F.cross_entropy(*pair, reduction="sum") for pair in kept]) / len(labels)
    ramp = math.tanh(5 * run.step / run.settings.steps)
    loss = (
        run.term("cross-entropy", F.cross_entropy(own, run.y))
        + ramp * (run.settings.alignment * confusion + run.settings.pseudo_labels * pseudo)
        + target_terms(run, lambda: p)
    )
    return Loss(loss, updated={"encoder", "classifier", "others"})


def source_and_target_losses(run, z, source_label):
    """The cross-entropy of each source's discriminator: on that source, and on the target."""
    *sources, target = z.split(run.sizes)

    def loss(j, rows, label):
        d = mlp(run, f"discriminators.{j}", rows).sigmoid()
        return F.binary_cross_entropy(d, torch.full_like(d, label))

    return (
        torch.stack([loss(j, rows, source_label) for j, rows in enumerate(sources)]),
        torch.stack([loss(j, target, 1 - source_label) for j in range(len(sources))]),
    )
