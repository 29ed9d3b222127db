"""The four DFT alloy sets under MATEXPLORE_DATA."""

import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from experiments.data import gap_data
from matexplore.expansion import ClusterSpace, Fit, FitProcedure, ParentLattice, TrainingSet

# The file, the property, and the cutoffs in Å that both packages get.
SETS = {
    "AgPd": ("AgPd_fcc.extxyz", "mixing_energy", [13.5, 6.5, 6.0]),
    "CuAgAu": ("CuAgAu_fcc_relaxed.extxyz", "mixing_energy", [9, 5, 4.1]),
    "SrCuOx": ("SrCuOx_perovskite_no_vacancy_markers.extxyz", "energy_per_cell", [10, 6, 5]),
    "PdPtAg": ("PdPtAg_111_ideal.extxyz", "energy_per_active_site", [4.3, 3.1]),
}


@dataclass(frozen=True)
class Alloy:
    """X: (structures, clusters); y: (structures,), in meV; shares: (structures, species)"""

    space: ClusterSpace
    X: torch.Tensor
    y: torch.Tensor
    shares: torch.Tensor

    @cached_property
    def procedure(self) -> FitProcedure:
        return FitProcedure(self.space, torch.Generator())

    def fit(self, rows: Sequence[int]) -> Fit:
        """The default fit to these rows."""
        return self.procedure(self.X[rows], self.y[rows])


def path(name: str) -> Path:
    return gap_data.folder() / "alloys" / name


def lattice(name: str) -> ParentLattice:
    if name == "PdPtAg":
        with (
            tempfile.TemporaryDirectory() as folder,
            tarfile.open(path("PdPtAg_111_atat.tar.gz")) as run,
        ):
            run.extract("PdPtAg_111_atat/lat.in", folder, filter="data")
            return ParentLattice.read(f"{folder}/PdPtAg_111_atat/lat.in")
    if name == "SrCuOx":
        return ParentLattice.read(path("SrCuOx_lat.in"))
    a, species = (4.09, ["Ag", "Pd"]) if name == "AgPd" else (4.0, ["Cu", "Ag", "Au"])
    return ParentLattice.named("fcc", a, species)


def load(name: str) -> Alloy:
    file, key, cutoffs = SETS[name]
    space = ClusterSpace.within(lattice(name), cutoffs)
    examples = TrainingSet.read(path(file), space.lattice, key)
    X = space.correlations(examples.orderings, device="cpu")
    return Alloy(space, X, 1000 * X.new_tensor(examples.values), X.new_tensor(examples.shares))
