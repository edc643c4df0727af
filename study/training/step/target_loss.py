"""Adds the target terms to the loss of a method that is given them by its settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from study.methods.base import Batch, Method
from study.methods.target_terms import TargetTerms
from study.nn.layers import BatchNorm


class AddedTerms:
    """The target terms of one model. They go into one update of each step."""

    def __init__(self, model: Method) -> None:
        self._model = model
        self._terms = TargetTerms(model.settings, model.stack)
        self._is_checked = False

    def add(
        self, terms: dict[str, Tensor], batch: Batch, updated: Sequence[nn.Parameter]
    ) -> dict[str, Tensor]:
        """`terms` is the method's own loss on `batch`, which is about to update `updated`."""
        model = self._model
        offered = (logits for source, logits in model.offered_logits if source is batch)
        if (logits := next(offered, None)) is None:
            with _running_statistics_kept(model):
                logits = model.training_logits(batch)
        if not self._is_checked:
            _check_that_they_train(logits, updated)
            self._is_checked = True
        assert logits is not None
        return self._terms.add(terms, logits[:, batch.labelled :], batch)


def _check_that_they_train(logits: Tensor | None, updated: Sequence[nn.Parameter]) -> None:
    if logits is not None and logits.requires_grad and updated:
        gradients = torch.autograd.grad(logits.sum(), updated, retain_graph=True, allow_unused=True)
        if any(gradient is not None for gradient in gradients):
            return
    raise ValueError(
        "alpha_1 would train nothing: the method's logits depend on no parameter that the engine "
        "updates with them. Let training_logits return those of the model that is being trained."
    )


@contextmanager
def _running_statistics_kept(model: nn.Module) -> Iterator[None]:
    """The batch norms get copies to update, so that a batch counts only once."""
    norms = [module for module in model.modules() if isinstance(module, BatchNorm | _BatchNorm)]
    kept = [(norm, *buffer) for norm in norms for buffer in norm.named_buffers(recurse=False)]
    for norm, name, values in kept:
        setattr(norm, name, values.clone())
    try:
        yield
    finally:
        for norm, name, values in kept:
            setattr(norm, name, values)
