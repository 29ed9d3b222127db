"""Crystals of the Materials Project, and their relaxations, which are kept between runs."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import joblib
import pandas as pd
from pymatgen.core import Structure

from experiments.crystals.volumes import crystals
from experiments.data import gap_data
from matexplore import Calculator, MatexploreError

SYMMETRY_TOLERANCE = 0.01  # Å


@cache
def labels() -> pd.DataFrame:
    return pd.read_csv(gap_data.folder() / "mp_labels.csv.xz", index_col=0)


def known_crystals(is_wanted: Callable[[set[str]], bool]) -> dict[str, Structure]:
    """Those of `mp_gap` whose elements are wanted, by id."""
    return {
        atoms.info["material_id"]: Structure(
            atoms.cell.array, atoms.numbers, atoms.get_scaled_positions()
        )
        for atoms in crystals(range(10))
        if is_wanted(set(atoms.symbols))
    }


def primitive(structure: Structure) -> Structure:
    return structure.get_primitive_structure(tolerance=SYMMETRY_TOLERANCE)


class Remembering(Calculator):
    """It keeps each answer in a `folder`, so that a study can go on, and repeats cost nothing."""

    folder = Path(".relaxations")

    def compute(self, candidate):
        return self._remembered(super().compute, candidate, candidate.wanted)

    def relax(self, candidate):
        return self._remembered(super().relax, candidate, "only relax")

    def _remembered(self, method, candidate, wanted):
        request = self.label, candidate.structure.to(fmt="poscar"), wanted
        file = self.folder / hashlib.sha256(repr(request).encode()).hexdigest()[:20]
        if not file.exists():
            try:
                answer = method(candidate)
            except MatexploreError as error:
                answer = error
            self.folder.mkdir(parents=True, exist_ok=True)
            joblib.dump(answer, file.with_suffix(".part"))
            file.with_suffix(".part").replace(file)
        answer = joblib.load(file)
        if isinstance(answer, Exception):
            raise answer
        return answer
