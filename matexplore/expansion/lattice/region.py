"""Sets of compositions: the neutral ones, those that a model was fitted to, and a user's limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.species import parse_species, species_name
from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, ParentLattice

Concentrations = Mapping[str, tuple[float, float]]

TYPED = 1e-3  # a third may be typed as 0.333 or 0.3334
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Region:
    """The compositions x with equal @ x = 0 and below @ x <= 0. Both are (any, species).

    x holds each mixing species' share of the mixing sites, or else their counts in a cell.
    """

    equal: Floats
    below: Floats

    @classmethod
    def whole(cls, lattice: ParentLattice) -> Self:
        """Every composition."""
        no_rows = np.zeros((0, len(components(lattice)[0])))
        return cls(equal=no_rows, below=no_rows)

    @classmethod
    def neutral(cls, lattice: ParentLattice) -> Self:
        """The neutral compositions; every composition unless each element has a charge."""
        if lattice.charges is None:
            return cls.whole(lattice)
        host_charge = lattice.charges[lattice.active :, 0].sum() / lattice.active
        charges = [
            (parse_species(name).charge or 0) + host_charge for name in components(lattice)[0]
        ]
        return cls(equal=np.array([charges]), below=np.zeros((0, len(charges))))

    @classmethod
    def limited(cls, lattice: ParentLattice, concentrations: Concentrations | None) -> Self:
        """The compositions within a user's limits, each a share of the sites open to a species."""
        names, component_of = components(lattice)
        rows = []
        for name, (low, high) in checked_limits(lattice, concentrations or {}).items():
            share_of_sites = (component_of == names.index(name)).any(1).mean()
            # This row times x is the concentration. As x sums to 1, a constant adds to all entries.
            concentration = np.equal(names, name) / share_of_sites
            rows += [low - TYPED - concentration, concentration - high - TYPED]
        return cls(equal=np.zeros((0, len(names))), below=np.reshape(rows, (-1, len(names))))

    @classmethod
    def spanned_by(cls, shares: Floats) -> Self:
        """The convex hull of shares: (structures, species)."""
        from scipy.linalg import null_space
        from scipy.spatial import ConvexHull

        shares = np.unique(shares.round(12), axis=0)
        x, axes = intrinsic(shares)
        if x.shape[1] > 1:
            faces = np.unique(ConvexHull(x, qhull_options="Qt Q12").equations.round(12), axis=0)
        elif x.shape[1] == 1:
            faces = np.array([[1, -x.max()], [-1, x.min()]])
        else:
            faces = np.zeros((0, 1))
        # A face is its normal and then its offset, in the coordinates x.
        normals = faces[:, :-1] @ axes
        offsets = faces[:, -1] - normals @ shares.mean(0)
        constant_directions = null_space(np.linalg.qr(shares, mode="r"), _TOLERANCE).T
        return cls(equal=constant_directions, below=normals + offsets[:, None])

    def __and__(self, other: Self) -> Self:
        return type(self)(
            equal=np.vstack([self.equal, other.equal]), below=np.vstack([self.below, other.below])
        )

    def holds(self, shares: Floats) -> NDArray[np.bool_]:
        """(structures,): whether each of shares: (structures, species) lies in the region."""
        violations = np.c_[abs(shares @ self.equal.T), shares @ self.below.T]
        return np.asarray((violations <= _TOLERANCE).all(1))


def intrinsic(shares: Floats) -> tuple[Floats, Floats]:
    """Coordinates (structures, k) about the mean, and the axes (k, species) of their variation."""
    centered = shares - shares.mean(0)
    _, singular, axes = np.linalg.svd(centered, full_matrices=False)
    return centered @ axes[singular > _TOLERANCE].T, axes[singular > _TOLERANCE]


def checked_limits(lattice: ParentLattice, concentrations: Concentrations) -> Concentrations:
    """Check a user's limits, and key them by the lattice's own names.

    Li means Li+, if that is the only lithium.
    """
    names = components(lattice)[0]
    limits = {}
    for typed, (low, high) in concentrations.items():
        name = species_name(typed)
        if name in names:
            matches = [name]
        else:
            matches = [other for other in names if parse_species(other).element == name]
        if len(matches) != 1:
            raise InputError(
                f"{name} is not among the species that mix, which are {', '.join(names)}"
            )
        if not 0 <= low <= high <= 1:
            raise InputError(f"the concentration of {name} needs limits from 0 to 1, lower first")
        limits[matches[0]] = low, high
    return limits
