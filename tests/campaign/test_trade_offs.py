import numpy as np
import pandas as pd
import pytest

from matexplore import (
    Campaign,
    MatexploreError,
    Maximize,
    Minimize,
    Pool,
    Target,
    backtest,
    write_report,
)

GOALS = {"strength": Maximize(), "price": Minimize()}


@pytest.fixture
def truth(pool):
    x = pool.features
    columns = {
        "strength": x[:, 0] + x[:, 1] / 2,
        "price": 5 + x[:, 0] - x[:, 1] ** 2 / 2,
        "mass": x[:, 2],
    }
    return pd.DataFrame(columns, pd.Index(pool.ids, name="id"))


def started(pool, truth, **options):
    campaign = Campaign(pool, GOALS, **options)
    campaign.record(truth[:10].to_dict("index"))
    return campaign


def test_the_search_finds_more_of_the_front_than_chance(pool, truth):
    table = backtest(pool, truth.reset_index(), GOALS, trials=10, runs=3)
    last = table[table["trial"] == 10]
    assert last["best"].mean() > max(0.9, last["random"].mean() + 0.2)
    assert table["price"].tolist() == truth["price"][table["id"]].tolist()


def test_the_front_is_stored_shown_and_exported(pool, truth, tmp_path):
    campaign = started(pool, truth, path=tmp_path / "c.db")
    again = Campaign.open(tmp_path / "c.db")
    known = truth[:10]
    unbeaten = {
        i
        for i, r in known.iterrows()
        if not ((known.strength > r.strength) & (known.price < r.price)).any()
    }
    assert again.goals == GOALS
    assert set(again.front()["id"]) == {row["id"] for row in again.status()["front"]} == unbeaten
    for _ in range(2):  # an untouched export may be replaced
        campaign.export(tmp_path / "front.csv", front=True)
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "front.csv"), again.front(), check_dtype=False
    )
    write_report(campaign, tmp_path / "r.html")
    assert "The Pareto front" in (tmp_path / "r.html").read_text()


def test_units_do_not_matter(pool, truth):
    other = truth.assign(strength=1000 * truth["strength"] - 7, price=truth["price"] / 50)
    assert list(started(pool, truth).suggest(4)["id"]) == list(
        started(pool, other).suggest(4)["id"]
    )


def test_a_batch_is_what_single_picks_give_while_the_others_are_pending(pool, truth):
    singly = started(pool, truth)
    assert list(started(pool, truth).suggest(3)["id"]) == [
        singly.suggest()["id"][0] for _ in range(3)
    ]


def test_a_value_may_be_missing_but_not_unnamed(pool, truth):
    campaign = started(pool, truth)
    (name,) = campaign.suggest()["id"]
    with pytest.raises(MatexploreError, match="its strength or its price"):
        campaign.record({name: 1.0})
    campaign.record({name: {"price": -9.0}})
    assert campaign.status()["n_pending"] == 0
    assert name not in {*campaign.front()["id"], *campaign.suggest(20)["id"]}


def test_limits_steer_the_picks_and_bar_the_front(pool, truth):
    campaign = started(pool, truth, limits="mass < -0.3")
    assert (truth["mass"][campaign.front()["id"]] < -0.3).all()
    assert (truth["mass"][campaign.suggest(6)["id"]] < -0.1).all()


def test_goals_change_from_one_to_several_and_back(pool, known):
    campaign = Campaign(pool, Target(3), property_name="gap")
    campaign.record(known)
    campaign.set_goal({"gap": Target(3), "mass": Minimize()})
    assert campaign.suggest()[["mass_mean", "chance"]].isna().all(axis=None)  # nothing is known
    with pytest.raises(MatexploreError, match="several goals"):
        campaign.set_goal(Maximize())
    campaign.set_goal({"gap": Maximize()})
    assert campaign.status()["best"]["value"] == max(known.values())


def test_a_large_pool_is_cut_to_a_shortlist_that_holds_the_best(monkeypatch):
    x = np.random.default_rng(0).normal(size=(3000, 3))
    truth = pd.DataFrame({"strength": x[:, 0], "price": x[:, 0] - x[:, 1]}).rename(index=str)
    monkeypatch.setattr("matexplore.search.acquisition.improvement._SHORTLIST", 3000)
    exact = started(Pool(truth.index, x), truth).suggest()["id"][0]
    monkeypatch.setattr("matexplore.search.acquisition.improvement._SHORTLIST", 200)
    assert started(Pool(truth.index, x), truth).suggest()["id"][0] == exact
