"""Expected improvement, of one goal or of the hypervolume: the textbook's, and that of `auto`."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.acquisition.batch import finite
from matexplore.search.boxes import log_sum_over_open_boxes
from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.forecast import Forecast
from matexplore.search.objective import Objective
from matexplore.search.outcome_models import Models
from matexplore.search.pareto import thinned_front

_SHORTLIST = 1024  # candidates of a larger pool that get the whole models' scores
_CHUNK = 1 << 17  # candidates whose tables of gains are held at once
_MOST_BELIEVED = 48  # pending candidates that join the front; later picks follow the ranking
_HOPE = 1.0  # standard deviations above its mean, where such a candidate is taken to lie

TBOLD = 0.7
BOLD = 2
NZ = 0
BAR = 0.75
DENS = 2
PERIOD = 2


class ExpectedImprovement(Acquisition):
    """E[max(utility - best, 0)], times the probability of feasibility. For any model.

    With several goals it is the expected gain in the volume that the Pareto front dominates,
    counted from the pool's median candidate.
    """

    batch = "diverse"

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        problem = models.problem
        listed = problem.available.nonzero()[:, 0]
        if len(listed) > max(_SHORTLIST, count):
            listed = self._shortlist(models, listed, size=max(_SHORTLIST, count))
        posteriors = self._posteriors(models, listed)
        log_weights = models.log_feasibility(listed) + self._log_bonus(models, listed)
        found: list[Tensor] = []

        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            if not found or (len(posteriors) > 1 and len(found) < _MOST_BELIEVED):
                log_gains = _log_gains(models, posteriors, self._to_beat(models, pending))
                found.append(finite(log_gains + log_weights))
            return listed, found[-1].masked_fill(~torch.isin(listed, rows), -torch.inf)

        return scores

    def _shortlist(self, models: Models, rows: Tensor, size: int) -> Tensor:
        """The rows that a sketch of the models scores highest, in order."""
        sketch = models.sketch()
        to_beat = self._to_beat(models, models.problem.pending)
        scores = [
            _log_gains(models, self._posteriors(sketch, part), to_beat)
            + sketch.log_feasibility(part)
            for part in rows.split(_CHUNK)
        ]
        return rows[finite(torch.cat(scores)).topk(size).indices.sort().values]

    def _posteriors(self, models: Models, rows: Tensor) -> list[Forecast]:
        return [self._posterior(objective, rows) for objective in models.objectives]

    def _posterior(self, objective: Objective, rows: Tensor) -> Forecast:
        return objective.model.posterior(rows)

    def _to_beat(self, models: Models, pending: Tensor) -> NDArray[np.float64]:
        """(points, goals): the utilities from which a gain is counted."""
        points = models.reached
        if len(models.objectives) > 1 and len(pending):
            hoped = [
                objective.optimistic(objective.model.forecast(pending[-_MOST_BELIEVED:]), sds=_HOPE)
                for objective in models.objectives
            ]
            points = torch.cat([points, torch.column_stack(hoped)])
        return thinned_front(points.cpu().numpy())

    def _log_bonus(self, models: Models, rows: Tensor) -> Tensor | float:
        return 0.0


class LookAhead(ExpectedImprovement):
    """That of `auto`."""

    def _posterior(self, objective: Objective, rows: Tensor) -> Forecast:
        posterior = objective.model.posterior(rows)
        if not objective.goal.seeks_extreme:
            m = objective.model
            nz = NZ * m.mixture.noise if isinstance(m, FittedGP) else 0
            return replace(posterior, sd=TBOLD * (posterior.sd**2 + nz).sqrt())
        return replace(posterior, sd=BOLD * posterior.sd)

    def _to_beat(self, models: Models, pending: Tensor) -> NDArray[np.float64]:
        if (
            len(models.objectives) == 1
            and models.problem.goal.seeks_extreme
            and len(models.reached)
        ):
            return models.reached.quantile(BAR, dim=0, keepdim=True).cpu().numpy()
        return super()._to_beat(models, pending)

    def _log_bonus(self, models: Models, rows: Tensor) -> Tensor | float:
        model = models.first_measured
        if (
            not models.problem.goal.seeks_extreme
            or len(model.rows) % PERIOD != PERIOD - 1
            or not isinstance(model, FittedGP)
        ):
            return 0.0
        return DENS * model.unexplained * models.problem.space.log_density(rows)


def _log_gains(models: Models, posteriors: list[Forecast], to_beat: NDArray[np.float64]) -> Tensor:
    """While there is nothing to beat, the gain of one goal is counted from the median too."""
    objectives = models.objectives
    if len(objectives) == 1 and len(to_beat):
        reference = to_beat[0]
    else:
        reference = models.reference.cpu().numpy()
    log_tails = [
        partial(objective.log_gain, posterior=posterior)
        for objective, posterior in zip(objectives, posteriors, strict=True)
    ]
    return log_sum_over_open_boxes(to_beat, reference, log_tails)
