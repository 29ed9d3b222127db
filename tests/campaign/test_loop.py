import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Pool, backtest
from matexplore.campaign.state import derive_seed

LINE = Pool.from_table(pd.DataFrame({"T": range(400, 520, 10)}))


def test_a_backtest_is_this_loop(pool, answers, known):
    campaign = Campaign(pool, Maximize(), "random", derive_seed(0, 0))
    campaign.record(known)
    made = campaign.run(lambda candidate: answers[candidate.id], 7, batch=3)
    replayed = backtest(
        pool, answers, Maximize(), method="random", known=list(known), trials=7, batch=3, runs=1
    )
    assert made[["id", "value"]].equals(replayed[["id", "value"]])


@given(st.sets(st.integers(1, 12), max_size=4), st.integers(1, 3))
def test_an_interrupted_loop_ends_like_a_whole_one(tmp_path_factory, stops, batch):
    path = tmp_path_factory.mktemp("loop") / "c.db"
    calls = []

    def measure(candidate):
        return math.nan if candidate.id == "12" else -abs(candidate.settings["T"] - 470)

    def interrupted(candidate):
        calls.append(candidate.id)
        if len(calls) in stops:
            raise KeyboardInterrupt
        return measure(candidate)

    whole = Campaign(LINE, Maximize()).run(measure, 8, batch).drop(columns="time")
    Campaign(LINE, Maximize(), path=path)
    while True:
        try:
            pieces = Campaign.open(path).run(interrupted, 8, batch)
            break
        except KeyboardInterrupt:
            continue
    assert pieces.drop(columns="time").equals(whole)
    assert len(calls) == 8 + len([stop for stop in stops if stop < len(calls)])


def test_failures_are_recorded_with_their_cause_and_not_tried_again(caplog):
    results = {"1": None, "2": "many", "3": math.inf, "4": {"other": 1}, "5": "impossible"}
    results |= {
        "6": "<3",
        "7": torch.tensor([2.0]),
        "8": {"y": 1, "y_sd": 0.5, "z": "a/b"},
        "9": "failed",
    }
    campaign = Campaign(LINE, Maximize(), property_name="y")
    campaign.reserve("12")
    made = campaign.run(lambda candidate: results[candidate.id], 50).set_index("id")
    assert "stopped after 11 of 50" in caplog.text
    statuses = {"5": "impossible", "6": "upper bound", "7": "measured", "8": "measured"}
    assert made["status"].to_dict() == dict.fromkeys(LINE.ids[:11], "failed") | statuses
    assert made["note"]["10"] == "KeyError: '10'" and "'many'" in made["note"]["2"]
    assert list(made.loc["8", ["sd", "note"]]) == [0.5, "z: a/b"]
    again = campaign.run(lambda candidate: 1.0, 2)
    assert len(again) == 2 and len(campaign.run(lambda candidate: 1.0, 2)) == 2


def test_an_oracle_gets_the_structure_after_its_file_is_gone(cifs, crystals, tmp_path):
    Campaign(Pool.from_structures(cifs), Maximize(), path=tmp_path / "c.db", property_name="rho")
    for file in cifs.iterdir():
        file.unlink()
    made = Campaign.open(tmp_path / "c.db").run(lambda c: {c.property: c.structure.density}, 5)
    expected = {name: float(structure.density) for name, structure in crystals.items()}
    assert dict(zip(made["id"], made["value"], strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize(("status", "measured"), [("Failed", 0), ("impossible", 0), ("ok", 2)])
def test_a_value_counts_only_if_its_status_allows(status, measured):
    campaign = Campaign(LINE, Maximize(), property_name="y")
    made = campaign.run(lambda candidate: {"y": 1.5, "status": status}, trials=2)
    assert made["value"].count() == measured and made["id"].nunique() == 2
    assert measured or set(made["note"]) == {"y: 1.5"}
