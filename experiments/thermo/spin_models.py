"""Ising and Potts models as files that `matexplore ce fit` takes, for their exact answers."""

from pathlib import Path

import numpy as np
from ase.io import write
from ase.neighborlist import neighbor_list

from matexplore.expansion import ParentLattice, enumerate_orderings

K = 8.617333262e-5  # eV/K
J = 100 * K  # so that a temperature in K is 100 kT/J
# The cube's edge, and the bond.
LATTICES = {"square": (3.0, 3.0), "sc": (3.0, 3.0), "bcc": (3.0, 2.6), "fcc": (4.0, 2.83)}


def fit_arguments(
    folder: Path, kind: str, like: float, unlike: float, species: str = "Cu,Au"
) -> list[str]:
    """Write orderings whose bonds have these energies, in J. Returns the arguments of their fit."""
    (edge, bond) = LATTICES[kind]
    names = species.split(",")
    if kind == "square":
        (folder / "lat.in").write_text(f"3 3 20 90 90 90\n1 0 0\n0 1 0\n0 0 1\n0 0 0 {species}\n")
        lattice = ParentLattice.read(folder / "lat.in")
        given = [str(folder / "lat.in")]
    else:
        lattice = ParentLattice.named(kind, edge, names)
        given = [kind, "--a", str(edge), "--species", species]
    frames = [o.to_atoms() for o in enumerate_orderings(lattice, 4)]
    for number, atoms in enumerate(frames):
        one, other = (atoms.numbers[side] for side in neighbor_list("ij", atoms, bond + 0.05))
        atoms.info = {"id": f"s{number}", "e": J * np.where(one == other, like, unlike).sum() / 2}
    write(folder / "spins.extxyz", frames)
    options = f"--property e --per-cell --cutoffs {bond + 0.05} --folds 0 --lattice".split()
    return [
        "ce",
        "fit",
        str(folder / "spins.extxyz"),
        *options,
        *given,
        "-o",
        str(folder / "model.json"),
    ]
