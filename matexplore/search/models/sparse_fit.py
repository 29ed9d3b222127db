"""One kernel, optimised under a prior that lets a few inputs stand out from the rest.

Draws from a prior never single out two columns among forty, but the gradient of the evidence does.
Within a source, the log of each column's weight is a common level plus a deviation e, and so is the
log of its slope. Each deviation costs

    STEEPNESS * log(1 + (e / WIDTH)^2)

in log evidence, as under a Student's t prior. Columns that look alike thus stay together, and sink
together if they are useless, while one that clearly matters pays little more for going far.
"""

from dataclasses import replace

import torch
from torch import Tensor

from matexplore import linalg
from matexplore.optimize import Slope, minimize
from matexplore.search.models.fit import MOST_TO_FIT, Optimized, Sample, log_evidence
from matexplore.search.models.kernels import Kernels, Measurements
from matexplore.search.models.prior import Prior, with_every_correlation

_STEEPNESS = 1.5  # that of Student's t with two degrees of freedom
_WIDTH = 3.0  # with a narrower one, no column gets away from the others
_LEVEL_SD = 3.0  # of the levels, shares and noise about their start, which leaves them nearly free
_REACH = 12.0  # how far any logarithm may move; beyond that, the covariance is ill conditioned
_ROUNDS = 50
_TOLERANCE = 1e-3  # the evidence is flat near its peak, and more steps predict no better

# The start is smooth, with hardly any trend or noise. It has to explain the values somehow, so
# its gradient points at the columns that matter. A noisy start would stay noisy.
_START_WEIGHT = 0.1
_START_SLOPE = 1e-3
_START_VARIANCE = 5.0
_START_NOISE = 1e-2


def optimized_kernel(prior: Prior, sample: Sample) -> Optimized:
    """The most probable kernel. Every step takes the likeliest of the sample's warps."""
    sample = sample.thinned(MOST_TO_FIT)
    measured = sample.measured
    start = _start(prior, sample)
    errors = sample.errors.mean(0)
    membership = prior.membership
    sources, columns = membership.shape
    # A point holds the logs of factors on the start, in the order in which `kernel_at` names them.
    sizes = [columns, columns, sources, sources, sources, 1]

    def kernel_at(point: Tensor) -> Kernels:
        weights, slopes, weight_level, slope_level, shares, noise = point.exp().split(sizes, dim=1)
        return replace(
            start,
            weights=start.weights * weights * (weight_level @ membership),
            slopes=start.slopes * slopes * (slope_level @ membership),
            shares=start.shares * shares,
            noise=start.noise * noise[:, 0],
        )

    def cost_at(point: Tensor) -> Slope:
        deviations, levels = point.split([2 * columns, 3 * sources + 1], dim=1)
        spread = _WIDTH**2 + deviations.square()
        cost = _STEEPNESS * (spread / _WIDTH**2).log().sum(1)
        cost += levels.square().sum(1) / (2 * _LEVEL_SD**2)
        gradient = torch.cat([2 * _STEEPNESS * deviations / spread, levels / _LEVEL_SD**2], dim=1)
        return Slope(cost, gradient)

    def objective(point: Tensor) -> Slope:
        kernel = kernel_at(point)
        covariance = kernel.covariance(measured)[0]
        covariance.diagonal().add_(errors)
        misfit, by_covariance = _negative_log_evidence(covariance, sample)
        by_weights, by_slopes, by_shares, by_noise = log_gradients(kernel, measured, by_covariance)
        by_weight_level = membership @ by_weights
        by_slope_level = membership @ by_slopes
        gradient = torch.cat(
            [by_weights, by_slopes, by_weight_level, by_slope_level, by_shares, by_noise]
        )
        cost = cost_at(point)
        return Slope(misfit + cost.value, gradient + cost.gradient)

    reach = membership.new_full((sum(sizes),), _REACH)
    origin = torch.zeros_like(reach)[None]
    _, best = minimize(objective, origin, -reach, reach, rounds=_ROUNDS, tolerance=_TOLERANCE)
    return Optimized(kernel_at(best), cost=cost_at(best).value[0])


def _start(prior: Prior, sample: Sample) -> Kernels:
    """The kernel from which the optimiser starts.

    It has the likeliest correlations of any cheaper fidelities, which then stay as they are.
    """
    one = prior.shares.new_ones(1)
    shares = prior.shares[None]
    kernel = Kernels(
        widths=prior.widths,
        weights=torch.full_like(prior.variances[None], _START_WEIGHT),
        slopes=_START_SLOPE * shares @ prior.membership,
        shares=_START_VARIANCE * shares,
        constant=_START_VARIANCE * one,
        noise=_START_NOISE * one,
        correlations=one[None],
    )
    if not sample.measured.cheaper_fidelities:
        return kernel
    kernels = with_every_correlation(kernel, sample.measured.cheaper_fidelities)
    evidence, _ = log_evidence(kernels, sample, slopes=torch.zeros_like(kernel.slopes))
    return kernels.take(evidence.amax((1, 2)).argmax()[None])


def _negative_log_evidence(covariance: Tensor, sample: Sample) -> tuple[Tensor, Tensor]:
    """Minus the log evidence under the likeliest warp, and its derivative by covariance: (n, n).

    The former is up to a constant.
    """
    root = linalg.cholesky(covariance)
    precision = linalg.inverse(root)
    solved = sample.warped @ precision
    misfits = (solved * sample.warped).sum(1) / 2 - sample.log_jacobians
    misfit, warp = misfits.min(0, keepdim=True)
    derivative = precision.addmm_(solved[warp].T, solved[warp], beta=0.5, alpha=-0.5)
    return misfit + root.diagonal().log().sum(), derivative


def log_gradients(
    kernel: Kernels, measured: Measurements, by_covariance: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A function's derivatives by the logs of one kernel's weights, slopes, shares and noise.

    by_covariance: (n, n) is its derivative by the covariance. Autograd takes thrice as long.
    """
    x = measured.x
    by_noise = by_covariance.trace()
    if measured.fidelities is not None:
        by_covariance = by_covariance * kernel.coupling(measured)[0]
        by_noise = (by_covariance * (measured.rows[:, None] == measured.rows)).sum()
    by_weights = []
    by_shares = []
    sources = x.split(kernel.widths, dim=1)
    smooth_parts = (part[0] for part in kernel.smooth_parts(x, x))
    for smooth, source, share in zip(smooth_parts, sources, kernel.shares[0], strict=True):
        weighted = by_covariance * smooth
        by_shares.append(weighted.sum())
        # d smooth / d weight = -smooth^2 (x - x')^2 / share, with the square multiplied out
        weighted *= smooth
        weighted_differences = weighted @ source - weighted.sum(1, keepdim=True) * source
        by_weights.append(2 * (weighted_differences * source).sum(0) / share)
    return (
        kernel.weights[0] * torch.cat(by_weights),
        kernel.slopes[0] * (by_covariance @ x * x).sum(0),
        torch.stack(by_shares),
        kernel.noise * by_noise,
    )
