import os

import pytest

from matexplore import Pool, predict
from matexplore.features import GraphSettings
from matexplore.features.cgcnn import cache, read_graphs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/graphs"


@pytest.fixture
def built(monkeypatch):
    """The formulas whose graphs were really built."""
    formulas, real = [], read_graphs.graph_arrays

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


def test_a_second_reading_builds_nothing_and_says_the_same(frames, folder, built, caplog):
    first, said = Pool.from_structures(frames).to_frame(), caplog.text
    caplog.clear()
    assert Pool.from_structures(frames).to_frame().equals(first)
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
