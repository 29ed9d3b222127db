"""The upper confidence bound."""

from dataclasses import dataclass

import torch
from torch import Tensor

from matexplore.search.acquisition.base import (
    Acquisition,
    Scorer,
    as_log_gains,
    random_scalarization,
)
from matexplore.search.outcome_models import Models


@dataclass(frozen=True)
class UpperBound(Acquisition):
    """The mean utility plus `optimism` standard deviations."""

    optimism: float = 2.0

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        scalarized = random_scalarization(models, generator)
        reached = scalarized(models.reached.unbind(1))

        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            bounds = [
                objective.optimistic(objective.model.posterior(rows), sds=self.optimism)
                for objective in models.objectives
            ]
            return rows, as_log_gains(scalarized(bounds), reached) + models.log_weight(rows)

        return scores
