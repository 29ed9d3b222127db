"""What an acquisition function is: a score for measuring each candidate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from matexplore import draws
from matexplore.search.outcome_models import Models

Scorer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the available rows and those under way, to some or all of the former and their scores."""

_SOFT_SHARE = 0.1  # of the scores' sd; a gain of less than that is about as good as none


class Acquisition(ABC):
    """Its scores are the logarithms of expected gains, weighted by the chance of feasibility.

    `batch` names the batch rule that suits them, and `sampler` how it draws, if it does.
    `goal_counts` holds the numbers of goals that it can serve, or is None for any.
    """

    batch = "top"
    sampler: str | None = None
    goal_counts: range | None = None

    @abstractmethod
    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        """For one batch of `count` picks. Higher scores are better."""


def as_log_gains(scores: Tensor, reached: Tensor) -> Tensor:
    """Scores: (candidates,) of any kind as log gains over the best of reached: (any,).

    With g the gain in units of a small share of the scores' sd, this is the log of

        g + sqrt(g^2 + 1),

    a smooth max(2 g, 0). It keeps their order, and falls so slowly below zero that a constraint
    still outweighs it.
    """
    finite = scores.nan_to_num(nan=torch.nan, posinf=torch.nan, neginf=torch.nan)
    mean = finite.nanmean()
    sd = (finite - mean).square().nanmean().sqrt().clamp(min=1e-150)
    level = reached.max() if len(reached) else mean
    return ((scores - level) / (_SOFT_SHARE * sd)).asinh()


def random_scalarization(
    models: Models, generator: torch.Generator
) -> Callable[[Sequence[Tensor]], Tensor]:
    """A function that makes one score of a utility for each goal. One goal's stays as it is.

    It is the least of (utility - reference) / weight, for random weights. Raising that raises the
    hypervolume on average (Golovin and Zhang 2020).
    """
    if len(models.objectives) == 1:
        return lambda utilities: utilities[0]
    spreads = [
        objective.utility(objective.model.estimates).std(correction=0)
        for objective in models.objectives
    ]
    units = torch.stack(spreads)
    weights = units.where(units > 0, 1) * draws.normal(units.shape, units, generator).abs()

    def scalarize(utilities: Sequence[Tensor]) -> Tensor:
        gains = torch.column_stack(list(utilities)) - models.reference
        return (gains / weights).amin(1)

    return scalarize
