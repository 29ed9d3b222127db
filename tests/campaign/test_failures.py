"""The search learns where runs fail."""

import numpy as np
import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Minimize, Pool

LEVELS = np.linspace(0, 1, 21)
GRID = pd.DataFrame([(x, y) for x in LEVELS for y in LEVELS], columns=["x", "y"]).rename(index=str)
FAILS = GRID["x"] + GRID["y"] > 1.21  # a third, with the unreachable peak in it
SCORES = 10 - 8 * ((GRID["x"] - 0.8) ** 2 + (GRID["y"] - 0.8) ** 2)


def campaign_of(goal=None, **options):
    return Campaign(Pool(GRID.index, GRID), goal or Maximize(), **options)


def test_a_loop_fails_less_than_chance_and_finds_the_best_at_the_edge():
    failed = []
    best = []
    for seed in range(6):
        campaign = campaign_of(seed=seed)
        made = campaign.run(lambda one: None if FAILS[one.id] else SCORES[one.id], trials=20)
        failed.append(made["value"].isna().mean())
        best.append(made["value"].max())
    assert np.mean(failed) < FAILS.mean()
    assert np.median(best) > SCORES[~FAILS].max() - 0.05 and min(best) > 8.5


def test_failures_steer_before_any_success():
    campaign = campaign_of()
    campaign.record(dict.fromkeys(GRID.index[FAILS][::12], "impossible"))
    picks = campaign.suggest(4)
    assert not FAILS[picks["id"]].any()
    assert picks["chance_of_success"].between(0, 1).all()


def test_the_chance_of_success_tells_the_two_regions_apart():
    campaign = campaign_of()
    tried = GRID.sample(50, random_state=0).index
    assert "chance_of_success" not in campaign.suggest()
    campaign.record(SCORES[tried].astype(object).mask(FAILS, "failed"))
    table = campaign.predict().drop(tried)
    assert ((table["chance_of_success"] < 0.5) == FAILS[table.index]).mean() > 0.92
    assert (table["chance"] <= table["chance_of_success"] + 1e-12).all()


def test_one_failure_is_weaker_evidence_than_an_impossible_recipe():
    chances = []
    for result in ("impossible", "failed"):
        campaign = campaign_of()
        campaign.record(SCORES[::40].to_dict() | {"221": result})
        chances.append(campaign.predict()["chance_of_success"])
    assert chances[0]["221"] < chances[1]["221"] < 0.95


def test_a_failure_is_forgotten_once_the_run_succeeds():
    campaign = campaign_of()
    campaign.record(SCORES[::40].to_dict() | {"221": "failed"})
    campaign.record({"221": SCORES["221"]})
    assert "chance_of_success" not in campaign.predict()


@pytest.mark.parametrize("count", [0, 8])
def test_batches_for_two_goals_keep_away_from_failures(count):
    campaign = campaign_of({"score": Maximize(), "waste": Minimize()})
    good = GRID.index[~FAILS].to_series().sample(count, random_state=0)
    campaign.record({name: {"score": SCORES[name], "waste": -GRID["x"][name]} for name in good})
    campaign.record(dict.fromkeys(GRID.index[FAILS][::5], "failed"))
    assert FAILS[campaign.suggest(8)["id"]].sum() <= 2


def test_a_broken_cheap_instrument_says_nothing_of_candidates_that_were_made():
    campaign = campaign_of(property_name="score", costs={"score": 20, "quick": 1})
    campaign.record(SCORES[::40])
    campaign.record({name: {"quick": "failed"} for name in GRID.index[::40]})
    assert "chance_of_success" not in campaign.predict()
