"""Choosing the default GP's warp and kernels by the evidence.

A few dozen values cannot settle the hyperparameters. Draws from their prior are therefore weighed
in one batched Cholesky factorisation, and several are kept. An optimised kernel takes their place
only if it is far better, since its evidence flatters it. In a search space, being better
is enough.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from matexplore.search.models.kernels import Kernels, Measurements
from matexplore.search.models.prior import DRAWS, Prior, with_every_correlation

MOST_TO_FIT = 500  # values; hyperparameters settle long before this, and each step costs n^3

_MEMBERS = 6  # more search no better
_MOST_TO_AVERAGE = 150  # values; so many do settle the hyperparameters, and the best GP is kept
_DRAW_BUDGET = 4800  # draws times values, so that a fit takes about a hundredth of a second
_FEWER_WITH_FIDELITIES = 3  # since each draw is then tried with a dozen correlations
_FULL_WEIGHT = 40  # values; the evidence of more is tempered, so that several draws stay in play
# For each value: what halving the variance of every prediction would gain in log evidence.
_MARGIN_TO_WIN = math.log(2) / 2


class Sample(NamedTuple):
    """The values under each warp, standardised, and the variances of their known errors.

    warped: (warps, n); errors: (warps, n), or (1, n) if they all share them;
    log_jacobians: (warps,)
    """

    measured: Measurements
    warped: Tensor
    errors: Tensor
    log_jacobians: Tensor

    def thinned(self, most: int) -> "Sample":
        """This sample with at most that many of its values, evenly spaced."""
        count = self.warped.shape[1]
        kept = slice(None, None, math.ceil(count / most))
        warped = self.warped[:, kept]
        return Sample(
            measured=self.measured.take(kept),
            warped=warped,
            errors=self.errors[:, kept],
            log_jacobians=self.log_jacobians * warped.shape[1] / count,
        )


class KernelFit(NamedTuple):
    """The chosen warp's index, and a few kernels with their probabilities: (len(kernels),)."""

    warp: int
    kernels: Kernels
    probabilities: Tensor


class Optimized(NamedTuple):
    """One kernel, and minus the log of its prior probability."""

    kernel: Kernels
    cost: Tensor


def fit_kernels(prior: Prior, sample: Sample, optimized: Optimized | None = None) -> KernelFit:
    """Choose a warp, and a few of the prior's draws or else the `optimized` kernel."""
    is_averaged = len(sample.measured.x) <= _MOST_TO_AVERAGE
    sample = sample.thinned(MOST_TO_FIT)
    count = len(sample.measured.x)
    cheaper = sample.measured.cheaper_fidelities
    draws = _DRAW_BUDGET // count
    if cheaper:
        draws = min(draws, DRAWS) // _FEWER_WITH_FIDELITIES
    kernels = with_every_correlation(prior.draws.take(slice(draws)), cheaper)
    slopes, log_priors = prior.lead_slopes
    evidence, factors = log_evidence(kernels, sample, slopes)
    evidence += log_priors[:, None]

    if optimized is not None:
        optimized_kernels = with_every_correlation(optimized.kernel, cheaper)
        no_lead = slopes[:1]
        optimized_evidence, optimized_factors = log_evidence(optimized_kernels, sample, no_lead)
        advantage = optimized_evidence.max() - optimized.cost - evidence.max()
        needed = count * _MARGIN_TO_WIN if is_averaged and not prior.is_open else 0
        if advantage > needed:
            kernels = optimized_kernels
            evidence = optimized_evidence
            factors = optimized_factors

    warp = int(evidence.logsumexp((0, 1)).argmax())
    drawn, guesses, probabilities = _members(evidence[..., warp], count, is_averaged)
    kept = kernels.take(drawn)
    kept = replace(kept, slopes=kept.slopes + slopes[guesses])
    return KernelFit(warp, kept.scaled(factors[drawn, guesses, warp]), probabilities)


def _members(evidence: Tensor, count: int, is_averaged: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The GPs to keep, by their log evidence: (kernels, guesses) from `count` values.

    Returns the index of each one's kernel, that of its guess, and its probability.
    """
    if is_averaged:
        # Only the draws are too few for their evidence. Every guess at a lead has been weighed.
        power = min(_FULL_WEIGHT / count, 1) ** 2
        tempered = evidence + (power - 1) * evidence.logsumexp(1, keepdim=True)
        chosen, probabilities = _resampled(tempered.nan_to_num(-torch.inf).T.flatten(), _MEMBERS)
    else:
        chosen = evidence.T.argmax()[None]
        probabilities = evidence.new_ones(1)
    kernel_count = len(evidence)
    return chosen % kernel_count, chosen // kernel_count, probabilities


def log_evidence(kernels: Kernels, sample: Sample, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The log evidence, up to a constant, and the factor on each kernel that suits best.

    Both are (kernels, guesses, warps). Each of slopes: (guesses, columns) adds a trend t in at most
    one column. That is a change of rank one, so all guesses share the Cholesky factor of K:

        det(K + t t^T) = det(K) stretch,  with stretch = 1 + t^T K^-1 t
        misfit = y^T (K + t t^T)^-1 y = y^T K^-1 y - (t^T K^-1 y)^2 / stretch

    The factor on the kernel is integrated out under a prior that is worth one value, which makes
    the evidence that of a Student's t process.
    """
    warps, n = sample.warped.shape
    groups = len(sample.errors)  # of warps that share a covariance
    covariance = kernels.covariance(sample.measured)
    kernel_variance = expected_variance(covariance)
    covariance = covariance[:, None].expand(-1, groups, -1, -1).contiguous()
    covariance.diagonal(dim1=2, dim2=3).addcmul_(kernel_variance[:, None, None], sample.errors)
    root, failed = torch.linalg.cholesky_ex(covariance)

    trends = sample.measured.x @ slopes.sqrt().T
    values = sample.warped.reshape(groups, -1, n).mT
    columns = torch.cat([values, trends.expand(groups, -1, -1)], dim=-1)
    whitened = torch.linalg.solve_triangular(root, columns, upper=False)
    white_values, white_trends = whitened.split([warps // groups, len(slopes)], dim=-1)
    stretch = 1 + white_trends.square().sum(-2)[..., None]  # (kernels, groups, guesses, 1)
    overlaps = white_trends.mT @ white_values
    misfit = white_values.square().sum(-2, keepdim=True) - overlaps.square() / stretch

    variance = kernel_variance[:, None, None, None] + trends.var(0, correction=0)[:, None]
    factors = (misfit + 1 / variance) / (n + 1)
    half_log_det = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)[..., None, None]
    evidence = -(n + 1) / 2 * factors.log() - half_log_det - (stretch * variance).log() / 2
    evidence = evidence.masked_fill(failed[..., None, None] > 0, -torch.inf)
    evidence = evidence.transpose(1, 2).flatten(2) + sample.log_jacobians
    return evidence, factors.transpose(1, 2).flatten(2)


def expected_variance(covariance: Tensor) -> Tensor:
    """(batch,): about the variance that each covariance: (batch, n, n) expects among the values."""
    diagonal = covariance.diagonal(dim1=1, dim2=2).mean(1)
    return diagonal - covariance.mean((1, 2)) + 1 / covariance.shape[-1] ** 2


def _resampled(log_weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` indices and their probabilities, by systematic resampling.

    The heaviest few would not do, since they make a diffuse posterior look narrow.
    """
    levels = (torch.arange(count, device=log_weights.device).to(log_weights) + 0.5) / count
    drawn = torch.searchsorted(log_weights.softmax(0).cumsum(0), levels)
    chosen, counts = drawn.unique(return_counts=True)
    return chosen, counts.to(log_weights) / count
