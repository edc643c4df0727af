"""A label-free score of a target's predictions: do rows with near inputs get the same class?"""

import math

import torch
from torch import Tensor

from study.metrics.confidence import class_counts, entropy


def smoothness(predicted: Tensor, pairs: Tensor, classes: int) -> Tensor:
    """What a row's predicted class says about its neighbours', in nats beyond chance: (runs,).

    It is the adjusted mutual information (Vinh et al., 2010) of the classes at the two ends of a
    pair, times the entropy at the first end. The neighbours come from the inputs, so training
    cannot move them, and collapse scores 0.

    Args:
        predicted: (runs, rows), the class of each row.
        pairs: (runs, 2, pairs), positions of rows. A pair of a row with itself is not counted.
    """
    first, second = (predicted.gather(1, rows) for rows in pairs.unbind(1))
    cells = torch.where(pairs[:, 0] != pairs[:, 1], first * classes + second, classes**2)
    joint = class_counts(cells, classes**2 + 1)[:, :-1].unflatten(1, (classes, classes))
    first_counts, second_counts = joint.sum(2), joint.sum(1)
    first_entropy, second_entropy = entropy(first_counts), entropy(second_counts)
    mutual = first_entropy + second_entropy - entropy(joint.flatten(1))
    chance = _chance_information(first_counts, second_counts, pairs.shape[2])
    room = (first_entropy + second_entropy) / 2 - chance
    adjusted = torch.where(room > 1e-9, (mutual - chance) / room, 1)
    return torch.where((first_entropy > 0) & (second_entropy > 0), adjusted * first_entropy, 0)


def _chance_information(first_counts: Tensor, second_counts: Tensor, most: int) -> Tensor:
    """The mean mutual information of random labellings with these class counts (runs, classes).

    Two classes with a and b of the N items share n of them with a hypergeometric probability, and
    then add (n / N) log(N n / (a b)). Each n from 1 to b of each second class is one of N slots,
    so the terms fit a tensor (runs, classes, most), where `most` is at least N.
    """
    runs, classes = first_counts.shape
    slot = torch.arange(most, device=first_counts.device).repeat(runs, 1)
    ends = second_counts.cumsum(1)
    second_class = torch.searchsorted(ends, slot, right=True).clamp_(max=classes - 1)
    a, total = first_counts[:, :, None], ends[:, -1:, None]
    b = second_counts.gather(1, second_class)[:, None]
    n = (slot + 1 - (ends - second_counts).gather(1, second_class))[:, None]

    # log k! is infinite for a negative k, which gives an impossible n a probability of 0.
    offset = 2 * most
    table = torch.arange(1 - offset, offset + 2, device=slot.device, dtype=torch.float64)
    table = table.clamp_(min=0).lgamma_()

    def log_factorial(k: Tensor, added: Tensor | int = 0) -> Tensor:
        """log (k + added)!"""
        index = (k + offset) + added
        return table.index_select(0, index.flatten()).view(index.shape)

    of_first = log_factorial(a) + log_factorial(total - a) - log_factorial(total)
    of_slot = log_factorial(b) + log_factorial(total - b) - log_factorial(n) - log_factorial(b - n)
    log_p = (of_first + of_slot).sub_(log_factorial(a, -n)).sub_(log_factorial(total - a, n - b))
    p = log_p.mul_(math.log2(math.e)).exp2_()
    log_ratio = ((total * n).double() / b.clamp(min=1)).log() - a.clamp(min=1).double().log()
    return p.mul_(log_ratio).mul_(n.double() / total).sum((1, 2))
