import numpy as np
import pandas as pd
import pytest

from experiments.search import pool_tasks, pools
from experiments.search.search_tasks import TRIALS, Task
from matexplore import Minimize


def test_scores_follow_their_definitions_and_random_search_has_its_exact_mean():
    values = np.arange(600.0) // 2  # ties share the better place
    task = Task(None, None, values, Minimize(), list(range(300, 310)), 0)
    found = pool_tasks.scores(task, [99] * 10 + [9] * 19 + [599])
    expected = {"log_rank": np.log(99 * 9 * 9) / 3, "top_share": 19 / 12, "failed": 0}
    assert found == pytest.approx(expected)
    values[400:500] = np.nan
    rng = np.random.default_rng(0)
    left = task.others(task.known)
    runs = pd.DataFrame(
        pool_tasks.scores(task, rng.choice(left, TRIALS, False)) for _ in range(3000)
    )
    assert (abs(runs.mean() - pd.Series(pool_tasks.random_scores(task))) < 3 * runs.sem()).all()


def test_the_efficiency_is_the_peers_trials_over_those_that_reach_its_final_rank():
    own = {"a": [9, 4, 3, 2], "b": [9, 8, 7, 6], "c": [1, 1, 1, 1]}
    peer = {"a": [9, 8, 5, 4], "b": [9, 8, 5, 4], "c": [5, 3, 1, 1]}
    parts = {"auto": own, "BayBE": peer}
    curves = pd.concat({k: pd.DataFrame(v, index=range(1, 5)).T for k, v in parts.items()})
    assert pools.efficiency(curves)["ratio"].tolist() == pytest.approx([2, np.nan, 3], nan_ok=True)


def test_skewed_pools_are_searched_better_than_at_random_with_honest_intervals(data, tmp_path):
    options = ["--pools", "li_conductivity", "curie", "superconductors", "--starts", "12"]
    options += ["--development", "--studies", "search", "coverage", "--jobs", "1"]
    pools.main([*options, "--output", str(tmp_path)])
    table = pd.read_csv(tmp_path / "pools_development.csv", index_col=["pool", "method"]).loc["all"]
    assert table["rank"]["auto"] < 0.55 * table["rank"]["random"]
    assert (
        pd.read_csv(tmp_path / "pools_development_coverage.csv")["coverage"]
        .between(0.83, 0.97)
        .all()
    )
