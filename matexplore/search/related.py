"""What earlier, related campaigns say of this one's candidates, and how far that is trusted.

Each has a GP of its own, whose predictions serve twice. They are an input of this campaign's
models, which learn their scale and sign. And they are a prior on where to look, as in piBO
(Hvarfner et al. 2022): every gain is multiplied by

    exp(STRENGTH * sum over campaigns of trust * z / sqrt(1 + n / HALF_LIFE)),

where z is the predicted merit in standard deviations, and n the number of results here. The trust
is the expected correlation of that merit with the results, or 0 if that is negative.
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

_STRENGTH = 3.0
_HALF_LIFE = 4  # results; after so many, this campaign's own model begins to steer
_PRIOR_WEIGHT = 4  # results, which the belief that it agrees is worth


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

    def merits(self, goal: Goal) -> Tensor:
        """(candidates,): more is better."""
        return -goal.losses(self.scores if goal.seeks_extreme else self.values)

    def agreement(self, readings: Readings) -> float | None:
        """The rank correlation of its predictions with this campaign's results, if any can be."""
        return _rank_correlation(self.values[readings.rows], readings.values)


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
        """x: (candidates, columns), as in the space that it was fitted in."""
        scores = self.model.mean_at(x)
        skill = math.sqrt(1 - self.model.unexplained)
        return Hint(self.source, self.outcome, self.model.warp.inverse(scores), scores, skill)


def log_prior(hints: Iterable[Hint], goal: Goal, readings: Readings, typical: slice) -> Tensor:
    """(candidates,), from the hints on one goal. The rows `typical` stand for all candidates."""
    count = len(readings.rows)
    terms = []
    for hint in hints:
        merits = hint.merits(goal)
        merits = merits.clamp(min=merits.where(merits.isfinite(), merits.max()).min()).nan_to_num()
        sd, mean = torch.std_mean(merits[typical], correction=0)
        found = _rank_correlation(merits[readings.rows], -goal.losses(readings.values))
        weight = 0 if found is None else count - 1
        trust = (_PRIOR_WEIGHT * hint.skill + weight * (found or 0)) / (_PRIOR_WEIGHT + weight)
        terms.append(max(trust, 0) * hint.skill * (merits - mean) / sd.clamp(min=1e-150))
    return _STRENGTH * torch.stack(terms).mean(0) / math.sqrt(1 + count / _HALF_LIFE)


def _rank_correlation(one: Tensor, other: Tensor) -> float | None:
    if len(one) < 3:
        return None
    ranks = [(values[:, None] - values).sign().nan_to_num().sum(1) for values in (one, other)]
    correlation = float(torch.corrcoef(torch.stack(ranks))[0, 1])
    return None if math.isnan(correlation) else correlation
