"""The lower convex hull of values over compositions, in any number of dimensions."""

import numpy as np
from scipy.spatial import ConvexHull

from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import intrinsic

_LID_HEIGHT = 4  # above values that are scaled to at most 1
_TOLERANCE = 1e-9


def hull_levels(compositions: Floats, values: Floats) -> Floats:
    """(points, sets): the hull of each set of values, at each composition.

    compositions: (points, components), all different; values: (points, sets). The points may
    lie on a line or be one, and the values may lie in a plane.
    """
    x = intrinsic(compositions)[0]
    if len(x) <= x.shape[1] + 1:
        return values.copy()
    levels = np.empty_like(values)
    trends = _best_plane(x, values)
    for column, detrended in enumerate((values - trends).T):
        scale = abs(detrended).max() or 1.0
        equations, _ = _lower_facets(x, detrended / scale)
        x_normals, value_normals, offsets = equations[:, :-2], equations[:, -2], equations[:, -1]
        planes = -(x @ x_normals.T + offsets) / value_normals
        levels[:, column] = trends[:, column] + scale * planes.max(1)
    return np.minimum(levels, values)


def _best_plane(x: Floats, values: Floats) -> Floats:
    """The least-squares plane through the values, at each point.

    Taking it out changes no hull, and keeps Qhull's precision for what is left.
    """
    design = np.c_[np.ones(len(x)), x]
    return np.asarray(design @ np.linalg.lstsq(design, values, rcond=None)[0])


def _lower_facets(x: Floats, values: Floats) -> tuple[Floats, Integers]:
    """Qhull's equations and corners of the facets that face down. x is centred; |values| <= 1."""
    lid = np.append(
        np.zeros(x.shape[1]), _LID_HEIGHT
    )  # above the middle; it gives a plane a volume
    hull = ConvexHull(np.vstack([np.c_[x, values], lid]), qhull_options="Qt Q12")
    faces_down = hull.equations[:, -2] < -_TOLERANCE
    return hull.equations[faces_down], hull.simplices[faces_down]


def tie_weights(compositions: Floats, values: Floats, wanted: Floats) -> Floats:
    """(wanted, points): the shares of the points in the lowest mixture that has each composition
    wanted; NaN where none has it. The points are all different, and on their hull.
    """
    mixtures = np.full((len(wanted), len(values)), np.nan)
    if not len(values):
        return mixtures
    x = intrinsic(compositions)[0]
    facets = np.arange(len(values))[None]
    if len(x) > x.shape[1] + 1:
        detrended = values - _best_plane(x, values)
        scale = abs(detrended).max() or 1.0
        _, facets = _lower_facets(x, detrended / scale)
    for corners in facets:
        weights = wanted @ np.linalg.pinv(compositions[corners])
        is_in_span = (abs(weights @ compositions[corners] - wanted) < _TOLERANCE).all(1)
        inside = is_in_span & (weights > -_TOLERANCE).all(1)
        mixtures[inside] = 0
        mixtures[np.ix_(inside, corners)] = weights[inside]
    return mixtures


def above_hull(compositions: Floats, values: Floats) -> Floats:
    """(structures, sets): each value's height above the lower convex hull; 0 for a ground state.

    compositions: (structures, components), which may repeat
    values: (structures, sets); each set, such as one draw of the ECIs, has a hull of its own
    """
    distinct, group = np.unique(compositions.round(12), axis=0, return_inverse=True)
    levels = hull_levels(distinct, lowest_by_group(values, group.ravel()))
    heights = values - levels[group.ravel()]
    return np.where(heights > tolerance(values), heights, 0)


def is_on_hull(compositions: Floats, values: Floats) -> np.ndarray:
    """(structures,): whether each of one set of values: (structures,) is a ground state."""
    return np.asarray(above_hull(compositions, values[:, None])[:, 0] == 0)


def lowest_by_group(values: Floats, groups: Integers) -> Floats:
    """(groups, sets): the lowest of values: (structures, sets) in each of groups: (structures,)."""
    lowest = np.full((groups.max() + 1, values.shape[1]), np.inf)
    np.minimum.at(lowest, groups, values)
    return lowest


def tolerance(values: Floats) -> float:
    """The difference below which two of these values count as equal."""
    return 1e-9 * float(np.ptp(values)) + 1e-13 * float(abs(values).max())
