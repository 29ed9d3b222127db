"""Real processes: killed, racing one another, and short of disk. MATEXPLORE_KILLS sets how many."""

import json
import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, redirect_stdout
from itertools import count

import pytest

from matexplore import Campaign, Target
from matexplore.cli.app import run

KILLS = int(os.environ.get("MATEXPLORE_KILLS", 24))
# A fork starts with torch loaded, so that a kill lands in our code and not in an import.
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def path(pool, known, tmp_path):
    campaign = Campaign(pool, Target(3), path=tmp_path / "c.db")
    campaign.record(known)
    campaign.withdraw(*campaign.suggest(2)["id"])
    return str(campaign.path)


def work_until_killed(path, life, receipts):
    """Each receipt is sent only after its command has returned."""
    for step in count():
        assert run(["record", path, f"c{step % 12}", "2.5", "--note", f"{life}.{step}"]) == 0
        receipts.send(f"{life}.{step}")
        Campaign.open(path).record(
            {f"c{i}": "failed" for i in range(20, 25)}, note=f"{life}+{step}"
        )
        receipts.send(f"{life}+{step}")
        if life % 2:
            chosen = Campaign.open(path).suggest(3)["id"]
            Campaign.open(path).withdraw(*chosen)


def test_a_kill_at_any_moment_loses_no_acknowledged_row(path):
    rng = random.Random(0)
    acknowledged = set()
    interrupted = 0
    for life in range(KILLS):
        ours, theirs = FORK.Pipe(duplex=False)
        worker = FORK.Process(target=work_until_killed, args=(path, life, theirs))
        worker.start()
        assert ours.poll(120)
        time.sleep(rng.uniform(0, 0.15))
        # Left to chance, few kills would land inside a write, so a third of them wait for one.
        while life % 3 == 0 and worker.is_alive() and not os.access(f"{path}-journal", os.F_OK):
            pass
        worker.kill()
        worker.join()
        assert worker.exitcode == -signal.SIGKILL
        interrupted += os.access(f"{path}-journal", os.F_OK)
        while ours.poll():
            acknowledged.add(ours.recv())

        campaign = Campaign.open(path)
        notes = campaign.observations()["note"].value_counts()
        assert acknowledged <= set(notes.index)
        assert set(notes[["+" in note for note in notes.index]]) <= {5}
        pending = [entry["id"] for entry in campaign.status()["pending"]]
        assert len(pending) in (0, 3)
        campaign.withdraw(*pending)
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert interrupted


def together(*jobs):
    barrier = FORK.Barrier(len(jobs))

    def start(job):
        barrier.wait()
        job()

    processes = [FORK.Process(target=start, args=[job]) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(200)
    assert [process.exitcode for process in processes] == [0] * len(jobs)


def test_eight_writers_at_once_all_land(path):
    def write(writer):
        for step in range(10):
            assert run(["record", path, f"c{20 + writer}", str(step)]) == 0

    together(*(lambda writer=writer: write(writer) for writer in range(8)))
    table = Campaign.open(path).observations()[12:]
    assert table.groupby("id")["value"].apply(list).tolist() == [list(range(10))] * 8


def test_suggestions_at_once_never_share_a_candidate(path, tmp_path):
    def suggest(number):
        with (tmp_path / f"{number}.json").open("w") as stream, redirect_stdout(stream):
            assert run(["suggest", path, "-n", "3", "--json"]) == 0

    together(*(lambda number=number: suggest(number) for number in range(4)))
    given = [row["id"] for file in tmp_path.glob("*.json") for row in json.loads(file.read_text())]
    assert len(set(given)) == len(given) == Campaign.open(path).status()["n_pending"] == 12


def refusal(path, *arguments, before=None, prefix=()):
    """The one line that a real process prints, which must leave the campaign as it was."""
    held = Campaign.open(path).observations(history=True)
    command = [*prefix, sys.executable, "-B", "-m", "matexplore", "record", path, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=before)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert Campaign.open(path).observations(history=True).equals(held)
    return done.stderr


@pytest.mark.parametrize("room", ["none", "too little"])
def test_a_disk_without_room_gives_one_line(path, tmp_path, room):
    size = 0 if room == "none" else (tmp_path / "c.db").stat().st_size

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    assert "free space" in refusal(path, "c50", "1", "--note", "x" * 99_000, before=limit)


def test_a_full_database_gives_one_line(path, monkeypatch, capsys):
    real = sqlite3.connect

    def cramped(*arguments, **options):
        db = real(*arguments, **options)
        db.execute("PRAGMA max_page_count = 1")
        return db

    monkeypatch.setattr(sqlite3, "connect", cramped)
    assert run(["record", path, "c50", "1", "--note", "x" * 99_000]) == 1
    assert "the disk is full" in capsys.readouterr().err
    assert Campaign.open(path).status()["n_observations"] == 12


def test_a_read_only_file_gives_one_line_and_can_be_read(path, tmp_path):
    (tmp_path / "c.db").chmod(0o444)
    # Root writes to any file, unless it gives that right up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    if prefix and subprocess.run(["sh", "-c", f"{' '.join(prefix)} true"]).returncode:
        pytest.skip("root cannot give up its rights here")
    assert "read-only" in refusal(path, "c50", "1", prefix=prefix)
    subprocess.run([*prefix, sys.executable, "-m", "matexplore", "status", path], check=True)
