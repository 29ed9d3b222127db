"""Short-range and long-range order of configurations."""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from ase.geometry import minkowski_reduce
from scipy.sparse import csr_array

from matexplore.expansion.clusters import orbits
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.thermo.engine.sites import BASIS, CELL, Labels, Sites

_SHORTEST_WAVE = 3.5  # in site distances; a shorter one is a superlattice, and not two phases
CRITICAL_EXPONENTS = {2: 0.875, 3: 0.654}  # the Ising model's gamma / (nu d), by dimension d
_PEAK = 0.35  # times N to that power: one wave's structure factor just below a critical point
_NOISE = 7  # the largest structure factor among many waves of a random alloy stays below this
_LONG_WAVES = 1.5  # times the least wave number, up to which a wave counts as one of the longest
_SAME_SHELL = 2e-4  # Å; the radii of shells are rounded to four decimals
_TINY = 1e-9


class Shell(NamedTuple):
    """The clusters of one order that have the same longest edge."""

    radius: float  # that edge, in Å
    members: Integers  # (any, order, 5): those of one primitive cell


def _shell_radii(lattice: ParentLattice, order: int, count: int) -> Floats:
    """The first `count` distinct longest edges of clusters of `order` mixing sites, in Å."""
    reach = lattice.spacing
    radii = np.empty(0)
    while len(radii) < count:
        reach *= 1.2
        lengths = orbits.edges(lattice, orbits.orbits_of_order(lattice, order, reach))
        radii = np.unique(lengths.max(1, initial=0).round(4))
    return radii[:count]


def shells_of(lattice: ParentLattice, order: int, count: int) -> list[Shell]:
    """The first `count` shells of clusters of `order` mixing sites."""
    radii = _shell_radii(lattice, order, count)
    representatives = orbits.orbits_of_order(lattice, order, radii[-1] + 1e-3)
    members = orbits.members(lattice, representatives)[0]
    longest_edges = orbits.edges(lattice, members)[:, -1]
    return [
        Shell(float(radius), members[abs(longest_edges - radius) < _SAME_SHELL]) for radius in radii
    ]


def instances(sites: Sites, members: Integers) -> Integers:
    """(members, cells, order): the site numbers of members: (members, order, 5) in every cell."""
    cells = sites.cell.number(members[:, None, :, CELL] + sites.cell.cells[:, None])
    return cells * sites.lattice.active + members[:, None, :, BASIS]


class Order:
    """Measures of order in one supercell, for configurations labels: (snapshots, sites).

    Short-range order is given for so many `shells` of pairs.
    """

    def __init__(self, sites: Sites, shells: int = 0) -> None:
        self.sites = sites
        self.names, species_in_cell = components(sites.lattice)
        self._species_of_label = np.tile(species_in_cell, (sites.cell.size, 1))
        self._shells = shells

    def warren_cowley(self, labels: Labels) -> dict[str, Floats]:
        """The Warren-Cowley parameters, each (snapshots,), by names such as alpha1_Cu_Au.

        alpha = 1 - (a shell's pairs of the two species) / (those in a random filling of each
        sublattice). It is NaN where a random filling has none.
        """
        # In the sums, n is a snapshot, s a site, l and m sublattices, and i and j species.
        shares = self._sublattice_shares(labels)
        holds = self._holds_species(labels)
        alphas = {}
        for number, (adjacency, pair_counts) in enumerate(self._pairs, start=1):
            neighbours = (adjacency @ holds.reshape(len(holds), -1)).reshape(holds.shape)
            counted = np.einsum("sin,sjn->nij", holds, neighbours)
            expected = np.einsum("lm,nli,nmj->nij", pair_counts, shares, shares)
            for i, j in combinations(range(len(self.names)), 2):
                unlike = counted[:, i, j] + counted[:, j, i]
                random = expected[:, i, j] + expected[:, j, i]
                name = f"alpha{number}_{self.names[i]}_{self.names[j]}"
                alphas[name] = 1 - unlike / np.where(random > 0, random, np.nan)
        return alphas

    def long_range(self, labels: Labels) -> Floats:
        """(snapshots,): the long-range order, which is 1 for B2, L1_0 or L1_2.

        It is the root of the share of the occupations' variance that lies in the strongest star of
        wave vectors, and so near 0 in disorder.
        """
        powers = self.powers(self.deviations(labels))
        star_powers = np.array([np.bincount(self._stars, weights=row) for row in powers])
        return np.asarray(np.sqrt(star_powers.max(1) / star_powers.sum(1).clip(min=_TINY)))

    def is_split(self, labels: Labels) -> bool:
        """Whether the composition varies across the cell, as it does between two phases.

        The structure factor of the longest waves grows like the number of sites N in two phases,
        more slowly at a critical point, and not at all in one phase. A dilute alloy counts as a
        smaller cell, with as many of the rarer atoms.
        """
        deviations = self.deviations(labels)
        by_cell = deviations.sum(2, keepdims=True)
        powers = self.powers(by_cell) / self.sites.lattice.active
        strongest = powers[:, self._longest_waves].max(1, initial=0)
        squares = np.square(deviations).sum((1, 2, 3)).clip(min=_TINY)
        structure_factors = len(self.sites) * strongest / squares
        effective_sites = min(4 * squares.mean(), len(self.sites))  # squares is N x (1 - x)
        critical = effective_sites**self._critical_exponent
        return bool(structure_factors.mean() > max(_PEAK * critical, _NOISE))

    def is_ordered(self, labels: Labels) -> bool:
        """Whether a superlattice reflection is stronger than it would be at a critical point.

        Both the strongest wave and its whole star must be, since a large star gathers noise.
        """
        powers = self.powers(self.deviations(labels))
        structure_factors = len(self.sites) * powers / powers.sum(1, keepdims=True).clip(min=_TINY)
        structure_factors[:, self._longest_waves] = 0
        strongest_star = self._stars[structure_factors.argmax(1)]
        is_in_star = self._stars == strongest_star[:, None]
        of_star = np.where(is_in_star, structure_factors, 0).sum(1).mean()
        of_wave = structure_factors.max(1).mean()
        critical = len(self.sites) ** self._critical_exponent
        return bool(of_wave > max(_PEAK * critical, _NOISE) and of_star > critical)

    def powers(self, deviations: Floats) -> Floats:
        """(snapshots, cells): each wave vector's part of the squares of `deviations`."""
        return np.asarray(np.square(abs(self.amplitudes(deviations))).sum(-1))

    def amplitudes(self, deviations: Floats) -> np.ndarray:
        """(snapshots, cells, any): the Fourier transform over the cells, at each of `waves`."""
        a, b, c, d, e, f = self.sites.cell  # its vectors are (a, 0, 0), (b, c, 0) and (d, e, f)
        transform: np.ndarray = deviations.reshape(len(deviations), a, c, f, -1)
        # The cell's skew shifts the wave numbers of each later axis.
        kx, ky, _ = self.waves.T.reshape(3, a, c, f)[..., 0]
        x_phases = np.ones(1)
        y_phases = np.exp(2j * np.pi * b * kx * np.arange(c) / c)[..., None]
        z_phases = np.exp(2j * np.pi * (d * kx + e * ky)[..., None] * np.arange(f) / f)
        for axis, phases in enumerate([x_phases, y_phases, z_phases], start=1):
            transform = np.fft.fft(transform * phases[..., None], axis=axis, norm="ortho")
        return transform.reshape(len(transform), self.sites.cell.size, -1)

    def deviations(self, labels: Labels) -> Floats:
        """(snapshots, cells, active, labels - 1): occupations less the mean of equivalent sites.

        So neither frozen atoms nor the pattern that they force on the others count as order.
        """
        size = len(self.sites)
        occupations = labels[..., None] == np.arange(1, self.sites.label_count)
        by_site = occupations.swapaxes(0, 1).reshape(size, -1)
        _, kinds, kind_sizes = np.unique(self.sites.kinds, return_inverse=True, return_counts=True)
        is_of_kind = csr_array((np.ones(size), (kinds, np.arange(size))))
        kind_means = is_of_kind @ by_site / kind_sizes[:, None]
        deviations = (by_site - kind_means[kinds]).reshape(size, len(labels), -1).swapaxes(0, 1)
        shape = len(labels), self.sites.cell.size, self.sites.lattice.active, -1
        return np.asarray(deviations.reshape(shape))

    @cached_property
    def waves(self) -> Floats:
        """(cells, 3): the wave vectors that fit the cell, in reciprocal units of the parent."""
        return np.asarray(self.sites.cell.cells @ np.linalg.inv(self.sites.cell.matrix).T)

    def _sublattice_shares(self, labels: Labels) -> Floats:
        """(snapshots, sublattices, species): each species' share of each sublattice."""
        sites = self.sites
        slot_counts = np.array([sites.counts(row) for row in labels])
        sublattice_sizes = sites.has_slot @ slot_counts[0]
        share_of_one_site = sites.has_slot / sublattice_sizes[:, None]
        return np.einsum("ns,ls,ks->nlk", slot_counts, share_of_one_site, sites.species)

    def _holds_species(self, labels: Labels) -> np.ndarray:
        """(sites, species, snapshots): 1 where the site holds that species, and else 0."""
        species = np.take_along_axis(self._species_of_label, labels.T, axis=1)
        holds = np.arange(len(self.names))[:, None] == species[:, None]
        return holds.astype(np.float32, order="C")

    @cached_property
    def _pairs(self) -> list[tuple[csr_array, Integers]]:
        """For each shell, its pairs as (sites, sites), and as (sublattices, sublattices)."""
        size = len(self.sites)
        count = len(self.sites.choices)
        by_shell = []
        for shell in shells_of(self.sites.lattice, order=2, count=self._shells):
            pairs = instances(self.sites, shell.members).reshape(-1, 2)
            adjacency = csr_array((np.ones(len(pairs), np.float32), pairs.T), shape=(size, size))
            first, second = self.sites.site_sublattices[pairs].T
            pair_counts = np.bincount(first * count + second, minlength=count**2)
            by_shell.append((adjacency, pair_counts.reshape(count, count)))
        return by_shell

    @cached_property
    def _critical_exponent(self) -> float:
        """The power of the number of sites with which a critical structure factor grows."""
        is_solid = np.linalg.matrix_rank(self.waves - self.waves.round(), tol=_TINY) == 3
        return CRITICAL_EXPONENTS[3 if is_solid else 2]

    @cached_property
    def _longest_waves(self) -> Integers:
        """The rows of the `waves` that span the whole cell once."""
        lattice = self.sites.lattice
        reduced_cell, to_reduced = minkowski_reduce(lattice.cell)
        waves = self.waves @ to_reduced.T
        cartesian = (waves - waves.round()) @ np.linalg.inv(reduced_cell).T
        wave_numbers = np.linalg.norm(cartesian, axis=1)
        varies = wave_numbers > _TINY
        least = wave_numbers[varies].min(initial=np.inf)
        limit = min(_LONG_WAVES * least, 1 / (_SHORTEST_WAVE * lattice.spacing))
        return np.flatnonzero(varies & (wave_numbers <= limit))

    @cached_property
    def _stars(self) -> Integers:
        """(cells,): a number that equivalent wave vectors share."""
        size = self.sites.cell.size
        whole = (self.waves * size).round().astype(int)
        rotated = whole @ self.sites.lattice.rotations % size  # (rotations, cells, 3)
        codes = rotated @ size ** np.arange(3)
        return np.unique(codes.min(0), return_inverse=True)[1]
