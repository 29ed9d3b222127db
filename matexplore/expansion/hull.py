"""The lower convex hull of values over compositions, in any number of dimensions."""

import numpy as np
from scipy.spatial import ConvexHull

from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import intrinsic


def hull_levels(compositions: Floats, values: Floats) -> Floats:
    """(points, sets): the hull of each set of values, at each composition.

    compositions: (points, components), all different; values: (points, sets). The points may
    lie on a line or be one, and the values may lie in a plane.
    """
    x = intrinsic(compositions)[0]
    if len(x) <= x.shape[1] + 1:
        return values.copy()
    levels = np.empty_like(values)
    lifted = np.c_[np.ones(len(x)), x]
    # Taking out a plane changes no hull, and keeps Qhull's precision for what is left.
    trends = lifted @ np.linalg.lstsq(lifted, values, rcond=None)[0]
    for column, rest in enumerate((values - trends).T):
        scale = abs(rest).max() or 1.0
        # A lid above the middle gives flat sets a volume.
        points = np.vstack([np.c_[x, rest / scale], [*np.zeros(x.shape[1]), 4]])
        facets = ConvexHull(points, qhull_options="Qt Q12").equations
        lower = facets[facets[:, -2] < -1e-9]
        planes = -(x @ lower[:, :-2].T + lower[:, -1]) / lower[:, -2]
        levels[:, column] = trends[:, column] + scale * planes.max(1)
    return np.minimum(levels, values)


def tie_weights(compositions: Floats, values: Floats, wanted: Floats) -> Floats:
    """(wanted, points): the shares of the points in the lowest mixture that has each composition
    wanted; NaN where none has it. The points are all different, and on their hull.
    """
    found = np.full((len(wanted), len(values)), np.nan)
    if not len(values):
        return found
    x = intrinsic(compositions)[0]
    facets = np.arange(len(values))[None]
    if len(x) > x.shape[1] + 1:
        rest = values - (lifted := np.c_[np.ones(len(x)), x]) @ np.linalg.lstsq(lifted, values)[0]
        points = np.vstack([np.c_[x, rest / (abs(rest).max() or 1.0)], [*np.zeros(x.shape[1]), 4]])
        whole = ConvexHull(points, qhull_options="Qt Q12")
        facets = whole.simplices[whole.equations[:, -2] < -1e-9]
    for corners in facets:
        weights = wanted @ np.linalg.pinv(compositions[corners])
        inside = (weights > -1e-9).all(1) & (
            abs(weights @ compositions[corners] - wanted) < 1e-9
        ).all(1)
        found[inside] = 0
        found[np.ix_(inside, corners)] = weights[inside]
    return found


def above_hull(compositions: Floats, values: Floats) -> Floats:
    """(structures, sets): each value's height above the lower convex hull; 0 for a ground state.

    compositions: (structures, components), which may repeat
    values: (structures, sets); each set, such as one draw of the ECIs, has a hull of its own
    """
    distinct, group = np.unique(compositions.round(12), axis=0, return_inverse=True)
    levels = hull_levels(distinct, lowest_by_group(values, group.ravel()))
    heights = values - levels[group.ravel()]
    return np.where(heights > tolerance(values), heights, 0)


def lowest_by_group(values: Floats, groups: Integers) -> Floats:
    """(groups, sets), from values: (structures, sets) and each one's group: (structures,)."""
    lowest = np.full((groups.max() + 1, values.shape[1]), np.inf)
    np.minimum.at(lowest, groups, values)
    return lowest


def tolerance(values: Floats) -> float:
    """Values that differ by less are equal."""
    return 1e-9 * float(np.ptp(values)) + 1e-13 * float(abs(values).max())
