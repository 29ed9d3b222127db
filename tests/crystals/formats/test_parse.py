import io
import json
import tracemalloc

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.db import connect
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition

from matexplore import read_structures
from matexplore.crystals.formats.parent_lattice import read_sites
from matexplore.crystals.formats.parse import parse
from matexplore.errors import InputError
from matexplore.expansion import model_file

AXES = "4 0 0\n1 5 0\n0 0 6\n"
CELL = "data_x\n" + "".join(f"_cell_length_{axis} 4\n" for axis in "abc")
LOOP = "loop_\n_atom_site_label\n" + "".join(f"_atom_site_fract_{axis}\n" for axis in "xyz")
CSCL = "Cs 0 0 0\nCl .5 .5 .5\n"
XYZ = "Cs 0 0 0\nCl 2.5 2.5 3\n"
MAGNETIC = "loop_\n_space_group_symop_magn_{}.xyz\n"


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.vasp", f"t\n1.0d0\n{AXES}Cs Cl\n1 1\nDirect\n0 0 0\n5.D-1 .5 0.05d+1\n"),
        ("a.extxyz", f"2\nLattice=[[4, 0, 0], [1,5,0],[0,0,6]] pbc=[T, T, T]\n{XYZ}"),
        (
            "a.xsf",
            f"# a\nCRYSTAL\nPRIMVEC\n{AXES}PRIMCOORD\n2 1\n55 0 0 0\n\nCl1 2.5 2.5 3 0 0 1\n",
        ),
        ("a.xsf", f" SLAB\n CONVVEC\n9 0 0\n0 9 0\n0 0 9\n PRIMVEC\n{AXES} PRIMCOORD\n2 1\n{XYZ}"),
    ],
)
def test_valid_spellings_give_the_same_crystal(tmp_path, name, text):
    found = read_structures(written(tmp_path, name, text))["a"]
    assert found.formula == "Cs1 Cl1"
    assert np.allclose(found.lattice.matrix, [[4, 0, 0], [1, 5, 0], [0, 0, 6]])
    assert np.allclose(found.frac_coords, [[0, 0, 0], [0.5, 0.5, 0.5]])


@given(st.integers(0, 1000), st.integers(1, 3))
def test_xsf_gives_back_what_ase_wrote(seed, steps):
    random = np.random.default_rng(seed)
    stream = io.StringIO()
    numbers = random.integers(1, 95, 4)
    images = [
        Atoms(numbers, random.random((4, 3)), cell=5 * np.eye(3) + random.random((3, 3)), pbc=True)
        for _ in range(steps)
    ]
    ase.io.write(stream, images, format="xsf")
    for entry, atoms in zip(parse(stream.getvalue().encode(), "xsf", {}), images, strict=True):
        found = entry.value.structure()
        assert list(found.atomic_numbers) == list(numbers)
        assert np.allclose(found.cart_coords, atoms.positions)
        assert np.allclose(found.lattice.matrix, atoms.cell)


@pytest.mark.parametrize(
    ("name", "text", "formula"),
    [
        ("a.cif", f"{CELL}_note\n;\ndata_reduction was routine\n;\n{LOOP}{CSCL}", "CsCl"),
        ("a.cif", f"{CELL}{LOOP}'0.7(1)Fe + 0.3(1)Co' 0 0 0\n", "Fe0.7Co0.3"),
        (
            "a.mcif",
            f"{CELL}{MAGNETIC.format('operation')}x,y,z,+1\n{MAGNETIC.format('centering')}"
            f"x,y,z,+1\nx+1/2,y+1/2,z+1/2,-1\n{LOOP}Cr 0 0 0\n",
            "Cr2",
        ),
    ],
)
def test_valid_cifs_give_their_formula(tmp_path, name, text, formula):
    found = read_structures(written(tmp_path, name, text))["a"]
    assert found.composition.almost_equals(Composition(formula))


@pytest.mark.parametrize(
    "label", ["As/P", "As=0.5/P=0.5", "As=1/2, P=1/2", "As_a;P_a", "As=1e-1 P"]
)
def test_atat_separates_species_in_several_ways(tmp_path, label):
    text = f"5 5 5 90 90 90\n{AXES}0 0 0 Ga,In\n.25 .25 .25 {label}\n"
    assert read_sites(written(tmp_path, "lat.in", text)).species == [["Ga", "In"], ["As", "P"]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xsf", f"ATOMS\n{XYZ}", "no unit cell"),
        ("a.xsf", f"PRIMVEC\n{AXES}PRIMCOORD\n1 1\n{XYZ}", "mend the count"),
        ("a.xsf", f"PRIMVEC\n{AXES}PRIMCOORD\n3 1\n{XYZ}", "mend the count"),
        ("a.xsf", f"PRIMVEC\n{AXES}PRIMCOORD\n1 1\n200 0 0 0\n", "not an element"),
        ("a.mcif", f"{CELL}_space_group_magn.name_BNS 'P_I m -3 m'\n{LOOP}{CSCL}", "no operators"),
        ("a.cif", CELL + LOOP + "Cs 0 0 0\n" * 2000, "same site"),
        ("a.xyz", f'2\nLattice="4 0 0 0 4 0 0 0 4" Properties=pos:R:99999999\n{XYZ}', "columns"),
        ("a.json", '{"1": {"cell": {"__ndarray__": [[99999, 99999]]}}, "nextid": 2}', "array"),
        ("a.json", "[" * 200_000 + "]" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_structures(written(tmp_path, name, text))


def test_a_deeply_nested_model_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="damaged"):
        model_file.read(written(tmp_path, "deep.json", "[" * 200_000 + "]" * 200_000))


MANY = 200_000
SITE = {"species": [{"element": "Si", "occu": 1}], "abc": [0, 0, 0]}
TOO_LARGE = {
    "count.vasp": lambda: f"t\n1\n{AXES}Si\n200000000\nDirect\n0 0 0\n",
    "rows.vasp": lambda: f"t\n1\n{AXES}Si\n{MANY}\nDirect\n" + "0.1 0.2 0.3\n" * MANY,
    "a.xyz": lambda: f'{MANY}\nLattice="4 0 0 0 4 0 0 0 4"\n' + "Si 0.1 0.2 0.3\n" * MANY,
    "a.xsf": lambda: f"PRIMVEC\n{AXES}PRIMCOORD\n{MANY} 1\n" + "Si 0.1 0.2 0.3\n" * MANY,
    "rows.cif": lambda: CELL + LOOP + "Si 0.1 0.2 0.3\n" * MANY,
    "images.cif": lambda: f"{CELL}_space_group_IT_number 225\n{LOOP}" + "Si .1 .2 .3\n" * 11_000,
    "a.json": lambda: json.dumps({"lattice": {}, "sites": [SITE] * MANY}),
    "ase.json": lambda: '{"1": {"numbers": {"__ndarray__": [[200000000]]}}, "nextid": 2}',
    "str.out": lambda: AXES * 2 + "0.1 0.2 0.3 Si\n" * MANY,
    "lat.in": lambda: AXES * 2 + "0.1 0.2 0.3 Si,Ge\n" * MANY,
    "vasprun.xml": lambda: f"<modeling><atominfo><atoms> {MANY} </atoms>",
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_many_sites_are_refused_in_little_more_memory_than_the_file(tmp_path, name):
    path = written(tmp_path, name, TOO_LARGE[name]())
    with pytest.raises(InputError, match="20,000"):  # also loads the parser
        read_sites(path)
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            read_sites(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 7 * path.stat().st_size + 8e6


def test_one_structure_that_is_too_large_costs_the_others_nothing(tmp_path, caplog):
    database = connect(str(tmp_path / "a.db"))
    for count in (20_001, 1):
        database.write(Atoms([14] * count, cell=[90, 90, 90]))
    assert list(read_structures(tmp_path)) == ["a:1"]
    assert "20,001 sites" in caplog.text


def test_a_poscar_at_the_limit_is_read(tmp_path):
    text = "t\n100\n" + AXES + "Si\n20000\nSelective\nDirect\n" + "0 0 0 T T T\n" * 20_000
    assert len(read_structures(written(tmp_path, "a.vasp", text))["a"]) == 20_000
