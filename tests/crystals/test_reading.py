import gzip
import json
import sys

import numpy as np
import pytest
from pymatgen.core import Composition

from matexplore import read_structures
from matexplore.errors import InputError

FRAME = '1\nLattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3 {}\nPo 0 0 0\n'


@pytest.mark.parametrize(
    ("name", "form"), [("a.cif", "cif"), ("a.CIF", "cif"), ("a.vasp", "poscar"), ("a.json", "json")]
)
def test_each_format_gives_the_cell_as_written(crystals, tmp_path, name, form):
    text = crystals["NaCl"].to(fmt=form)
    (tmp_path / name).write_text(text)
    (tmp_path / f"b{name[1:]}.gz").write_bytes(gzip.compress(text.encode()))
    found = read_structures(tmp_path)
    assert list(found) == ["a", "b"]
    for structure in found.values():
        assert structure.composition.element_composition == Composition("Na4Cl4")
        assert np.allclose(structure.lattice.parameters, crystals["NaCl"].lattice.parameters)


def test_ids_come_from_keys_then_file_names_then_folders(crystals, tmp_path):
    keyed = [FRAME.format(key) for key in ("material_id=007", 'id="1e3"', "tag=F")]
    (tmp_path / "keyed.extxyz").write_text("".join(keyed))
    (tmp_path / "plain.v2.xyz").write_text(FRAME.format("") * 2)
    (tmp_path / "runs/x").mkdir(parents=True)
    for name, crystal in [("POSCAR", "Fe"), ("CONTCAR", "GaAs")]:
        (tmp_path / "runs/x" / name).write_text(crystals[crystal].to(fmt="poscar"))
    found = read_structures(tmp_path)
    assert list(found) == ["007", "1e3", "F", "plain.v2:0", "plain.v2:1", "runs/x"]
    assert found["runs/x"].composition.reduced_formula == "GaAs"


def test_order_of_inputs_is_kept(cifs):
    assert list(read_structures([cifs / "NaCl.cif", cifs / "Fe.cif"])) == ["NaCl", "Fe"]


def test_a_repeated_id_names_both_files(cifs, crystals):
    (cifs / "Fe.vasp").write_text(crystals["Fe"].to(fmt="poscar"))
    with pytest.raises(InputError, match=r"Fe\.vasp.*Fe\.cif"):
        read_structures(cifs)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("empty.cif", ""),
        ("prose.cif", "not a crystal"),
        ("molecule.xyz", "1\n\nHe 0 0 0\n"),
        ("cut.extxyz", FRAME.format("").replace("1\n", "2\n", 1)),
        ("gap.extxyz", FRAME.format("") + "\n" + FRAME.format("")),
        (
            "nanometres.extxyz",
            FRAME.format("").replace("3 0 0 0 3 0 0 0 3", ".3 0 0 0 .3 0 0 0 .3"),
        ),
        ("nameless.vasp", "title\n1\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n"),
        ("other.json", "{}"),
        ("unknown.doc", ""),
    ],
)
def test_a_bad_file_is_named_in_one_line(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name) as caught:
        read_structures(tmp_path / name)
    assert "\n" not in str(caught.value)


def test_json_imports_no_class(crystals, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    entry, thing = crystals["Fe"].as_dict(), {"@module": "planted", "@class": "Thing"}
    entry["properties"] = entry["sites"][0]["properties"] = {"thing": thing}
    (tmp_path / "a.json").write_text(json.dumps(entry))
    assert len(read_structures(tmp_path / "a.json")["a"]) == 2
    assert "planted" not in sys.modules


def test_real_files_are_never_misread(data):
    expected = json.loads((data / "structure_files.json").read_text())
    read = 0
    for name, truth in expected.items():
        try:
            found = read_structures(data / "structure_files" / name)
        except InputError:
            continue
        read += 1
        assert len(found) == len(truth["structures"]), name
        for structure, right in zip(found.values(), truth["structures"], strict=True):
            amounts = structure.composition.element_composition.get_el_amt_dict()
            assert amounts == pytest.approx(right["composition"], rel=0.01), name
    assert read >= 20
