"""Linear and logistic regression for several runs, and all their tasks, at once.

The objectives are those of scikit-learn's `LinearRegression` and `LogisticRegression`. The second
is the sum of the rows' losses plus ½ ‖W‖², with no penalty on the bias.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from study.core.data import Task
from study.methods.parts.lbfgs import minimise
from study.methods.parts.linear import Affine
from study.methods.parts.unmixing import PrincipalAxes

_ABSENT_LOGIT = -30.0
"""The logit of a class that no training row has."""
_TOLERANCE = 3e-5
"""The solver stops when the gradient norm, divided by the number of rows, is below this."""
_MAX_EVALUATIONS = 1000


def fit_head(
    x: Tensor,
    y: Tensor,
    task: Task,
    outputs: int,
    dtype: torch.dtype = torch.float64,
    balanced: bool = False,
) -> Affine:
    """Fit a linear map from x (runs, rows, n) to predictions or logits of y.

    y is (runs, rows) for classes, and otherwise (runs, rows, outputs). `dtype` is the precision in
    which logistic regression passes over the rows. With `balanced`, all classes count equally.
    """
    principal = PrincipalAxes.of(x)
    if task == "regression":
        return _least_squares(x, y.double(), principal)
    inputs = _PreconditionedInputs.of(x, principal, dtype)
    if task == "binary":
        return _binary_logits(inputs, y.mT.to(dtype, memory_format=torch.contiguous_format))
    return _class_logits(inputs, y.long(), outputs, balanced)


def _least_squares(x: Tensor, y: Tensor, principal: PrincipalAxes) -> Affine:
    whitening = principal.whitening()
    weight = y.mT @ whitening(x) / max(1, x.shape[1] - 1) @ whitening.weight
    return Affine(weight, y.mean(1, keepdim=True) - principal.mean @ weight.mT)


@dataclass(frozen=True)
class _PreconditionedInputs:
    """x, rescaled so that the logistic objective starts with equal curvature in all directions.

    This does not move the minimum, and the solver reaches it in far fewer steps.

    Attributes:
        values: The new coordinates, (runs, n + 1, rows). The last one is 1, for the bias.
        penalty: The L2 weight of each coordinate, (runs, 1, n + 1). ½ Σ penalty × coefficient²
            equals ½ ‖W‖² divided by the number of rows.
        mapping: The map from x to the first n coordinates.
    """

    values: Tensor
    penalty: Tensor
    mapping: Affine

    @classmethod
    def of(cls, x: Tensor, principal: PrincipalAxes, dtype: torch.dtype) -> "_PreconditionedInputs":
        """Precondition x (runs, rows, n) along its principal axes."""
        runs, rows, _ = x.shape
        scales = (principal.variances + 4 / rows).rsqrt()
        mapping = Affine.centred(principal.mean, scales[:, :, None] * principal.axes)
        values = mapping(x).mT.to(dtype)
        values = torch.cat([values, values.new_ones(runs, 1, rows)], dim=1)
        penalty = torch.cat([scales.square() / rows, scales.new_zeros(runs, 1)], dim=1)
        return cls(values, penalty[:, None].to(dtype), mapping)

    def head(self, coefficients: Tensor, offset: Tensor) -> Affine:
        """Turn coefficients (runs, outputs, n + 1) into a map from x. `offset` adds to its bias."""
        weight, bias = coefficients[..., :-1].double(), (coefficients[..., -1:] + offset).double()
        return Affine(weight @ self.mapping.weight, self.mapping.bias @ weight.mT + bias.mT)


def _binary_logits(inputs: _PreconditionedInputs, y: Tensor) -> Affine:
    """Fit a separate logistic regression to each task of y (runs, tasks, rows)."""
    rows, signs = y.shape[2], 2 * y - 1
    # A task with one class has no minimum. It gets no weights, and the logit of an absent class.
    has_both_classes = y.amin(2, keepdim=True) < y.amax(2, keepdim=True)
    tiny = torch.finfo(y.dtype).tiny

    def objective(coefficients: Tensor) -> tuple[Tensor, Tensor]:
        p_correct = (coefficients @ inputs.values).mul_(signs).sigmoid_()
        loss = -p_correct.clamp(min=tiny).log_().mean(2, keepdim=True)
        errors = p_correct.sub_(1).mul_(signs)
        shrinkage = inputs.penalty * coefficients
        value = loss + (shrinkage * coefficients).sum(2, keepdim=True) / 2
        return value, (errors @ inputs.values.mT / rows + shrinkage) * has_both_classes

    start = y.new_zeros(*y.shape[:2], inputs.values.shape[1])
    coefficients = minimise(objective, start, _TOLERANCE, _MAX_EVALUATIONS)
    return inputs.head(
        coefficients, torch.where(has_both_classes, 0, -_ABSENT_LOGIT * signs[..., :1])
    )


def _class_logits(inputs: _PreconditionedInputs, y: Tensor, classes: int, balanced: bool) -> Affine:
    """Fit one multinomial logistic regression to each run's classes y (runs, rows)."""
    runs, width, rows = inputs.values.shape
    is_class = y[:, None] == torch.arange(classes, device=y.device)[:, None]
    one_hot, present = is_class.to(inputs.values.dtype), is_class.any(2, keepdim=True)
    # With two classes the second one's logit alone is fitted, and with one class nothing is.
    is_first = present.cumsum(1) == 1
    fitted = present & ~(is_first & (present.sum(1, keepdim=True) <= 2))
    excluded = torch.where(present, 0, -torch.inf).to(one_hot.dtype)
    weights: Tensor | float = 1.0
    if balanced:
        weights = rows / (present.sum(1) * one_hot.sum(2).gather(1, y))[:, None]

    def objective(point: Tensor) -> tuple[Tensor, Tensor]:
        coefficients = point.view(runs, classes, width)
        logits = torch.baddbmm(excluded, coefficients, inputs.values)
        p = logits.softmax(1)
        p_correct = p.gather(1, y[:, None]).clamp_(min=torch.finfo(p.dtype).tiny)
        shrinkage = inputs.penalty * coefficients
        loss = -p_correct.log_().mul_(weights).mean(2)
        value = (shrinkage * coefficients).sum((1, 2))[:, None] / 2 + loss
        gradient = (p.sub_(one_hot).mul_(weights) @ inputs.values.mT / rows + shrinkage) * fitted
        return value, gradient.flatten(1)

    point = minimise(
        objective, one_hot.new_zeros(runs, classes * width), _TOLERANCE, _MAX_EVALUATIONS
    )
    return inputs.head(point.view(runs, classes, width), torch.where(present, 0, _ABSENT_LOGIT))
