"""Tests the loss terms."""

import torch
from torch.nn import functional as F

from study.nn.losses import prediction_loss


def test_the_logistic_loss_and_its_gradient_are_pytorchs_at_zero_and_far_out():
    logits = torch.tensor([-1e4, -30, -1, 0, 0.5, 30, 1e4], dtype=torch.float64)
    outputs = logits[None, :, None].repeat(2, 1, 1).requires_grad_()
    y = torch.arange(2.0, dtype=torch.float64)[:, None, None].expand_as(outputs)
    actual = prediction_loss(outputs, y, "binary")
    expected = F.binary_cross_entropy_with_logits(outputs, y, reduction="none")[..., 0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), outputs) for loss in (actual, expected))
    )
