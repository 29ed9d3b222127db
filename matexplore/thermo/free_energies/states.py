"""A sampled state of one phase, and how far two states are from following on each other.

Energies are in kT for one mixing site. The `field` is the slope of the free energy against x, which
is mu / kT if the species can sit on every site. A state's grand energy is E / kT - field @ x.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.free_energies.symmetry import Occupations, Symmetry, is_subgroup


@dataclass(frozen=True, eq=False)
class State:
    """The averages of one run in one phase.

    A state `is_critical` if some other order has nearly spread through the cell, as near a
    continuous transition, where a chain settles only slowly.
    """

    occupations: Occupations
    field: Floats  # (d,)
    means: Floats  # (d + 1,): of x, and then of the grand energy
    errors: Floats  # (d + 1,): of those means
    covariance: Floats  # (d + 1, d + 1): of their fluctuations
    sites: int  # of the cell
    level: int  # the number of the `Effort` that was spent on it
    is_critical: bool = False

    @property
    def x(self) -> Floats:
        return self.means[:-1]

    @property
    def grand_energy(self) -> float:
        return float(self.means[-1])

    @property
    def x_errors(self) -> Floats:
        return self.errors[:-1]

    @property
    def grand_energy_error(self) -> float:
        return float(self.errors[-1])

    @property
    def symmetry(self) -> Symmetry:
        return self.occupations.symmetry

    @property
    def response(self) -> Floats:
        """(d + 1, d): the slopes of the means against the field."""
        return self.sites * self.covariance[:, :-1]

    @property
    def susceptibility(self) -> Floats:
        """(d, d): the slopes of x against the field."""
        return self.response[:-1]

    @property
    def fluctuation(self) -> float:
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
    """Whether they are two settled phases, whose `separation` is at least `least`."""
    is_unsettled = (one.is_critical or other.is_critical) and _are_related(one, other)
    return not is_unsettled and separation(one, other) >= least


def is_still_ordering(state: State, other: State) -> bool:
    """Whether order has nearly spread through the cell of `state`, and `other` has it throughout.

    Order spreads slowly from many nuclei, so such a chain has not yet settled.
    """
    lattice = state.occupations.lattice
    return state.is_critical and is_subgroup(lattice, low=other.symmetry, high=state.symmetry)


def _are_related(one: State, other: State) -> bool:
    """Whether one could turn into the other little by little."""
    lattice = one.occupations.lattice
    return (
        one.symmetry == other.symmetry
        or is_subgroup(lattice, low=one.symmetry, high=other.symmetry)
        or is_subgroup(lattice, low=other.symmetry, high=one.symmetry)
    )


def distance(one: State, other: State) -> float:
    """How far apart two states are in composition."""
    return float(np.linalg.norm(one.x - other.x))


def jumps(one: State, other: State) -> Floats:
    """(d + 1,): by how much the means change more than either state's response explains."""
    step = other.field - one.field
    change = other.means - one.means
    change[-1] += step @ (one.x + other.x) / 2  # both grand energies at the field between
    expected = np.array([one.response @ step, other.response @ step, np.zeros_like(change)])
    explained = change.clip(expected.min(0), expected.max(0))
    return np.asarray(abs(change - explained))


def separation(one: State, other: State) -> float:
    """The largest of the `jumps`, in standard deviations of the two states' own fluctuations.

    At a continuous transition it stays near 1 in any cell, and at a first-order one it grows like
    the root of the cell's size.
    """
    variances = (one.covariance.diagonal() + other.covariance.diagonal()) / 2
    one_atom = 1 / min(one.sites, other.sites)
    return float((jumps(one, other) / np.sqrt(variances + one_atom**2)).max())
