import json
import tarfile

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pymatgen.core import Lattice, Structure

from matexplore.errors import InputError
from matexplore.expansion import ParentLattice
from matexplore.expansion.lattice.supercells import Supercell, all_supercells, count_supercells

FCC = "0 .5 .5\n.5 0 .5\n.5 .5 0\n"


@pytest.mark.parametrize(
    "text",
    [
        f"4 4 4 90 90 90\n{FCC}0 0 0 Ag,Pd",
        f"4 0 0\r\n0 4 0\r\n0 0 4\r\n\r\n{FCC}1 0 0  ag_T=0.5, PD_T=0.5\n\n",
        "2 2 2 90 90 90\n2 0 0\n0 2 0\n0 0 2\n0 0 0 Ag,Pd\n0 1 1 Pd,Ag\n1 0 1 Ag,Pd\n1 1 0 Ag,Pd",
    ],
)
def test_spellings_of_one_atat_lattice(text, tmp_path):
    (tmp_path / "lat.in").write_text(text)
    lattice = ParentLattice.read(tmp_path / "lat.in")
    assert (lattice.species, len(lattice.rotations)) == ((("Ag", "Pd"),), 48)
    assert (abs(np.linalg.det(lattice.cell)), lattice.spacing) == pytest.approx((16, 8**0.5))


def test_three_digits_keep_hcp_hexagonal(tmp_path):
    sites = "0 0 0 Mg,Cd\n0.667 0.333 0.5 Mg,Cd"
    (tmp_path / "lat.in").write_text(f"3.2 3.2 5.2 90 90 120\n1 0 0\n0 1 0\n0 0 1\n{sites}")
    assert len(ParentLattice.read(tmp_path / "lat.in").rotations) == 24


def test_partial_occupancies_give_sublattices_and_vacancies(tmp_path):
    species = [{"Li": 0.5}, {"O": 0.667, "F": 0.333}]
    sites = [[0, 0, 0], [0.5, 0.5, 0.5]]
    Structure.from_spacegroup(225, Lattice.cubic(4.2), species, sites).to(str(tmp_path / "a.cif"))
    found = ParentLattice.read(tmp_path / "a.cif").species
    assert set(map(frozenset, found)) == {frozenset(["Li", "Vac"]), frozenset(["O", "F"])}
    assert len(found) == 2


def test_a_slab_with_five_digits_keeps_its_symmetry(data, tmp_path):
    with tarfile.open(data / "alloys/PdPtAg_111_atat.tar.gz") as archive:
        (tmp_path / "lat.in").write_bytes(archive.extractfile("PdPtAg_111_atat/lat.in").read())
    lattice = ParentLattice.read(tmp_path / "lat.in")
    assert (len(lattice.species), lattice.active, len(lattice.rotations)) == (6, 3, 6)


@pytest.mark.parametrize(
    ("sites", "cause"),
    [
        ("0 0 0 Ag", "no site has a choice"),
        ("0 0 0 Ag,Qq", "not an element"),
        ("0 0 0 Fe_up,Fe_down", "different species"),
        ("0 0 0 Ag,Pd\n0 0 0 Ag,Pd", "coincide"),
        ("0 0 0 Ag,Pd\n0 0 0 O", "coincide"),
        ("0 0 Ag,Pd", "not an ATAT lattice"),
        ("", "not an ATAT lattice"),
    ],
)
def test_bad_lattices_are_explained(sites, cause, tmp_path):
    (tmp_path / "lat.in").write_text(f"4 4 4 90 90 90\n{FCC}{sites}")
    with pytest.raises(InputError, match=f"lat.in.*{cause}"):
        ParentLattice.read(tmp_path / "lat.in")


def test_the_numbers_of_sublattices_are_the_known_ones():
    known = [1, 7, 13, 35, 31, 91, 57, 155]  # OEIS A001001
    assert [count_supercells(size) for size in range(1, 9)] == known
    assert [len(set(all_supercells(size))) for size in range(1, 9)] == known


@given(st.lists(st.integers(-5, 5), min_size=9, max_size=9))
def test_the_normal_form_spans_the_same_lattice_and_numbers_its_cells(entries):
    matrix = np.reshape(entries, (3, 3))
    assume(size := round(abs(np.linalg.det(matrix))))
    supercell = Supercell.of(matrix.tolist())
    assert supercell.size == size
    assert supercell == Supercell.of(([[0, -1, 0], [1, 2, 0], [3, 0, 1]] @ matrix).tolist())
    for vector in matrix:
        assert supercell.number(supercell.cells + vector).tolist() == list(range(size))


def casm_prim(folder, occupants, species):
    vectors = [[0, 1.8, 1.8], [1.8, 0, 1.8], [1.8, 1.8, 0]]
    site = {"coordinate": [0, 0, 0], "occupants": occupants}
    prim = {"lattice_vectors": vectors, "basis": [site], "species": species}
    (folder / "prim.json").write_text(json.dumps(prim))
    return folder / "prim.json"


def test_casms_species_table_gives_elements_and_spins(tmp_path):
    species = {
        "up": {"name": "Fe", "properties": {"Cmagspin": {"value": [2.2]}}},
        "down": {"atoms": [{"name": "Fe", "properties": {"Cmagspin": {"value": [-2.2]}}}]},
        "Mn3+": {"name": "Mn"},
    }
    lattice = ParentLattice.read(casm_prim(tmp_path, [*species, "Va"], species))
    assert set(lattice.species[0]) == {"Fe+2.2", "Fe-2.2", "Mn3+", "Vac"}


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        ("NO", {"atoms": [{"name": "N"}, {"name": "O"}]}, "is a molecule"),
        ("CO", {}, "is a molecule"),
        ("Fe", {"properties": {"NCmagspin": {"value": [0, 1, 0]}}}, "only collinear"),
    ],
)
def test_a_casm_occupant_that_no_site_can_hold_is_refused(tmp_path, name, entry, cause):
    with pytest.raises(ValueError, match=cause):
        ParentLattice.read(casm_prim(tmp_path, [name, "Va"], {name: entry}))
