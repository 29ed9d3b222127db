"""Whether a campaign's model predicts better than the mean of the measurements does."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import LOG, NINETY_PERCENT
from matexplore.search.models.warps import plain_warp

_FEWEST = 8  # candidates; below that, held-out errors are mostly luck
# A gain must be both worth having, as a share of the error of the mean, and beyond chance.
_LEAST_GAIN = 0.1
_STANDARD_ERRORS = 2

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Skill:
    """Each candidate that has a value: that, its prediction from the others, and its 90% interval.

    On a log scale, `errors` and the `plain` errors of guessing the mean are of the logarithm.
    """

    is_log: bool
    values: Array
    held_out: Array
    low: Array
    high: Array
    errors: Array
    plain: Array

    @classmethod
    def of(cls, readings: Readings, held_out: Mapping[str, Tensor] | None) -> Self:
        """`held_out` summarises the readings' forecasts, unless they are too few for that."""
        is_log = readings.scale == LOG
        if held_out is None:
            return cls(is_log, *[np.empty(0)] * 6)
        is_exact = readings.sides == 0
        values = readings.values[is_exact]
        mean, low, high = (held_out[key][is_exact] for key in ("mean", "low", "high"))
        reach = NINETY_PERCENT * readings.sds[is_exact]
        warp = plain_warp(readings.values, readings)
        bent = warp.bend(values)
        # A prediction of 0 would be infinitely far off on a log scale.
        predicted = warp.bend(mean).nan_to_num(neginf=float(warp.bend(readings.values).min()))
        columns = {
            "values": values,
            "held_out": mean,
            "low": mean - (mean - low).hypot(reach),
            "high": mean + (high - mean).hypot(reach),
            "errors": (predicted - bent).abs(),
            "plain": (bent - bent.mean()).abs() * len(values) / max(len(values) - 1, 1),
        }
        return cls(is_log, **{name: column.cpu().numpy() for name, column in columns.items()})

    @property
    def can_be_judged(self) -> bool:
        return len(self.values) >= _FEWEST

    @property
    def gain(self) -> tuple[float, float]:
        """The least and the most by which the model's error may lie below that of the mean."""
        gains = self.plain - self.errors
        doubt = _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
        return gains.mean() - doubt, gains.mean() + doubt

    @property
    def beats_the_mean(self) -> bool:
        if not self.can_be_judged:
            return False
        is_worth_having = self.errors.mean() < (1 - _LEAST_GAIN) * self.plain.mean()
        return bool(is_worth_having and self.gain[0] > 0)

    def verdict(self) -> tuple[str, list[str]]:
        """A headline, and the findings behind it."""
        if not self.can_be_judged:
            advice = f"It takes {_FEWEST} measured candidates to test the model."
            return "Too few measurements to judge the model", [advice]
        inside = (self.low <= self.values) & (self.values <= self.high)
        findings = [
            f"Predicted from the others, a measurement is off by {self._size(self.errors)} on "
            f"average; guessing the mean is off by {self._size(self.plain)}.",
            f"{inside.mean():.0%} of them lie inside their 90% intervals.",
        ]
        if self.beats_the_mean:
            return "The model predicts better than the mean", findings
        most = self.gain[1]
        if most > _LEAST_GAIN * self.plain.mean():
            advice = "The difference is still within chance, and more measurements will settle it."
            return "Too early to tell whether the model beats the mean", [*findings, advice]
        advice = (
            "So the suggestions may do no better than random ones. Measure more, or try features "
            "or a cheap label that suit this property."
        )
        comparison = "worse" if most < 0 else "no better"
        return f"The model predicts {comparison} than the mean", [*findings, advice]

    def _size(self, errors: Array) -> str:
        size = errors.mean()
        return f"a factor of {math.exp(size):.3g}" if self.is_log else f"{size:.3g}"
