"""The least change to a fit that gives it the ground states of its data (Huang et al. 2017)."""

from dataclasses import replace

import numpy as np
import torch

from matexplore.expansion.hull import above_hull, tie_weights
from matexplore.expansion.inversion import Fit
from matexplore.expansion.lattice.parent import Floats

_MARGIN = 0.05  # of the noise: how clearly each structure is to lie on its side of the hull
_SLACK = 1e-4  # likewise; it lets a demand give way that the clusters cannot meet


def with_hull_kept(fit: Fit, X: Floats, y: Floats, shares: Floats) -> Fit:
    """The likeliest ECIs under which each structure is on the hull or off it as computed."""
    from scipy.optimize import nnls

    heights = above_hull(shares, y[:, None])[:, 0]
    (stable,) = (heights == 0).nonzero()
    stable = stable[np.unique(shares[stable].round(12), axis=0, return_index=True)[1]]
    # Each demand is a sum of predictions that must be positive, as it is of the computed values.
    demands = np.eye(len(y))[heights > 0]
    demands[:, stable] -= tie_weights(shares[stable], y[stable], shares[heights > 0])
    for row in stable:
        others = stable[stable != row]
        own = np.zeros((1, len(y)))
        own[:, others] = tie_weights(shares[others], y[others], shares[[row]])
        own[0, row] = -1
        demands = np.vstack([demands, own]) if np.isfinite(own).all() else demands
    unit = fit.noise or 1e-12
    short = ((demands @ y).clip(max=_MARGIN * unit) - demands @ (X @ fit.eci.numpy())) / unit
    if not (short > 0).any():
        return fit
    # Least distance programming, in which the posterior is a unit sphere (Lawson and Hanson 1974).
    slopes = demands @ X[:, fit.support] @ fit.root.numpy() / unit
    system = np.vstack([slopes.T, _SLACK * np.eye(len(short)), short])
    residual = system @ nnls(system, np.eye(len(system))[-1], maxiter=50 * len(short))[0]
    step = torch.from_numpy(residual[: slopes.shape[1]] / (1 - residual[-1]))
    return replace(fit, eci=fit.eci.index_add(0, fit.support, fit.root @ step))
