"""Expected improvement, of one goal or of the hypervolume: the textbook's, and that of `auto`."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.acquisition.batch import finite, log_novelty
from matexplore.search.boxes import log_sum_over_open_boxes
from matexplore.search.models.marginals import Marginals
from matexplore.search.outcome_models import Models
from matexplore.search.pareto import thinned_front

_SHORTLIST = 2048  # candidates of a larger pool that get the whole models' scores
_LISTED_PER_PICK = 16  # or so many for each pick, so that a large batch has room to be diverse
_CHUNK = 1 << 17  # candidates whose tables of gains are held at once
_MOST_BELIEVED = 48  # pending candidates that join the front; later picks follow the ranking
_WEIGHT_OF_ENDS = 1e-3  # of the front: small, so that they are sought once its middle is found
_BELIEVER_SDS = 1.0  # how far above its mean such a candidate is taken to lie

# Those of `LookAhead`. experiments/search/ablation.py measures what each is worth.
_SD_FACTOR_AT_EXTREME = 2.0  # the best candidates lie in the tails, which are heavier than normal
_SD_FACTOR_AT_TARGET = 0.7  # hits come from the core, which is narrower than normal
_GOOD_QUANTILE = 0.75  # of the values so far; a close second is a find too, and a lead to follow
_DENSITY_POWER = 2.0  # for a model that explains nothing


class ExpectedImprovement(Acquisition):
    """E[max(utility - best, 0)], weighted by the chance of feasibility. For any model.

    With several goals it is the expected gain in the volume that the Pareto front dominates, in the
    properties' own units and counted from the pool's median candidate. The volume from the worst
    candidate is added with a small weight.
    """

    batch = "diverse"

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        return _Gain().scorer(models, count)


class LookAhead(Acquisition):
    """The acquisition of `auto`: expected improvement, adapted to a campaign of dozens of trials.

    Toward the highest or lowest value, it scores

        E[max(y - upper quartile of the values so far, 0)],  y ~ N(mean, (2 sd)^2).

    On every second trial that is multiplied by density^(2 unexplained). The density is the share of
    the pool near a candidate, and `unexplained` the share of the variance that the model misses. A
    poor model thus learns about whole families, and does not work through one oddity after another.
    Where cheap screening does that learning, only a gain over the best counts. So too among
    molecules, whose model is smooth enough to carry one result over a whole family.

    Toward a target or window it takes 0.7 sd. Otherwise it is `ExpectedImprovement`; so too in a
    search space, where the last trials can close in on the optimum, and no candidate is an oddity.
    """

    batch = "diverse"

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        return self._gain(models).scorer(models, count)

    def _gain(self, models: Models) -> "_Gain":
        problem = models.problem
        if len(problem.goals) > 1 or problem.goal.aim is None:
            return _Gain()
        if not problem.goal.seeks_extreme:
            return _Gain(sd_factor=_SD_FACTOR_AT_TARGET)
        if problem.space.is_open:
            return _Gain()
        if problem.fidelities or problem.space.has_molecules:
            return _Gain(sd_factor=_SD_FACTOR_AT_EXTREME)
        gain = _Gain(sd_factor=_SD_FACTOR_AT_EXTREME, quantile=_GOOD_QUANTILE)
        if len(models.first_measured.rows) % 2 == 0:
            return gain
        return replace(gain, density_power=_DENSITY_POWER * models.objectives[0].model.unexplained)


@dataclass(frozen=True)
class _Gain:
    """The expected gain over a `quantile` of the utilities so far, times a power of density."""

    sd_factor: float = 1.0
    quantile: float = 1.0
    density_power: float = 0.0

    def scorer(self, models: Models, count: int) -> Scorer:
        shortlist = self._shortlist(models, size=max(_SHORTLIST, _LISTED_PER_PICK * count))
        posteriors = self._posteriors(models, shortlist)
        log_weights = models.log_weight(shortlist)
        if self.density_power:
            log_weights += self.density_power * models.problem.space.log_density(shortlist)
        has_several_goals = len(posteriors) > 1
        scores_by_round: list[Tensor] = []

        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            # One goal's scores are worked out once. With several, each pick moves the front.
            if not scores_by_round or (has_several_goals and len(scores_by_round) < _MOST_BELIEVED):
                log_gains = _log_gains(models, posteriors, self._to_beat(models, pending))
                if has_several_goals and len(pending):
                    log_gains = log_gains + log_novelty(models.first_measured, shortlist, pending)
                scores_by_round.append(finite(log_gains + log_weights))
            return shortlist, scores_by_round[-1].masked_fill(
                ~torch.isin(shortlist, rows), -torch.inf
            )

        return scores

    def _shortlist(self, models: Models, size: int) -> Tensor:
        """The available rows; or of many, those that a sketch of the models scores highest."""
        rows = models.problem.available.nonzero()[:, 0]
        if len(rows) <= 2 * size:  # the sketch would save nothing
            return rows
        sketch = models.sketch()
        to_beat = self._to_beat(models, models.problem.pending)
        scores = [
            _log_gains(models, self._posteriors(sketch, part), to_beat) + sketch.log_weight(part)
            for part in rows.split(_CHUNK)
        ]
        highest = finite(torch.cat(scores)).topk(size).indices
        return rows[highest.sort().values]

    def _posteriors(self, models: Models, rows: Tensor) -> list[Marginals]:
        posteriors = [objective.model.posterior(rows) for objective in models.objectives]
        return [replace(posterior, sd=self.sd_factor * posterior.sd) for posterior in posteriors]

    def _to_beat(self, models: Models, pending: Tensor) -> NDArray[np.float64]:
        """(points, goals): the utilities from which a gain is counted."""
        points = models.reached
        if len(models.objectives) > 1 and len(pending):
            latest = pending[-_MOST_BELIEVED:]
            believed = [
                objective.optimistic(objective.model.forecast(latest), sds=_BELIEVER_SDS)
                for objective in models.objectives
            ]
            points = torch.cat([points, torch.column_stack(believed)])
        elif self.quantile < 1 and len(points):
            points = points.quantile(self.quantile, dim=0, keepdim=True)
        return thinned_front(points.cpu().numpy())


def _log_gains(models: Models, posteriors: list[Marginals], to_beat: NDArray[np.float64]) -> Tensor:
    """(candidates,): the log expected improvement over `to_beat`, of one goal or the hypervolume.

    For several goals it is log(EHVI from the median + _WEIGHT_OF_ENDS * EHVI from the worst).
    While there is nothing to beat, the gain of one goal is counted from the median too.
    """
    if len(posteriors) == 1:
        level = to_beat.max() if len(to_beat) else models.reference[0]
        return models.objectives[0].log_gain(float(level), posteriors[0])
    log_tails = [
        cache(partial(objective.log_gain_in_units, posterior=posterior))
        for objective, posterior in zip(models.objectives, posteriors, strict=True)
    ]
    median, worst = models.landmarks.cpu().numpy()
    from_median = log_sum_over_open_boxes(to_beat, median, log_tails)
    from_worst = log_sum_over_open_boxes(to_beat, worst, log_tails)
    return from_median.logaddexp(from_worst + math.log(_WEIGHT_OF_ENDS))
