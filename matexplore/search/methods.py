"""The search methods: what is known goes in, the rows to measure next come out."""

import math

import torch
from torch import Tensor

from matexplore import draws
from matexplore.optimize import minimize
from matexplore.search.acquisition.log_ei import log_gain_above
from matexplore.search.auto import Belief, auto
from matexplore.search.goals import Goal
from matexplore.search.models.property_gp import PropertyGP
from matexplore.search.models.readings import Readings
from matexplore.search.presets import Strategy
from matexplore.search.problem import Choice, Problem


def choose(strategy: Strategy, problem: Problem, count: int, generator: torch.Generator) -> Choice:
    """Pick `count` different available rows."""
    if strategy.method == "random":
        order = draws.uniform((len(problem.available),), problem.space.x, generator)
        return Choice(_lowest(order, problem.available, count), "random")
    if not problem.can_steer:
        rows = _spread_out(problem, count, generator)
        if strategy.method == "auto" and len(problem.readings.rows):
            outlook = Belief.of(strategy.goal, problem).outlook(problem.pending.new_tensor(rows))
            return Choice(rows, "spread", outlook=outlook)
        return Choice(rows, "spread")
    if strategy.method == "discrete-bo":
        # BoTorch takes seconds to import, and no other method needs it.
        from matexplore.search.adachi import discrete_bo

        return discrete_bo(strategy, problem, count, generator)
    if strategy.method == "continuous-bo":
        return _continuous_bo(strategy.goal, problem, count, generator)
    return auto(strategy.goal, problem, count)


def _continuous_bo(goal: Goal, problem: Problem, count: int, generator: torch.Generator) -> Choice:
    """The paper's baseline: the best point of the feature box, snapped to its nearest rows."""
    space, gain = problem.space.features_alone, -goal.loss(problem.readings.values)
    x = space.x
    model = PropertyGP.fit(x, space.prior, Readings.plain(problem.readings.rows, gain))

    def scores(points: Tensor) -> Tensor:
        mean, variance = model.moments(points, torch.arange(len(points), device=x.device))
        return log_gain_above(model.own.max(), mean, variance.sqrt())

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
    nearest = _lowest((x - peaks[scores(peaks).argmax()]).norm(dim=-1), problem.available, count)
    return Choice(nearest, "continuous-bo")


def _spread_out(problem: Problem, count: int, generator: torch.Generator) -> list[int]:
    """Each pick lies farthest from all that is measured, pending or picked before it."""
    x, available = problem.space.features, problem.available.clone()
    # Left alone, farthest-point picks would all be freaks that say little about the rest.
    radius = x.norm(dim=-1)
    typical = radius <= radius.kthvalue(math.ceil(0.98 * len(x))).values
    nearest = torch.full_like(radius, torch.inf)
    for row in torch.cat([problem.readings.rows, problem.pending]).unique():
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
