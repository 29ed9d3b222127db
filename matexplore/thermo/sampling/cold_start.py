"""The ground state of a supercell at given conditions, from which one chain of a state starts."""

from itertools import compress

import numpy as np
from scipy.optimize import OptimizeResult, linprog

from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Region
from matexplore.expansion.lattice.supercells import Supercell, sites_of
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.sites import Labels
from matexplore.thermo.sampling.small_orderings import small_orderings


class GroundStates:
    """The small and the fitted orderings that fill a supercell, if need be after a rotation.

    `line` holds the sums of the species' counts that must be zero, such as the charge.
    """

    def __init__(self, model: ClusterExpansion, system: System, line: Floats) -> None:
        self._sites = system.sites
        lattice = model.space.lattice
        turned = self._sites.cell.matrix @ lattice.rotations.transpose(0, 2, 1)
        self._operations: dict[Supercell, int | None] = {}
        listed = small_orderings(model, Region(line, line[:0]))
        for cell in {ordering.supercell for ordering in listed}:
            fitting = np.flatnonzero(~cell.number(turned).any(1))
            self._operations[cell] = int(fitting[0]) if len(fitting) else None
        fits = np.array([self._operations[one.supercell] is not None for one in listed], bool)
        self._all_energies = model.space.correlations(listed, device="cpu").numpy() @ system.eci
        self._all_shares = shares(listed) if listed else np.zeros((0, len(self._sites.species)))
        self._listed = listed
        self._fits = fits
        self._orderings = list(compress(listed, fits))
        self._energies = self._all_energies[fits]
        self._shares = self._all_shares[fits]

    def misfit(self, kept: Floats, counts: Integers, mu: Floats, depth: float) -> Ordering | None:
        """A ground state that does not fit the cell, if without such ones it is `depth` higher."""
        every = self._mixture(self._all_energies, self._all_shares, kept, counts, mu)
        if every is None:
            return None
        fitting = self._mixture(self._energies, self._shares, kept, counts, mu)
        if fitting is not None and fitting.fun < every.fun + depth:
            return None
        return self._listed[int(np.where(self._fits, -1, every.x).argmax())]

    def at_potentials(self, mus: Floats) -> Labels | None:
        """(states, sites) for mus: (states, species); None if no ordering fits."""
        if not self._orderings:
            return None
        grand = self._energies - mus @ self._shares.T
        rows, which = np.unique(grand.argmin(1), return_inverse=True)
        return np.array([self._filled(self._orderings[row]) for row in rows])[which]

    def at_counts(self, counts: Integers, rng: np.random.Generator) -> Labels | None:
        """(sites,): slabs of the phases that coexist at these counts; None if none can."""
        species = np.eye(len(self._sites.species))
        labels = self._slabs(kept=species, counts=counts, mu=np.zeros(len(species)))
        return None if labels is None else self._sites.with_counts(labels, counts, rng)

    def at_both(
        self, kept: Floats, counts: Integers, region: Region, mus: Floats, rng: np.random.Generator
    ) -> Labels | None:
        """(states, sites), where the sums `kept` are as in `counts`, and the rest follows `mus`."""
        sites = self._sites
        found = []
        for mu in mus:
            if (labels := self._slabs(kept, counts, mu)) is None:
                return None
            own = sites.counts(labels)
            found.append(sites.with_counts(labels, sites.filling(region, near=own), rng))
        return np.array(found)

    def _slabs(self, kept: Floats, counts: Integers, mu: Floats) -> Labels | None:
        """The lowest mixture whose sums kept @ shares are those of the counts."""
        sites = self._sites
        if (lowest := self._mixture(self._energies, self._shares, kept, counts, mu)) is None:
            return None
        mixture = lowest.x
        rows = np.flatnonzero(mixture > 1e-9)
        starts = np.append(0, mixture[rows].cumsum()[:-1]) * sites.cell.size
        labels = np.empty(len(sites), np.uint8)
        for row, cell in zip(rows, starts.round().astype(int), strict=True):
            start = cell * sites.lattice.active
            labels[start:] = self._filled(self._orderings[row])[start:]
        return labels

    def _mixture(
        self, energies: Floats, x: Floats, kept: Floats, counts: Integers, mu: Floats
    ) -> OptimizeResult | None:
        """The parts `x` of these orderings in the lowest mixture, and its grand energy `fun`."""
        if not len(energies):
            return None
        sums = np.vstack([kept, np.ones(len(mu))])
        wanted = sums @ self._sites.species @ counts / len(self._sites)
        found = linprog(energies - x @ mu, A_eq=sums @ x.T, b_eq=wanted)
        return found if found.success else None

    def _filled(self, ordering: Ordering) -> Labels:
        lattice = ordering.lattice
        operation = self._operations[ordering.supercell]
        own = sites_of(self._sites.cell, lattice.active)
        images = lattice.images_in_cell[operation, own[:, 3]]
        cells = images[:, :3] + own[:, :3] @ lattice.rotations[operation].T
        return ordering.labels[ordering.supercell.number(cells) * lattice.active + images[:, 3]]
