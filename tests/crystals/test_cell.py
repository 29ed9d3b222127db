import json

import numpy as np
import pytest
from pymatgen.core import Lattice, Species, Structure

from matexplore.crystals import read_structures
from matexplore.crystals.cell import Cell, structure_from_json
from matexplore.crystals.write import structure_text

LATTICE = Lattice.from_parameters(4.1, 4.9, 5.6, 81, 97, 108)
COORDS = [[0.02, 0.1, 1 / 3], [0.4, 0.33, 0.2], [0.7, 0.8, 0.55], [0.2, 0.45, 0.75]]
ORDERED = ["O", "Zn", "He", "O"]
CHARGED = ["Fe2+", "O2-", Species("Fe", 2.5), Species("Mn", 0, spin=2)]
MIXED = [{"Fe": 1 / 3, "Ni": 2 / 3}, {"Li+": 0.5}, "O2-", "S"]


@pytest.mark.parametrize("species", [ORDERED, CHARGED, MIXED])
def test_a_cell_comes_back_from_json_with_every_digit(species):
    structure = Structure(LATTICE, species, np.add(COORDS, [0, 1, -1]))
    back = structure_from_json(Cell.of(structure).to_json())
    assert back.species_and_occu == structure.species_and_occu
    assert np.array_equal(back.lattice.matrix, structure.lattice.matrix)
    assert np.array_equal(back.frac_coords, structure.frac_coords)


def test_the_json_holds_plain_symbols_and_numbers():
    document = json.loads(Cell.of(Structure(LATTICE, MIXED, COORDS)).to_json())
    assert list(document) == ["lattice", "species", "coords"]
    assert document["species"] == MIXED


@pytest.mark.parametrize("hand", [1, -1])
@pytest.mark.parametrize(
    ("species", "name"), [(ORDERED, "POSCAR"), (CHARGED, "POSCAR"), (MIXED, "structure.cif")]
)
def test_a_structure_is_written_in_a_format_that_holds_it(species, name, hand, tmp_path):
    structure = Structure(hand * LATTICE.matrix, species, hand * np.array(COORDS))
    assert structure_text(structure)[0] == name
    (tmp_path / name).write_text(structure_text(structure)[1])
    (back,) = read_structures(tmp_path / name, strict=True).values()
    assert back.lattice.parameters == pytest.approx(LATTICE.parameters)
    assert back.composition.element_composition.almost_equals(
        structure.composition.element_composition
    )
    assert np.allclose(sorted(back.frac_coords.tolist()), sorted(COORDS))
    if name == "POSCAR":
        symbols = [site.specie.symbol for site in back]
        assert symbols == sorted(symbols)
