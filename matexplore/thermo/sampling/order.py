"""Short-range and long-range order of configurations."""

from functools import cached_property
from itertools import combinations

import numpy as np
from ase.geometry import minkowski_reduce
from scipy.sparse import csr_array

from matexplore.expansion.clusters import orbits
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.thermo.engine.sites import Labels, Sites

_SHORTEST_WAVE = 3.5  # in site distances; a shorter one is a superlattice, and not two phases
CRITICAL_EXPONENTS = {2: 0.875, 3: 0.654}  # the Ising model's gamma / (nu d), by dimension d
_PEAK = 0.35  # times N to that power: one wave's structure factor just below a critical point
_NOISE = 7  # the largest structure factor among many waves of a random alloy stays below this


def shell_radii(lattice: ParentLattice, order: int, count: int) -> Floats:
    """The first distinct longest edges of clusters of so many mixing sites, in Å."""
    reach = lattice.spacing
    radii = np.empty(0)
    while len(radii) < count:
        reach *= 1.2
        lengths = orbits.edges(lattice, orbits.orbits_of_order(lattice, order, reach))
        radii = np.unique(lengths.max(1, initial=0).round(4))
    return radii[:count]


def instances(sites: Sites, members: Integers) -> Integers:
    """(members, cells, order): the site numbers of members: (members, order, 5) in every cell."""
    cells = sites.cell.number(members[:, None, :, :3] + sites.cell.cells[:, None])
    return cells * sites.lattice.active + members[:, None, :, 3]


class Order:
    """For configurations labels: (snapshots, sites) of one supercell."""

    def __init__(self, sites: Sites, shells: int = 0) -> None:
        self.sites = sites
        (self.names, table) = components(sites.lattice)
        self._table = np.tile(table, (sites.cell.size, 1))
        self._shells = shells

    def warren_cowley(self, labels: Labels) -> dict[str, Floats]:
        """(snapshots,) by names such as alpha1_Cu_Au: 1 less the unlike pairs of a shell over those
        of a random filling of each sublattice. NaN where that has none.
        """
        count = len(self.names)
        found = {}
        slots = np.array(
            [
                np.bincount(row, minlength=len(self.sites.sublattices))
                for row in self.sites.first_slots + labels
            ]
        )
        owners = np.equal.outer(range(len(self.sites.choices)), self.sites.sublattices)
        shares = np.einsum(
            "ns,ls,ks->nlk", slots, owners / (owners @ slots[0])[:, None], self.sites.species
        )
        species = np.take_along_axis(self._table, labels.T, axis=1)
        held = np.equal(np.arange(count)[:, None], species[:, None]).astype(np.float32, order="C")
        for number, (pairs, kinds) in enumerate(self._pairs, start=1):
            around = (pairs @ held.reshape(len(held), -1)).reshape(held.shape)
            seen = np.einsum("sin,sjn->nij", held, around)
            expected = np.einsum("lm,nli,nmj->nij", kinds, shares, shares)
            for i, j in combinations(range(count), 2):
                random = expected[:, i, j] + expected[:, j, i]
                alphas = 1 - (seen[:, i, j] + seen[:, j, i]) / np.where(random > 0, random, np.nan)
                found[f"alpha{number}_{self.names[i]}_{self.names[j]}"] = alphas
        return found

    def long_range(self, labels: Labels) -> Floats:
        """(snapshots,): the root of the share of the occupations' variance that lies in the
        strongest star of wave vectors. It is 1 for B2, L1_0 or L1_2, and near 0 in disorder.
        """
        powers = self.powers(self.deviations(labels))
        stars = np.array([np.bincount(self._stars, row) for row in powers])
        return np.asarray(np.sqrt(stars.max(1) / stars.sum(1).clip(min=1e-9)))

    def is_split(self, labels: Labels) -> bool:
        """Whether the composition varies across the cell, as it does between two phases.

        The structure factor of the longest waves grows like the number of sites N in two phases,
        more slowly at a critical point, and not at all in one phase. A dilute alloy counts as a
        smaller cell, with as many of the rarer atoms.
        """
        deviations = self.deviations(labels)
        powers = self.powers(deviations.sum(2, keepdims=True)) / self.sites.lattice.active
        total = np.square(deviations).sum((1, 2, 3)).clip(min=1e-9)
        factors = len(self.sites) * powers[:, self._longest_waves].max(1, initial=0) / total
        size = min(4 * total.mean(), len(self.sites))
        return bool(factors.mean() > max(_PEAK * size**self._critical_exponent, _NOISE))

    def is_ordered(self, labels: Labels) -> bool:
        """Whether a superlattice reflection is stronger than it would be at a critical point.

        Both the strongest wave and its whole star must be, since a large star gathers noise.
        """
        powers = self.powers(self.deviations(labels))
        factors = len(self.sites) * powers / powers.sum(1, keepdims=True).clip(min=1e-9)
        factors[:, self._longest_waves] = 0
        strongest = self._stars[factors.argmax(1)]
        stars = (factors * (self._stars == strongest[:, None])).sum(1)
        critical = len(self.sites) ** self._critical_exponent
        is_peak = factors.max(1).mean() > max(_PEAK * critical, _NOISE)
        return bool(is_peak and stars.mean() > critical)

    def powers(self, deviations: Floats) -> Floats:
        """(snapshots, cells): each wave vector's part of the squares of `deviations`."""
        return np.asarray(np.square(abs(self.amplitudes(deviations))).sum(-1))

    def amplitudes(self, deviations: Floats) -> np.ndarray:
        """(snapshots, cells, any): the Fourier transform over the cells, by `waves`."""
        a, b, c, d, e, f = self.sites.cell
        waves: np.ndarray = deviations.reshape(len(deviations), a, c, f, -1)
        # The cell's skew shifts the wave numbers of each later axis.
        kx, ky, _ = self.waves.T.reshape(3, a, c, f)[..., 0]
        first = np.exp(2j * np.pi * b * kx * np.arange(c) / c)[..., None]
        second = np.exp(2j * np.pi * (d * kx + e * ky)[..., None] * np.arange(f) / f)
        for axis, turns in enumerate([np.ones(1), first, second], start=1):
            waves = np.fft.fft(waves * turns[..., None], axis=axis, norm="ortho")
        return waves.reshape(len(waves), self.sites.cell.size, -1)

    def deviations(self, labels: Labels) -> Floats:
        """(snapshots, cells, active, labels - 1): occupations less the mean of equivalent sites.

        So neither frozen atoms nor the pattern that they force on the others count as order.
        """
        held = labels[..., None] == np.arange(1, self._table.shape[1])
        _, kinds, counts = np.unique(self.sites.kinds, return_inverse=True, return_counts=True)
        is_member = csr_array((np.ones(len(kinds)), (kinds, np.arange(len(kinds)))))
        by_site = held.swapaxes(0, 1).reshape(len(kinds), -1)
        means = (is_member @ by_site / counts[:, None])[kinds]
        deviations = (by_site - means).reshape(len(kinds), len(labels), -1).swapaxes(0, 1)
        shape = len(labels), self.sites.cell.size, self.sites.lattice.active, -1
        return np.asarray(deviations.reshape(shape))

    @cached_property
    def radii(self) -> Floats:
        return shell_radii(self.sites.lattice, 2, self._shells)

    @cached_property
    def _pairs(self) -> list[tuple[csr_array, np.ndarray]]:
        """Each shell's pairs as a matrix (sites, sites), and how many join two sublattices."""
        lattice = self.sites.lattice
        count = len(self.sites.choices)
        found = []
        members = orbits.members(
            lattice, orbits.orbits_of_order(lattice, 2, self.radii[-1] + 1e-3)
        )[0]
        lengths = orbits.edges(lattice, members)[:, 0]
        for radius in self.radii:
            pairs = instances(self.sites, members[abs(lengths - radius) < 2e-4]).reshape(-1, 2)
            codes = self.sites.sublattices[self.sites.first_slots[pairs]] @ [count, 1]
            matrix = csr_array((np.ones(len(pairs), np.float32), pairs.T), (len(self.sites),) * 2)
            found.append((matrix, np.bincount(codes, minlength=count**2).reshape(count, count)))
        return found

    @cached_property
    def waves(self) -> Floats:
        """(cells, 3): the wave vectors that fit the cell, in reciprocal units of the parent."""
        return np.asarray(self.sites.cell.cells @ np.linalg.inv(self.sites.cell.matrix).T)

    @cached_property
    def _critical_exponent(self) -> float:
        is_solid = np.linalg.matrix_rank(self.waves - self.waves.round(), tol=1e-9) == 3
        return CRITICAL_EXPONENTS[3 if is_solid else 2]

    @cached_property
    def _longest_waves(self) -> Integers:
        """Those that span the whole cell once."""
        lattice = self.sites.lattice
        reduced, change = minkowski_reduce(lattice.cell)
        waves = self.waves @ change.T
        numbers = np.linalg.norm((waves - waves.round()) @ np.linalg.inv(reduced).T, axis=1)
        least = numbers[numbers > 1e-9].min(initial=np.inf)
        limit = min(1.5 * least, 1 / (_SHORTEST_WAVE * lattice.spacing))
        return np.flatnonzero((numbers > 1e-9) & (numbers <= limit))

    @cached_property
    def _stars(self) -> Integers:
        """(cells,): a number that equivalent wave vectors share."""
        size = self.sites.cell.size
        whole = (self.waves * size).round().astype(int)
        codes = (whole @ self.sites.lattice.rotations % size) @ size ** np.arange(3)
        return np.unique(codes.min(0), return_inverse=True)[1]
