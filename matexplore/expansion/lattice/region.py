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
        return cls(*np.zeros((2, 0, len(components(lattice)[0]))))

    @classmethod
    def neutral(cls, lattice: ParentLattice) -> Self:
        """The whole, unless every element has a charge."""
        if lattice.charges is None:
            return cls.whole(lattice)
        fixed = lattice.charges[lattice.active :, 0].sum() / lattice.active
        charges = [(parse_species(name).charge or 0) + fixed for name in components(lattice)[0]]
        return cls(np.array([charges]), np.zeros((0, len(charges))))

    @classmethod
    def limited(cls, lattice: ParentLattice, concentrations: Concentrations | None) -> Self:
        (names, table) = components(lattice)
        rows = []
        for name, (low, high) in checked_limits(lattice, concentrations or {}).items():
            own = np.equal(names, name) / (table == names.index(name)).any(1).mean()
            rows += [low - TYPED - own, own - high - TYPED]
        return cls(np.zeros((0, len(names))), np.reshape(rows, (-1, len(names))))

    @classmethod
    def spanned_by(cls, shares: Floats) -> Self:
        """The convex hull of shares: (structures, species)."""
        from scipy.linalg import null_space
        from scipy.spatial import ConvexHull

        shares = np.unique(shares.round(12), axis=0)
        x, axes = intrinsic(shares)
        if x.shape[1] > 1:
            faces = np.unique(ConvexHull(x, qhull_options="Qt Q12").equations.round(12), axis=0)
        else:
            faces = np.array([[1, -x.max()], [-1, x.min()]]) if x.size else np.zeros((0, 1))
        normals = faces[:, :-1] @ axes
        offsets = faces[:, -1] - normals @ shares.mean(0)
        return cls(
            null_space(np.linalg.qr(shares, mode="r"), _TOLERANCE).T, normals + offsets[:, None]
        )

    def __and__(self, other: Self) -> Self:
        return type(self)(
            np.vstack([self.equal, other.equal]), np.vstack([self.below, other.below])
        )

    def holds(self, shares: Floats) -> NDArray[np.bool_]:
        """(structures,), for shares: (structures, species)."""
        misses = np.c_[abs(shares @ self.equal.T), shares @ self.below.T]
        return np.asarray((misses <= _TOLERANCE).all(1))


def intrinsic(shares: Floats) -> tuple[Floats, Floats]:
    """Coordinates (structures, k) about the mean, and the axes (k, species) of their variation."""
    centered = shares - shares.mean(0)
    _, singular, axes = np.linalg.svd(centered, full_matrices=False)
    return centered @ axes[singular > _TOLERANCE].T, axes[singular > _TOLERANCE]


def checked_limits(lattice: ParentLattice, concentrations: Concentrations) -> Concentrations:
    """By the lattice's own names. Li means Li+, if that is the only lithium."""
    names = components(lattice)[0]
    limits = {}
    for typed, (low, high) in concentrations.items():
        name = species_name(typed)
        alike = [name] if name in names else [n for n in names if parse_species(n).element == name]
        if len(alike) != 1:
            raise InputError(
                f"{name} is not among the species that mix, which are {', '.join(names)}"
            )
        if not 0 <= low <= high <= 1:
            raise InputError(f"the concentration of {name} needs limits from 0 to 1, lower first")
        limits[alike[0]] = low, high
    return limits
