"""Rising maps from a property's values to the standardised scale that a GP works on.

A warped GP (Snelson et al. 2004) chooses among them by the evidence, with their Jacobians. A map
keeps the order of the values, so the best one stays the best however far out it lies.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import FEWEST_OTHERS, LOG

_SOFTNESS = 0.5  # of the interquartile range; from about there on, a tail is logarithmic
_MAX_EXPONENT = 600  # so that exp stays finite


@dataclass(frozen=True)
class Compression:
    """asinh((value - pivot) / softness) from `low` to `high`, the range of the values so far.

    Beyond that range it goes on in straight lines. The curve itself would turn an ordinary error
    bar out there into an exponentially wide one, about which the values say nothing.
    """

    pivot: float
    softness: float
    low: float
    high: float

    def __call__(self, values: Tensor) -> Tensor:
        inside = values.clamp(self.low, self.high)
        below = (values - self.low).clamp(max=0) / self._stretch(self.low)
        above = (values - self.high).clamp(min=0) / self._stretch(self.high)
        return ((inside - self.pivot) / self.softness).asinh() + below + above

    def inverse(self, compressed: Tensor) -> Tensor:
        low = self._curve(self.low)
        high = self._curve(self.high)
        below = (compressed - low).clamp(max=0) * self._stretch(self.low)
        above = (compressed - high).clamp(min=0) * self._stretch(self.high)
        return self.pivot + self.softness * compressed.clamp(low, high).sinh() + below + above

    def log_slopes(self, values: Tensor) -> Tensor:
        """The log of the curve's slope at values within the range."""
        return -(values - self.pivot).hypot(values.new_tensor(self.softness)).log()

    def _curve(self, value: float) -> float:
        return math.asinh((value - self.pivot) / self.softness)

    def _stretch(self, end: float) -> float:
        """The inverse's slope beyond an end: that of its tangent, or its mean slope if less."""
        mean = (self.high - self.low) / (self._curve(self.high) - self._curve(self.low))
        return min(math.hypot(end - self.pivot, self.softness), mean)


@dataclass(frozen=True)
class Warp:
    """log(y + shift) unless `shift` is None; then any `compression`; then all is standardised.

    The inverse gives nothing below `floor`.
    """

    shift: float | None = None
    compression: Compression | None = None
    center: float = 0.0
    unit: float = 1.0
    floor: float = -math.inf

    def __call__(self, values: Tensor) -> Tensor:
        mapped = self.bend(values)
        if self.compression is not None:
            mapped = self.compression(mapped)
        return (mapped - self.center) / self.unit

    def bend(self, values: Tensor) -> Tensor:
        """The first step alone: log(y + shift), or without a shift the values themselves."""
        return values if self.shift is None else (values + self.shift).clamp(min=0).log()

    def inverse(self, warped: Tensor) -> Tensor:
        """Map warped values back to the property's own units."""
        values = self.center + self.unit * warped
        if self.compression is not None:
            values = self.compression.inverse(values)
        if self.shift is not None:
            values = values.clamp(max=_MAX_EXPONENT).exp() - self.shift
        return values.clamp(min=self.floor)

    def variances(self, values: Tensor, sds: Tensor) -> Tensor:
        """The variances, once warped, of values with the error bars `sds`.

        An error bar is taken upward, where a logarithm has room.
        """
        return (self(values + sds) - self(values)).square().where(sds > 0, 0)

    def interval(self, low: float, high: float) -> tuple[float, float]:
        """The warped values whose inverse lies from `low` to `high`."""
        ends = self(torch.tensor([low, high], dtype=torch.float64, device="cpu")).tolist()
        return (
            -math.inf if low <= self.floor else ends[0],
            -math.inf if high < self.floor else ends[1],
        )

    def without_floor(self) -> Self:
        """This map with no floor, which is only a guess on a linear scale. A log scale keeps it."""
        return replace(self, floor=-math.inf) if self.shift is None else self

    def standardizing(self, values: Tensor) -> Self:
        """This map, moved and stretched to give values: (n,) a mean of 0 and an sd of 1."""
        sd, mean = torch.stack(torch.std_mean(self(values), correction=0)).tolist()
        if sd <= 1e-14 * abs(mean):  # with no spread, only the values' size hints at their unit
            sd = abs(mean) if mean and self.shift is None else 1.0
        return replace(self, center=mean, unit=sd)


def plain_warp(values: Tensor, readings: Readings) -> Warp:
    """The identity, or the logarithm if the readings are on a log scale.

    If one of values: (n,) or of the expected values is zero, the least positive one is added first.
    """
    if readings.scale != LOG:
        return Warp(floor=readings.floor)
    known = [*values.tolist(), *readings.expected]
    least = min((value for value in known if value > 0), default=1.0)
    return Warp(shift=least if 0 in known else 0.0, floor=0.0)


def candidate_warps(values: Tensor, readings: Readings) -> tuple[list[Warp], Tensor]:
    """The maps to choose among for values: (n,), and the log of each one's Jacobian.

    A log scale is also tried with the median as its shift. Each map is tried as it is, and
    compressed away from the lowest, the median or the highest value, or from the readings' `focus`.
    """
    on_cpu = values.cpu()
    plain = plain_warp(on_cpu, readings)
    bases = [plain]
    positive = on_cpu[on_cpu > 0].unique().tolist() if readings.scale == LOG else []
    if positive:
        bases.append(replace(plain, shift=positive[len(positive) // 2]))

    warps = []
    log_jacobians = []
    for base in bases:
        bent = base.bend(on_cpu)
        log_slope = 0.0
        if positive:
            # A zero stands for all that is less than the least value, and gets that one's slope.
            log_slope = -float(base.bend(on_cpu.clamp(min=positive[0])).sum())
        focus = base.bend(on_cpu.new_tensor(readings.focus))
        for compression in (None, *_compressions(bent, focus)):
            warp = replace(base, compression=compression).standardizing(on_cpu)
            log_jacobian = log_slope
            if compression is not None:
                log_jacobian += float(compression.log_slopes(bent).sum())
            warps.append(warp)
            log_jacobians.append(log_jacobian - len(values) * math.log(warp.unit))
    return warps, values.new_tensor(log_jacobians)


def _compressions(values: Tensor, focus: Tensor) -> list[Compression]:
    """A compression around each of `focus`, or else around the lowest, median and highest value."""
    distinct = values.unique()
    if len(distinct) < FEWEST_OTHERS:
        return []
    quartiles = distinct.quantile(distinct.new_tensor([0, 0.25, 0.5, 0.75, 1]))
    low, lower, median, upper, high = quartiles.tolist()
    softness = _SOFTNESS * (upper - lower)
    pivots = focus.clamp(low, high).unique().tolist() if len(focus) else [low, median, high]
    return [Compression(pivot, softness, low=low, high=high) for pivot in pivots]
