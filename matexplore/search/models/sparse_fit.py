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
_START = {"weight": 0.1, "slope": 1e-3, "variance": 5.0, "noise": 1e-2}


def optimized_kernel(prior: Prior, sample: Sample) -> Optimized:
    """The most probable kernel. Every step takes the likeliest of the sample's warps."""
    sample = sample.thinned(MOST_TO_FIT)
    measured = sample.measured
    start = _start(prior, sample)
    errors = sample.errors.mean(0)
    owners = prior.owners
    sources, columns = owners.shape
    sizes = [columns, columns, sources, sources, sources, 1]

    def kernel_at(point: Tensor) -> Kernels:
        weights, slopes, weight_level, slope_level, shares, noise = point.exp().split(sizes, dim=1)
        return replace(
            start,
            weights=start.weights * weights * (weight_level @ owners),
            slopes=start.slopes * slopes * (slope_level @ owners),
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
        weights, slopes, shares, noise = log_gradients(kernel, measured, by_covariance)
        gradient = torch.cat([weights, slopes, owners @ weights, owners @ slopes, shares, noise])
        cost = cost_at(point)
        return Slope(misfit + cost.value, gradient + cost.gradient)

    reach = owners.new_full((sum(sizes),), _REACH)
    origin = torch.zeros_like(reach)[None]
    _, best = minimize(objective, origin, -reach, reach, rounds=_ROUNDS, tolerance=_TOLERANCE)
    return Optimized(kernel_at(best), cost=cost_at(best).value[0])


def _start(prior: Prior, sample: Sample) -> Kernels:
    """With the likeliest correlations of any cheaper fidelities, which then stay as they are."""
    one = prior.shares.new_ones(1)
    shares = prior.shares[None]
    kernel = Kernels(
        widths=prior.widths,
        weights=torch.full_like(prior.variances[None], _START["weight"]),
        slopes=_START["slope"] * shares @ prior.owners,
        shares=_START["variance"] * shares,
        constant=_START["variance"] * one,
        noise=_START["noise"] * one,
        correlations=one[None],
    )
    if not sample.measured.cheaper_fidelities:
        return kernel
    kernels = with_every_correlation(kernel, sample.measured.cheaper_fidelities)
    evidence, _ = log_evidence(kernels, sample, slopes=torch.zeros_like(kernel.slopes))
    return kernels.take(evidence.amax((1, 2)).argmax()[None])


def _negative_log_evidence(covariance: Tensor, sample: Sample) -> tuple[Tensor, Tensor]:
    """Under the likeliest warp and up to a constant; and its derivative by covariance: (n, n)."""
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
    for (smooth,), source, share in zip(
        kernel.smooth_parts(x, x), sources, kernel.shares[0], strict=True
    ):
        pull = by_covariance * smooth
        by_shares.append(pull.sum())
        # d smooth / d weight = -smooth^2 (x - x')^2 / share, with the square multiplied out
        pull *= smooth
        along = pull @ source - pull.sum(1, keepdim=True) * source
        by_weights.append(2 * (along * source).sum(0) / share)
    return (
        kernel.weights[0] * torch.cat(by_weights),
        kernel.slopes[0] * (by_covariance @ x * x).sum(0),
        torch.stack(by_shares),
        kernel.noise * by_noise,
    )
