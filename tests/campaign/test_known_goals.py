"""Goals on columns that the pool holds."""

import itertools

import numpy as np
import pandas as pd
import pytest

from matexplore import Campaign, Maximize, Minimize, Pool, backtest

GOALS = {"yield": Maximize(), "T": Minimize()}


@pytest.fixture
def recipes():
    rows = itertools.product(range(300, 1000, 100), [1, 2, 4], ["water", "DMF"])
    table = pd.DataFrame(rows, columns=["T", "hours", "solvent"]).rename(index="r{}".format)
    table["yield"] = table["T"] / 10 + 5 * np.log(table["hours"]) + 8 * (table["solvent"] == "DMF")
    return table.rename_axis("id")


def started(recipes, goals=GOALS, **options):
    campaign = Campaign(Pool.from_table(recipes.drop(columns="yield")), goals, **options)
    campaign.record(recipes["yield"][::5])
    return campaign


def test_a_setting_is_known_stays_in_the_recipe_and_steers(recipes, tmp_path):
    started(recipes, path=tmp_path / "c.db")
    campaign = Campaign.open(tmp_path / "c.db")
    measured = recipes[::5]
    is_beaten = [
        ((measured["yield"] > one["yield"]) & (measured["T"] <= one["T"])).any()
        for _, one in measured.iterrows()
    ]
    assert set(campaign.front()["id"]) == set(measured.index[~np.array(is_beaten)])
    picks = campaign.suggest(3).set_index("id")
    for column in ("T", "T_mean", "T_low", "T_high"):
        assert picks[column].tolist() == recipes["T"][picks.index].tolist()
    assert (picks["mean"] - recipes["yield"][picks.index]).abs().max() < 5
    assert (picks["chance"] > 0.9).all()
    assert set(campaign.suggestions()["method"]) == {"auto"}


def test_recording_the_pools_own_column_measures_nothing(recipes):
    campaign = started(recipes)
    campaign.record_table(recipes[["T"]].reset_index())
    assert campaign.status()["n_measured"] == 9
    assert len(campaign.suggest(33)) == 33


def test_a_loop_asks_only_for_what_is_not_known(recipes):
    asked = []
    campaign = started(recipes, goals={"T": Minimize(), "yield": Maximize()})
    campaign.run(lambda one: asked.append(one.wanted) or recipes["yield"][one.id], trials=3)
    assert asked == [("yield",)] * 3


def test_a_known_goal_is_sought_within_a_measured_limit(recipes):
    campaign = started(recipes, goals={"T": Minimize()}, limits="yield > 60")
    campaign.run(lambda one: recipes["yield"][one.id], trials=5)
    assert campaign.status()["best"]["value"] == recipes["T"][recipes["yield"] > 60].min()


def test_a_backtest_needs_no_labels_for_it(recipes):
    pool = Pool.from_table(recipes.drop(columns="yield"))
    table = backtest(pool, recipes[["yield"]].reset_index(), GOALS, known=6, trials=10, runs=1)
    assert table["best"].iloc[-1] > 0.95 > table["random"].iloc[-1]


def test_a_table_with_several_goals_can_be_recorded_at_once(pool, known):
    campaign = Campaign(pool, {"gap": Maximize(), "mass": Minimize()})
    campaign.record(pd.DataFrame({"id": list(known), "gap": known.values(), "mass": 1.0}))
    assert campaign.front()["gap"].tolist() == [max(known.values())]
