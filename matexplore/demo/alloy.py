"""A small ATAT folder to practise on. Its energies come from a toy model, not from DFT."""

from itertools import islice
from pathlib import Path

import numpy as np

from matexplore.expansion import ClusterSpace, ParentLattice, enumerate_orderings
from matexplore.outputs import write_new_files

_A = 3.85
_RUNS = 40
_ECIS = (-3.55, 0.23, 0.055, -0.012, 0.008)  # eV: constant, point, two pairs and a triplet


def write_runs(folder: Path) -> None:
    lattice = ParentLattice.named("fcc", _A, ["Cu", "Au"])
    rng = np.random.default_rng(0)
    orderings = list(islice(enumerate_orderings(lattice, 6, device="cpu"), _RUNS))
    X = ClusterSpace.within(lattice, [4, 3]).correlations(orderings, device="cpu").numpy()
    energies = X @ _ECIS + rng.normal(0, 0.001, len(X))
    files = {"lat.in": f"{_A} {_A} {_A} 90 90 90\n0 .5 .5\n.5 0 .5\n.5 .5 0\n0 0 0 Cu,Au\n"}
    for number, (ordering, energy) in enumerate(zip(orderings, energies, strict=True)):
        atoms = ordering.to_atoms()
        for name, shake in [("str.out", 0), ("str_relax.out", 0.03)]:
            points = np.vstack(
                [atoms.cell, atoms.positions + rng.normal(0, shake, (len(atoms), 3))]
            )
            rows = zip(points, ["", "", "", *atoms.symbols], strict=True)
            lines = "".join(f"{x:.6f} {y:.6f} {z:.6f} {symbol}\n" for (x, y, z), symbol in rows)
            files[f"{number}/{name}"] = "1 0 0\n0 1 0\n0 0 1\n" + lines
        files[f"{number}/energy"] = f"{energy * len(atoms):.6f}\n"
    write_new_files(folder, files)
