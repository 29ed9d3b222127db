"""What a killed command leaves."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

from matexplore import files
from matexplore.campaign.store.database import sqlite_uri


def write(path):
    with files.replacing(path) as scratch:
        scratch.write_text("note")


def test_the_content_is_on_disk_before_it_takes_the_name(tmp_path, monkeypatch):
    path = tmp_path / "out"
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    write(path)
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
        write(tmp_path / "quick")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick", "slow"]


def test_a_unc_path_gives_a_uri_that_sqlite_takes(tmp_path):
    assert sqlite_uri(PureWindowsPath(r"\\lab\share\a b.db")) == "file:////lab/share/a%20b.db"
    assert sqlite_uri(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db"
    # POSIX reads //tmp/x as /tmp/x, so a UNC spelling of a real path can be opened here.
    unc = PureWindowsPath("\\" + str(tmp_path / "c.db").replace("/", "\\"))
    with closing(sqlite3.connect(sqlite_uri(unc), uri=True)) as db:
        db.execute("CREATE TABLE t (x)")
    assert Path(tmp_path / "c.db").exists()
