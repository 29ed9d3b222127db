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

_FEWEST = 8  # candidates; below that, held-out errors are mostly chance
# A gain must be both worth having, as a share of the error of the mean, and beyond chance.
_LEAST_GAIN = 0.1
_STANDARD_ERRORS = 2

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Skill:
    """How well a model predicts held-out results. Each array has a place for each exact value.

    On a log scale, `errors` and `mean_errors` are of the logarithm.
    """

    is_log: bool
    values: Array  # as measured
    held_out: Array  # each one's prediction from the others
    low: Array  # the ends of its 90% interval, which includes the measurement's error bar
    high: Array
    errors: Array  # of the model
    mean_errors: Array  # of guessing the mean of the others

    @classmethod
    def of(cls, readings: Readings, held_out: Mapping[str, Tensor] | None) -> Self:
        """Compare the readings with their `held_out` forecasts, which are None if they are few."""
        is_log = readings.scale == LOG
        if held_out is None:
            empty = np.empty(0)
            return cls(
                is_log,
                values=empty,
                held_out=empty,
                low=empty,
                high=empty,
                errors=empty,
                mean_errors=empty,
            )
        is_exact = readings.sides == 0
        values = readings.values[is_exact]
        mean, low, high = (held_out[key][is_exact] for key in ("mean", "low", "high"))
        error_bars = NINETY_PERCENT * readings.sds[is_exact]
        warp = plain_warp(readings.values, readings)
        warped = warp.bend(values)
        # A prediction of 0 would be infinitely far off on a log scale.
        predicted = warp.bend(mean).nan_to_num(neginf=float(warp.bend(readings.values).min()))
        columns = {
            "values": values,
            "held_out": mean,
            "low": mean - (mean - low).hypot(error_bars),
            "high": mean + (high - mean).hypot(error_bars),
            "errors": (predicted - warped).abs(),
            "mean_errors": (warped - warped.mean()).abs() * len(values) / max(len(values) - 1, 1),
        }
        return cls(is_log, **{name: column.cpu().numpy() for name, column in columns.items()})

    @property
    def can_be_judged(self) -> bool:
        return len(self.values) >= _FEWEST

    @property
    def gain(self) -> tuple[float, float]:
        """The least and the most by which the model's error may lie below that of the mean."""
        gains = self.mean_errors - self.errors
        margin = _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
        return gains.mean() - margin, gains.mean() + margin

    @property
    def beats_the_mean(self) -> bool:
        if not self.can_be_judged:
            return False
        is_worth_having = self.errors.mean() < (1 - _LEAST_GAIN) * self.mean_errors.mean()
        least_gain, _ = self.gain
        return bool(is_worth_having and least_gain > 0)

    def verdict(self) -> tuple[str, list[str]]:
        """Return a headline, and the findings behind it."""
        if not self.can_be_judged:
            advice = f"It takes {_FEWEST} measured candidates to test the model."
            return "Too few measurements to judge the model", [advice]
        inside = (self.low <= self.values) & (self.values <= self.high)
        findings = [
            f"Predicted from the others, a measurement is off by {self._size(self.errors)} on "
            f"average; guessing the mean is off by {self._size(self.mean_errors)}.",
            f"{inside.mean():.0%} of them lie inside their 90% intervals.",
        ]
        if self.beats_the_mean:
            return "The model predicts better than the mean", findings
        _, greatest_gain = self.gain
        if greatest_gain > _LEAST_GAIN * self.mean_errors.mean():
            advice = "The difference is still within chance, and more measurements will settle it."
            return "Too early to tell whether the model beats the mean", [*findings, advice]
        advice = (
            "So the suggestions may do no better than random ones. Measure more, or try features "
            "or a cheap label that suit this property."
        )
        comparison = "worse" if greatest_gain < 0 else "no better"
        return f"The model predicts {comparison} than the mean", [*findings, advice]

    def _size(self, errors: Array) -> str:
        """Return the mean of the errors in words."""
        size = errors.mean()
        return f"a factor of {math.exp(size):.3g}" if self.is_log else f"{size:.3g}"
