import gzip
import json
import shutil
import sys

import numpy as np
import pytest
from ase.build import bulk
from ase.db import connect
from pymatgen.core import Composition

from matexplore import read_structures
from matexplore.crystals import find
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
        ("cut.cif.gz", "not gzip"),
        ("cut.zip", "not a zip"),
        ("text.db", "not a database"),
        (
            "nanometres.extxyz",
            FRAME.format("").replace("3 0 0 0 3 0 0 0 3", ".3 0 0 0 .3 0 0 0 .3"),
        ),
        ("nameless.vasp", "title\n1\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n"),
        ("species.vasp", "t\n1\n3 0 0\n0 3 0\n0 0 3\nNa Cl\n1\nDirect\n0 0 0\n"),
        ("rows.vasp", "t\n1\n3 0 0\n0 3 0\n0 0 3\nNa\n1\nDirect\n0 0 0\n.5 .5 .5\n"),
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
    entry = crystals["Fe"].as_dict()
    thing = {"@module": "planted", "@class": "Thing"}
    entry["properties"] = entry["sites"][0]["properties"] = {"thing": thing}
    (tmp_path / "a.json").write_text(json.dumps(entry))
    assert len(read_structures(tmp_path / "a.json")["a"]) == 2
    assert "planted" not in sys.modules


def test_real_files_give_their_composition(data):
    expected = json.loads((data / "structure_files.json").read_text())
    for name, truth in expected.items():
        found = read_structures(data / "structure_files" / name)
        for structure, right in zip(found.values(), truth["structures"], strict=True):
            amounts = structure.composition.element_composition.get_el_amt_dict()
            assert amounts == pytest.approx(right["composition"], rel=1e-3), name
            assert (len(structure), structure.is_ordered) == (right["n_sites"], truth["ordered"])


def test_bad_files_and_frames_are_named_and_counted_and_the_rest_go_on(cifs, crystals, caplog):
    (cifs / "A.cif").write_text("")
    (cifs / "link.cif").symlink_to(cifs / "gone.cif")
    frame = FRAME.format("")
    (cifs / "x.xyz").write_text(
        frame + "\n" + frame.replace("Po 0 0", "Po 0 ?") + frame + frame[:9]
    )
    assert set(read_structures(cifs)) == {*crystals, "x:0", "x:2"}
    for part in ("A.cif: it is empty", "link.cif", "x.xyz:1", "x.xyz:3", "read 7", "left out 4"):
        assert part in caplog.text
    with pytest.raises(InputError, match=r"A\.cif"):
        read_structures(cifs, strict=True)


@pytest.mark.parametrize("name", ["rows.db", "rows.json"])
def test_an_ase_database_gives_its_rows_and_keys_and_is_left_untouched(tmp_path, name):
    database = connect(str(tmp_path / name))
    database.write(bulk("Si"), material_id="mp-149", band_gap=0.6)
    database.write(bulk("NaCl", "rocksalt", a=5.64, cubic=True))
    before = (tmp_path / name).read_bytes()
    found = read_structures(tmp_path)
    assert {key: s.formula for key, s in found.items()} == {"mp-149": "Si2", "rows:1": "Na4 Cl4"}
    assert found["mp-149"].properties["band_gap"] == 0.6
    assert found["rows:1"].get_distance(0, 1) == pytest.approx(2.82)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    database.delete([1])
    assert list(read_structures(tmp_path)) == ["rows:1"]


@pytest.mark.parametrize("kind", ["zip", "gztar", "xztar"])
def test_an_archive_reads_as_its_folder(cifs, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "all", kind, cifs)
    assert list(read_structures(archive).items()) == list(read_structures(cifs).items())


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(find, "MAX_BYTES", 1 << 20)
    (tmp_path / "a.cif.gz").write_bytes(gzip.compress(bytes(2 << 20)))
    with pytest.raises(InputError, match="split it"):
        read_structures(tmp_path)


def test_occupancies_survive_a_trip_through_ase(crystals, tmp_path):
    import ase.io

    crystals["NaCl"].replace_species({"Na": {"Na": 0.5, "K": 0.25}})
    crystals["NaCl"].to(str(tmp_path / "a.cif"))
    ase.io.write(tmp_path / "b.extxyz", ase.io.read(tmp_path / "a.cif"))
    assert read_structures(tmp_path)["b"].composition == Composition("Na2KCl4")


@pytest.mark.parametrize(
    ("comment", "formula"), [("Zn S", "Zn1 S2"), ("ZnS2", "Zn1 S2"), ("ZnS", None), ("S2 Zn", None)]
)
def test_vasp_4_takes_its_elements_from_a_comment_that_leaves_no_doubt(tmp_path, comment, formula):
    cell = "\n1\n5 0 0\n0 5 0\n0 0 5\n1 2\nDirect\n0 0 0\n.5 0 0\n0 .5 0\n"
    (tmp_path / "a.vasp").write_text(comment + cell)
    if formula:
        assert read_structures(tmp_path)["a"].formula == formula
    else:
        with pytest.raises(InputError, match="names no elements"):
            read_structures(tmp_path)


def test_a_materials_project_document_gives_its_structure_id_and_labels(crystals, tmp_path):
    document = {"material_id": "mp-13", "band_gap": 0.0, "structure": crystals["Fe"].as_dict()}
    (tmp_path / "a.json").write_text(json.dumps([document]))
    assert read_structures(tmp_path)["mp-13"].properties["band_gap"] == 0


def test_a_poscar_may_have_remarks_and_a_scale_for_each_axis(tmp_path):
    text = "\n1 1 2 ! scale\n3 0 0\n0 3 0\n0 1 3\nNa\n2 ! atoms\nCart\n0 0 0\n1 1 1 ! b\n"
    (tmp_path / "a.vasp").write_text(text)
    found = read_structures(tmp_path)["a"]
    assert np.allclose([found.lattice.matrix[2], found.cart_coords[1]], [[0, 1, 6], [1, 1, 2]])


def test_linked_folders_are_read_once(cifs, crystals, tmp_path):
    (top := tmp_path / "top").mkdir()
    for name, target in {"a": cifs, "b": cifs, "loop": top, "up": tmp_path}.items():
        (top / name).symlink_to(target)
    assert set(read_structures(top)) == set(crystals)


def test_vasp_runs_give_their_energy_unless_unconverged_or_cut_short(data, tmp_path, caplog):
    for name in ("Al", "LiF", "unconverged"):
        (tmp_path / name).mkdir()
        shutil.copy(data / f"alloys/vasp/{name}.xml.gz", tmp_path / name / "vasprun.xml.gz")
        (tmp_path / name / "CONTCAR").write_text("not read")
    whole = gzip.decompress((data / "alloys/vasp/Al.xml.gz").read_bytes())
    (tmp_path / "vasprun.xml").write_bytes(whole[: len(whole) // 2])
    found = {name: s.properties["energy"] for name, s in read_structures(tmp_path).items()}
    assert found == pytest.approx({"Al": -3.74198121, "LiF": -9.64589684})
    assert all(part in caplog.text for part in ("is unconverged", "did not finish", "left out 2"))
