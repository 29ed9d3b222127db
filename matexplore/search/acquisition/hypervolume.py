"""Expected hypervolume improvement, for several goals at once, in closed form on the marginals."""

from functools import partial

import torch
from torch import Tensor

from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.belief import Belief
from matexplore.search.boxes import over_open_boxes
from matexplore.search.merit import Merit
from matexplore.search.models.forecast import Forecast

_SHORTLIST, _CHUNK, _SAMPLE = 8192, 1 << 16, 2048
_MOST_BELIEVED = 48  # pending candidates; later picks follow the ranking
_MOST_IN_FRONT = {2: 400, 3: 120, 4: 50, 5: 30, 6: 20}  # the boxes grow as a power of that
_HOPE = 1.0  # standard deviations above its mean, where a pending candidate is taken to lie
_LEAST_ROOM = 0.25  # in standard deviations of the values, between the reference and an aim


class Hypervolume(Acquisition):
    """How much a candidate is expected to add to the volume that the Pareto front dominates.

    The volume is measured on each model's own scale, so units do not matter. Its reference point is
    the typical candidate: for each goal, the median of what is predicted over the pool.
    """

    knows_goal, batch = True, "greedy"

    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        reached, reference = _reached(belief), _reference(belief)
        (listed,) = belief.problem.available.nonzero(as_tuple=True)

        def log_scores(source: Belief, forecasts: list[Forecast], pending: Tensor) -> Tensor:
            hoped = [m.hoped(m.fitted.forecast(pending), _HOPE) for m in belief.merits]
            points = _thinned(torch.cat([reached, torch.stack(hoped, dim=1)]), reference)
            gains = [
                partial(merit.gain, forecast=forecast)
                for merit, forecast in zip(source.merits, forecasts, strict=True)
            ]
            return over_open_boxes(points.numpy(), reference.numpy(), gains).log()

        def forecasts_of(source: Belief, rows: Tensor) -> list[Forecast]:
            return [merit.fitted.forecast(rows) for merit in source.merits]

        first = belief.problem.pending[-_MOST_BELIEVED:]
        if len(listed) > (size := max(_SHORTLIST, count)):
            rough = belief.rough()
            parts = (
                log_scores(rough, forecasts_of(rough, rows), first) + rough.limits(rows)[1]
                for rows in listed.split(_CHUNK)
            )
            listed = listed[torch.cat(list(parts)).nan_to_num(-torch.inf).topk(size).indices]
        forecasts, log_within = forecasts_of(belief, listed), belief.limits(listed)[1]
        found: list[Tensor] = []

        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            if len(found) < _MOST_BELIEVED:
                own = log_scores(belief, forecasts, pending[-_MOST_BELIEVED:]).clamp(min=-1e4)
                found.append((own + log_within).clamp(min=-1e6))
            return listed, found[-1].masked_fill(torch.isin(listed, pending), -torch.inf)

        return scores


def _reached(belief: Belief) -> Tensor:
    """(rivals, goals): the merits so far. The model fills in what was not measured."""
    rows = belief.problem.tensor(list(belief.problem.rivals))
    rows = rows[belief.limits(rows)[1].exp() >= 0.5]
    return torch.stack([m.of(m.fitted.forecast(rows).mean) for m in belief.merits], dim=1)


def _reference(belief: Belief) -> Tensor:
    """(goals,), on the CPU."""
    count, device = len(belief.problem.available), belief.fitted.x.device
    steps = torch.arange(min(count, _SAMPLE), device=device, dtype=torch.float64)
    rows = (steps if count <= _SAMPLE else steps * 0.6180339887498949 % 1 * count).long()

    def typical(merit: Merit) -> Tensor:
        level = merit.of(merit.fitted.forecast(rows).mean).median()
        if merit.goal.named_values:
            return level.clamp(max=-_LEAST_ROOM * (float(merit.fitted.own.std(correction=0)) or 1))
        return level

    return torch.stack(list(map(typical, belief.merits))).cpu()


def _thinned(points: Tensor, reference: Tensor) -> Tensor:
    """The undominated points above the reference, on the CPU; if many, an even share of them."""
    points = points.cpu()
    points = points[(points > reference).all(1)].unique(dim=0)
    beaten = [((points >= part[:, None]).all(-1).sum(1) > 1) for part in points.split(256)]
    points = points[~torch.cat(beaten)]
    return points[:: len(points) // _MOST_IN_FRONT[points.shape[1]] + 1]
