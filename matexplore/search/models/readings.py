"""What is measured of one property, as a model takes it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.scales import LINEAR, LOG

_DOUBT = 4.0  # the error variance of a doubted value, standardised
_GUESS = 0.3  # and that of the first guess at what a bound hides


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
    def plain(cls, rows: Tensor, values: Tensor) -> Self:
        """Single values with no error bars."""
        zeros = torch.zeros_like(values)
        return cls(rows, values, zeros, zeros, zeros, zeros.bool())

    @property
    def seeks_extreme(self) -> bool:
        return bool(self.direction) and not self.expected

    def first_guesses(self) -> tuple[Tensor, Tensor]:
        """Values to fit at first, and standardised error variances for those that are guesses.

        A doubted value is moved to the edge of the others. A bound stands for its own number,
        unless most values lie beyond that, as they do for "<1000" among values near 1.
        """
        values, sides, doubted = self.values, self.sides, self.doubted
        if (is_plain := (sides == 0) & ~doubted).any() and not is_plain.all():
            plain = values[is_plain]
            values = values.clamp(*plain.aminmax()).where(doubted, values)
            values = values.where(sides * (values - plain.median()) >= 0, plain.median())
        return values, _GUESS * sides.abs() + _DOUBT * doubted.to(values)

    def merits(self, values: Tensor) -> Tensor:
        """How far each lies in the goal's direction. On a log scale, 0 is half the least value."""
        if self.scale == LOG:
            least = values.where(values > 0, values.max()).min() / 2
            values = values.maximum(least).clamp(min=torch.finfo(values.dtype).tiny).log()
        return self.direction * values
