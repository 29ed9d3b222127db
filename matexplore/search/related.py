"""What earlier, related campaigns say of this one's candidates, and how far that is trusted.

Each has a GP of its own, whose predictions serve twice. They are an input of this campaign's
models, which learn their scale and sign. And they are a prior on where to look, as in piBO
(Hvarfner et al. 2022): every gain is multiplied by

    exp(STRENGTH * exp(-n / DECAY) * mean over campaigns of skill * trust * z),

where z is the predicted utility in standard deviations, n the number of results here, and skill
the correlation with which a campaign predicts its own results. The trust is the correlation of z
with the results here, drawn toward a prior belief. Those results weigh as much as their z vary,
since candidates that were all predicted to be alike cannot show whether the predictions are right.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from matexplore.search.goals import Goal
from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.readings import Readings
from matexplore.search.space import Space

_STRENGTH = 4.0  # more gains nothing, and costs where the related campaign misleads
_DECAY = 2.0  # results; after a few, this campaign's own model knows better
_PRIOR_TRUST = 0.7  # the correlation that is expected before any result
_PRIOR_WEIGHT = 2.0  # of that belief, in squares of z


class Hint(NamedTuple):
    """A related campaign's predictions of an `outcome`, for each of this one's candidates.

    values: (candidates,) are in its own units, and scores: (candidates,) on its model's scale.
    `skill` is the correlation with which it predicts its own results.
    """

    source: str
    outcome: str
    values: Tensor
    scores: Tensor
    skill: float

    def utilities(self, goal: Goal) -> Tensor:
        """(candidates,): minus the goal's loss of each prediction, so that more is better."""
        return -goal.losses(self.scores if goal.seeks_extreme else self.values)

    def agreement(self, readings: Readings) -> float | None:
        """The rank correlation of its predictions with this campaign's results, if any can be."""
        return _correlation(_ranks(self.values[readings.rows]), _ranks(readings.values))


@dataclass(frozen=True)
class RelatedModel:
    """The default GP of one property in the related campaign `source`."""

    source: str
    outcome: str
    model: FittedGP

    @classmethod
    def fit(cls, source: str, outcome: str, space: Space, readings: Readings) -> Self:
        return cls(source, outcome, FittedGP.fit(space.x, space.prior, readings))

    def hint(self, x: Tensor) -> Hint:
        """The predictions at x: (candidates, columns), in the space that it was fitted in."""
        scores = self.model.mean_at(x)
        skill = math.sqrt(1 - self.model.unexplained)
        values = self.model.warp.inverse(scores)
        return Hint(self.source, self.outcome, values=values, scores=scores, skill=skill)


def log_prior(hints: Iterable[Hint], goal: Goal, readings: Readings, typical: slice) -> Tensor:
    """(candidates,): the log of the factor in the module's formula, from the hints on one goal.

    The rows `typical` stand for all candidates.
    """
    observed = _bounded(-goal.losses(readings.values))
    terms = []
    for hint in hints:
        predicted = _bounded(hint.utilities(goal))
        sd, mean = torch.std_mean(predicted[typical], correction=0)
        z = (predicted - mean) / sd.where(sd > 0, torch.inf)
        measured_z = z[readings.rows]
        correlation = _correlation(measured_z, observed)
        weight = (
            0.0 if correlation is None else float((measured_z - measured_z.mean()).square().sum())
        )
        evidence = weight * (correlation or 0.0)
        trust = (_PRIOR_WEIGHT * _PRIOR_TRUST + evidence) / (_PRIOR_WEIGHT + weight)
        terms.append(hint.skill * trust * z)
    return _STRENGTH * math.exp(-len(observed) / _DECAY) * torch.stack(terms).mean(0)


def _bounded(utilities: Tensor) -> Tensor:
    """Replace any utility that is not finite by the worst finite one."""
    is_finite = utilities.isfinite()
    worst = utilities[is_finite].min() if is_finite.any() else 0
    return utilities.where(is_finite, worst)


def _ranks(values: Tensor) -> Tensor:
    """Twice each value's rank, up to a constant. Ties share theirs."""
    ordered = values.sort().values
    below = torch.searchsorted(ordered, values)
    up_to = torch.searchsorted(ordered, values, right=True)
    return (below + up_to).to(values)


def _correlation(first: Tensor, second: Tensor) -> float | None:
    """Pearson's correlation, or None unless both vary."""
    if len(first) < 2:
        return None
    correlation = float(torch.corrcoef(torch.stack([first, second]))[0, 1])
    return None if math.isnan(correlation) else correlation
