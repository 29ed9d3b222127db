"""Choosing a batch jointly: the greedy mode of a determinantal point process.

A candidate's score is its own, times a power of the share of its variance that would be left once
the pending and already chosen candidates are measured. That share is near 0 for a near-copy of one
of them. Each pick adds one column to a Cholesky factor.
"""

import math

import torch
from torch import Tensor

from matexplore.search.kernels import rbf
from matexplore.search.property_gp import PropertyGP

MAX_JOINT = 256  # of the pending candidates, and of the picks; later picks follow the ranking
_SHORTLIST = 8192
_POWER = 2
# Most of the noise is what the features miss, and near-copies share that. This is how near.
_COPY_DISTANCE = 0.1  # standard deviations of a feature


def choose_batch(
    model: PropertyGP, x: Tensor, log_scores: Tensor, available: Tensor, pending: Tensor, count: int
) -> Tensor:
    """Rows (count,) of x: (candidates, d). log_scores, available: (candidates,); pending: rows."""
    lowest = torch.finfo(log_scores.dtype).min
    log_scores = log_scores.nan_to_num(lowest).masked_fill(~available, -torch.inf)
    if count == 1 and not len(pending):
        return log_scores.argmax()[None]
    pending = pending[-MAX_JOINT:]
    listed = log_scores.topk(min(max(_SHORTLIST, count), int(available.sum()))).indices
    rows = torch.cat([pending, listed.sort().values])
    points, scores = x[rows], log_scores[rows]
    explained, noise = model.explained(points)
    whole = (model.hyperparameters.variance(points) - explained.square().sum(-1)).clamp(min=0)
    whole += noise
    near = points / (_COPY_DISTANCE * math.sqrt(points.shape[-1]))

    factor = points.new_zeros(len(pending) + min(count, MAX_JOINT), len(rows))
    left, order, penalized = whole.clone(), [], scores
    for step in range(len(factor)):
        pick = rows.new_tensor([step]) if step < len(pending) else penalized.argmax()[None]
        column = model.hyperparameters.kernel(points[pick], points) - explained[pick] @ explained.T
        column += (noise[pick] * noise).sqrt() * rbf(near[pick], near)
        column -= factor[:step, pick].T @ factor[:step]
        factor[step] = column[0] / (left[pick] + 1e-6 * whole[pick]).sqrt()
        left = (left - factor[step].square()).clamp(min=0)
        scores = scores.index_fill(0, pick, -torch.inf)
        penalized = scores + _POWER * (left / whole).clamp(min=1e-12).log()
        order.append(pick)
    order.append(penalized.topk(max(count - MAX_JOINT, 0)).indices)
    return rows[torch.cat(order)[len(pending) :]]
