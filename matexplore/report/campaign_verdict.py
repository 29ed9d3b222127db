"""Whether a campaign's model predicts better than the mean of the measurements does."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from matexplore.search.models.forecast import NINETY_PERCENT
from matexplore.search.models.property_gp import PropertyGP

_FEWEST = 8  # candidates; below that, held-out errors are mostly luck
# The hyperparameters saw every value, so a small gain appears even in pure noise.
_LEAST_GAIN, _STANDARD_ERRORS = 0.1, 2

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
    def of(cls, model: PropertyGP) -> Self:
        exact, bend = model.readings.sides == 0, model.warp.bend
        values, sds = model.readings.values[exact], model.readings.sds[exact]
        mean, _, low, high = model.held_out[exact].summary().values()
        reach = NINETY_PERCENT * sds
        low, high = mean - (mean - low).hypot(reach), mean + (high - mean).hypot(reach)
        count, bent = len(values), bend(values)
        plain = (bent - bent.mean()).abs() * count / max(count - 1, 1)
        parts = values, mean, low, high, (bend(mean) - bent).abs(), plain
        return cls(model.warp.shift is not None, *(part.cpu().numpy() for part in parts))

    def verdict(self) -> tuple[str, list[str]]:
        """A headline, and the findings behind it."""
        if len(self.values) < _FEWEST:
            advice = f"It takes {_FEWEST} measured candidates to test the model."
            return "Too few measurements to judge the model", [advice]
        inside = (self.low <= self.values) & (self.values <= self.high)
        findings = [
            f"Predicted from the others, a measurement is off by {self._size(self.errors)} on "
            f"average; guessing the mean is off by {self._size(self.plain)}.",
            f"{inside.mean():.0%} of them lie inside their 90% intervals.",
        ]
        gain = self.plain - self.errors
        doubt = _STANDARD_ERRORS * gain.std(ddof=1) / np.sqrt(len(gain))
        if gain.mean() > max(_LEAST_GAIN * self.plain.mean(), doubt):
            return "The model predicts better than the mean", findings
        advice = (
            "Any difference is within chance, so the suggestions may do no better than random "
            "ones. Measure more, or try features or a cheap label that suit this property."
        )
        return "The model predicts no better than the mean", [*findings, advice]

    def _size(self, errors: Array) -> str:
        size = errors.mean()
        return f"a factor of {math.exp(size):.3g}" if self.is_log else f"{size:.3g}"
