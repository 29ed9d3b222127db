"""Batch rules: from the candidates' scores to several picks that are worth measuring together."""

from collections.abc import Callable

import torch
from torch import Tensor

from matexplore.progress import track
from matexplore.search.acquisition.base import Scorer
from matexplore.search.models.fitted import FittedModel
from matexplore.search.models.kernels import rbf
from matexplore.search.outcome_models import Models

BatchRule = Callable[[Scorer, Models, int], list[int]]

MAX_JOINT = 256  # of the pending candidates, and of the picks; later picks follow the ranking
# Most of the noise is what the features miss, and near-copies share that. This is how near.
_COPY_DISTANCE = 0.1  # in root-mean-square distances of the candidates from their mean


def top(scorer: Scorer, models: Models, count: int) -> list[int]:
    """The highest scores, whatever they have in common."""
    rows, scores = scorer(models.problem.available.nonzero()[:, 0], models.problem.pending)
    return rows[finite(scores).topk(count).indices].tolist()


def greedy(scorer: Scorer, models: Models, count: int) -> list[int]:
    """One pick at a time. The rest are then scored again, with that one under way."""
    remaining = models.problem.available.nonzero()[:, 0]
    pending = models.problem.pending
    steps = track(range(count), "Choosing") if count > 1 else range(1)
    for _ in steps:
        rows, scores = scorer(remaining, pending)
        pick = rows[scores.nan_to_num(-torch.inf).argmax()[None]]
        # The rows are sorted, so this drops the pick without asking a GPU how many are left.
        remaining = remaining[:-1].where(remaining[:-1] < pick, remaining[1:])
        pending = torch.cat([pending, pick])
    return pending[-count:].tolist()


def diverse(scorer: Scorer, models: Models, count: int) -> list[int]:
    """The greedy mode of a determinantal point process.

    A candidate's score is its own, times the share of its variance that would be left once the
    pending and already chosen candidates are measured. That share is near 0 for a near-copy of one.
    """
    pending = models.problem.pending
    rows, log_scores = scorer(models.problem.available.nonzero()[:, 0], pending)
    return diverse_rows(models.first_measured, rows, log_scores, pending, count).tolist()


BATCH_RULES: dict[str, BatchRule] = {"diverse": diverse, "greedy": greedy, "top": top}


def diverse_rows(
    model: FittedModel, listed: Tensor, log_scores: Tensor, pending: Tensor, count: int
) -> Tensor:
    """Pick `count` of the rows `listed` by the rule of `diverse`.

    Each pending row, and then each pick, adds one column to a Cholesky factor of the covariance.
    """
    log_scores = finite(log_scores)
    if count == 1 and not len(pending):
        return listed[log_scores.argmax()[None]]
    pending = pending[-MAX_JOINT:]
    rows = torch.cat([pending, listed])
    if (covariance := model.covariance(rows)) is None:
        return listed[log_scores.topk(count).indices]
    scores = torch.cat([log_scores.new_zeros(len(pending)), log_scores])
    noise = covariance.noise
    variance = covariance.variance + noise
    points = _in_copy_distances(model, rows)

    factor = points.new_zeros(len(pending) + min(count, MAX_JOINT), len(rows))
    variance_left = variance.clone()
    penalized = scores
    order = []
    for step in range(len(factor)):
        is_pending = step < len(pending)
        pick = rows.new_full((1,), step) if is_pending else penalized.argmax()[None]
        shared_noise = (noise[pick] * noise).sqrt() * rbf(points[pick], points)
        column = covariance.rows(pick) + shared_noise
        column -= factor[:step, pick].T @ factor[:step]
        factor[step] = column[0] / (variance_left[pick] + 1e-6 * variance[pick]).sqrt()
        variance_left = (variance_left - factor[step].square()).clamp(min=0)
        scores = scores.index_fill(0, pick, -torch.inf)
        penalized = scores + (variance_left / variance).clamp(min=1e-12).log()
        order.append(pick)
    order.append(penalized.topk(max(count - MAX_JOINT, 0)).indices)
    return rows[torch.cat(order)[len(pending) :]]


def log_novelty(model: FittedModel, rows: Tensor, pending: Tensor) -> Tensor:
    """(len(rows),): far below 0 for a near-copy of a pending candidate, and else about 0."""
    pending = pending[-MAX_JOINT:]
    points = _in_copy_distances(model, torch.cat([pending, rows]))
    likeness = rbf(points[: len(pending)], points[len(pending) :])
    return (1 - likeness.square()).clamp(min=1e-12).log().sum(0)


def _in_copy_distances(model: FittedModel, rows: Tensor) -> Tensor:
    """The inputs of these rows, in units of the distance within which two are near-copies."""
    radius = model.x.var(0, correction=0).sum().sqrt()
    return model.x[rows].double() / (_COPY_DISTANCE * radius)


def finite(scores: Tensor) -> Tensor:
    """Replace NaN and -inf by a very low number, so that -inf can mark what is already picked."""
    return scores.nan_to_num(-torch.inf).clamp(min=torch.finfo(scores.dtype).min / 2)


def lowest(keys: Tensor, allowed: Tensor, count: int) -> list[int]:
    """The `count` allowed rows whose keys are lowest."""
    return keys.masked_fill(~allowed, torch.inf).topk(count, largest=False).indices.tolist()
