"""Room in the GP for a peak around a breakthrough.

A value far ahead of the rest does not fit a kernel that suits the rest, and the GP would call it
noise. So the kernel is chosen on the rest, and gains bumps of several widths that are centred on
the leader. At first they share its lead, which lifts its neighbours. If those turn out ordinary, as
they do after a slip, the narrowest bump takes it all, and the rest of the model is unharmed.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_MOST_LEADERS = 3
_LEAD = 1.0  # in spans of the other values
_NEIGHBORS = (7, 30)  # how many candidates each of the wider bumps reaches
_NARROWEST = 1e-8


def leaders(merits: Tensor) -> Tensor:
    """(n,): True for the few of merits: (n,) that a wide gap puts ahead of the others."""
    top = merits.sort(descending=True).values.tolist()
    for count in range(min(_MOST_LEADERS, (len(top) - 1) // 4), 0, -1):
        if top[count - 1] - top[count] > _LEAD * (top[count] - top[-1]):
            return merits > top[count]
    return torch.zeros_like(merits, dtype=torch.bool)


@dataclass(frozen=True)
class Peaks:
    """centers: (peaks, columns); heights: (peaks,), the prior sd of each of a peak's bumps;
    widths: (peaks, bumps), the squared distances at which they end.
    """

    centers: Tensor
    heights: Tensor
    widths: Tensor

    @classmethod
    def around(cls, x: Tensor, rows: Tensor, leads: Tensor) -> Self:
        """x: (candidates, columns); rows, leads: (peaks,)"""
        places = [0, *(min(n, len(x) // 4 + 1) for n in _NEIGHBORS)]
        nearest = torch.cdist(x[rows], x).topk(places[-1] + 1, largest=False).values.square()
        return cls(x[rows], leads.abs(), nearest[:, places] + _NARROWEST)

    def __call__(self, x: Tensor) -> Tensor:
        """B: (n, peaks * bumps), such that B B^T is their covariance at x: (n, columns)."""
        distances = (x[:, None] - self.centers).square().sum(-1, keepdim=True)
        return (self.heights[:, None] * (1 - distances / self.widths).clamp(min=0)).flatten(1)
