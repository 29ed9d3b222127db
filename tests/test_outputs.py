"""What an output may be called, and what it may replace."""

import pytest

from matexplore import outputs
from matexplore.errors import InputError

NOTES = outputs.Kind("a note", suffixes=(".txt",))


def test_only_an_unchanged_output_of_its_kind_or_an_empty_file_is_replaced(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    for content in (b"note 1", b"note 2"):
        outputs.write_bytes(path, content, NOTES)
    with pytest.raises(InputError, match="is not a table as"):
        outputs.write_bytes(path, b"a,b", outputs.Kind("a table"))
    path.write_text("note 3")
    with pytest.raises(InputError, match=r"is not a note .* --force"):
        outputs.write_bytes(path, b"note 4", NOTES)
    assert path.read_text() == "note 3"
    outputs.write_bytes(path, b"note 4", NOTES, force=True)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("note 4", 0o600)


def test_the_record_moves_with_its_folder_and_without_it_nothing_is_replaced(tmp_path):
    (tmp_path / "a").mkdir()
    outputs.write_bytes(tmp_path / "a" / "out", b"note", NOTES)
    folder = (tmp_path / "a").rename(tmp_path / "b")
    outputs.check_output(folder / "out", NOTES)
    (folder / outputs.RECORD).unlink()
    with pytest.raises(InputError, match="--force"):
        outputs.check_output(folder / "out", NOTES)


def test_an_input_under_another_name_and_a_read_only_file_are_kept(tmp_path):
    outputs.write_bytes(path := tmp_path / "in", b"note", NOTES)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(InputError, match="also an input"):
        outputs.check_output(tmp_path / "link", NOTES, [path])
    with pytest.raises(InputError, match="also an input"):
        outputs.check_output(path, outputs.Kind("a note", is_collected=True), [tmp_path])
    with pytest.raises(InputError, match="two outputs"):
        outputs.check_outputs([(path, NOTES), (tmp_path / "link", NOTES)], [], False)
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        outputs.check_output(path, NOTES)
