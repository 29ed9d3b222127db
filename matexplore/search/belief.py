"""What the models make of the measurements: of the goal's property, and of each limited one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from matexplore.search.boxes import over_open_boxes
from matexplore.search.merit import Merit
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.readings import Readings
from matexplore.search.problem import Outlook, Problem
from matexplore.search.surrogates import DefaultGP, Fitted

_MOST_IN_FRONT = 60  # the chance of joining a larger front is that of joining a part of it


@dataclass(frozen=True)
class Belief:
    """`fitted` is the model of the goal's property, and `others` are those of any further goals.

    `limited` has a default GP for each limit.
    """

    problem: Problem
    fitted: Fitted
    limited: tuple[Fitted, ...]
    others: tuple[Fitted, ...] = ()

    @classmethod
    def of(
        cls,
        problem: Problem,
        fitted: Fitted | None = None,
        fit: Callable[[Readings], Fitted] | None = None,
    ) -> Self:
        """By default, that of `auto`. `fit` makes the models of further goals."""
        default = partial(DefaultGP().fit, problem)
        limited = tuple(default(limit.readings) for limit in problem.limits)
        others = tuple((fit or default)(other.readings) for other in problem.others)
        return cls(problem, fitted or default(problem.readings), limited, others)

    @property
    def merits(self) -> list[Merit]:
        """One for each goal."""
        goals = self.problem.goal, *(other.goal for other in self.problem.others)
        return list(map(Merit, goals, (self.fitted, *self.others)))

    def rough(self) -> Self:
        limited, others = (
            tuple(m.rough() for m in models) for models in (self.limited, self.others)
        )
        return replace(self, fitted=self.fitted.rough(), limited=limited, others=others)

    def outlook(self, rows: Tensor, margin: float = 0.0) -> Outlook:
        """A success must be one by `margin`."""
        merits, problem = self.merits, self.problem
        forecasts = [merit.fitted.forecast(rows) for merit in merits]
        losses = np.array(problem.front_losses).reshape(-1, len(merits))
        losses[:, 0] -= margin
        if problem.others:
            tails = [
                lambda x, m=m, f=f: m.log_chance(-x, f).exp()
                for m, f in zip(merits, forecasts, strict=True)
            ]
            front = -losses[:: len(losses) * (len(merits) - 1) // (2 * _MOST_IN_FRONT) + 1]
            success = (
                over_open_boxes(front, np.full(len(merits), -np.inf), tails).clamp(max=1).log()
            )
        elif problem.goal.counts_hits:
            success = forecasts[0].log_chance(*problem.goal.named_values)
        else:
            success = merits[0].log_chance(float(losses.min(initial=math.inf)), forecasts[0])
        limited, log_within = self.limits(rows)
        named = {
            one.name: forecast for one, forecast in zip(problem.others, forecasts[1:], strict=True)
        }
        return Outlook(
            forecasts[0], named | limited, log_within.exp(), (success + log_within).exp()
        )

    def rivals(self) -> Tensor:
        """(measured,): True for the contenders that more likely than not keep the limits."""
        return self.problem.contends & (self.limits(self.problem.readings.rows)[1] >= math.log(0.5))

    def limits(self, rows: Tensor) -> tuple[dict[str, Forecast], Tensor]:
        """Each limited property's forecast, and the log chance of keeping every limit."""
        forecasts, log_within = {}, self.fitted.x.new_zeros(len(rows))
        for limit, model in zip(self.problem.limits, self.limited, strict=True):
            forecasts[limit.name] = model.forecast(rows)
            log_chance = forecasts[limit.name].log_chance(limit.low, limit.high)
            log_chance = log_chance.masked_fill(torch.isin(rows, limit.kept), 0)
            log_within += log_chance.masked_fill(torch.isin(rows, limit.broken), -torch.inf)
        return forecasts, log_within
