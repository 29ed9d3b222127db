"""The lower convex hull of energies against one composition."""

import numpy as np

from matexplore.expansion.lattice.parent import Floats


def lower_hull(x: Floats, energies: Floats, depth: float = 0.0) -> list[int]:
    """The rows of its corners, rising in x, by Andrew's monotone chain.

    A corner lies more than `depth` below the line between its neighbours. Of rows at one x whose
    energies agree within that, the first is taken.
    """
    corners: list[int] = []
    for row in np.argsort(x, kind="stable").tolist():
        if corners and x[row] == x[corners[-1]]:
            if energies[row] >= energies[corners[-1]] - depth:
                continue
            corners.pop()
        while len(corners) > 1:
            chord = [corners[-2], row]
            if energies[corners[-1]] < np.interp(x[corners[-1]], x[chord], energies[chord]) - depth:
                break
            corners.pop()
        corners.append(row)
    return corners
