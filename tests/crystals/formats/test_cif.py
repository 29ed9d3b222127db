import gemmi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition, Lattice, Structure

from matexplore.crystals.formats.cif.read import parse_cif

CELLS = {
    "triclinic": (21, 23, 26, 81, 97, 108),
    "monoclinic": (21, 23, 26, 90, 101, 90),
    "orthorhombic": (21, 23, 26, 90, 90, 90),
    "tetragonal": (21, 21, 26, 90, 90, 90),
    "trigonal": (21, 21, 26, 90, 90, 120),
    "hexagonal": (21, 21, 26, 90, 90, 120),
    "cubic": (31, 31, 31, 90, 90, 90),
}
CUBE = (8.08, 8.08, 8.08, 90, 90, 90)
HEXAGON = (3.8, 3.8, 6.2, 90, 90, 120)


def cif(atoms, group="P 1", cell=CUBE, more=""):
    names = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
    lines = ["data_x", more, f"_symmetry_space_group_name_H-M '{group}'"]
    lines += [f"_cell_{name} {value}" for name, value in zip(names, cell, strict=True)]
    lines += ["loop_", "_atom_site_label", *(f"_atom_site_fract_{axis}" for axis in "xyz")]
    return "\n".join([*lines, "_atom_site_occupancy", *atoms.split(";")]) + "\n"


def read(text):
    (entry,) = parse_cif(text)
    assert entry.value is not None, entry.note
    return entry.value.structure()


@given(st.integers(1, 230), st.sampled_from([(0.11, 0.27, 0.38), (0, 0, 0), (1 / 3, 2 / 3, 0.25)]))
def test_the_cell_is_filled_as_gemmi_fills_it(number, point):
    group = gemmi.find_spacegroup_by_number(number)
    text = cif(
        "Si1 {:.4f} {:.4f} {:.4f} 1".format(*point), group.xhm(), CELLS[group.crystal_system_str()]
    )
    small = gemmi.make_small_structure_from_block(gemmi.cif.read_string(text).sole_block())
    expected = np.array([site.fract.tolist() for site in small.get_all_unit_cell_sites()])
    offsets = read(text).frac_coords[:, None] - expected
    assert offsets.shape[0] == offsets.shape[1]
    assert abs(offsets - offsets.round()).max(-1).min(0).max() < 3e-4


@pytest.mark.filterwarnings("ignore")
def test_real_files_give_the_sites_that_pymatgen_finds(data):
    for name in ["cod_1000035", "cod_2002023_nosymm", "cod_9000028", "vesta_Li10GeP2S12"]:
        path = data / f"structure_files/{name}.cif"
        ours = read(path.read_text())
        theirs = Structure.from_file(path)
        distances = ours.lattice.get_all_distances(ours.frac_coords, theirs.frac_coords)
        assert distances.min(1).max() < 1e-2
        for site, row in zip(ours, distances.argmin(1), strict=True):
            assert site.species.almost_equals(theirs[row].species, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        (cif("Zn .333 .667 0 1;S .33 .67 .375 1", "P 63 m c", HEXAGON), "Zn2S2"),
        (cif("Na1 0 0 0 1;Cl1 .5 .5 .5 ?;Na2 .5 .5 0 1", "Fm-3m"), "Na4Cl4"),
        (cif("Na1 0 0 0 .52;K1 1 0 0 .52;Rb1 .5 0 0 0"), "Na0.5K0.5"),
        (cif("Pb1 .02 0 0 .5", "P -1"), "Pb"),
        (cif("OH1 0 0 0 1;Wat2 .5 0 0 1;D1 0 .5 0 1;NH4 0 0 .5 1"), "O2HN"),
        (cif("CA1 0 0 0 1;SI1 .5 0 0 1"), "CaSi"),
        (cif("CA1 0 0 0 1;Si1 .5 0 0 1"), "CSi"),
        (cif("HO1 0 0 0 1;O1 .5 0 0 1", more="_chemical_formula_sum 'H O'"), "HO"),
        (cif("'0.8Nb + 0.2Zr' 0 0 0 1"), "Nb0.8Zr0.2"),
        (cif("Bi 0.23 0.23 0.23 1", "R -3 m", (4.7, 4.7, 4.7, 57, 57, 57)), "Bi2"),
        (cif("Bi 0 0 0.23 1", "R -3 m", (4.5, 4.5, 11.9, 90, 90, 120)), "Bi6"),
        (cif("Si 0 0 0 1", "F d -3 m S"), "Si8"),
        (cif("Si 0 0 0 1", "F d -3 m :2"), "Si16"),
        (cif("C 0 0 0 1", "?", more="_space_group_IT_number 229"), "C2"),
        (cif("Fe 0 0 0 1", "I m -3 m").upper(), "Fe2"),
        (cif("Fe 0 0 0 1").replace("_atom_site_", "_atom_site.").replace("8.08", "8,08(2)"), "Fe"),
    ],
)
def test_awkward_files_give_their_formula(text, formula):
    assert read(text).composition.almost_equals(Composition(formula), atol=1e-6)


@pytest.mark.parametrize(
    "atoms",
    [
        "Mg 0 0 0 1;Al .625 .625 .625 1;O .387 .387 .387 1",
        "Mg .125 .125 .125 1;Al .5 .5 .5 1;O .262 .262 .262 1",
    ],
)
def test_the_formula_tells_which_origin_a_name_means(atoms):
    spinel = read(cif(atoms, "F d -3 m", more="_chemical_formula_sum 'Al2 Mg O4'"))
    assert spinel.composition == Composition("Mg8Al16O32")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (cif("Si 0 0 0 1", "F d -3 m"), "two origins"),
        (cif("Ca .99 .04 .25 1;Ti 0 .5 0 1", "?", more="_space_group_IT_number 62"), "settings"),
        (cif("Na 0 0 0 1", "?", more="_chemical_formula_sum Na _cell_formula_units_Z 2"), "few"),
        (cif("Si 0 0 0 1", "Q 7"), "'Q 7' is not known"),
        (cif("Si 0 0 0 1", "P 6"), "does not have the symmetry"),
        (cif("Si 0 0 0 1;Ge 0 0 0 1"), "1 Si + 1 Ge"),
        (cif("Si 0 0 0 1;Ge 0 0"), "cut short"),
        (cif("Si 0 ? 0 1;Si .5 .5 0 1"), "a coordinate is '?'"),
        (cif("M1 0 0 0 1"), "'M1' names no element"),
        (cif("Si 0 0 0 1").replace("_cell_length_b", "_other"), "_cell_length_b is missing"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(text, cause):
    (entry,) = parse_cif(text)
    assert entry.value is None
    assert cause in entry.note


def test_atoms_missing_from_the_formula_are_pointed_out():
    (entry,) = parse_cif(cif("N 0 0 0 1;Cl .5 .5 .5 1", more="_chemical_formula_sum 'Cl H4 N'"))
    assert "N1 Cl1" in entry.note


def test_blocks_with_one_name_are_all_read_and_a_bad_one_stands_alone():
    entries = parse_cif(cif("Si 0 0 0 1") + cif("Q 0 0 0 1") + cif("Ge 0 0 0 1"))
    assert [entry.value and entry.value.amounts for entry in entries] == [
        {"Si": 1},
        None,
        {"Ge": 1},
    ]


def test_oxidation_states_are_kept():
    salt = Structure(Lattice.cubic(4), ["Cs+", "Cl-"], [[0, 0, 0], [0.5, 0.5, 0.5]])
    assert read(salt.to(fmt="cif")).composition == salt.composition
