"""The search methods: what is known goes in, the rows to measure next come out."""

import math

import torch
from torch import Tensor

from matexplore import draws
from matexplore.optimize import minimize
from matexplore.search.acquisition import log_expected_improvement
from matexplore.search.auto import Belief, auto, warm_starts
from matexplore.search.goals import Goal, Minimize
from matexplore.search.knowledge import Choice, Knowledge
from matexplore.search.property_gp import PropertyGP
from matexplore.search.strategy import Strategy


def choose(strategy: Strategy, known: Knowledge, count: int, generator: torch.Generator) -> Choice:
    """Pick `count` different available rows."""
    if strategy.method == "random":
        order = draws.uniform((len(known.available),), known.space.x, generator)
        return Choice(_lowest(order, known.available, count), "random")
    if not known.can_steer:
        rows = _spread_out(known, count, generator)
        if strategy.method == "auto" and len(known.readings.rows):
            return Belief.of(strategy.goal, known).choice(known.pending.new_tensor(rows), "spread")
        return Choice(rows, "spread")
    if strategy.method == "discrete-bo":
        # BoTorch takes seconds to import, and no other method needs it.
        from matexplore.search.discrete_bo import discrete_bo

        return discrete_bo(strategy, known, count, generator)
    if strategy.method == "continuous-bo":
        return _continuous_bo(strategy.goal, known, count, generator)
    return auto(strategy.goal, known, count)


def _continuous_bo(goal: Goal, known: Knowledge, count: int, generator: torch.Generator) -> Choice:
    """The paper's baseline: the best point of the feature box, snapped to its nearest rows."""
    x, loss = known.space.features, goal.loss(known.readings.values)
    model = PropertyGP.fit(x[known.readings.rows], loss, starts=warm_starts(known))

    def scores(points: Tensor) -> Tensor:
        return log_expected_improvement(Minimize(), *model.predict(points), float(loss.min()))

    # A few outliers would stretch the box until nearly all of it lay far from any candidate.
    low, high = (x.kthvalue(math.ceil(share * len(x)), dim=0).values for share in (0.01, 0.99))
    trials = low + (high - low) * draws.uniform((512, len(low)), x, generator)
    starts = trials[scores(trials).topk(8).indices]
    # The starts do not interact, so one run on their sum climbs from all of them at once.
    _, climbed = minimize(
        lambda flat: -scores(flat.view_as(starts)).sum(),
        starts.flatten(),
        low.repeat(len(starts)),
        high.repeat(len(starts)),
        iterations=50,
    )
    peaks = climbed.view_as(starts)
    nearest = _lowest((x - peaks[scores(peaks).argmax()]).norm(dim=-1), known.available, count)
    return Choice(nearest, "continuous-bo", warm_start=[model.warm_start])


def _spread_out(known: Knowledge, count: int, generator: torch.Generator) -> list[int]:
    """Each pick lies farthest from all that is measured, pending or picked before it."""
    x, available = known.space.features, known.available.clone()
    # Left alone, farthest-point picks would all be freaks that say little about the rest.
    radius = x.norm(dim=-1)
    typical = radius <= radius.kthvalue(math.ceil(0.98 * len(x))).values
    nearest = torch.full_like(radius, torch.inf)
    for row in torch.cat([known.readings.rows, known.pending]).unique():
        nearest = nearest.minimum((x - x[row]).norm(dim=-1))
    shuffle = draws.uniform((len(x),), x, generator)
    picks = []
    for _ in range(count):
        eligible = available & typical if (available & typical).any() else available
        farthest = eligible & (nearest == nearest[eligible].max())
        picks += _lowest(shuffle, farthest, 1)
        available[picks[-1]] = False
        nearest = nearest.minimum((x - x[picks[-1]]).norm(dim=-1))
    return picks


def _lowest(keys: Tensor, allowed: Tensor, count: int) -> list[int]:
    return keys.masked_fill(~allowed, torch.inf).topk(count, largest=False).indices.tolist()
