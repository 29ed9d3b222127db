"""The best and the front allow for error bars, replicates and unchecked limits."""

import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Minimize, Target


@pytest.fixture
def truth(answers):
    return pd.Series(answers)[:40]


@pytest.mark.parametrize("is_assessed", [False, True])
@pytest.mark.parametrize("how", ["sd", "replicates"])
@pytest.mark.parametrize(("goal", "reading"), [(Maximize(), 7), (Minimize(), -2), (Target(5), 5)])
def test_an_imprecise_reading_is_not_the_best(pool, truth, goal, reading, how, is_assessed):
    name = (truth - 3).abs().idxmin()
    campaign = Campaign(pool, goal)
    campaign.record(truth.drop(name), sd=0.05)
    if how == "sd":
        campaign.record({name: reading}, sd=5)
    else:
        campaign.record({name: reading - 6})
        campaign.record({name: reading + 6})
    if is_assessed:
        assert campaign.chance_of_better() > 0.3
    assert campaign.status()["best"]["id"] == goal.loss(truth).idxmin()


@pytest.mark.parametrize("is_assessed", [False, True])
def test_a_precise_breakthrough_is_believed(pool, truth, is_assessed):
    campaign = Campaign(pool, Maximize())
    campaign.record({**truth, "c0": 11}, sd=0.1)
    if is_assessed:
        campaign.chance_of_better()
    assert campaign.status()["best"] == {"id": "c0", "value": 11}


def test_an_unchecked_candidate_does_not_displace_a_checked_one_from_the_front(pool):
    campaign = Campaign(pool, {"a": Maximize(), "b": Maximize()}, limits="pores < 5")
    campaign.record({"c0": {"a": 9, "b": 2}})
    assert campaign.front()["id"].tolist() == ["c0"] and campaign.status()["best_is_unchecked"]
    campaign.record({"c1": {"a": 5, "b": 1, "pores": 1}, "c2": {"a": 1, "b": 3, "pores": 1}})
    assert set(campaign.front()["id"]) == {"c1", "c2"}
    campaign.record({"c0": {"pores": 4}})
    assert set(campaign.front()["id"]) == {"c0", "c2"}


def test_a_suggestion_brings_the_best_up_to_date(pool, truth):
    campaign = Campaign(pool, Maximize(), property_name="y")
    campaign.record(truth[1:8])
    campaign.record({"c0": {"y": 30, "y_sd": 20}})
    campaign.suggest()
    assert campaign.status()["best"]["id"] == truth[1:8].idxmax()
