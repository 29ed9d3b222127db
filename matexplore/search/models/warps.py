"""Rising maps from a property's values to the standardised scale that the GP works on.

A warped GP (Snelson et al. 2004) chooses among them by the evidence, with their Jacobians. A map
keeps the order of the values, so the best one stays the best however far out it lies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.scales import LOG

_SOFTNESS = 0.25  # standard deviations; the larger, the later a tail turns logarithmic
_TAIL_COST = 0.15  # in log evidence for each value, since the knots are fitted to the values
_LEADERS_SOFTNESS = 3.0
_FLAT_LEAD = 30  # in standard deviations, of a leader among values that are all equal
_MAX_EXPONENT = 600


@dataclass(frozen=True)
class Warp:
    """log(y + shift) unless `shift` is None; then the tails are drawn in, and all is standardised.

    knots: (2, any) holds points before and after the drawing in. Straight lines join them.
    """

    shift: float | None = None
    knots: Tensor | None = None
    center: float = 0.0
    unit: float = 1.0

    def __call__(self, values: Tensor) -> Tensor:
        bent = self.bend(values)
        drawn = bent if self.knots is None else _interpolate(bent, *self.knots)
        return (drawn - self.center) / self.unit

    def bend(self, values: Tensor) -> Tensor:
        """The first step alone."""
        return values if self.shift is None else (values + self.shift).clamp(min=0).log()

    def inverse(self, warped: Tensor) -> Tensor:
        """In the property's own units. On a log scale, it is never negative."""
        bent = self.center + self.unit * warped
        if self.knots is not None:
            bent = _interpolate(bent, *self.knots.flip(0))
        if self.shift is None:
            return bent
        return (bent.clamp(max=_MAX_EXPONENT).exp() - self.shift).clamp(min=0)

    def variances(self, values: Tensor, sds: Tensor) -> Tensor:
        """Of warped values with these error bars. They are taken upward, where a log has room."""
        return (self(values + sds) - self(values)).square()

    def interval(self, low: float, high: float) -> tuple[float, float]:
        """The warped values whose inverse lies from `low` to `high`."""
        device = "cpu" if self.knots is None else self.knots.device
        ends = self(torch.tensor([low, high], dtype=torch.float64, device=device)).tolist()
        if self.shift is not None:
            ends = [-math.inf if low <= 0 else ends[0], -math.inf if high < 0 else ends[1]]
        return ends[0], ends[1]

    def reaching(self, values: Tensor, leaders: Tensor) -> Self:
        """This map of `values`, carried on logarithmically to leaders: (any,) beyond them."""
        ends, far = torch.stack(self.bend(values).aminmax()), self.bend(leaders).unique()
        knots = ends.unique().expand(2, -1) if self.knots is None else self.knots
        before, after = knots[:, -1] if far[0] > ends[1] else knots[:, 0]
        lead = far - before
        unit = self.unit if ends[1] > ends[0] else float(lead.abs().min()) / _FLAT_LEAD
        soft = _LEADERS_SOFTNESS * unit
        more = torch.stack([far, after + (soft * (lead.abs() / soft).log1p()).copysign(lead)])
        return replace(self, knots=torch.cat([knots, more], dim=1).sort().values, unit=unit)

    def standardizing(self, values: Tensor) -> Self:
        sd, mean = (float(part) for part in torch.std_mean(self(values), correction=0))
        # With no spread to go by, the size of the values is the only hint at their unit.
        fallback = abs(mean) or 1.0 if self.shift is None else 1.0
        return replace(self, center=mean, unit=sd if sd > 1e-14 * abs(mean) else fallback)


def log_warp(values: Tensor, expected: Sequence[float] = ()) -> Warp:
    """The plain logarithm, shifted by the least positive value if a zero occurs."""
    known = [*values.tolist(), *expected]
    return Warp(min((value for value in known if value > 0), default=1.0) * (min(known) == 0))


def candidate_warps(
    values: Tensor, scale: str, expected: Sequence[float] = ()
) -> tuple[list[Warp], Tensor]:
    """The maps to choose among for values: (n,), and the log of each one's Jacobian and prior.

    `expected` holds values that the goal names, and that must stay apart from zero as well.
    """
    distinct = values.unique()
    shifts: list[float | None] = [None]
    if scale == LOG:
        positive = [value for value in distinct.tolist() if value > 0]
        positive = positive or sorted(value for value in expected if value > 0) or [1.0]
        shifts = [log_warp(distinct, expected).shift, positive[len(positive) // 2]]
    warps, weights = [], []
    for shift in shifts:
        plain = Warp(shift)
        # A zero stands for all that is less than the least value, and gets that one's slope.
        slope = 0.0 if shift is None else -float(plain.bend(values.clamp(min=positive[0])).sum())
        warps.append(plain.standardizing(values))
        weights.append(slope)
        if len(distinct) > 4:
            knots, squeeze = _tails(plain.bend(distinct), plain.bend(values))
            warps.append(Warp(shift, knots).standardizing(values))
            weights.append(slope - squeeze - _TAIL_COST * len(values))
    units = [len(values) * math.log(warp.unit) for warp in warps]
    return warps, values.new_tensor(weights) - values.new_tensor(units)


def _tails(distinct: Tensor, values: Tensor) -> tuple[Tensor, float]:
    """Knots that make the highest and lowest tenth logarithmic, and minus the log Jacobian."""
    count = max(len(distinct) // 10, 1)
    low, high = float(distinct[count]), float(distinct[-1 - count])
    soft = _SOFTNESS * (high - low) / 2.56 + 1e-200  # a normal's middle 80% span 2.56 sd
    before = torch.cat([distinct[: count + 1], distinct[-1 - count :]])
    inner = before.clamp(low, high)
    after = inner + (soft * ((before - inner).abs() / soft).log1p()).copysign(before - inner)
    squeeze = ((values - values.clamp(low, high)).abs() / soft).log1p().sum()
    return torch.stack([before, after]), float(squeeze)


def _interpolate(x: Tensor, before: Tensor, after: Tensor) -> Tensor:
    left = torch.bucketize(x.contiguous(), before[1:-1])
    slopes = (after.diff() / before.diff()).nan_to_num(1.0, 1.0).clamp(min=1e-200)
    return after[left] + slopes[left] * (x - before[left])
