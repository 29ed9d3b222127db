"""The least change to a fit that gives it the ground states of its data (Huang et al. 2017)."""

from dataclasses import replace

import numpy as np
import torch

from matexplore.expansion.hull import is_on_hull, tie_weights
from matexplore.expansion.inversion import Fit
from matexplore.expansion.lattice.parent import Floats

_MARGIN = 0.05  # of the noise: how clearly each structure is to lie on its side of the hull
_SLACK = 1e-4  # likewise; it lets a demand give way that the clusters cannot meet
_ITERATIONS_PER_DEMAND = 50


def with_hull_kept(fit: Fit, X: Floats, y: Floats, shares: Floats) -> Fit:
    """The likeliest ECIs under which each structure is on the hull or off it as computed."""
    demands = _demands(y, shares)
    noise = fit.noise or 1e-12
    margins = (demands @ y).clip(max=_MARGIN * noise)
    shortfalls = (margins - demands @ (X @ fit.eci.numpy())) / noise
    if not (shortfalls > 0).any():
        return fit
    # In the coordinates of the step, the posterior is a unit sphere.
    slopes = demands @ X[:, fit.support] @ fit.root.numpy() / noise
    step = torch.from_numpy(_shortest_step(slopes, shortfalls))
    return replace(fit, eci=fit.eci.index_add(0, fit.support, fit.root @ step))


def _demands(y: Floats, shares: Floats) -> Floats:
    """(demands, structures): sums of predictions that must be positive, as they are of y."""
    is_stable = is_on_hull(shares, y)
    stable = np.flatnonzero(is_stable)
    _, one_per_composition = np.unique(shares[stable].round(12), axis=0, return_index=True)
    stable = stable[one_per_composition]

    # An unstable structure lies above the mixture of ground states that has its composition.
    demands = np.eye(len(y))[~is_stable]
    demands[:, stable] -= tie_weights(shares[stable], y[stable], wanted=shares[~is_stable])

    # A ground state lies below the mixture of the others, if one has its composition.
    for row in stable:
        others = stable[stable != row]
        demand = np.zeros((1, len(y)))
        demand[:, others] = tie_weights(shares[others], y[others], wanted=shares[[row]])
        demand[0, row] = -1
        if np.isfinite(demand).all():
            demands = np.vstack([demands, demand])
    return demands


def _shortest_step(slopes: Floats, shortfalls: Floats) -> Floats:
    """The shortest s with slopes @ s >= shortfalls, each of which may give way at a high cost.

    This is least distance programming, by non-negative least squares (Lawson and Hanson 1974).
    """
    from scipy.optimize import nnls

    system = np.vstack([slopes.T, _SLACK * np.eye(len(shortfalls)), shortfalls])
    target = np.zeros(len(system))
    target[-1] = 1
    multipliers, _ = nnls(system, target, maxiter=_ITERATIONS_PER_DEMAND * len(shortfalls))
    image = system @ multipliers
    return np.asarray(image[: slopes.shape[1]] / (1 - image[-1]))
