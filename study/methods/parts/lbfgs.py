"""L-BFGS for many small convex problems at once. No problem's result depends on the others."""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps points (..., size) to their values (..., 1) and gradients (..., size)."""

_MEMORY = 10
"""The number of past steps from which the curvature is estimated."""


def minimise(objective: Objective, start: Tensor, tolerance: float, evaluations: int) -> Tensor:
    """Minimise each problem until its gradient norm is at most `tolerance`, and return the points.

    The leading dimensions of `start` (..., size) index the problems. The first step assumes a
    curvature of 1. A problem whose step went too far stays where it is and tries half the step
    in the next round, so that each round evaluates the objective once.
    """
    point = start
    value, gradient = objective(point)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MEMORY)
    step_size, scale = torch.ones_like(value), torch.ones_like(value)
    rounding = 4 * torch.finfo(start.dtype).eps
    for _ in range(evaluations):
        unsolved = _dot(gradient, gradient) > tolerance**2
        if not unsolved.any():
            break
        step = _newton_step(gradient, history, scale) * step_size
        new_value, new_gradient = objective(point + step)
        slope, new_slope = _dot(gradient, step), _dot(new_gradient, step)
        # A convex function has also decreased if it is still decreasing at the end of the step.
        has_decreased = (new_value <= value * (1 + rounding) + 1e-4 * slope) | (new_slope <= 0)
        moves = unsolved & has_decreased

        # A rejected step also gives information about the curvature.
        change, curvature = new_gradient - gradient, new_slope - slope
        is_curved = curvature > -rounding * slope
        history.append((step, change, torch.where(is_curved, 1 / curvature, 0)))
        scale = torch.where(is_curved, curvature / _dot(change, change), scale)
        point = torch.where(moves, point + step, point)
        value = torch.where(moves, new_value, value)
        gradient = torch.where(moves, new_gradient, gradient)
        step_size = torch.where(has_decreased, 1, step_size / 2)
    return point


def _newton_step(
    gradient: Tensor, history: Sequence[tuple[Tensor, Tensor, Tensor]], scale: Tensor
) -> Tensor:
    """Return −H⁻¹ gradient, computed by the two-loop recursion (Nocedal, 1980).

    `history` holds past steps, the changes of the gradient, and 1 over their dot products.
    """
    direction, alphas = -gradient, []
    for step, change, rho in reversed(history):
        alphas.append(_dot(step, direction).mul_(rho))
        direction.addcmul_(alphas[-1], change, value=-1)
    direction *= scale
    for (step, change, rho), alpha in zip(history, reversed(alphas), strict=True):
        direction.addcmul_(alpha.addcmul_(_dot(change, direction), rho, value=-1), step)
    return direction


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)
