"""The ground state of a supercell at given conditions, from which one chain of a state starts."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Region
from matexplore.expansion.lattice.supercells import Supercell, sites_of
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.sites import BASIS, CELL, Labels, where_zero
from matexplore.thermo.sampling.small_orderings import small_orderings


class _Candidates(NamedTuple):
    """Orderings that may be ground states."""

    orderings: list[Ordering]
    energies: Floats  # (orderings,): of one mixing site
    shares: Floats  # (orderings, species)


class _Mixture(NamedTuple):
    parts: Floats  # (orderings,): each one's part of the cell
    grand_energy: float


class GroundStates:
    """The small and the fitted orderings that fill a supercell, if need be after a rotation.

    zero_sums: (any, species) holds the sums of counts that must be zero, such as the charge.
    """

    def __init__(self, model: ClusterExpansion, system: System, zero_sums: Floats) -> None:
        self._sites = system.sites
        orderings = small_orderings(model, where_zero(zero_sums))
        cells = {ordering.supercell for ordering in orderings}
        self._rotations = {cell: self._fitting_rotation(cell) for cell in cells}
        rotations = [self._rotations[ordering.supercell] for ordering in orderings]
        self._fits = np.array([rotation is not None for rotation in rotations], bool)
        self._all = _Candidates(
            orderings=orderings,
            energies=model.space.correlations(orderings, device="cpu").numpy() @ system.eci,
            shares=shares(orderings) if orderings else np.zeros((0, len(self._sites.species))),
        )
        self._fitting = _Candidates(
            orderings=list(compress(orderings, self._fits)),
            energies=self._all.energies[self._fits],
            shares=self._all.shares[self._fits],
        )

    def misfit(self, kept: Floats, counts: Integers, mu: Floats, depth: float) -> Ordering | None:
        """A ground state that does not fit the cell, if those that do are `depth` higher."""
        lowest = self._lowest_mixture(self._all, kept, counts, mu)
        if lowest is None:
            return None
        fitting = self._lowest_mixture(self._fitting, kept, counts, mu)
        if fitting is not None and fitting.grand_energy < lowest.grand_energy + depth:
            return None
        misfit_parts = np.where(self._fits, -1, lowest.parts)
        return self._all.orderings[int(misfit_parts.argmax())]

    def at_potentials(self, mus: Floats) -> Labels | None:
        """(states, sites): the lowest ordering at mus: (states, species); None if none fits."""
        orderings, energies, ordering_shares = self._fitting
        if not orderings:
            return None
        grand_energies = energies - mus @ ordering_shares.T
        rows, which = np.unique(grand_energies.argmin(1), return_inverse=True)
        return np.array([self._filled(orderings[row]) for row in rows])[which]

    def at_counts(self, counts: Integers, rng: np.random.Generator) -> Labels | None:
        """(sites,): slabs of the phases that coexist at these counts; None if none can."""
        species = np.eye(len(self._sites.species))
        labels = self._slabs(kept=species, counts=counts, mu=np.zeros(len(species)))
        return None if labels is None else self._sites.with_counts(labels, counts, rng)

    def at_both(
        self, kept: Floats, counts: Integers, region: Region, mus: Floats, rng: np.random.Generator
    ) -> Labels | None:
        """(states, sites): slabs whose sums `kept` are as in `counts`. The rest follows `mus`."""
        sites = self._sites
        starts = []
        for mu in mus:
            labels = self._slabs(kept, counts, mu)
            if labels is None:
                return None
            allowed_counts = sites.filling(region, near=sites.counts(labels))
            starts.append(sites.with_counts(labels, allowed_counts, rng))
        return np.array(starts)

    def _slabs(self, kept: Floats, counts: Integers, mu: Floats) -> Labels | None:
        """(sites,): the lowest mixture of the orderings that fit, with each in a slab."""
        sites = self._sites
        mixture = self._lowest_mixture(self._fitting, kept, counts, mu)
        if mixture is None:
            return None
        rows = np.flatnonzero(mixture.parts > 1e-9)
        first_cells = np.append(0, mixture.parts[rows].cumsum()[:-1]) * sites.cell.size
        first_sites = first_cells.round().astype(int) * sites.lattice.active
        labels = np.empty(len(sites), np.uint8)
        for row, first in zip(rows, first_sites, strict=True):
            labels[first:] = self._filled(self._fitting.orderings[row])[first:]
        return labels

    def _lowest_mixture(
        self, candidates: _Candidates, kept: Floats, counts: Integers, mu: Floats
    ) -> _Mixture | None:
        """The mixture of least grand energy whose sums kept @ shares are those of the counts."""
        if not candidates.orderings:
            return None
        sums = np.vstack([kept, np.ones(len(mu))])
        wanted = sums @ self._sites.species @ counts / len(self._sites)
        grand_energies = candidates.energies - candidates.shares @ mu
        solution = linprog(grand_energies, A_eq=sums @ candidates.shares.T, b_eq=wanted)
        return _Mixture(parts=solution.x, grand_energy=solution.fun) if solution.success else None

    def _fitting_rotation(self, unit: Supercell) -> int | None:
        """The lattice's first rotation after which the supercell repeats this unit, if any."""
        rotated = self._sites.cell.matrix @ self._sites.lattice.rotations.transpose(0, 2, 1)
        fitting = np.flatnonzero(~unit.number(rotated).any(1))
        return int(fitting[0]) if len(fitting) else None

    def _filled(self, ordering: Ordering) -> Labels:
        """(sites,): the ordering, rotated so that it fits, and repeated through the supercell."""
        lattice = ordering.lattice
        rotation = self._rotations[ordering.supercell]
        sites = sites_of(self._sites.cell, lattice.active)
        images = lattice.images_in_cell[rotation, sites[:, BASIS]]
        cells = images[:, CELL] + sites[:, CELL] @ lattice.rotations[rotation].T
        return ordering.labels[ordering.supercell.number(cells) * lattice.active + images[:, BASIS]]
