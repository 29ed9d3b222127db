import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from matexplore import Campaign, Pool, Target, Window
from matexplore.campaign.recommend import Advisor
from matexplore.errors import CampaignFileError, InputError, UnknownIdError
from matexplore.features import Extractor


@pytest.fixture
def stored(pool, known, tmp_path):
    campaign = Campaign(pool, Target(3), path=tmp_path / "my campaign?#%.db")
    campaign.record(known)
    return campaign


@pytest.mark.parametrize("method", ["auto", "discrete-bo", "random"])
def test_a_new_process_suggests_what_an_unbroken_run_does(pool, answers, known, tmp_path, method):
    path = tmp_path / "c.db"
    both = [Campaign(pool, Target(3), method, seed=7, path=where) for where in (None, path)]
    for campaign in both:
        campaign.record(known)
        first = campaign.suggest(2)["id"][0]
        campaign.record({first: answers[first]})
    command = [sys.executable, "-m", "matexplore", "suggest", path, "-n", "3", "--json"]
    reopened = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [row["id"] for row in reopened] == list(both[0].suggest(3)["id"])


def test_the_seed_matters(pool):
    picks = {Campaign(pool, Target(3), "random", seed).suggest()["id"][0] for seed in range(5)}
    assert len(picks) > 2


def test_a_refused_call_leaves_the_file_as_it_was(stored, pool, tmp_path):
    before = stored.path.read_bytes()
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("id,gap\nc50,1\nC51,2\n")
    with pytest.raises(UnknownIdError, match=r"row 3.*nearest ids are 'c51'"):
        stored.record_table(sheet)
    with pytest.raises(UnknownIdError):
        stored.record({"c50": 1.0, "nothing": 2.0})
    with pytest.raises(InputError, match="finite"):
        stored.record({"c50": 1.0, "c51": float("nan")})
    with pytest.raises(InputError, match="no value to correct"):
        stored.record({"c0": 1.0, "c50": 1.0}, correct=True)
    with pytest.raises(InputError, match="not pending"):
        stored.withdraw("c0")
    with pytest.raises(InputError, match="ask for 1"):
        stored.suggest(0)
    with pytest.raises(InputError, match="holds a campaign"):
        Campaign(pool, Target(1), path=stored.path)
    assert stored.path.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 2


def test_imports_skip_known_rows_and_count_repeats(pool, tmp_path):
    campaign = Campaign(pool, Target(3))
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("id,Band Gap\nc1,1\nc1,1\nc2,2\n")
    assert campaign.record_table(sheet) == (3, 0)
    assert campaign.record_table(sheet) == (0, 3)
    sheet.write_text("cost,id,band_gap\n9,c1,1\n9,c1,1\n9,c1,1\n9,c2,2\n9,c2,2.5\n")
    assert campaign.record_table(sheet) == (2, 3)
    assert set(campaign.observations()["property"]) == {"Band Gap"}
    sheet.write_text("id,density\nc3,1\n")
    with pytest.raises(InputError, match="no column 'Band Gap'"):
        campaign.record_table(sheet)


def test_a_correction_replaces_a_value_and_keeps_its_history(pool, known):
    right, mended = (Campaign(pool, Target(3)) for _ in range(2))
    right.record(known)
    mended.record({**known, "c11": 99})
    mended.record({"c11": known["c11"]}, correct=True, note="typo")
    assert mended.suggest(3).equals(right.suggest(3))
    assert list(mended.observations()["value"]) == list(known.values())
    history = mended.observations(history=True).set_index("number")
    assert history.loc[history["supersedes"].iloc[-1], "value"] == 99


def test_the_database_itself_keeps_observations_append_only(stored):
    with closing(sqlite3.connect(stored.path)) as db:
        for statement in ("DELETE FROM observations", "UPDATE observations SET value = 0"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                db.execute(statement)


def test_a_suggestion_is_redone_if_another_writer_gets_in(stored, monkeypatch):
    real = Advisor.choose
    theirs = []

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        theirs.extend(Campaign.open(stored.path).suggest(2)["id"])
        return real(*arguments, **options)

    monkeypatch.setattr(Advisor, "choose", interrupted)
    assert len({*stored.suggest(2)["id"], *theirs}) == 4


def test_the_goals_own_column_is_never_a_feature(pool, answers, known, tmp_path):
    pool.to_frame().assign(Gap=answers).to_csv(tmp_path / "leaky.csv")
    suggestions = []
    for candidates in (pool, Pool.from_table(tmp_path / "leaky.csv")):
        campaign = Campaign(candidates, Target(3), property_name="gap")
        campaign.record(known)
        suggestions.append(campaign.suggest(3)[["id", "mean", "sd"]])
    assert suggestions[0].equals(suggestions[1])


def test_the_file_is_enough_after_the_structures_are_gone(cifs, tmp_path):
    pool = Pool.from_structures(cifs)
    Campaign(pool, Window(1, 2), path=tmp_path / "c.db")
    shutil.rmtree(cifs)
    campaign = Campaign.open((tmp_path / "c.db").rename(tmp_path / "moved.db"))
    assert campaign.goal == Window(1, 2)
    assert campaign.pool.to_frame().equals(pool.to_frame())
    assert campaign.pool.featurizer == pool.featurizer
    stored = Extractor.from_bytes(campaign.pool.featurizer["model"])
    assert stored.fingerprint() == Extractor.load().fingerprint()
    assert sorted(campaign.suggest(5)["id"]) == sorted(pool.ids)


def test_a_large_block_is_stored_in_runs(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("matexplore.campaign.store.pool_tables._VALUES_PER_RUN", 50)
    Campaign(pool, Target(1), path=tmp_path / "c.db")
    assert np.array_equal(Campaign.open(tmp_path / "c.db").pool.features, pool.features)


def test_files_that_are_no_campaign_of_ours_are_named(stored, tmp_path):
    (tmp_path / "text").write_text("id,gap\n" * 50)
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(stored.path.read_bytes()[:9000])
    with closing(sqlite3.connect(shutil.copy(stored.path, tmp_path / "newer"))) as db:
        db.execute("PRAGMA user_version = 99")
    causes = {"text": "not a", "empty": "not a", "cut": "damaged", "newer": "upgrade", "no": "init"}
    for name, cause in causes.items():
        with pytest.raises(CampaignFileError, match=f"{name}: .*{cause}"):
            Campaign.open(tmp_path / name)
    assert not (tmp_path / "no").exists()
