import numpy as np
import pytest
import torch
from ase.neighborlist import neighbor_list

from matexplore.expansion import (
    ClusterExpansion,
    ClusterSpace,
    Fit,
    FitRecord,
    ParentLattice,
    enumerate_orderings,
)

K = 8.617333262e-5
ROCKSALT = 2.1 * (1 - np.eye(3)), [[0, 0, 0], [0.5, 0.5, 0.5]]
SMALL = {
    "binary": (lambda: ParentLattice.named("fcc", 4, ["Cu", "Au"]), [3, 2, 2]),
    "ternary": (lambda: ParentLattice.named("hcp", 3, ["Ti", "Zr", "Hf"]), [2, 2, 1]),
    "ionic": (lambda: ParentLattice.of(*ROCKSALT, ["Li+,Mn3+,Mn4+", "O2-,F-"]), [3, 2, 1]),
}


def model_of(space, eci, sd=1e-9):
    eci = torch.as_tensor(eci, dtype=torch.float64)
    root = sd * torch.eye(len(space)).double()
    fit = Fit(torch.arange(len(space)), eci, root, 0.001, [])
    return ClusterExpansion(space, fit, FitRecord("e", "bayes", "evidence", 0, 0, per_cell=True))


@pytest.fixture(scope="session", params=SMALL)
def small(request):
    """A model with random ECIs, and a cell small enough to list every configuration of."""
    build, cell = SMALL[request.param]
    space = ClusterSpace.within(build(), [4.3, 3.1])
    eci = np.random.default_rng(0).normal(0, 0.02, len(space))
    if request.param == "ionic":
        space = space.with_ewald()
        eci = np.append(eci / 3, 0.004)
    return model_of(space, eci), cell


@pytest.fixture(scope="session")
def ising():
    """Nearest neighbours with J = 100 K: like ones attract if the sign is 1."""

    def build(kind, sign=1, sd=1e-9, species=("Cu", "Au")):
        square = ParentLattice.of(np.diag([3, 3, 20]), [[0, 0, 0]], [species])
        lattice = square if kind == "square" else ParentLattice.named(kind, 3.4, species)
        bonds = {"square": 2, "bcc": 4}[kind]
        return model_of(ClusterSpace.within(lattice, [3.1]), [0, 0, -sign * bonds * 100 * K], sd)

    return build


@pytest.fixture(scope="session")
def fitted():
    """The pair expansion of a function that gives the energy of an ordering's cell."""

    def build(lattice, cutoff, energy):
        orderings = {own.name(): own for own in enumerate_orderings(lattice, 3)}
        return ClusterExpansion.fit(
            {name: own.to_structure() for name, own in orderings.items()},
            ClusterSpace.within(lattice, [cutoff]),
            "energy",
            labels={name: energy(own) for name, own in orderings.items()},
            per_cell=True,
            folds=0,
        )

    return build


@pytest.fixture(scope="session")
def potts(fitted):
    """Each bond between like neighbours gains 100 K."""

    def energy(ordering):
        atoms = ordering.to_atoms()
        one, other = (atoms.numbers[side] for side in neighbor_list("ij", atoms, 3.1))
        return -100 * K * (one == other).sum() / 2

    def build(kind, species=("Cu", "Ag", "Au")):
        cell = np.diag([3, 3, {"square": 20, "sc": 3}[kind]])
        return fitted(ParentLattice.of(cell, [[0, 0, 0]], [species]), cutoff=3.1, energy=energy)

    return build
