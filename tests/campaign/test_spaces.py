"""Campaigns in a search space, with each of the older features."""

import numpy as np
import pandas as pd
import pytest
from botorch.acquisition import qLogExpectedImprovement
from botorch.models import SingleTaskGP
from scipy.spatial.distance import pdist

from matexplore import (
    BayesOpt,
    Campaign,
    Maximize,
    Minimize,
    Mixture,
    Pool,
    Range,
    SearchSpace,
    Target,
    backtest,
)
from matexplore.errors import InputError, PoolExhaustedError
from matexplore.report.campaign_page import campaign_page

SETTINGS = {
    "T": Range(80, 180, step=1),
    "conc": Range(1e-4, 1, log=True),
    "gas": ["Ar", "N2"],
    "solvent": {"smiles": {"DMF": "CN(C)C=O", "DMSO": "CS(C)=O", "water": "O"}},
    "cation": Mixture(["Cs", "FA", "MA"], at_most=2),
}
SPACE = SearchSpace(SETTINGS, ["T + 100 * Cs <= 200", "if solvent = water then T <= 100"])
SQUARE = SearchSpace({"a": Range(0, 1), "b": Range(0, 1)})


def truth(one):
    s = one.settings
    miss = (
        ((s["T"] - 150) / 50) ** 2 + (np.log10(s["conc"]) + 2) ** 2 / 4 + 2 * (s["Cs"] - 0.3) ** 2
    )
    return 5 - miss - s["MA"] - (s["gas"] == "Ar") / 2 - (s["solvent"] != "DMSO") / 2


def bowl(one):
    return (one.settings["a"] - 0.3) ** 2 + (one.settings["b"] - 0.8) ** 2


def assert_within_the_space(table):
    shares = table[["Cs", "FA", "MA"]]
    assert table["T"].between(80, 180).all() and (table["T"] % 1 == 0).all()
    assert table["conc"].between(1e-4, 1).all() and table["id"].str.len().max() <= 3
    assert np.allclose(shares.sum(axis=1), 1) and (shares > 0).sum(axis=1).max() <= 2
    assert (table["T"] + 100 * table["Cs"] <= 200 + 1e-9).all()
    assert (table["T"][table["solvent"] == "water"] <= 100).all()


@pytest.mark.parametrize("batch", [1, 5])
def test_the_optimum_of_a_mixed_space_is_found_within_its_rules(batch):
    campaign = Campaign(SPACE, Maximize(), property_name="y")
    trials = campaign.run(truth, trials=45, batch=batch)
    assert_within_the_space(trials)
    assert trials["value"].max() > 4.9 and len(campaign.pool) == 45


def test_suggestions_do_not_depend_on_reopening_the_file(tmp_path):
    kept, stored = (Campaign(SPACE, Maximize(), path=path) for path in (None, tmp_path / "c.db"))
    for _ in range(3):
        one, other = (c.run(truth, trials=6, batch=3) for c in (kept, Campaign.open(stored.path)))
        assert one.drop(columns="time").equals(other.drop(columns="time"))


@pytest.mark.parametrize("width", [2, 8])
def test_the_first_batch_fills_each_range_and_keeps_off_the_corners(width):
    space = SearchSpace({f"x{n}": Range(0, 1) for n in range(width)})
    points = Campaign(space, Maximize()).suggest(12).filter(like="x").to_numpy()
    gaps = np.diff(np.sort(points, axis=0), axis=0, prepend=0, append=1)
    assert gaps.max(0).mean() < 0.2  # at random it is 0.24, and with corners more
    assert (abs(points - 0.5) > 0.4).mean() < 0.3


def test_inputs_are_scaled_by_the_ranges():
    method = BayesOpt(lambda x, y: SingleTaskGP(x, y), qLogExpectedImprovement)
    space = SearchSpace({"T": Range(100, 200), "c": Range(0.01, 1, log=True)}, "T < 160")
    campaign = Campaign(space, Maximize(), method)
    campaign.record(
        pd.DataFrame({"T": [110, 150, 120, 210], "c": [0.1, 1, 0.01, 0.1], "y": range(4)})
    )
    expected = [[0.1, 0.5], [0.5, 1], [0.2, 0], [1.1, 0.5]]
    assert campaign.inputs().numpy() == pytest.approx(np.array(expected))
    assert (campaign.suggest(2)["T"] < 160).all() and len(campaign.predict()) == 6


def test_what_was_really_made_is_recorded_and_settles_its_suggestion():
    campaign = Campaign(SPACE, Maximize(), property_name="y")
    sheet = campaign.suggest(3).drop(columns="solvent_smiles").assign(y=[1, 2, 3])
    sheet.loc[1, "T"] = 190.5
    campaign.record_table(sheet)
    campaign.record({"T=90, conc=0.1, gas=He, solvent=dmso, Cs=1, FA=0, MA=0": "failed"})
    found = campaign.observations()
    assert list(found["id"]) == ["1", "4", "3", "5"] and found["T"][1] == 190.5
    assert list(found.iloc[3][["gas", "solvent", "solvent_smiles"]]) == ["He", "DMSO", "CS(C)=O"]
    assert campaign.status()["n_pending"] == 0
    assert_within_the_space(campaign.suggest(30))
    for column, cell, cause in [
        ("Cs", 30, "adds up to 1"),
        ("conc", 0, "logarithmic"),
        ("solvent", "DMS0", "'DMSO'"),
    ]:
        with pytest.raises(InputError, match=cause):
            campaign.record(sheet.drop(columns="id").assign(**{column: cell}))


def test_a_widened_space_keeps_the_results_and_is_searched(tmp_path):
    narrow = SearchSpace({"a": Range(0.6, 1), "b": Range(0, 1), "m": Mixture(["A", "B"])})
    campaign = Campaign(narrow, Minimize(), path=tmp_path / "c.db")
    assert campaign.run(bowl, trials=12)["value"].min() >= 0.089
    with pytest.raises(InputError, match="same settings"):
        campaign.widen(SQUARE)
    Campaign.open(campaign.path).widen(SearchSpace(SQUARE.settings | {"m": Mixture(list("ABC"))}))
    assert campaign.run(bowl, trials=14)["value"].min() < 0.005
    assert list(campaign.observations()["C"][:12]) == [0] * 12


def test_limits_failures_and_filters_steer_the_search():
    def oracle(one):
        a = one.settings["a"]
        b = one.settings["b"]
        return None if b > 0.9 else {"y": bowl(one), "purity": 100 * a}

    campaign = Campaign(SQUARE, Minimize(), property_name="y", limits=["purity >= 50", "a < 0.9"])
    campaign.filter(where="b > a / 2")
    trials = campaign.run(oracle, trials=25)
    assert (trials["a"] < 0.9).all() and (trials["b"] > trials["a"] / 2).all()
    assert campaign.status()["best"]["value"] == pytest.approx(0.04, abs=0.01)
    with pytest.raises(InputError, match="no candidate of the space"):
        campaign.filter(where="a > 0.95")


def test_a_setting_may_be_one_of_several_goals():
    campaign = Campaign(SQUARE, {"y": Minimize(), "b": Minimize()})
    campaign.run(bowl, trials=24, batch=4)
    front = campaign.front()
    assert len(front) > 6 and np.median(front["y"] - (front["b"] - 0.8) ** 2) < 0.005
    assert "The search space" in campaign_page(campaign)


@pytest.mark.parametrize("same", ["T", "Cs", "solvent", "conc"])
def test_a_batch_may_share_a_setting(same):
    campaign = Campaign(SPACE, Maximize(), property_name="y")
    for _ in range(2):
        trials = campaign.run(truth, trials=4, batch=4, same=same)
        assert_within_the_space(trials)
        assert trials[same].nunique() == 1 and len(trials) == 4


def test_a_cheap_measurement_screens_a_space():
    def oracle(one):
        return bowl(one) + (one.property == "rough") * 0.02 * one.settings["a"]

    campaign = Campaign(SQUARE, Minimize(), property_name="y", costs={"y": 1, "rough": 0.05})
    trials = campaign.run(oracle, trials=30)
    assert (trials["property"] == "rough").sum() > 10 and campaign.status()["best"]["value"] < 0.01


@pytest.mark.parametrize("method", ["auto", "random", "discrete-bo", "continuous-bo"])
def test_every_method_takes_a_space(method):
    trials = Campaign(SPACE, Target(4), method).run(lambda one: truth(one) + 3, trials=6)
    assert_within_the_space(trials)


def test_a_small_space_is_exhausted():
    campaign = Campaign(SearchSpace({"n": Range(1, 3, step=1), "gas": ["Ar", "N2"]}), Maximize())
    assert (
        len(campaign.run(lambda one: one.settings["n"], trials=9).drop_duplicates(["n", "gas"]))
        == 6
    )
    with pytest.raises(PoolExhaustedError):
        campaign.suggest()


def test_the_report_draws_molecules_and_changes_nothing():
    campaign = Campaign(SPACE, Maximize(), property_name="y")
    assert "Next: choice 1" in campaign_page(campaign) and len(campaign.pool) == 0
    campaign.run(truth, trials=20)
    page = campaign_page(campaign)
    assert page.count("data:image/svg+xml") == 6 and "Which settings matter" in page
    assert campaign.chance_of_better(margin=10) < 0.05


def test_a_backtest_takes_a_function_as_the_truth(pool, answers):
    table = backtest(SQUARE, bowl, Minimize(), known=4, trials=10, runs=2)
    assert table["value"].tolist() == pytest.approx(
        (table["a"] - 0.3) ** 2 + (table["b"] - 0.8) ** 2
    )
    # One random point lies at a mean squared distance of 1/6 + 0.2^2 + 0.3^2.
    assert table["random"][0] == pytest.approx(1 / 6 + 0.13, abs=0.03)
    assert table["best"].iloc[-1] < table["random"].iloc[-1] / 10
    options = {"goal": Maximize(), "trials": 3, "runs": 1}
    by_function = backtest(pool, lambda one: answers[one.id], **options)
    assert by_function.equals(backtest(pool, answers, **options))


def test_a_result_outside_the_space_is_not_the_best_until_that_is_widened(caplog):
    campaign = Campaign(SearchSpace({"T": Range(20, 50, step=5), "gas": ["Ar"]}), Maximize())
    campaign.record({"T=42, gas=Ar": 1, "T=80, gas=Ar": 3, "T=30, gas=helium": 2})
    assert campaign.status()["best"]["value"] == 1 and "outside the search space" in caplog.text
    settings = {"T": Range(20, 100), "gas": ["Ar", "helium"]}
    campaign.widen(SearchSpace(settings))
    assert campaign.status()["best"]["value"] == 3
    campaign.widen(SearchSpace(settings, where="T <= 60"))
    assert campaign.status()["best"]["value"] == 2


def test_a_goal_on_a_setting_leaves_it_a_setting(caplog):
    earlier = SQUARE.sample(12).assign(y=lambda x: x["a"] + x["b"])
    campaign = Campaign(SQUARE, {"y": Maximize(), "a": Minimize()}, related=earlier)
    assert list(campaign.status()["related"].values()) == [12] and "lacks" not in caplog.text
    campaign.record(campaign.suggest().assign(a=0.123, y=1))
    assert campaign.observations()[["a", "value"]].to_numpy().tolist() == [[0.123, 1]]
    assert campaign.status()["n_pending"] == 0


def test_a_batch_for_several_goals_holds_no_near_copies():
    campaign = Campaign(SQUARE, {"y": Maximize(), "a": Minimize()})
    made = SQUARE.sample(10).assign(a=lambda x: 0.5 + x["a"] / 2)
    campaign.record(made.assign(y=np.random.default_rng(0).normal(size=10)))
    batch = campaign.suggest(4)[["a", "b"]].to_numpy()
    assert pdist(batch).min() > 0.02


def test_a_corrected_setting_replaces_its_row(tmp_path):
    campaign = Campaign(SQUARE, Maximize(), property_name="y")
    for typed in ["0.92", "0.29"]:
        (sheet := tmp_path / "sheet.csv").write_text(f"a,b,y\n0.1,0.1,5\n{typed},0.5,7\n")
        campaign.record_table(sheet, treat_as="corrections")
    assert campaign.observations()[["a", "value"]].to_numpy().tolist() == [[0.1, 5], [0.29, 7]]


def test_a_recipe_stands_for_an_id():
    campaign = Campaign(SQUARE, Maximize())
    campaign.reserve("a=0.5, b=0.25", "a=0.1, b=0.1")
    campaign.withdraw("b=0.1, a=0.1")
    campaign.record({"a=1, b=1": 3})
    campaign.retract("a=1, b=1")
    with pytest.raises(InputError):
        campaign.retract("a=0, b=1")
    status = campaign.status()
    assert [one["settings"] for one in status["pending"]] == [{"a": 0.5, "b": 0.25}]
    assert (status["n_measured"], status["n_candidates"]) == (0, 3)


def test_parts_that_are_left_out_are_absent_and_shares_must_make_sense(caplog):
    campaign = Campaign(SearchSpace({"metals": Mixture(["Fe", "Co", "Ni"])}), Maximize())
    campaign.record(pd.DataFrame({"Fe": [0.8, None], "Co": [0.2, 1], "y": [1, 2]}))
    assert campaign.pool.features.tolist() == [[0.8, 0.2, 0], [0, 1, 0]]
    for recipe in ["Fe=0.5, Co=0.2", "Fe=1.2, Co=-0.2, Ni=0"]:
        with pytest.raises(InputError):
            campaign.record({recipe: 1})
    earlier = pd.DataFrame({"Fe": [0, 25, 50, 100], "Co": [100, 75, 50, 0], "y": [1, 2, 3, 4]})
    with pytest.raises(InputError, match="adds up to 1"):
        campaign.add_related(earlier)
    assert campaign.add_related(earlier / 100) == 4 and "lacks" not in caplog.text


def test_rules_compare_molecules_and_two_choices():
    smiles = ["CN(C)C=O", "CS(C)=O", "CCO"]
    where = ["a_smiles != b_smiles", "a_smiles != O=CN(C)C"]
    space = SearchSpace({"a_smiles": smiles, "b_smiles": smiles, "T": Range(0, 1)}, where)
    pairs = {(a, b) for a, b, _ in space.sample(200).to_numpy()}
    assert pairs == {(a, b) for a in smiles[1:] for b in smiles if a != b}
    batch = Campaign(space.narrowed(fixed={"b_smiles": smiles[0]}), Maximize()).suggest(2)
    assert set(batch["b_smiles"]) == {smiles[0]}


@pytest.mark.cuda
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_gpu_predicts_as_the_cpu_does_with_molecules_and_related_results(is_listed):
    def results(seed):
        table = SPACE.sample(12, seed)
        return table.assign(y=np.sin(table["T"] / 30) + table["Cs"])

    pool = Pool.from_table(SPACE.sample(60, seed=1)) if is_listed else SPACE
    goals = {"y": Maximize(), "T": Minimize()}
    means = {}
    for device in ["cpu", "cuda"]:
        campaign = Campaign(pool, goals, related=results(seed=2), device=device)
        campaign.record(results(seed=3))
        means[device] = campaign.predict()["mean"].to_numpy()
        assert campaign.suggest(3)["id"].nunique() == 3
    assert means["cuda"] == pytest.approx(means["cpu"], abs=1e-3)
