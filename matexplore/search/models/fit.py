"""Choosing the default GP's warp and kernels by the evidence.

A hundred values cannot settle the hyperparameters. Draws from their prior are then weighed in one
batched Cholesky factorisation, and several are kept. With more values, the best draw is optimised.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from matexplore.optimize import by_autograd, minimize
from matexplore.search.models.evidence import negative_log_evidence
from matexplore.search.models.kernels import Kernels, Prior
from matexplore.search.models.peaks import Peaks

_MOST_TO_AVERAGE = 150  # values; so many do settle the hyperparameters
_FULL_WEIGHT = 40  # values; the evidence of more is tempered, so that several draws stay in play
_DRAW_BUDGET = 4800  # draws times values
_MEMBERS = 6
_STARTS = 16
_FIT_ROWS = 500  # hyperparameters settle long before this, and each step costs n^3
_PRIOR_REACH = 5  # hyperparameters stay within this many prior standard deviations
_COLUMN_REACH = 0.25  # of the draws' prior sd, for the weights of single columns
_ROUNDS, _TOLERANCE = 28, 1e-3  # the evidence is flat near its peak; more predicts no better


class Sample(NamedTuple):
    """The values under each warp, standardised, and the variances of their known errors.

    x: (n, columns); y: (warps, n); errors: (warps, n), or (1, n) if they all share them;
    log_weights: (warps,), each warp's Jacobian and prior.
    """

    x: Tensor
    y: Tensor
    errors: Tensor
    log_weights: Tensor


class KernelFit(NamedTuple):
    """The chosen warp's index, and a few kernels with their probabilities: (len(kernels),)."""

    warp: int
    kernels: Kernels
    probabilities: Tensor

    def with_peaks(self, peaks: Peaks | None) -> "KernelFit":
        return self._replace(kernels=replace(self.kernels, peaks=peaks))


def fit_kernels(prior: Prior, sample: Sample) -> KernelFit:
    if len(sample.x) <= _MOST_TO_AVERAGE:
        some = slice(_DRAW_BUDGET // len(sample.x))
        return _weighed(prior, prior.drawn_kernels.take(some, sample.x.new_ones(1)), sample)
    step = math.ceil(len(sample.x) / _FIT_ROWS)
    x, y, errors = sample.x[::step], sample.y[:, ::step], sample.errors[:, ::step]
    sample = Sample(x, y, errors, sample.log_weights * len(x) / len(sample.x))
    starts = prior.draws[:_STARTS].clone()
    starts[:, -x.shape[1] :] = 0
    evidence, _ = log_evidence(prior.kernels(starts), sample, prior.lead_slopes[0][:1])
    start, warp = divmod(int(evidence.argmax()), len(y))
    vector = starts[start]
    for _ in range(2):  # better hyperparameters may favour another warp
        vector = _climb(prior, vector, x, y[warp], errors.expand_as(y)[warp])
        fit, climbed = _weighed(prior, prior.kernels(vector[None]), sample), warp
        if (warp := fit.warp) == climbed:
            break
    return fit


def log_evidence(kernels: Kernels, sample: Sample, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """Up to a constant, and the factor on each kernel that suits best: (kernels, guesses, warps).

    Each of slopes: (guesses, columns) adds a trend in at most one column. That is a change of rank
    one, so all guesses share a Cholesky factor. The factor is integrated out under a prior that is
    worth one value.
    """
    (warps, n), groups = sample.y.shape, len(sample.errors)
    covariance = kernels.covariance(sample.x)
    usual = _scatter(covariance)
    covariance = covariance[:, None].expand(-1, groups, -1, -1).contiguous()
    covariance.diagonal(dim1=2, dim2=3).addcmul_(usual[:, None, None], sample.errors)
    root, failed = torch.linalg.cholesky_ex(covariance)
    trends = sample.x @ slopes.sqrt().T
    columns = torch.cat([sample.y.view(groups, -1, n).mT, trends.expand(groups, -1, -1)], dim=-1)
    white = torch.linalg.solve_triangular(root, columns, upper=False)
    white, along = white.split([warps // groups, len(slopes)], dim=-1)
    stretch = 1 + along.square().sum(-2)[..., None]  # (kernels, groups, guesses, 1)
    misfit = white.square().sum(-2, keepdim=True) - (along.mT @ white).square() / stretch
    scatter = usual[:, None, None, None] + trends.var(0, correction=0)[:, None]
    factors = (misfit + 1 / scatter) / (n + 1)
    volume = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)[..., None, None]
    evidence = -(n + 1) / 2 * factors.log() - volume - (stretch * scatter).log() / 2
    evidence = evidence.masked_fill(failed[..., None, None] > 0, -torch.inf)
    evidence, factors = (part.transpose(1, 2).flatten(2) for part in (evidence, factors))
    return evidence + sample.log_weights, factors


def _scatter(covariance: Tensor) -> Tensor:
    """(batch,): about the variance that each covariance: (batch, n, n) expects among the values."""
    diagonal = covariance.diagonal(dim1=1, dim2=2).mean(1)
    return diagonal - covariance.mean((1, 2)) + 1 / covariance.shape[-1] ** 2


def _weighed(prior: Prior, kernels: Kernels, sample: Sample) -> KernelFit:
    slopes, log_chances = prior.lead_slopes
    evidence, factors = log_evidence(kernels, sample, slopes)
    warp = int((evidence + log_chances[:, None]).logsumexp((0, 1)).argmax())
    # Only the draws are tempered, as they are too few. Every guess at a lead has been weighed.
    each = evidence[..., warp] + log_chances
    drawn_evidence = each.logsumexp(1, keepdim=True)
    tempering = min(_FULL_WEIGHT / len(sample.x), 1) ** 2
    tempered = (each + (tempering - 1) * drawn_evidence).nan_to_num(-torch.inf).T.flatten()
    # Systematic resampling, so that a diffuse posterior is not cut down to its few best draws.
    levels = (torch.arange(_MEMBERS, device=evidence.device).to(evidence) + 0.5) / _MEMBERS
    drawn = torch.searchsorted(tempered.softmax(0).cumsum(0), levels)
    chosen, counts = drawn.unique(return_counts=True)
    guesses, members = chosen // len(kernels), chosen % len(kernels)
    factor = factors[members, guesses, warp]
    kept = kernels.take(members, factor)
    kept = replace(kept, slopes=kept.slopes + slopes[guesses] * factor[:, None])
    return KernelFit(warp, kept, counts.to(evidence) / _MEMBERS)


def _climb(prior: Prior, start: Tensor, x: Tensor, y: Tensor, errors: Tensor) -> Tensor:
    """The most probable hyperparameters near start: (prior.size,). y, errors: (n,)"""

    # Under the wide prior of the draws, the peak would fit noise with a weight for each column.
    units = torch.ones_like(start)
    units[-x.shape[1] :] = _COLUMN_REACH

    def objective(points: Tensor) -> Tensor:
        covariance = prior.kernels(units * points[:, 1:]).covariance(x)
        covariance = covariance * ((points[:, 0] / 2).exp() / _scatter(covariance))[:, None, None]
        return negative_log_evidence(covariance + errors.diag(), y) + points.square().sum(1) / 2

    first = torch.cat([start.new_zeros(1), start / units])  # the overall variance comes first
    reach = torch.full_like(first, _PRIOR_REACH)
    _, (best,) = minimize(by_autograd(objective), first[None], -reach, reach, _ROUNDS, _TOLERANCE)
    return units * best[1:]
