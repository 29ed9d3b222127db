import sys
from pathlib import Path

import pytest

from matexplore import Campaign, MatexploreError, Maximize, Pool, Program, workers

SCRIPT = """
import json, os, sys, time
file, name, asked = sys.argv[-3:]
x = json.load(open(file))["settings"]["x"]
if x == 1: os.abort()
if x == 2: time.sleep(60)
if x == 3: sys.exit("no licence")
if x == 4: print("done")
else: print("working", json.dumps({asked: x, "mass": len(name)}), sep="\\n")
"""
IDS = ["a", "crash", "slow", "refuses", "mute", "$(touch owned); `x` ../../b", "-c"]


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my script.py").write_text(SCRIPT)
    pool = Pool(IDS, {"x": range(len(IDS))})
    return Campaign(pool, Maximize(), property_name="yield", path="c.db")


def check(table):
    own = table[table["property"] == "yield"].set_index("id")
    assert own["value"].dropna().to_dict() == {IDS[n]: n for n in (0, 5, 6)}
    for name, cause in zip(IDS[1:5], ["status -6", "time-out", "no licence", "done"], strict=True):
        assert (own["status"][name], cause in own["note"][name]) == ("failed", True)
    assert not Path("owned").exists()
    assert len(list(Path("runs").glob("*/candidate.json"))) == len(IDS)


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_crash_or_time_out_is_a_failed_run_and_an_id_is_only_text(campaign, jobs):
    check(campaign.run(Program([sys.executable, "my script.py"], timeout=1.5), 7, jobs=jobs))


def test_it_runs_on_a_cluster(campaign):
    cluster = pytest.importorskip("distributed").LocalCluster
    with (
        cluster(
            n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
        ) as own,
        workers(scheduler=own.scheduler_address),
    ):
        check(campaign.run(Program([sys.executable, "my script.py"], timeout=1.5), 7, jobs=2))


def test_a_missing_program_is_refused_before_any_trial():
    with pytest.raises(MatexploreError, match="no program that can be run"):
        Program("./absent.sh --fast")
