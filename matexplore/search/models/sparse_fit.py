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
from matexplore.search.models.kernels import Kernels, Measurements
from matexplore.search.models.prior import Prior

_STEEPNESS = 1.5
_WIDTH = 1.0
_LEVEL_SD = 3.0  # of the levels, shares and noise about their start, which leaves them nearly free
_REACH = 12.0  # how far any logarithm may move; beyond that, the covariance is ill conditioned
_ROUNDS = 30
_TOLERANCE = 1e-3  # the evidence is flat near its peak, and more steps predict no better


def optimized_kernel(
    prior: Prior,
    start: Kernels,
    measured: Measurements,
    warped: Tensor,
    log_jacobians: Tensor,
    errors: Tensor,
) -> tuple[Kernels, Tensor]:
    """The most probable kernel near the one in `start`, and its cost in log evidence: (1,).

    warped: (warps, n) holds the values under each warp, of which every step takes the likeliest.
    log_jacobians: (warps,); errors: (n,), the variances that are known.
    """
    owners = prior.owners
    sources, columns = owners.shape
    sizes = [columns, columns, sources, sources, sources, 1]
    weight_levels = ((start.weights * prior.variances) @ owners.T).clamp(min=1e-12) @ owners

    def kernel_at(point: Tensor) -> Kernels:
        weights, slopes, weight_level, slope_level, shares, noise = point.exp().split(sizes, dim=1)
        return replace(
            start,
            weights=weight_levels * weights * (weight_level @ owners),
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
        misfit, by_covariance = _negative_log_evidence(covariance, warped, log_jacobians)
        weights, slopes, shares, noise = log_gradients(kernel, measured, by_covariance)
        gradient = torch.cat([weights, slopes, owners @ weights, owners @ slopes, shares, noise])
        cost = cost_at(point)
        return Slope(misfit + cost.value, gradient + cost.gradient)

    reach = owners.new_full((sum(sizes),), _REACH)
    origin = torch.zeros_like(reach)[None]
    _, best = minimize(objective, origin, -reach, reach, rounds=_ROUNDS, tolerance=_TOLERANCE)
    return kernel_at(best), cost_at(best).value


def _negative_log_evidence(
    covariance: Tensor, warped: Tensor, log_jacobians: Tensor
) -> tuple[Tensor, Tensor]:
    """Under the likeliest warp and up to a constant; and its derivative by covariance: (n, n)."""
    root = linalg.cholesky(covariance)
    precision = linalg.inverse(root)
    solved = warped @ precision
    misfit, warp = ((solved * warped).sum(1) / 2 - log_jacobians).min(0, keepdim=True)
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
