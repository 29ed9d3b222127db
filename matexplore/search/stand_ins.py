"""Cheaper measurements that stand in for the goal's: how far to trust each, and what they say.

A straight line through the candidates that have both turns a cheap value into a reading of the
goal's property with an error bar. One model then serves both.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import LOG
from matexplore.search.problem import Problem, StandIn

FEWEST_PAIRS = 3
# The prior chances that the cheap value estimates the same quantity, follows it, or is useless.
_CHANCES = 0.4, 0.25, 0.35
_SLOPE_SD = 0.25  # about 1, if it estimates the same quantity
_LOG_UNITS = 9.0  # otherwise the size of the goal's values is unknown by this factor's logarithm


@dataclass(frozen=True)
class Relation:
    """The goal's property is about `intercept` + `slope` times the cheap one, give or take `sd`;
    if `is_log`, in their logarithms. `belief` is the probability that the two are related at all.
    """

    intercept: float
    slope: float
    sd: float
    is_log: bool
    belief: float

    @classmethod
    def between(cls, cheap: Readings, costly: Readings) -> Self | None:
        """None until enough candidates with different values have both."""
        x, y = _pairs(cheap, costly)
        if len(x) < FEWEST_PAIRS or not (x.std() > 0 and y.std() > 0):
            return None
        is_log = LOG in (cheap.scale, costly.scale) and bool(cheap.values.min() > 0 < y.min())
        x, y, every = (part.log() if is_log else part for part in (x, y, cheap.values.cpu()))
        spread, freedom, dx, dy = float(every.var()), len(x) - 1, x - x.mean(), y - y.mean()
        xx, xy, yy = (float(u @ v) for u, v in ((dx, dx), (dx, dy), (dy, dy)))
        # Each account is a normal prior on the slope, for each of these shares of noise.
        shares = (
            torch.logspace(math.log10(0.04), math.log10(0.8), 24, dtype=torch.float64, device="cpu")
            ** 2
        )

        def regression(mean: float, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Slopes, misfits and log volumes. `width` is the prior variance over the noise's."""
            lean, stretch = xy - mean * xx, 1 + width * xx
            misfit = yy - 2 * mean * xy + mean**2 * xx - width * lean**2 / stretch
            return mean + width * lean / stretch, misfit.clamp(min=1e-12 * yy), stretch.log() / 2

        def any_units(misfit: Tensor) -> Tensor:
            return (
                math.lgamma(freedom / 2)
                - freedom / 2 * (math.pi * misfit).log()
                - math.log(2 * _LOG_UNITS)
            )

        noise = shares * spread
        near, misfit, volume = regression(1.0, _SLOPE_SD**2 / noise)
        same = -misfit / noise / 2 - freedom / 2 * (2 * math.pi * noise).log() - volume
        free, misfit, volume = regression(0.0, 1 / noise)
        logs = torch.cat(
            [same + math.log(_CHANCES[0]), any_units(misfit) - volume + math.log(_CHANCES[1])]
        )
        useless = any_units(y.new_tensor(yy)) + math.log(_CHANCES[2] * len(shares))
        weights = logs.softmax(0)
        slope = float(weights @ torch.cat([near, free]))
        sd = float(weights @ torch.cat([noise, misfit / freedom]).log() / 2)
        belief = float((logs.logsumexp(0) - useless).sigmoid())
        return cls(float(y.mean() - slope * x.mean()), slope, math.exp(sd), is_log, belief)

    @property
    def is_trusted(self) -> bool:
        return self.belief >= 0.5

    def reading(self, cheap: Tensor) -> tuple[Tensor, Tensor]:
        """The goal's values and their error bars, from cheap values: (n,)."""
        values = self.intercept + self.slope * (cheap.log() if self.is_log else cheap)
        values = values.exp() if self.is_log else values
        return values, self.error(values)

    def error(self, values: Tensor) -> Tensor:
        """That of a reading at each of these values of the goal's property."""
        return self.sd * (values.abs() if self.is_log else torch.ones_like(values))


def trusted(problem: Problem) -> list[tuple[StandIn, Relation]]:
    """The most precise first."""
    found = ((one, Relation.between(one.readings, problem.readings)) for one in problem.stand_ins)
    middle = problem.readings.values.median() if len(problem.readings.rows) else None
    kept = [(one, relation) for one, relation in found if relation and relation.is_trusted]
    return sorted(kept, key=lambda pair: float(pair[1].error(middle)) if middle is not None else 0)


def informed(problem: Problem) -> Problem:
    """With a reading for each candidate that has only a trusted cheap value. Those come last, and
    do not contend for the best.
    """
    readings = problem.readings
    for one, relation in trusted(problem):
        is_new = (one.readings.sides == 0) & ~torch.isin(one.readings.rows, readings.rows)
        values, sds = relation.reading(one.readings.values[is_new])
        values = values.clamp(min=0) if readings.scale == LOG else values
        more = replace(Readings.plain(one.readings.rows[is_new], values), sds=sds)
        columns = {
            k: torch.cat([t, vars(more)[k]])
            for k, t in vars(readings).items()
            if isinstance(t, Tensor)
        }
        readings = replace(readings, **columns)  # type: ignore[arg-type]
    contends = torch.nn.functional.pad(
        problem.contends, (0, len(readings.rows) - len(problem.contends))
    )
    return replace(problem, readings=readings, contends=contends)


def _pairs(cheap: Readings, costly: Readings) -> tuple[Tensor, Tensor]:
    """The values of the candidates that have both, on the CPU."""
    one, other = (
        dict(zip(r.rows[r.sides == 0].tolist(), r.values[r.sides == 0].tolist(), strict=True))
        for r in (cheap, costly)
    )
    both = [(one[row], value) for row, value in other.items() if row in one]
    x, y = torch.tensor(both, dtype=torch.float64, device="cpu").view(-1, 2).T
    return x, y
