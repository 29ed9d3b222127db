import numpy as np
import pandas as pd
import pytest
import scipy.stats

from matexplore import BayesOpt, Campaign, Maximize, Pool, Range, SearchSpace, Target, backtest
from matexplore.campaign import loop
from matexplore.errors import InputError
from matexplore.report import plot_backtest, summarize_backtest

SQUARE = SearchSpace({"a": Range(0, 1), "b": Range(0, 1)})


def hill(one):
    return -((one.settings["a"] - 0.3) ** 2) - (one.settings["b"] - 0.8) ** 2


def rows_of(table, label):
    rows = table[table["method"] == label]
    return rows.drop(columns=["method", "seed"]).reset_index(drop=True)


@pytest.fixture
def runs_made(monkeypatch):
    """Each campaign that has gone through the loop."""
    real = loop.run
    made = []

    def counted(campaign, *arguments):
        made.append(campaign)
        return real(campaign, *arguments)

    monkeypatch.setattr(loop, "run", counted)
    return made


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("is_space", [False, True])
def test_each_method_has_the_rows_of_its_own_backtest(pool, answers, is_space, runs):
    problem = (SQUARE, hill, Maximize()) if is_space else (pool, answers, Maximize())
    options = {"known": 4, "trials": 2, "runs": runs, "seed": 7}
    methods = {"luck": "random", "mine": BayesOpt()}
    table = backtest(*problem, method=methods, **options)
    assert list(table.columns[:4]) == ["method", "seed", "run", "trial"]
    assert list(table["method"].unique()) == ["luck", "mine"]
    assert table.groupby("run")["seed"].nunique().eq(1).all()
    for label, method in methods.items():
        alone = backtest(*problem, method=method, **options)
        assert list(alone.columns[:6]) == ["run", "trial", "id", "value", "best", "random"]
        pd.testing.assert_frame_equal(rows_of(table, label), alone)


def test_the_seed_is_that_of_the_runs_campaign(pool, answers, known):
    table = backtest(pool, answers, Maximize(), method=["random"], known=known, trials=1, runs=3)
    for row in table.itertuples():
        campaign = Campaign(pool, Maximize(), method="random", seed=row.seed)
        campaign.record(known)
        assert campaign.suggest()["id"][0] == row.id


def test_parts_and_the_sampler_go_to_discrete_bo(pool, answers):
    options = {"parts": ["linear"], "sampler": "cholesky", "trials": 2, "runs": 1}
    table = backtest(pool, answers, Target(3), method=["random", "discrete-bo"], **options)
    alone = backtest(pool, answers, Target(3), method="discrete-bo", **options)
    pd.testing.assert_frame_equal(rows_of(table, "discrete-bo"), alone)


def test_a_noisy_truth_gives_every_method_the_same_start(runs_made):
    rng = np.random.default_rng(0)
    methods = {"one": "random", "other": "random"}
    backtest(SQUARE, lambda _: rng.normal(), Maximize(), method=methods, known=3, trials=1, runs=1)
    one, other = (list(campaign.observations()["value"]) for campaign in runs_made)
    assert one[:3] == other[:3]
    assert one[3] != other[3]


def test_in_a_space_all_methods_share_one_hypervolume():
    def truth(one):
        return {"y": hill(one), "z": one.settings["a"]}

    goals = {"y": Maximize(), "z": Maximize()}
    table = backtest(SQUARE, truth, goals, method=["auto", "random"], known=4, trials=2, runs=1)
    assert rows_of(table, "auto")["random"].equals(rows_of(table, "random")["random"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": []}, "at least one method"),
        ({"method": [BayesOpt(), BayesOpt()]}, "two methods are called"),
        ({"method": ["random", "atuo"]}, "no method 'atuo'"),
        ({"method": ["random", "discrete-bo"]}, "cannot serve the goal"),
        ({"method": ["random", "auto"], "parts": ["ucb"]}, "only discrete-bo"),
        ({"method": ["random", "continuous-bo"], "limits": ["z < 9"]}, "cannot keep limits"),
    ],
)
def test_a_mistake_in_any_method_is_refused_before_the_first_run(
    pool, answers, runs_made, options, message
):
    labels = {name: {"y": value, "z": 1.0} for name, value in answers.items()}
    with pytest.raises(InputError, match=message):
        backtest(pool, labels, Maximize(), property_name="y", **options)
    assert not runs_made


@pytest.mark.parametrize("runs", [1, 2])
def test_an_interrupted_comparison_goes_on(pool, answers, runs_made, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))
    counted = loop.run

    def all_but_the_last(*arguments):
        if len(runs_made) == 2 * runs - 1:
            raise KeyboardInterrupt
        return counted(*arguments)

    def compare(methods):
        return backtest(pool, answers, Maximize(), method=methods, trials=2, runs=runs)

    # Runs are found again by their method, and not by its label or its place.
    swapped = {"a": "auto", "b": "random"}
    whole = compare(swapped)
    runs_made.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "run", all_but_the_last)
        compare({"a": "random", "b": "auto"})
    runs_made.clear()
    assert compare(swapped).equals(whole)
    assert len(runs_made) == 1
    assert not list(tmp_path.glob("backtests/*"))


def test_the_differences_are_those_of_a_paired_t_test(pool, answers):
    table = backtest(pool, answers, Target(4), method=["random", "auto"], trials=2, runs=4)
    shuffled = pd.concat([table[:1], table[1:].sample(frac=1, random_state=0)])
    summary = summarize_backtest(shuffled)
    for trial, rows in table.groupby("trial"):
        ours = rows_of(rows, "auto")["best"]
        first = rows_of(rows, "random")["best"]
        found = summary.loc["auto", trial]
        assert found["difference"] == pytest.approx(ours.mean() - first.mean())
        t = found["difference"] / found["difference_se"]
        assert t == pytest.approx(scipy.stats.ttest_rel(ours, first).statistic)
    alone = summarize_backtest(rows_of(table, "auto"))
    pd.testing.assert_frame_equal(summary.loc["auto"][alone.columns], alone)


def test_a_setting_called_method_is_not_taken_for_the_search_method(tmp_path):
    recipes = pd.DataFrame({"method": ["sol-gel", "melt"] * 6, "T": range(300, 312)})
    problem = (Pool.from_table(recipes), lambda one: one.settings["T"] ** 2, Maximize())
    options = {"known": 2, "trials": 3, "runs": 2}
    alone = backtest(*problem, method="random", **options)
    assert set(alone["method"]) == {"sol-gel", "melt"}
    assert list(summarize_backtest(alone).index) == [1, 2, 3]
    plot_backtest(alone, Maximize(), "my search", tmp_path / "alone.svg")
    assert "my search" in (tmp_path / "alone.svg").read_text()
    compared = backtest(*problem, method=["random"], **options)
    assert set(compared["method"]) == {"random"}
    assert compared["method (setting)"].equals(alone["method"])
