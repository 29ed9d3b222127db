import ast
import os
from pathlib import Path

import pytest

import matexplore
from matexplore import predict
from matexplore.features import GraphSettings
from matexplore.features.cgcnn import cache, read_graphs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/graphs"


@pytest.fixture
def built(monkeypatch):
    """The formulas whose graphs were really built."""
    formulas = []
    real = read_graphs.graph_arrays

    def spy(cell, settings):
        formulas.append(cell.reduced_formula())
        return real(cell, settings)

    monkeypatch.setattr(read_graphs, "graph_arrays", spy)
    return formulas


@pytest.fixture
def frames(tmp_path):
    frame = '1\nLattice="{0} 0 0 0 3 0 0 0 3" id=00{0} gap=1.{0} kind=cube\nSi 0 0 0\n'
    (tmp_path / "a.xyz").write_text("".join(map(frame.format, (2, 3, 0, 4))))
    return tmp_path / "a.xyz"


def read(path):
    return {
        name: vars(crystal)
        | {"graph": {k: (v.dtype, v.tolist()) for k, v in crystal.graph.items()}}
        for name, crystal in read_graphs.iter_crystals(path, GraphSettings())
    }


def test_a_second_reading_builds_nothing_and_says_the_same(frames, folder, built, caplog):
    first = read(frames)
    said = caplog.text
    caplog.clear()
    assert read(frames) == first
    assert (len(built), caplog.text) == (3, said)
    assert "a.xyz:2" in said


def test_the_key_is_content_and_settings_and_not_the_name(cifs, crystals, folder, built):
    before = predict(cifs)
    built.clear()
    (cifs / "Fe.cif").rename(cifs / "iron.cif")
    crystals["GaAs"].scale_lattice(200).to(str(cifs / "GaAs.cif"))
    assert predict(cifs)["iron"] == pytest.approx(before["Fe"], abs=1e-5)
    assert built == ["GaAs"]
    list(read_graphs.iter_crystals(cifs, GraphSettings(neighbors=8)))
    assert len(built) == 6


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.999])
@pytest.mark.parametrize("is_cut", [True, False])
def test_a_damaged_cache_changes_no_result(frames, folder, share, is_cut):
    expected = predict(frames)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    place = int(share * len(whole))
    path.write_bytes(whole[:place] + (b"" if is_cut else b"\xff" * 3 + whole[place + 3 :]))
    assert predict(frames).equals(expected)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_part_of_several_chunks_may_lose_any_of_them(frames, folder, built, monkeypatch, size):
    monkeypatch.setattr(cache, "_CHUNK", size)
    expected = read(frames)
    assert (read(frames), len(built)) == (expected, 3)
    paths = set(folder.iterdir())
    assert len(paths) == 4 // size + 1
    for path in paths:
        path.unlink()
        assert read(frames) == expected
        assert set(folder.iterdir()) == paths


def test_the_key_holds_the_files_beside_an_atat_structure(tmp_path, folder):
    (tmp_path / "str.out").write_text("3 3 3 90 90 90\n1 0 0\n0 1 0\n0 0 1\n0 0 0 Ag\n")
    for energy in (-1.5, -2.5):
        (tmp_path / "energy").write_text(str(energy))
        (crystal,) = read(tmp_path / "str.out").values()
        assert crystal["properties"] == {"energy": energy}


def test_the_key_holds_all_the_code_that_builds_a_graph():
    home = Path(matexplore.__file__).parents[1]
    imported = set()
    for path in cache.source_files():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = home / node.module.replace(".", "/")
                imported |= {module, *(module / name.name for name in node.names)}
    unhashed = {path.with_suffix(".py") for path in imported} - set(cache.source_files())
    # These only deliver the bytes, which the key holds anyway, or spread and show the work.
    harmless = {"find.py", "files.py", "parallel.py", "progress.py"}
    assert {path.name for path in unhashed if path.is_file()} <= harmless
    assert Path(read_graphs.__file__) in cache.source_files()


def test_a_cache_that_is_off_or_cannot_be_written_is_done_without(frames, monkeypatch):
    expected = predict(frames)
    monkeypatch.chdir(frames.parent)
    for place in ("off", str(frames)):
        monkeypatch.setenv("MATEXPLORE_CACHE", place)
        assert predict(frames).equals(expected)
    assert list(frames.parent.iterdir()) == [frames]


def test_the_files_used_longest_ago_make_room(cifs, folder, built, monkeypatch):
    predict([cifs / "Fe.cif", cifs / "NaCl.cif", cifs / "skew.cif"])
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    predict(cifs / "Fe.cif")
    monkeypatch.setattr(cache, "MAX_BYTES", sum(path.stat().st_size for path in folder.iterdir()))
    predict(cifs / "SrTiO3.cif")
    assert sum(path.stat().st_size for path in folder.iterdir()) <= cache.MAX_BYTES
    built.clear()
    predict([cifs / "Fe.cif", cifs / "SrTiO3.cif"])
    assert built == []
