"""Which candidates, once computed, would teach an expansion the most."""

import numpy as np
import torch
from torch import Tensor

from matexplore import draws
from matexplore.expansion.hull import above_hull
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.problem import row_groups
from matexplore.expansion.lattice import Floats

_DRAWS = 200
_NOISE_SHARE = 0.5  # of the mean variance


def fresh_rows(known: Tensor, X: Tensor) -> list[int]:
    """The rows of X: (candidates, clusters) that repeat neither one of `known` nor each other."""
    _, first = np.unique(row_groups(torch.cat([known, X])), return_index=True)
    return sorted((first[first >= len(known)] - len(known)).tolist())


def for_error(fit: Fit, X: Tensor, count: int) -> tuple[list[int], list[float]]:
    """Rows of X: (candidates, clusters) that in turn most lower the mean variance over all.

    Also returns the share of that variance that each removes. A pick's value is not needed for
    the next, since a Gaussian posterior's covariance does not depend on values.
    """
    Z = X[:, fit.support.to(X.device)] @ fit.root.to(X.device)
    start, rows, gains = float(Z.square().sum()) + 1e-300, list[int](), []
    # A fit to few structures can pass through all of them, and then understates the noise.
    noise = max(fit.noise**2, _NOISE_SHARE * start / len(Z))
    moment = Z.T @ Z
    for _ in range(min(count, len(Z))):
        spread = Z.square().sum(1) + noise
        gain = ((Z @ moment) * Z).sum(1) / spread
        gain[rows] = -1
        rows.append(int(gain.argmax()))
        gains.append(float(gain[rows[-1]]) / start)
        # The root of the update I - z z^T / spread is I - u z^T.
        z, total = Z[rows[-1]], spread[rows[-1]]
        u = z / (total + (total * noise).sqrt())
        Z, moment = Z - torch.outer(Z @ u, z), moment - torch.outer(moment @ u, z)
        moment -= torch.outer(z, u @ moment)
    return rows, gains


def for_hull(
    fit: Fit,
    X: Tensor,
    compositions: Floats,
    known: tuple[Floats, Floats],
    count: int,
    generator: torch.Generator,
) -> tuple[list[int], list[float]]:
    """Rows of X: (candidates, clusters) likeliest to lie on the true hull, and those chances.

    compositions: (candidates, components); `known` holds the compositions and values computed.
    A candidate's value is drawn from the ECIs' posterior plus the noise. Rivals for one
    composition wait until each likely composition has a pick.
    """
    exact = X @ fit.draws(_DRAWS, generator).to(X.device)
    values = (exact + fit.noise * draws.normal(exact.shape, exact, generator)).cpu().numpy()
    fixed = known[1][:, None].repeat(_DRAWS, axis=1)
    heights = above_hull(np.vstack([compositions, known[0]]), np.vstack([values, fixed]))[: len(X)]
    chance = (heights == 0).mean(1)
    # Where no draw reaches the hull, the nearest misses go first.
    score = chance + 0.1 / _DRAWS / (1 + heights.mean(1) / (heights.std(1) + 1e-300))
    rows: list[int] = []
    for _ in range(min(count, len(X))):
        rows.append(int(score.argmax()))
        score[(compositions == compositions[rows[-1]]).all(1)] /= 2
        score[rows] = -1
    return rows, chance[rows].tolist()
