"""The ground state of a supercell at given conditions, from which one chain of a state starts."""

import numpy as np
from scipy.optimize import linprog

from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Region
from matexplore.expansion.lattice.supercells import Supercell, sites_of
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.chains import System
from matexplore.thermo.sites import Labels, Sites
from matexplore.thermo.zero_kelvin import small_orderings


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
        self._orderings = [one for one in listed if self._operations[one.supercell] is not None]
        if self._orderings:
            correlations = model.space.correlations(self._orderings, device="cpu").numpy()
            self._energies = correlations @ system.eci
            self._shares = shares(self._orderings)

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
        return None if labels is None else _with_counts(self._sites, labels, counts, rng)

    def at_both(
        self, kept: Floats, counts: Integers, region: Region, mus: Floats, rng: np.random.Generator
    ) -> Labels | None:
        """(states, sites), where the sums `kept` are as in `counts`, and the rest follows `mus`."""
        sites = self._sites
        found = []
        for mu in mus:
            if (labels := self._slabs(kept, counts, mu)) is None:
                return None
            own = np.bincount(sites.first_slots + labels, minlength=len(counts))
            found.append(_with_counts(sites, labels, sites.filling(region, near=own), rng))
        return np.array(found)

    def _slabs(self, kept: Floats, counts: Integers, mu: Floats) -> Labels | None:
        """The lowest mixture whose sums kept @ shares are those of the counts."""
        if not self._orderings:
            return None
        sites = self._sites
        sums = np.vstack([kept, np.ones(len(mu))])
        mixture = linprog(
            self._energies - self._shares @ mu,
            A_eq=sums @ self._shares.T,
            b_eq=sums @ sites.species @ counts / len(sites),
        ).x
        if mixture is None:
            return None
        rows = np.flatnonzero(mixture > 1e-9)
        starts = np.append(0, mixture[rows].cumsum()[:-1]) * sites.cell.size
        labels = np.empty(len(sites), np.uint8)
        for row, cell in zip(rows, starts.round().astype(int), strict=True):
            start = cell * sites.lattice.active
            labels[start:] = self._filled(self._orderings[row])[start:]
        return labels

    def _filled(self, ordering: Ordering) -> Labels:
        lattice = ordering.lattice
        operation = self._operations[ordering.supercell]
        own = sites_of(self._sites.cell, lattice.active)
        images = lattice.images_in_cell[operation, own[:, 3]]
        cells = images[:, :3] + own[:, :3] @ lattice.rotations[operation].T
        return ordering.labels[ordering.supercell.number(cells) * lattice.active + images[:, 3]]


def _with_counts(
    sites: Sites, labels: Labels, counts: Integers, rng: np.random.Generator
) -> Labels:
    """The labels, with as few changed at random as gives these counts: (slots,)."""
    slots = sites.first_slots + labels
    surplus = np.bincount(slots, minlength=len(counts)) - counts
    for sublattice in range(len(sites.choices)):
        own = np.flatnonzero(sites.sublattices == sublattice)
        spare = [rng.permutation(np.flatnonzero(slots == s))[: max(surplus[s], 0)] for s in own]
        labels[np.concatenate(spare)] = (own - own[0]).repeat((-surplus[own]).clip(min=0))
    return labels
