"""What is measured of one property, as a model takes it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from matexplore.search.models.scales import LINEAR

# Error variances on the standardised scale, where the values' own variance is 1.
_DOUBTED_VARIANCE = 4.0  # so that a slip moves its neighbours little, and several still do
_BOUND_VARIANCE = 0.3  # of the first guess at what a bound hides


@dataclass(frozen=True)
class Readings:
    """Each tensor is (measured,), with one entry for a candidate and all its replicates.

    `sds` are the known errors of `values`, and `scatters` the sd among the replicates; both are 0
    where there is none. `sides` is 1 where the truth lies above the value, -1 where it lies below,
    and else 0. A `doubted` value lies far out and away from the goal, and says little of other
    candidates. `expected` holds the values that a goal or constraint names, and `focus` any
    near which the model must keep its detail. No prediction is to lie below `floor`.
    """

    rows: Tensor
    values: Tensor
    sds: Tensor
    scatters: Tensor
    sides: Tensor
    doubted: Tensor
    scale: str = LINEAR
    expected: tuple[float, ...] = ()
    focus: tuple[float, ...] = ()
    floor: float = -torch.inf

    @classmethod
    def plain(cls, rows: Tensor, values: Tensor) -> Self:
        """Single values with no error bars."""
        zeros = torch.zeros_like(values)
        return cls(rows, values, sds=zeros, scatters=zeros, sides=zeros, doubted=zeros.bool())

    @property
    def is_bound(self) -> Tensor:
        """(measured,): True where the value is only a bound on the truth."""
        return self.sides != 0

    @property
    def is_trusted_value(self) -> Tensor:
        """(measured,): True where the value is neither a bound nor doubted."""
        return ~self.is_bound & ~self.doubted

    def take(self, places: Tensor | slice) -> Self:
        """Some of the readings, by their places or a mask."""
        return replace(self, **{name: column[places] for name, column in self._columns.items()})

    def joined(self, other: Self) -> Self:
        """These readings, followed by the others."""
        columns = self._columns
        for name, theirs in other._columns.items():
            columns[name] = torch.cat([columns[name], theirs])
        return replace(self, **columns)

    def fingerprint(self) -> tuple[object, ...]:
        """A key for a dictionary, which is equal for equal readings."""
        table = torch.stack([column.to(self.values) for column in self._columns.values()])
        return table.cpu().numpy().tobytes(), self.scale, self.expected, self.focus

    def first_guesses(self) -> tuple[Tensor, Tensor]:
        """Values to fit at first, and standardised error variances for those that are guesses.

        A doubted value is moved to the edge of the others. A bound stands for its own number,
        unless most values lie beyond that, as they do for "<1000" among values near 1.
        """
        values = self.values
        trusted = values[self.is_trusted_value]
        if 0 < len(trusted) < len(values):
            low, high = trusted.aminmax()
            median = trusted.median()
            values = torch.where(self.doubted, values.clamp(low, high), values)
            keeps_its_number = self.sides * (values - median) >= 0
            values = torch.where(keeps_its_number, values, median)
        variances = _BOUND_VARIANCE * self.sides.abs() + _DOUBTED_VARIANCE * self.doubted.to(values)
        return values, variances

    @property
    def _columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
