"""Adds the loss terms on unlabelled target rows, when a method's settings ask for them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from study.methods.base import Batch, Method
from study.methods.target_terms import TargetTerms
from study.nn.layers import BatchNorm


class TargetLoss:
    """Adds the target terms to one model's loss, in one update of each step."""

    def __init__(self, model: Method) -> None:
        self._model = model
        self._terms = TargetTerms(model.settings, model.stack)
        self._is_checked = False

    def add(
        self, terms: dict[str, Tensor], batch: Batch, updated: Sequence[nn.Parameter]
    ) -> dict[str, Tensor]:
        """Returns the method's loss `terms` on `batch`, with the target terms added.

        `updated` lists the parameters that this loss is about to update.
        """
        model = self._model
        offered = (logits for source, logits in model.offered_logits if source is batch)
        if (logits := next(offered, None)) is None:
            with _preserve_running_statistics(model):
                logits = model.training_logits(batch)
        if not self._is_checked:
            _check_logits_are_trainable(logits, updated)
            self._is_checked = True
        assert logits is not None
        return self._terms.add(terms, logits[:, batch.labelled :], batch)


def _check_logits_are_trainable(logits: Tensor | None, updated: Sequence[nn.Parameter]) -> None:
    if logits is not None and logits.requires_grad and updated:
        gradients = torch.autograd.grad(logits.sum(), updated, retain_graph=True, allow_unused=True)
        if any(gradient is not None for gradient in gradients):
            return
    raise ValueError(
        "alpha_1 would train nothing: the method's logits depend on no parameter that the engine "
        "updates with them. Let training_logits return those of the model that is being trained."
    )


@contextmanager
def _preserve_running_statistics(model: nn.Module) -> Iterator[None]:
    """Lets batch norms update copies of their statistics, so that a batch counts only once."""
    norms = [module for module in model.modules() if isinstance(module, BatchNorm | _BatchNorm)]
    originals = [(norm, *buffer) for norm in norms for buffer in norm.named_buffers(recurse=False)]
    for norm, name, values in originals:
        setattr(norm, name, values.clone())
    try:
        yield
    finally:
        for norm, name, values in originals:
            setattr(norm, name, values)
