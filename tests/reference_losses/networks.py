"""The forward passes of the networks, in training mode."""

import torch
from torch.nn import functional as F


def mlp(run, name, x):
    """A decoder, classifier or discriminator: linear layers with a leaky ReLU between them."""
    *hidden, last = layers(run, name)
    for weight, bias in hidden:
        x = F.leaky_relu(F.linear(x, weight, bias), run.settings.slope)
    return F.linear(x, *last)


def encoder(run, x, activate_last=False, norm=None):
    """The encoder. A hidden layer is a linear map, batch norm, a leaky ReLU and dropout."""
    slope, dropout = run.settings.slope, run.settings.dropout
    *hidden, last = layers(run, "encoder")
    for layer, (weight, bias) in enumerate(hidden):
        x = F.leaky_relu((norm or _batch_norm)(run, layer, F.linear(x, weight, bias)), slope)
        if dropout:
            x = torch.where(run.draw("uniform", x) < dropout, 0, x / (1 - dropout))
    x = F.linear(x, *last)
    return F.leaky_relu(_batch_norm(run, len(hidden), x), slope) if activate_last else x


def invertible_encoder(run, x, name="encoder", min_smoothness=0):
    """Square linear layers, with h ↦ h + a √(h² + s²) between them."""
    weight, bias = run.parameters[f"{name}.weight"], run.parameters[f"{name}.bias"][..., 0]
    a = run.parameters[f"{name}.bend"][..., 0].tanh()
    s = run.parameters[f"{name}.log_smoothness"][..., 0].exp()
    for layer in range(run.settings.depth):
        h = F.linear(x, weight[layer], bias[layer])
        x = h + a[layer] * (h**2 + s[layer] ** 2 + min_smoothness**2).sqrt()
    return F.linear(x, weight[-1], bias[-1])


def layers(run, name):
    """The weight and the bias of each linear layer."""
    count = sum(key.startswith(f"{name}.layers.") for key in run.parameters) // 2
    keys = [f"{name}.layers.{layer}" for layer in range(count)]
    return [(run.parameters[f"{key}.weight"], run.parameters[f"{key}.bias"][:, 0]) for key in keys]


def _batch_norm(run, layer, h):
    if run.settings.batch_norm == "none":
        return h
    scale, shift = (run.parameters[f"encoder.norms.{layer}.{name}"] for name in ("weight", "bias"))
    batches = h.split(run.sizes) if run.settings.batch_norm == "per_domain" else [h]
    return torch.cat(
        [F.batch_norm(batch, None, None, scale, shift, training=True) for batch in batches]
    )
