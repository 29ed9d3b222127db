"""The default method: a GP for each property, and expected improvement within the limits."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.search.acquisition import log_chance_between, log_expected_improvement
from matexplore.search.batches import choose_batch
from matexplore.search.goals import Goal, Maximize, Minimize, Target, Window, expected_values
from matexplore.search.hyperparameters import WarmStart
from matexplore.search.knowledge import Choice, Knowledge, Limit, Readings
from matexplore.search.property_gp import PropertyGP
from matexplore.search.wild import far_out


@dataclass(frozen=True)
class Belief:
    """What `auto` makes of the measurements. mean, sd, log_within: (candidates,)

    `log_within` is the log chance of keeping every limit. `best_loss` is what there is to beat.
    """

    goal: Goal
    model: PropertyGP
    mean: Tensor
    sd: Tensor
    log_within: Tensor
    best_loss: float
    warm_start: list[WarmStart]

    @classmethod
    def of(cls, goal: Goal, known: Knowledge) -> Self:
        model = fit_property(known, known.readings, expected_values(goal))
        mean, sd = model.predict(known.space.x)
        log_within, starts = torch.zeros_like(mean), [model.warm_start]
        for limit in known.limits:
            other = fit_property(known, limit.readings)
            log_within += _log_within(limit, other, known.space.x)
            starts.append(other.warm_start)
        best_loss = _best_loss(goal, known.readings, model, log_within)
        return cls(goal, model, mean, sd, log_within, best_loss, starts)

    def log_scores(self) -> Tensor:
        """(candidates,). The sd is widened for rare misses, which say little of the gain."""
        sd = self.sd / self.model.widening
        gain = log_expected_improvement(self.goal, self.mean, sd, self.best_loss)
        return gain + self.log_within

    def chance(self) -> Tensor:
        """(candidates,): of lying in the window, or else of beating the best, within the limits."""
        match self.goal:
            case Window(low, high):
                pass
            case Target(value):
                low, high = value - self.best_loss, value + self.best_loss
            case Maximize():
                low, high = -self.best_loss, torch.inf
            case Minimize():
                low, high = -torch.inf, self.best_loss
        return (log_chance_between(low, high, self.mean, self.sd) + self.log_within).exp()

    def choice(self, rows: Tensor, method: str) -> Choice:
        mean, sd, wild = self.mean[rows], self.sd[rows], tuple(self.model.wild)
        return Choice(rows.tolist(), method, None, mean, sd, self.warm_start, wild)


def auto(goal: Goal, known: Knowledge, count: int) -> Choice:
    belief = Belief.of(goal, known)
    scores, x = belief.log_scores(), known.space.x
    rows = choose_batch(belief.model, x, scores, known.available, known.pending, count)
    return belief.choice(rows, "auto")


def fit_property(
    known: Knowledge, readings: Readings, expected: tuple[float, ...] = ()
) -> PropertyGP:
    """`expected` holds values that the goal says are possible."""
    # With no value to aim at, a whole group of far values may be just what is sought.
    values, rows = readings.values.tolist(), readings.rows.tolist()
    doubtful = far_out(values, rows, expected, batches=bool(expected))
    x, starts = known.space.x[readings.rows], warm_starts(known)
    return PropertyGP.fit(x, readings.values, readings.sds, known.space.prior, doubtful, starts)


def warm_starts(known: Knowledge) -> list[WarmStart]:
    return [
        WarmStart(*start) for start in known.warm_start or [] if isinstance(start, list | tuple)
    ]


def _log_within(limit: Limit, model: PropertyGP, x: Tensor) -> Tensor:
    """(candidates,). Where the property is measured, the mean of its values settles the matter."""
    log_chance = log_chance_between(limit.low, limit.high, *model.predict(x))
    rows, means = _means(limit.readings.rows, limit.readings.values)
    log_chance[rows] = ((limit.low <= means) & (means <= limit.high)).to(means).log()
    return log_chance


def _best_loss(goal: Goal, readings: Readings, model: PropertyGP, log_within: Tensor) -> float:
    believed = torch.ones_like(readings.rows, dtype=torch.bool)
    believed[list(model.wild)] = False
    rows, means = _means(readings.rows[believed], readings.values[believed])
    losses, is_within = goal.loss(means), log_within[rows].exp() >= 0.5
    if is_within.any():
        return float(losses[is_within].min())
    # Nothing keeps the limits yet, so anything that does is a gain.
    return 0.0 if isinstance(goal, Window) else float(losses.max())


def _means(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each row once, with the mean of its replicates."""
    unique, owner, counts = rows.unique(return_inverse=True, return_counts=True)
    return unique, values.new_zeros(len(unique)).index_add_(0, owner, values) / counts
