"""The electrostatic energy of point charges on a lattice, by Ewald's sum.

pymatgen's takes the cube of a cell's size. Here one row of the matrix serves all its shifts.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from ase.geometry import minkowski_reduce

from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering, rows_by_supercell
from matexplore.expansion.lattice.parent import Floats, ParentLattice, integer_box
from matexplore.expansion.lattice.supercells import Supercell, sites_of

_COULOMB = 14.399645478  # e^2 / (4 pi eps0), in eV Å
_REACH = 5.0  # of both sums, in widths of their Gaussians: the terms left out are below 1e-11
_SAME_POINT = 1e-4  # Å


def charges_of(lattice: ParentLattice) -> Floats:
    """The lattice's `charges`; InputError if it has none."""
    if lattice.charges is None:
        raise InputError(
            "an Ewald term needs a charge on every species of the lattice, as in Li+, Mn3+ and O2-"
        )
    return lattice.charges


@lru_cache(maxsize=64)
def potentials(lattice: ParentLattice, supercell: Supercell) -> Floats:
    """(sites, cells, sites): the energy in eV of unit charges on a site of cell 0 and on another.

    The total is half the sum over all pairs, of a site with itself too. A background cancels any
    net charge. With lattice vectors R, wave vectors k, volume V and a splitting parameter eta:

        phi(r) = sum_R erfc(eta |r + R|) / |r + R|
                 + (4 pi / V) sum_{k != 0} exp(-k^2 / (4 eta^2)) cos(k r) / k^2 - pi / (V eta^2)

    A charge's own term, with r + R = 0, is -2 eta / sqrt(pi) instead.
    """
    from scipy.special import erfc

    cell = minkowski_reduce(supercell.matrix @ lattice.cell)[0]
    site_count = len(lattice.species)
    volume = abs(np.linalg.det(cell))
    eta = math.sqrt(math.pi) / volume ** (1 / 3)
    self_term = -2 * eta / math.sqrt(math.pi)
    background = math.pi / (volume * eta**2)

    reciprocal_cell = 2 * math.pi * np.linalg.inv(cell).T
    waves = _lattice_points(reciprocal_cell, radius=2 * eta * _REACH)
    waves = waves[waves.any(1)]
    k_squared = (waves * waves).sum(1)
    wave_weights = 4 * math.pi / volume * np.exp(-k_squared / (4 * eta**2)) / k_squared

    images = _lattice_points(cell, radius=_REACH / eta + np.linalg.norm(cell, axis=1).sum() / 2)
    points = lattice.cartesian(sites_of(supercell, site_count))
    rows = []
    for origin in points[:site_count]:
        fractional = (points - origin) @ np.linalg.inv(cell)
        gaps = (fractional - fractional.round()) @ cell
        squares = (gaps * gaps).sum(1)[:, None] + 2 * gaps @ images.T + (images * images).sum(1)
        distances = np.sqrt(squares.clip(0))
        screened = erfc(eta * distances) / distances.clip(_SAME_POINT)
        real_space = np.where(distances > _SAME_POINT, screened, self_term).sum(1)
        reciprocal_space = np.cos(gaps @ waves.T) @ wave_weights
        rows.append(real_space + reciprocal_space - background)
    return _COULOMB * np.array(rows).reshape(site_count, supercell.size, site_count)


def ewald_energies(orderings: Sequence[Ordering]) -> Floats:
    """(orderings,): the energy in eV for each mixing site, with the ions on their ideal sites."""
    energies = np.empty(len(orderings))
    for supercell, rows in rows_by_supercell(orderings).items():
        lattice = orderings[0].lattice
        site_count = len(lattice.species)
        active_labels = np.array([orderings[row].labels for row in rows])
        labels = np.zeros((len(rows), supercell.size, site_count), dtype=int)
        labels[..., : lattice.active] = active_labels.reshape(len(rows), supercell.size, -1)
        charges = charges_of(lattice)[np.arange(site_count), labels]

        cells = supercell.cells
        by_shift = potentials(lattice, supercell).swapaxes(0, 1)
        total = np.zeros(len(rows))
        for shift, potential in zip(cells, by_shift, strict=True):
            shifted_charges = charges[:, supercell.number(cells + shift)]
            total += (charges @ potential * shifted_charges).sum((1, 2))
        energies[rows] = total / (2 * supercell.size * lattice.active)
    return energies


def _lattice_points(vectors: Floats, radius: float) -> Floats:
    """(points, 3): the points within `radius` of the origin, on the lattice of vectors: (3, 3)."""
    steps = np.ceil(radius * np.linalg.norm(np.linalg.inv(vectors), axis=0)).astype(int)
    points = integer_box(steps) @ vectors
    return np.asarray(points[(points * points).sum(1) <= radius**2])
