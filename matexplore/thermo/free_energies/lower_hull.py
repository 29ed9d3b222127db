"""The lower convex hull of energies against compositions, in any number of dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import ConvexHull

from matexplore.expansion.lattice.parent import Floats, Integers

_UPRIGHT = 1e-5  # a facet whose normal points down by less is a side wall


@dataclass(frozen=True, eq=False)
class LowerHull:
    """facets: (facets, d + 1) has the rows of each one's corners.

    A facet's plane is slopes @ x + intercepts. Its slopes: (d,) are the chemical potentials at
    which its corners coexist, and its intercept is then their grand potential.
    """

    facets: Integers
    slopes: Floats
    intercepts: Floats

    @classmethod
    def of(cls, x: Floats, energies: Floats) -> Self:
        """x: (points, d) must span d dimensions."""
        design = np.c_[x, np.ones(len(x))]
        plane = np.linalg.lstsq(design, energies, rcond=None)[0]
        rest = energies - design @ plane
        scale = np.ptp(rest) + 1e-9 * abs(energies).max() or 1.0
        lid = [*x.mean(0), 2]  # gives it a volume, even if the points lie in a plane
        hull = ConvexHull(np.vstack([np.c_[x, rest / scale], lid]), qhull_options="QJ")
        is_lower = (hull.equations[:, -2] < -_UPRIGHT) & (hull.simplices < len(x)).all(1)
        equations = hull.equations[is_lower]
        planes = plane - scale * np.delete(equations, -2, axis=1) / equations[:, -2:-1]
        facets = np.sort(hull.simplices[is_lower], axis=1)
        return cls(facets=facets, slopes=planes[:, :-1], intercepts=planes[:, -1])

    @property
    def corners(self) -> Integers:
        """The rows of the stable points."""
        return np.unique(self.facets)

    def slope_at(self, x: Floats) -> Floats:
        """(d,), for x: (d,)."""
        return np.asarray(self.slopes[(self.slopes @ x + self.intercepts).argmax()])

    def at(self, x: Floats) -> Floats:
        """(points,): the hull's energy, for x: (points, d)."""
        return np.asarray((x @ self.slopes.T + self.intercepts).max(1))
