"""A prediction that is normal on a warped scale, and what it says in the property's own units."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from matexplore.search.models.scales import NINETY_PERCENT
from matexplore.search.models.warps import Warp

FAR = 1e100  # in place of infinity, whose differences are not defined
CHANCE_OF_NO_FLOOR = 0.25  # that a property which was never negative so far can be
_QUANTILES = 64  # they give the sd to within 1%


@dataclass(frozen=True)
class Marginals:
    """mean, sd: (candidates,), on the scale of `warp`."""

    warp: Warp
    mean: Tensor
    sd: Tensor

    def value(self, score: float | Tensor = 0.0) -> Tensor:
        """The quantile that lies `score` standard deviations up; by default the median."""
        return self.warp.inverse(self.mean + score * self.sd)

    def summary(self) -> dict[str, Tensor]:
        """The median as `mean`, half the 68% interval as `sd`, and the 90% interval's ends.

        A median below the floor is raised to it, so that the interval keeps its width.
        """
        scores = self.mean.new_tensor([0, -1, 1, -NINETY_PERCENT, NINETY_PERCENT])
        lowest = self.warp(scores.new_tensor(self.warp.floor))
        raised = replace(self, mean=self.mean.maximum(lowest))
        mean, below, above, low, high = raised.value(scores[:, None])
        return {"mean": mean, "sd": (above - below) / 2, "low": low, "high": high}

    def log_chance(self, low: float, high: float) -> Tensor:
        """The log chance that a value lies from `low` to `high`; either may be infinite."""
        if high < self.warp.floor and self.warp.shift is None:
            free = replace(self, warp=self.warp.without_floor())
            return free.log_chance(low, high) + math.log(CHANCE_OF_NO_FLOOR)
        low, high = self.warp.interval(low, high)
        if low >= high:
            return torch.full_like(self.mean, -torch.inf)
        return log_chance_between(max(low, -FAR), min(high, FAR), self.mean, self.sd)


class Certainty(Marginals):
    """The marginals of a property that is known in advance, so that a tie is never a gain."""

    def value(self, score: float | Tensor = 0.0) -> Tensor:
        return self.mean + 0 * score  # in the shape to which the two broadcast

    def log_chance(self, low: float, high: float) -> Tensor:
        is_inside = (low <= self.mean) & (self.mean <= high)
        return is_inside.to(self.mean).log()


def normal_quantiles(like: Tensor) -> Tensor:
    """(any,): equally likely values of a standard normal, over which a mean is a quadrature."""
    places = torch.arange(_QUANTILES, dtype=like.dtype, device=like.device)
    scores: Tensor = torch.special.ndtri((places + 0.5) / _QUANTILES)
    return scores


def log_chance_between(
    low: Tensor | float, high: Tensor | float, mean: Tensor, sd: Tensor
) -> Tensor:
    """log P(low < y < high) for y ~ N(mean, sd^2). The ends are finite, and all four broadcast."""
    # Mirrored into the lower tail, where the two terms keep their digits.
    near = torch.minimum(mean - low, high - mean) / sd
    far = near - (high - low) / sd
    log_near = torch.special.log_ndtr(near)
    log_far = torch.special.log_ndtr(far)
    # log(Phi(near) - Phi(far))
    log_chance: Tensor = log_near + (-(log_far - log_near).expm1()).log()
    return log_chance
