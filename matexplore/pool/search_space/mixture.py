"""A mixture as a setting of a search space. Its coordinates are its parts' shares of the total."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.tables.grammar import finite, fraction

Array = NDArray[np.float64]
Counts = NDArray[np.int64]  # of steps: (points, parts)

_STEPS = 1000  # without a step: as fine as a balance weighs
_MOST_STEPS = 1_000_000
_SWAP_CHANCE = 0.3  # that a move swaps two shares, rather than shifting an amount


@dataclass(frozen=True, init=False)
class Mixture:
    """Shares that add up to `total`. Each part is a setting under its own name.

    `parts` names the ingredients, or gives each its least and greatest share. A part whose least
    share is above 0 is always there. At most `at_most` of them are in any one mixture. The shares
    are multiples of `step`, by default a thousandth of the total.
    """

    parts: tuple[str, ...]
    bounds: tuple[tuple[float, float], ...]
    at_most: int
    total: float
    steps: int

    def __init__(
        self,
        parts: Iterable[str] | Mapping[str, tuple[float, float]],
        at_most: int | None = None,
        step: float | str | None = None,
        total: float = 1.0,
    ) -> None:
        names = () if isinstance(parts, str) else tuple(parts)
        total = finite(total, "a mixture's total")
        are_different = len(set(names)) == len(names)
        if len(names) < 2 or not are_different or not all(isinstance(name, str) for name in names):
            raise InputError('a mixture needs two or more different parts, as in ["Cs", "FA"]')
        at_most = len(names) if at_most is None else at_most
        if not isinstance(at_most, Integral) or at_most < 1:
            raise InputError(f"at_most is a number of ingredients, from 1 on, not {at_most!r}")
        size = total / _STEPS if step is None else float(fraction(step, "a mixture's step"))
        steps = total / size if 0 < size <= total else 0
        if not (1 <= steps <= _MOST_STEPS and math.isclose(steps, round(steps))):
            raise InputError(f"a mixture needs a total above 0, and a step that divides {total:g}")
        ends = parts if isinstance(parts, Mapping) else dict.fromkeys(names, (0, total))
        bounds = tuple(_checked_ends(name, ends[name], total) for name in names)
        vars(self).update(  # a frozen dataclass allows no assignments
            parts=names,
            bounds=bounds,
            total=total,
            steps=round(steps),
            at_most=min(int(at_most), len(names)),
        )
        self._check_possible()

    def values(self, coordinates: Array) -> Array:
        """(points, parts): the shares at these coordinates, in the units of `total`."""
        return np.asarray((self.counts(coordinates) * self.total / self.steps).round(14))

    def counts(self, coordinates: Array) -> Counts:
        return (coordinates * self.steps).round().astype(np.int64)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(count, parts): coordinates, drawn evenly over every set of `at_most` parts.

        The upper bounds are left to `excess`.
        """
        lots = rng.random((count, len(self.parts)))
        lots[:, self._least > 0] -= 1  # a part that must be there is drawn first
        lots[:, self._most == 0] += 1  # and one that must not, last
        is_in = _ranks(lots) < self.at_most
        weights = rng.exponential(size=is_in.shape) * is_in
        # Counts drawn with such random weights are even over all ways of sharing out the steps.
        free = rng.multinomial(self.steps - self._least.sum(), weights / weights.sum(1)[:, None])
        return np.asarray((self._least + free) / self.steps)

    def excess(self, coordinates: Array) -> Array:
        """(points,): 0 within the bounds and `at_most`, and else about how far outside."""
        counts = self.counts(coordinates)
        outside = np.maximum(self._least - counts, counts - self._most).clip(min=0).sum(1)
        surplus = ((counts > 0).sum(1) - self.at_most).clip(min=0)
        off_total = abs(counts.sum(1) - self.steps)
        return np.asarray((outside + off_total) / self.steps + surplus)

    def exchanged(self, coordinates: Array, rng: np.random.Generator) -> Array:
        """Two parts of each point swap their shares, or one gives some to the other.

        Every such move is as likely as its reverse.
        """
        counts = self.counts(coordinates)
        rows = np.arange(len(counts))
        giver, taker = rng.integers(len(self.parts), size=(2, len(counts)))
        amounts = (self.steps ** rng.random(len(counts))).astype(np.int64)
        is_swap = rng.random(len(counts)) < _SWAP_CHANCE
        amounts = np.where(is_swap, counts[rows, giver] - counts[rows, taker], amounts)
        counts[rows, giver] -= amounts
        counts[rows, taker] += amounts
        return np.asarray(counts / self.steps)

    def nearest(self, coordinates: Array) -> Array:
        """Coordinates near these that add up, in whole steps and with at most `at_most` parts."""
        free = (coordinates * self.steps).clip(self._least, self._most) - self._least
        ranks = _ranks(np.where(self._least > 0, -np.inf, -free))  # required parts, then large ones
        free = np.where(ranks < self.at_most, free, 0)
        free[free.sum(1) == 0, 0] = 1
        # Rounding the running sums keeps the total, and leaves an absent part absent.
        scale = (self.steps - self._least.sum()) / free.sum(1)
        sums = (free.cumsum(1) * scale[:, None]).round()
        return np.asarray((self._least + np.diff(sums, prepend=0)) / self.steps)

    @cached_property
    def _least(self) -> Counts:
        """(parts,): the fewest steps that each part may have."""
        lows = np.array(self.bounds)[:, 0] * self.steps / self.total
        return np.ceil(lows - 1e-9).astype(np.int64)

    @cached_property
    def _most(self) -> Counts:
        """(parts,): the most steps that each part may have."""
        highs = np.array(self.bounds)[:, 1] * self.steps / self.total
        return np.floor(highs + 1e-9).astype(np.int64)

    def _check_possible(self) -> None:
        order = np.argsort(np.where(self._least > 0, -np.inf, -self._most))
        greatest_sum = self._most[order[: self.at_most]].sum()
        required_parts = (self._least > 0).sum()
        if (
            (self._least > self._most).any()
            or required_parts > self.at_most
            or not self._least.sum() <= self.steps <= greatest_sum
        ):
            raise InputError(
                f"no mixture of at most {self.at_most} of {', '.join(self.parts)} adds up to "
                f"{self.total:g} within those bounds; widen them, or lower the step"
            )


def _ranks(values: Array) -> NDArray[np.intp]:
    """Each value's place in its row, from 0 for the least."""
    return values.argsort(1).argsort(1)


def _checked_ends(name: str, ends: Any, total: float) -> tuple[float, float]:
    if isinstance(ends, Mapping) and ends.keys() <= {"low", "high"}:
        ends = ends.get("low", 0), ends.get("high", total)
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise InputError(f"give {name} its least and greatest share, as in [0, 0.3]")
    low, high = (float(fraction(end, f"a share of {name}")) for end in ends)
    if not 0 <= low <= high <= total:
        raise InputError(f"the shares of {name} must run upward from 0 to the total, {total:g}")
    return low, high
