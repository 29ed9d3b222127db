"""Random models with pairs and triplets, and their exact free energies in two dimensions."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
from ase.neighborlist import neighbor_list
from scipy.sparse.linalg import LinearOperator, eigs

from experiments.thermo.spin_models import J
from matexplore.expansion import ClusterExpansion, ClusterSpace, ParentLattice, enumerate_orderings

BOND = 3.0  # Å
SPECIES = ["Cu", "Au"]  # the spins -1 and 1

# The second shell's radius and the smallest triangle's longest edge, in bonds; the neighbours in
# the two shells; and the triangles that hold one site.
LATTICES = {
    "square": (2**0.5, 2**0.5, 4, 4, 12),
    "triangular": (3**0.5, 1, 6, 6, 6),
    "sc": (2**0.5, 2**0.5, 6, 12, 36),
    "bcc": (2 / 3**0.5, 2 / 3**0.5, 8, 6, 36),
    "fcc": (2**0.5, 1, 12, 6, 24),
    "hcp": (2**0.5, 1, 12, 6, 24),
}
LISTED_SITES = 6  # the orderings of up to so many sites have their energies summed directly


@dataclass(frozen=True)
class SpinModel:
    """The energy is the sum of each coupling, in J, times the spins of each of its clusters."""

    kind: str
    first: float
    second: float
    triplet: float

    @classmethod
    def drawn(cls, number, rng):
        """The lattices come in turn. Two in three models order, and half have triplets."""
        kind = list(LATTICES)[number % len(LATTICES)]
        _, _, near, _, triangles = LATTICES[kind]
        first = rng.choice([1, 1, -1])
        second = rng.uniform(-0.8, -0.1) if rng.random() < 0.5 else rng.uniform(0.1, 0.35)
        triplet = rng.uniform(-0.3, 0.3) * near / triangles if rng.random() < 0.5 else 0
        if kind == "triangular" and triplet:
            second = 0  # so that the transfer matrix applies
        return cls(kind, float(first), round(second, 2), round(triplet, 3))

    def mirrored(self):
        """With the species swapped."""
        return replace(self, triplet=-self.triplet)

    @property
    def scale(self):
        """In K: about where mean-field theory puts the transition."""
        _, _, near, far, _ = LATTICES[self.kind]
        return 100 * (near + max(-far * self.second, -near / 2))

    def energies(self):
        """The share of Au, and the energy of an atom in eV, for each small ordering."""
        _, x, sums = small_orderings(self.kind)
        return x, J * sums @ [self.first, self.second, self.triplet]

    def expansion(self):
        second, edge = LATTICES[self.kind][:2]
        cutoffs = [BOND * second + 0.02] + [BOND * edge + 0.02] * bool(self.triplet)
        structures = small_orderings(self.kind)[0]
        return ClusterExpansion.fit(
            structures,
            ClusterSpace.within(lattice_of(self.kind), cutoffs),
            "energy",
            labels=dict(zip(structures, self.energies()[1], strict=True)),
            folds=0,
        )

    @property
    def has_transfer_matrix(self):
        """Whether it is flat, and couples only neighbouring rows."""
        return self.kind == "square" or (self.kind == "triangular" and not self.second)

    def grand_potentials(self, kt, mus, width):
        """In eV for one site of an endless strip, by the transfer matrix from row to row."""
        spins = 2.0 * (np.arange(2**width)[:, None] >> np.arange(width) & 1) - 1
        shifted = np.roll(spins, -1, axis=1)
        bonds = spins * shifted
        in_row = bonds.sum(1)
        energies = self.first * ((in_row[:, None] + in_row) / 2 + spins @ spins.T)
        if self.kind == "square":
            energies += self.second * (spins @ shifted.T + shifted @ spins.T)
            energies += self.triplet * (bonds @ (spins + shifted).T + (spins + shifted) @ bonds.T)
        else:
            energies += self.first * shifted @ spins.T
            energies += self.triplet * (bonds @ spins.T + shifted @ bonds.T)
        counts = (spins > 0).sum(1)
        found = []
        for mu in mus:
            exponents = (mu * (counts[:, None] + counts) / 2 - J * energies) / kt
            matrix = np.exp(exponents - exponents.max())
            operator = LinearOperator(matrix.shape, matvec=matrix.dot, dtype=float)
            largest = abs(eigs(operator, k=1, tol=1e-4, v0=np.ones(len(matrix)))[0][0])
            found.append(-kt * (np.log(largest) + exponents.max()) / width)
        return np.array(found)


@cache
def lattice_of(kind):
    if kind in ("square", "triangular"):
        slant = [0, 1] if kind == "square" else [0.5, 0.75**0.5]
        cell = [[BOND, 0, 0], [BOND * slant[0], BOND * slant[1], 0], [0, 0, 20]]
        return ParentLattice.of(cell, [[0, 0, 0]], [SPECIES])
    edge = {"bcc": 2 / 3**0.5, "fcc": 2**0.5}.get(kind, 1)
    return ParentLattice.named(kind, BOND * edge, SPECIES)


@cache
def small_orderings(kind):
    """Their structures by name, their shares of Au, and their sums over each kind of cluster."""
    lattice = lattice_of(kind)
    second, edge = (BOND * length for length in LATTICES[kind][:2])
    structures = {}
    x = []
    sums = []
    for ordering in enumerate_orderings(lattice, LISTED_SITES // lattice.active):
        atoms = ordering.to_atoms()
        spins = np.where(atoms.symbols == "Au", 1, -1)
        one, other, lengths, vectors = neighbor_list("ijdD", atoms, second + 0.02)
        products = spins[one] * spins[other]
        pairs = [products[abs(lengths - radius) < 0.02].sum() / 2 for radius in (BOND, second)]
        triplets = 0
        for site in range(len(atoms)):
            for a, b in combinations(np.flatnonzero(one == site), 2):
                edges = sorted([lengths[a], lengths[b], np.linalg.norm(vectors[a] - vectors[b])])
                if edges[1] < BOND + 0.02 and edges[2] < edge + 0.02:
                    triplets += products[a] * spins[other[b]] / 3
        structures[ordering.name()] = ordering.to_structure()
        x.append(np.mean(spins > 0))
        sums.append(np.array([*pairs, triplets]) / len(atoms))
    return structures, np.array(x), np.array(sums)
