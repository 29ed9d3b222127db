"""What an acquisition function is: a score for measuring each candidate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from matexplore.search.belief import Belief

Scorer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the available rows and those under way, to some or all of the former and their scores."""


class Acquisition(ABC):
    """One that `knows_goal` reads a model of the property, and weighs the limits itself.

    Any other reads a model of a reward, of which more is better. `batch` names the batch rule that
    suits its scores, and `sampler` how it draws, if it does.
    """

    knows_goal = False
    batch = "top"
    sampler: str | None = None

    @abstractmethod
    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        """For one batch of `count` picks. Higher scores are better."""
