"""The lower convex hull of energies against compositions, in any number of dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import ConvexHull

from matexplore.expansion.lattice.parent import Floats, Integers

_UPRIGHT = 1e-5  # a facet whose normal points down by less is a side wall


def plane_and_residuals(x: Floats, energies: Floats) -> tuple[Floats, Floats]:
    """The plane of least squares, as its slopes and then its intercept, and what it leaves."""
    design = np.c_[x, np.ones(len(x))]
    plane = np.asarray(np.linalg.lstsq(design, energies, rcond=None)[0], float)
    return plane, energies - design @ plane


@dataclass(frozen=True, eq=False)
class LowerHull:
    """The facets: (facets, d + 1) of the hull, each as the rows of its corners.

    A facet's plane is slopes @ x + intercepts. Its slopes: (d,) are the chemical potentials at
    which its corners coexist, and its intercept is then their grand potential.
    """

    facets: Integers
    slopes: Floats
    intercepts: Floats

    @classmethod
    def of(cls, x: Floats, energies: Floats) -> Self:
        """The hull of energies: (points,) at x: (points, d), which must span d dimensions."""
        plane, residuals = plane_and_residuals(x, energies)
        scale = np.ptp(residuals) + 1e-9 * abs(energies).max()
        if scale == 0:
            scale = 1.0
        lid = [*x.mean(0), 2]  # gives it a volume, even if the points lie in a plane
        hull = ConvexHull(np.vstack([np.c_[x, residuals / scale], lid]), qhull_options="QJ")
        # A facet's equation has the coefficients of x, that of the energy, and a constant.
        of_energy = hull.equations[:, -2]
        of_rest = np.delete(hull.equations, -2, axis=1)
        avoids_lid = (hull.simplices < len(x)).all(1)
        is_lower = (of_energy < -_UPRIGHT) & avoids_lid
        planes = plane - scale * of_rest[is_lower] / of_energy[is_lower, None]
        facets = np.sort(hull.simplices[is_lower], axis=1)
        return cls(facets=facets, slopes=planes[:, :-1], intercepts=planes[:, -1])

    @property
    def corners(self) -> Integers:
        """The rows of the stable points."""
        return np.unique(self.facets)

    def slope_at(self, x: Floats) -> Floats:
        """(d,): the slopes of the facet that lies at x: (d,)."""
        return np.asarray(self.slopes[(self.slopes @ x + self.intercepts).argmax()])

    def at(self, x: Floats) -> Floats:
        """(points,): the hull's energy, for x: (points, d)."""
        return np.asarray((x @ self.slopes.T + self.intercepts).max(1))
