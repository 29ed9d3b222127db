"""The line or plane of compositions that a diagram covers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.region import TYPED, Region, intrinsic
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.engine.moves import Moves, moves_keeping
from matexplore.thermo.engine.sites import Frozen, Labels, Sites, single_shares, where_zero
from matexplore.thermo.sampling.constraints import Ratios, can_hold, ratio_sums, species_number

_DIRECTIONS = 24  # in which corners are sought, beside the species' own
_MOST_PARTS = 20  # of a fixed share or ratio, so that every simulated cell can hold it exactly
_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Section:
    """A line or plane of compositions.

    A composition x: (d,) has the shares of the species `axes`, on the sites that can hold each.
    """

    unit: Sites  # the smallest cell, which is that of any frozen sites
    corners: Floats  # (any, slots): the slots' shares of the mixing sites at each corner
    fitted: Floats  # (any, species): the species' shares at the corners of the fitted part
    axes: list[int]
    region: Region
    grain: int  # a multiple of so many primitive cells can hold the fixed shares exactly

    @classmethod
    def of(
        cls,
        model: ClusterExpansion,
        concentrations: Mapping[str, Any],
        ratios: Ratios,
        frozen: Frozen | None,
    ) -> Self:
        lattice = model.space.lattice
        cell = frozen.ordering.supercell if frozen else Supercell(a=1, b=0, c=1, d=0, e=0, f=1)
        unit = Sites(lattice, cell, frozen)
        sums, grain = _fixed_sums(lattice, concentrations, ratios)
        fitted = _corners(unit, model.region() & where_zero(sums)) @ unit.species.T
        axes = _independent_species(fitted)
        if not axes:
            raise InputError("only one composition is left, so there is no diagram; use `ce mc`")
        if len(axes) > 2:
            raise InputError(
                f"this model's compositions vary in {len(axes)} directions, and a diagram has one "
                "or two; fix a --concentration or a --ratio, or --freeze a sublattice"
            )
        region = where_zero(null_space(fitted, _ROUNDING).T)
        corners = _corners(unit, region)
        repeats = [_cells_for(lattice, shares) for shares in corners @ unit.species.T]
        return cls(
            unit=unit,
            corners=corners,
            fitted=fitted,
            axes=axes,
            region=region,
            grain=math.lcm(grain, *repeats),
        )

    @property
    def lattice(self) -> ParentLattice:
        return self.unit.lattice

    @property
    def names(self) -> list[str]:
        """The names of the species of x."""
        return [components(self.lattice)[0][axis] for axis in self.axes]

    @cached_property
    def site_fractions(self) -> Floats:
        """(d,): the part of the mixing sites that can hold each species of x."""
        return np.array([_site_fraction(self.lattice, axis) for axis in self.axes])

    @cached_property
    def moves(self) -> Moves:
        return moves_keeping(self.unit, self.region.equal)

    @cached_property
    def corner_x(self) -> Floats:
        """(corners, d): the composition at each corner."""
        return self.x(self.corners @ self.unit.species.T)

    @cached_property
    def directions(self) -> Floats:
        """(d, species): how the shares of the mixing sites change with x."""
        shares = self.corners @ self.unit.species.T
        steps = self.corner_x - self.corner_x[0]
        return np.linalg.lstsq(steps, shares - shares[0], rcond=None)[0]

    def x(self, shares: Floats) -> Floats:
        """(..., d): the composition, from shares: (..., species) of the mixing sites."""
        return np.asarray(shares[..., self.axes] / self.site_fractions)

    def shares(self, x: Floats) -> Floats:
        """(..., species): the shares of the mixing sites, from x: (..., d)."""
        origin = self.unit.species @ self.corners[0]
        return np.asarray(origin + (x - self.corner_x[0]) @ self.directions)

    def potentials(self, slopes: Floats) -> Floats:
        """(..., species): the chemical potentials, from the slopes of a site's free energy in x.

        The species that are not in x get 0.
        """
        mus = np.zeros((*slopes.shape[:-1], len(self.unit.species)))
        mus[..., self.axes] = slopes / self.site_fractions
        return mus

    def placed(self, sites: Sites, labels: Labels, rng: np.random.Generator) -> Labels:
        """The labels, with as few changed as brings them into the section."""
        counts = sites.counts(labels)
        shares = sites.species @ counts / len(sites)
        if self.region.holds(shares[None])[0]:
            return labels
        return sites.with_counts(labels, sites.filling(self.region, near=counts), rng)


def _site_fraction(lattice: ParentLattice, species: int) -> float:
    return float(can_hold(lattice, species).mean())


def _cells_for(lattice: ParentLattice, shares: Floats) -> int:
    """The fewest primitive cells in which these shares are whole numbers of sites."""
    counts = (Fraction(share * lattice.active).limit_denominator(1000) for share in shares)
    return math.lcm(*(count.denominator for count in counts))


def _fixed_sums(
    lattice: ParentLattice, concentrations: Mapping[str, Any], ratios: Ratios
) -> tuple[Floats, int]:
    """(any, species): the sums of counts that stay at zero; and the cells that can hold them."""
    simple_ratios = {}
    for (first, second), ratio in ratios.items():
        ratio_sums(lattice, {(first, second): ratio})  # which refuses a wrong one
        part = _simple_fraction(ratio / (1 + ratio), what=f"{first}:{second}")
        simple_ratios[first, second] = float(part / (1 - part)) if part < 1 else math.inf
    sums = list(ratio_sums(lattice, simple_ratios))
    grain = 1
    for name, (share, _) in single_shares(lattice, concentrations).items():
        number = species_number(lattice, name)
        wanted = float(_simple_fraction(share, what=name)) * _site_fraction(lattice, number)
        sums.append(np.equal(components(lattice)[0], name) - wanted)
        grain = math.lcm(grain, _cells_for(lattice, np.array([wanted])))
    return np.reshape(sums, (-1, len(components(lattice)[0]))), grain


def _simple_fraction(share: float, what: str) -> Fraction:
    """The share as a fraction with a small denominator. `what` names it in the error."""
    fraction = Fraction(share).limit_denominator(_MOST_PARTS)
    if abs(fraction - share) > TYPED:
        raise InputError(
            f"a diagram fixes {what} to a whole number of up to {_MOST_PARTS} parts, such as "
            f"{fraction.numerator} in {fraction.denominator}"
        )
    return fraction


def _corners(unit: Sites, region: Region) -> Floats:
    """(any, slots): the shares at the region's corners, by linear programs in many directions."""
    slots = len(unit.sublattices)
    known = np.vstack([unit.has_slot, np.eye(slots)[unit.is_frozen_slot]])
    filling = unit.counts(unit.with_frozen(np.zeros(len(unit), np.uint8))) / len(unit)
    sums = np.vstack([known, region.equal @ unit.species])
    totals = np.append(known @ filling, np.zeros(len(region.equal)))
    species = np.eye(len(unit.species))
    random_directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, len(species)))
    extremes = []
    for direction in np.vstack([species, -species, random_directions]):
        solution = linprog(
            direction @ unit.species,
            A_ub=region.below @ unit.species,
            b_ub=np.zeros(len(region.below)),
            A_eq=sums,
            b_eq=totals,
        )
        if not solution.success:
            raise InputError("what is held fixed lies beyond the compositions that were fitted")
        extremes.append(solution.x)
    shares = (np.array(extremes) @ unit.species.T).round(7)
    rows = np.unique(shares, axis=0, return_index=True)[1]
    return np.array(extremes)[rows].round(12)


def _independent_species(shares: Floats) -> list[int]:
    """The last species whose shares fix a composition, among shares: (any, species)."""
    directions = intrinsic(shares)[1]
    axes: list[int] = []
    if len(directions) == 0:
        return axes
    for axis in reversed(range(shares.shape[1])):
        if np.linalg.matrix_rank(directions[:, [axis, *axes]], _ROUNDING) > len(axes):
            axes.insert(0, axis)
    return axes
