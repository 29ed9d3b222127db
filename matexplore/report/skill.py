"""Whether a campaign's model predicts better than the mean of the measurements does."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from matexplore.search.knowledge import Readings
from matexplore.search.property_gp import NINETY_PERCENT, PropertyGP

_FEWEST = 8  # candidates; below that, held-out errors are mostly luck
# The hyperparameters saw every value, so a small gain appears even in pure noise.
_LEAST_GAIN, _STANDARD_ERRORS = 0.1, 2


@dataclass(frozen=True)
class Skill:
    """Each believed value, its prediction from the other candidates, and half the 90% interval."""

    values: NDArray[np.float64]
    held_out: NDArray[np.float64]
    reach: NDArray[np.float64]
    candidates: int

    @classmethod
    def of(cls, model: PropertyGP, readings: Readings) -> Self:
        mean, sd = model.held_out_by_group(readings.rows)
        parts = readings.values, mean, NINETY_PERCENT * sd.hypot(readings.sds), readings.rows
        *columns, rows = (np.delete(part.cpu().numpy(), list(model.wild)) for part in parts)
        return cls(columns[0], columns[1], columns[2], len(set(rows)))

    def verdict(self) -> tuple[str, list[str]]:
        """A headline, and the findings behind it."""
        if self.candidates < _FEWEST:
            advice = f"It takes {_FEWEST} measured candidates to test the model."
            return "Too few measurements to judge the model", [advice]
        count, errors = len(self.values), abs(self.held_out - self.values)
        plain = abs(self.values - self.values.mean()) * count / (count - 1)
        findings = [
            f"Predicted from the others, a measurement is off by {errors.mean():.3g} on average; "
            f"guessing the mean is off by {plain.mean():.3g}.",
            f"{(errors <= self.reach).mean():.0%} of them lie inside their 90% intervals.",
        ]
        gain = plain - errors
        doubt = _STANDARD_ERRORS * gain.std(ddof=1) / np.sqrt(self.candidates)
        if gain.mean() > max(_LEAST_GAIN * plain.mean(), doubt):
            return "The model predicts better than the mean", findings
        advice = (
            "Any difference is within chance, so the suggestions may do no better than random "
            "ones. Measure more, or try features or a cheap label that suit this property."
        )
        return "The model predicts no better than the mean", [*findings, advice]
