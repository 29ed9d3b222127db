"""Batch rules: from the candidates' scores to several picks that are worth measuring together."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from matexplore import draws
from matexplore.progress import track
from matexplore.search.acquisition.base import Scorer
from matexplore.search.belief import Belief
from matexplore.search.models.kernels import rbf
from matexplore.search.problem import Problem
from matexplore.search.surrogates import Fitted

BatchRule = Callable[[Scorer, Belief, int], list[int]]

MAX_JOINT = 256  # of the pending candidates, and of the picks; later picks follow the ranking
# Most of the noise is what the features miss, and near-copies share that. This is how near.
_COPY_DISTANCE = 0.1  # in root-mean-square distances of the candidates from their mean


def top(scorer: Scorer, belief: Belief, count: int) -> list[int]:
    """The highest scores, whatever they have in common."""
    rows, scores = scorer(belief.problem.available.nonzero()[:, 0], belief.problem.pending)
    return rows[scores.nan_to_num(-torch.inf).topk(count).indices].tolist()


def greedy(scorer: Scorer, belief: Belief, count: int) -> list[int]:
    """One pick at a time. The rest are then scored again, with that one under way."""
    left, pending = belief.problem.available.nonzero()[:, 0], belief.problem.pending
    for _ in track(range(count), "Choosing") if count > 1 else range(1):
        rows, scores = scorer(left, pending)
        pick = rows[scores.nan_to_num(-torch.inf).argmax()[None]]
        # As the rows rise, this drops the pick without asking a GPU how many are left.
        left, pending = left[:-1].where(left[:-1] < pick, left[1:]), torch.cat([pending, pick])
    return pending[-count:].tolist()


def diverse(scorer: Scorer, belief: Belief, count: int) -> list[int]:
    """The greedy mode of a determinantal point process. The scores must be logarithms.

    A candidate's score is its own, times the share of its variance that would be left once the
    pending and already chosen candidates are measured. That share is near 0 for a near-copy of one.
    """
    pending = belief.problem.pending
    rows, log_scores = scorer(belief.problem.available.nonzero()[:, 0], pending)
    return diverse_rows(belief.fitted, rows, log_scores, pending, count).tolist()


BATCH_RULES: dict[str, BatchRule] = {"diverse": diverse, "greedy": greedy, "top": top}


def diverse_rows(
    fitted: Fitted, listed: Tensor, log_scores: Tensor, pending: Tensor, count: int
) -> Tensor:
    """`count` of the rows `listed`. Each pick adds one column to a Cholesky factor."""
    log_scores = log_scores.nan_to_num(-torch.inf).clamp(min=torch.finfo(log_scores.dtype).min / 2)
    if count == 1 and not len(pending):
        return listed[log_scores.argmax()[None]]
    pending = pending[-MAX_JOINT:]
    rows = torch.cat([pending, listed])
    if (scatter := fitted.scatter(rows)) is None:
        return listed[log_scores.topk(count).indices]
    scores = torch.cat([log_scores.new_zeros(len(pending)), log_scores])
    noise, whole = scatter.noise, scatter.variance + scatter.noise
    near = fitted.x[rows].double() / (_COPY_DISTANCE * fitted.reach)

    factor = near.new_zeros(len(pending) + min(count, MAX_JOINT), len(rows))
    left, order, penalized = whole.clone(), [], scores
    for step in range(len(factor)):
        pick = rows.new_full((1,), step) if step < len(pending) else penalized.argmax()[None]
        column = scatter.column(pick) + (noise[pick] * noise).sqrt() * rbf(near[pick], near)
        column -= factor[:step, pick].T @ factor[:step]
        factor[step] = column[0] / (left[pick] + 1e-6 * whole[pick]).sqrt()
        left = (left - factor[step].square()).clamp(min=0)
        scores = scores.index_fill(0, pick, -torch.inf)
        penalized = scores + (left / whole).clamp(min=1e-12).log()
        order.append(pick)
    order.append(penalized.topk(max(count - MAX_JOINT, 0)).indices)
    return rows[torch.cat(order)[len(pending) :]]


def spread_out(problem: Problem, count: int, generator: torch.Generator) -> list[int]:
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
        picks += lowest(shuffle, farthest, 1)
        available[picks[-1]] = False
        nearest = nearest.minimum((x - x[picks[-1]]).norm(dim=-1))
    return picks


def lowest(keys: Tensor, allowed: Tensor, count: int) -> list[int]:
    return keys.masked_fill(~allowed, torch.inf).topk(count, largest=False).indices.tolist()
