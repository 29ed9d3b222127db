"""A sampled state of one phase, and how far two states are from following on each other.

Energies are in kT for one mixing site. The `field` is the slope of the free energy against x, which
is mu / kT if the species can sit on every site. A state's grand energy is E / kT - field @ x.
"""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.free_energies.symmetry import Occupations, Symmetry, is_subgroup


@dataclass(frozen=True, eq=False)
class State:
    """means, errors: (d + 1,) are of x and then of the grand energy.

    covariance: (d + 1, d + 1) is that of their fluctuations, in a cell of so many `sites`. `level`
    is that of the effort spent on it. It `is_critical` if some other order has nearly spread
    through the cell, as near a continuous transition, where a chain settles only slowly.
    """

    occupations: Occupations
    field: Floats
    means: Floats
    errors: Floats
    covariance: Floats
    sites: int
    level: int
    is_critical: bool = False

    @property
    def x(self) -> Floats:
        return self.means[:-1]

    @property
    def grand_energy(self) -> float:
        return float(self.means[-1])

    @property
    def symmetry(self) -> Symmetry:
        return self.occupations.symmetry

    @property
    def response(self) -> Floats:
        """(d + 1, d): the slopes of the means against the field."""
        return self.sites * self.covariance[:, :-1]

    @property
    def blur(self) -> float:
        """How far the composition fluctuates. No cell of this size can resolve less."""
        return float(np.sqrt(self.covariance[:-1, :-1].trace()))

    def pooled(self, other: Self) -> Self:
        """Two runs of the same state as one."""
        difference = (self.means - other.means) / 2
        return replace(
            self,
            is_critical=self.is_critical or other.is_critical,
            means=self.means - difference,
            errors=np.maximum(np.hypot(self.errors, other.errors) / 2, abs(difference)),
            covariance=(self.covariance + other.covariance) / 2 + np.outer(difference, difference),
        )


def coexist(one: State, other: State, least: float) -> bool:
    """Whether they are two settled phases, at a `separation` of at least so much."""
    is_unsettled = (one.is_critical or other.is_critical) and _are_related(one, other)
    return not is_unsettled and separation(one, other) >= least


def lags(state: State, other: State) -> bool:
    """Whether order has nearly spread through its cell, and the other has order throughout.

    Order spreads slowly from many nuclei, so such a chain has not yet settled.
    """
    lattice = state.occupations.lattice
    return state.is_critical and is_subgroup(lattice, low=other.symmetry, high=state.symmetry)


def _are_related(one: State, other: State) -> bool:
    """Whether one could turn into the other little by little."""
    lattice = one.occupations.lattice
    orders = permutations([one.symmetry, other.symmetry])
    return one.symmetry == other.symmetry or any(is_subgroup(lattice, *own) for own in orders)


def distance(one: State, other: State) -> float:
    """In composition."""
    return float(np.linalg.norm(one.x - other.x))


def jumps(one: State, other: State) -> Floats:
    """(d + 1,): by how much the means change more than either state's response explains."""
    step = other.field - one.field
    change = other.means - one.means
    change[-1] += step @ (one.x + other.x) / 2  # both grand energies at the field between
    expected = np.array([one.response @ step, other.response @ step, 0 * change])
    return np.asarray(abs(change - change.clip(expected.min(0), expected.max(0))))


def separation(one: State, other: State) -> float:
    """The largest of the `jumps`, in standard deviations of the two states' own fluctuations.

    At a continuous transition it stays near 1 in any cell, and at a first-order one it grows like
    the root of the cell's size.
    """
    variances = (one.covariance.diagonal() + other.covariance.diagonal()) / 2
    one_atom = 1 / min(one.sites, other.sites)
    return float((jumps(one, other) / np.sqrt(variances + one_atom**2)).max())
