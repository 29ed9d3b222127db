"""Choosing a batch jointly: the greedy mode of a determinantal point process.

A candidate's score is its own, times the share of its variance that would be left once
the pending and already chosen candidates are measured. That share is near 0 for a near-copy of one
of them. Each pick adds one column to a Cholesky factor.
"""

import torch
from torch import Tensor

from matexplore.search.models.kernels import rbf
from matexplore.search.models.property_gp import PropertyGP

MAX_JOINT = 256  # of the pending candidates, and of the picks; later picks follow the ranking
# Most of the noise is what the features miss, and near-copies share that. This is how near.
_COPY_DISTANCE = 0.1  # in root-mean-square distances of the candidates from their mean


def choose_batch(
    model: PropertyGP, x: Tensor, listed: Tensor, log_scores: Tensor, pending: Tensor, count: int
) -> Tensor:
    """`count` of the rows `listed` of x: (candidates, d). log_scores: (len(listed),)"""
    log_scores = log_scores.nan_to_num(-torch.inf).clamp(min=torch.finfo(x.dtype).min / 2)
    if count == 1 and not len(pending):
        return listed[log_scores.argmax()[None]]
    pending = pending[-MAX_JOINT:]
    rows = torch.cat([pending, listed])
    points, scores = x[rows], torch.cat([log_scores.new_zeros(len(pending)), log_scores])
    kernels, probabilities = model.kernels, model.probabilities
    # The covariance is the members' average, whose explained parts lie one below the other.
    explained = model.whiten(kernels(model.x, points)) * probabilities.sqrt()[:, None, None]
    explained, noise = explained.flatten(0, 1), (probabilities @ kernels.noise).expand(len(rows))
    if kernels.peaks:  # its few bumps are known after one pick, but its true shape is not
        noise = noise + kernels.peaks(points).square().sum(1)
    whole = (probabilities @ kernels.variance(points) - explained.square().sum(0)).clamp(min=0)
    whole += noise
    near = points / (_COPY_DISTANCE * len(kernels.widths) ** 0.5)

    factor = points.new_zeros(len(pending) + min(count, MAX_JOINT), len(rows))
    left, order, penalized = whole.clone(), [], scores
    for step in range(len(factor)):
        pick = rows.new_tensor([step]) if step < len(pending) else penalized.argmax()[None]
        column = probabilities @ kernels(points[pick], points)[:, 0]
        column = column - explained[:, pick].T @ explained
        column += (noise[pick] * noise).sqrt() * rbf(near[pick], near)
        column -= factor[:step, pick].T @ factor[:step]
        factor[step] = column[0] / (left[pick] + 1e-6 * whole[pick]).sqrt()
        left = (left - factor[step].square()).clamp(min=0)
        scores = scores.index_fill(0, pick, -torch.inf)
        penalized = scores + (left / whole).clamp(min=1e-12).log()
        order.append(pick)
    order.append(penalized.topk(max(count - MAX_JOINT, 0)).indices)
    return rows[torch.cat(order)[len(pending) :]]
