"""What an output may replace, and what a killed command leaves."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from matexplore import files
from matexplore.campaign.store.database import sqlite_uri
from matexplore.errors import InputError

NOTES = files.Kind("a note", lambda path: path.read_text().startswith("note"))


def test_only_an_earlier_output_or_an_empty_file_is_replaced(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    for content in (b"note 1", b"note 2", b"mine"):
        files.write_bytes(path, content, NOTES)
    with pytest.raises(InputError, match=r"is not a note .* --force"):
        files.write_bytes(path, b"note 3", NOTES)
    assert path.read_text() == "mine"
    files.write_bytes(path, b"note 3", NOTES, force=True)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("note 3", 0o600)


def test_an_input_under_another_name_and_a_read_only_file_are_kept(tmp_path):
    (path := tmp_path / "in").write_text("note")
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(InputError, match="also an input"):
        files.check_output(tmp_path / "link", NOTES, [path])
    with pytest.raises(InputError, match="also an input"):
        files.check_output(path, files.Kind("a note", NOTES.is_one, True), [tmp_path])
    with pytest.raises(InputError, match="two outputs"):
        files.check_outputs([(path, NOTES), (tmp_path / "link", NOTES)], [], False)
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        files.check_output(path, NOTES)


def test_the_content_is_on_disk_before_it_takes_the_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "out", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    files.write_bytes(path, b"note", NOTES)
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_scratch_of_killed_writers_goes_and_that_of_a_live_one_stays(tmp_path):
    script = (
        "import os, sys; from matexplore.files import replacing\n"
        "with replacing(sys.argv[1]) as scratch: scratch.touch(); os.kill(os.getpid(), 9)"
    )
    for name in "abc":
        killed = subprocess.run([sys.executable, "-c", script, tmp_path / name])
        assert (killed.returncode, len(list(tmp_path.iterdir()))) == (-signal.SIGKILL, 1)
    with files.replacing(tmp_path / "slow") as scratch:
        scratch.touch()
        files.write_bytes(tmp_path / "quick", b"note", NOTES)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick", "slow"]


def test_a_unc_path_gives_a_uri_that_sqlite_takes(tmp_path):
    assert sqlite_uri(PureWindowsPath(r"\\lab\share\a b.db")) == "file:////lab/share/a%20b.db"
    assert sqlite_uri(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db"
    # POSIX reads //tmp/x as /tmp/x, so a UNC spelling of a real path can be opened here.
    unc = PureWindowsPath("\\" + str(tmp_path / "c.db").replace("/", "\\"))
    with closing(sqlite3.connect(sqlite_uri(unc), uri=True)) as db:
        db.execute("CREATE TABLE t (x)")
    assert Path(tmp_path / "c.db").exists()
