"""The upper confidence bound."""

from dataclasses import dataclass

import torch
from torch import Tensor

from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.belief import Belief


@dataclass(frozen=True)
class UpperBound(Acquisition):
    """The mean reward plus `optimism` standard deviations."""

    optimism: float = 2.0

    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            mean, sd = belief.fitted.marginals(rows)
            return rows, mean + self.optimism * sd

        return scores
