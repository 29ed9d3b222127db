"""What is measured of one property, as a model takes it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.scales import LINEAR


@dataclass(frozen=True)
class Readings:
    """Each tensor is (measured,), with one entry for a candidate and all its replicates.

    `sds` are the known errors of `values`, and `scatters` the sd among the replicates; both are 0
    where there is none. `sides` is 1 where the truth lies above the value, -1 where it lies below,
    and else 0. A `doubted` value lies far out and away from the goal, and says little of other
    candidates. `expected` holds the values that the goal names. `direction` is 1 if the goal lies
    above most values, -1 if it lies below them, and 0 for a property that has no goal.
    """

    rows: Tensor
    values: Tensor
    sds: Tensor
    scatters: Tensor
    sides: Tensor
    doubted: Tensor
    scale: str = LINEAR
    expected: tuple[float, ...] = ()
    direction: int = 0

    @classmethod
    def plain(cls, rows: Tensor, values: Tensor, scale: str = LINEAR) -> Self:
        """Single values with no error bars."""
        zeros = torch.zeros_like(values)
        return cls(rows, values, zeros, zeros, zeros, zeros.bool(), scale)
