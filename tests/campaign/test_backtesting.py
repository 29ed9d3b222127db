from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Pool, Target, backtest
from matexplore.campaign import expected_best
from matexplore.errors import InputError
from matexplore.report.backtest_plot import summarize_backtest


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=8))
def test_the_random_expectation_is_the_mean_over_all_subsets(losses):
    sizes = range(1, len(losses) + 1)
    exact = [np.mean([min(subset) for subset in combinations(losses, size)]) for size in sizes]
    assert expected_best(losses, len(losses)) == pytest.approx(exact, abs=1e-9)


def test_random_search_meets_its_exact_expectation(pool, answers):
    table = backtest(pool, answers, Maximize(), method="random", trials=3, runs=150)
    summary = summarize_backtest(table)
    assert summary["best"].is_monotonic_increasing
    assert (abs(summary["best"] - summary["random"]) < summary["high"] - summary["low"]).all()


def test_a_backtest_follows_the_same_advice_as_a_campaign(pool, answers, known):
    table = backtest(pool, answers, Target(4), known=known, trials=3, runs=1)
    campaign = Campaign(pool, Target(4))
    campaign.record(known)
    for name in table["id"]:
        assert campaign.suggest()["id"][0] == name
        campaign.record({name: answers[name]})
    assert table["best"].iloc[-1] == min(abs(answers[name] - 4) for name in table["id"])


def test_only_labelled_candidates_take_part(pool, known):
    table = backtest(pool, known, Target(4), method="random", known=0, trials=12, runs=1)
    assert set(table["id"]) == set(known)
    with pytest.raises(InputError, match="12 labelled candidates"):
        backtest(pool, known, Target(4))


def test_answers_among_the_features_are_refused(pool, answers):
    leaky = Pool(pool.ids, pool.to_frame().assign(gap=list(answers.values())))
    with pytest.raises(InputError, match="'gap' holds the answers"):
        backtest(leaky, answers, Target(3))
