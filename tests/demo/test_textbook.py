import numpy as np
import pytest

from matexplore import read_structures
from matexplore.crystals.cell import Cell
from matexplore.demo.textbook import textbook_crystals


def shortest_bond(structure):
    return structure.get_neighbor_list(5)[3].min()


def test_each_crystal_has_the_formula_that_its_id_spells():
    structures, gaps = textbook_crystals()
    assert len(structures) == len(gaps) >= 100
    for name, structure in structures.items():
        spelled = type(structure.composition)(name.split("-")[0])
        assert structure.composition.reduced_composition == spelled.reduced_composition
        assert 1.5 < shortest_bond(structure) < 4


def test_the_table_agrees_with_borlidos_curated_measurements(data):
    curated = read_structures(data / "measured_gap/borlido.extxyz.xz").values()
    by_formula = {}
    for structure in curated:
        by_formula.setdefault(Cell.of(structure).reduced_formula(), []).append(structure)
    structures, gaps = textbook_crystals()
    errors = []
    for name, structure in structures.items():
        if polymorphs := by_formula.get(Cell.of(structure).reduced_formula()):
            errors.append(min(abs(gaps[name] - s.properties["band_gap"]) for s in polymorphs))
            bonds = [pytest.approx(shortest_bond(s), rel=0.04) for s in polymorphs]
            assert shortest_bond(structure) in bonds, name
    assert len(errors) > 90
    assert np.mean(errors) < 0.1
    assert np.quantile(errors, 0.9) < 0.2
