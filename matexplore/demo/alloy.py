"""A small ATAT folder to practise on. Its energies come from a toy model, not from DFT."""

from itertools import islice
from pathlib import Path

import numpy as np
from ase import Atoms

from matexplore.expansion import ClusterSpace, ParentLattice, enumerate_orderings
from matexplore.outputs import write_new_files

_A = 3.85  # Å: the edge of the fcc cell
_RUNS = 40
_NOISE = 0.001  # eV an atom
_RELAXATION = 0.03  # Å: the scatter of a "relaxed" atom about its site
_ECIS = (-3.55, 0.23, 0.055, -0.012, 0.008)  # eV: constant, point, two pairs and a triplet


def write_runs(folder: Path) -> None:
    """Write lat.in, and a numbered folder with str.out, str_relax.out and energy for each run."""
    lattice = ParentLattice.named("fcc", _A, ["Cu", "Au"])
    rng = np.random.default_rng(0)
    orderings = list(islice(enumerate_orderings(lattice, max_cells=6, device="cpu"), _RUNS))
    clusters = ClusterSpace.within(lattice, cutoffs=[4, 3])
    correlations = clusters.correlations(orderings, device="cpu").numpy()
    energies = correlations @ _ECIS + rng.normal(0, _NOISE, len(orderings))
    files = {"lat.in": f"{_A} {_A} {_A} 90 90 90\n0 .5 .5\n.5 0 .5\n.5 .5 0\n0 0 0 Cu,Au\n"}
    for number, (ordering, energy) in enumerate(zip(orderings, energies, strict=True)):
        atoms = ordering.to_atoms()
        files[f"{number}/str.out"] = _atat_text(atoms, scatter=0, rng=rng)
        files[f"{number}/str_relax.out"] = _atat_text(atoms, scatter=_RELAXATION, rng=rng)
        files[f"{number}/energy"] = f"{energy * len(atoms):.6f}\n"
    write_new_files(folder, files)


def _atat_text(atoms: Atoms, *, scatter: float, rng: np.random.Generator) -> str:
    """Return a structure in ATAT's format, with each atom moved at random by about `scatter`."""
    positions = atoms.positions + rng.normal(0, scatter, (len(atoms), 3))
    text = "1 0 0\n0 1 0\n0 0 1\n"
    for x, y, z in atoms.cell:
        text += f"{x:.6f} {y:.6f} {z:.6f} \n"
    for (x, y, z), symbol in zip(positions, atoms.symbols, strict=True):
        text += f"{x:.6f} {y:.6f} {z:.6f} {symbol}\n"
    return text
