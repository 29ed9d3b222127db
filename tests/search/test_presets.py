import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from matexplore import Campaign, Maximize, Minimize, Pool, Target, Window, backtest
from matexplore.errors import InputError
from matexplore.search.acquisition import thompson
from matexplore.search.method_options import METHODS, SAMPLERS, Strategy


@pytest.mark.parametrize(
    ("method", "goal"),
    [
        ("auto", Target(4.5)),
        ("auto", Window(4.4, 4.6)),
        ("auto", Maximize()),
        ("auto", Minimize()),
        ("discrete-bo", Target(4.5)),
        ("continuous-bo", Maximize()),
    ],
    ids=str,
)
def test_searches_pick_far_better_than_chance(pool, answers, method, goal):
    losses = goal.loss(np.array(list(answers.values())))
    poor = np.array(pool.ids)[losses > np.quantile(losses, 0.1)].tolist()
    table = backtest(pool, answers, goal, method=method, known=poor[:25], trials=4, runs=3)
    found = goal.loss(table["value"]).groupby(table["run"]).min()
    assert np.mean([(losses < loss).mean() for loss in found]) < 0.06  # chance gives 0.2


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_sampler_on_record_is_the_one_that_ran(pool, known, name, monkeypatch):
    sizes = []
    real = thompson.BY_NAME[name]

    def watched(posterior, *rest):
        sizes.append(len(posterior.points))
        return real(posterior, *rest)

    monkeypatch.setitem(thompson.BY_NAME, name, watched)
    campaign = Campaign(pool, Target(3), "discrete-bo", sampler=None if name == "ciq" else name)
    campaign.record(known)
    assert campaign.suggest(2)[["mean", "sd"]].isna().all(axis=None)
    assert sizes == [108, 107]
    assert list(campaign.suggestions()["sampler"]) == [name, name]


@pytest.mark.parametrize("parts", [["mae"], ["ucb"], ["linear"], ["linear", "ucb"]], ids=str)
def test_each_part_of_discrete_bo_can_be_swapped(pool, answers, parts):
    target = max(answers.values())
    options = {"method": "discrete-bo", "known": pool.ids[:25], "trials": 4, "batch": 2, "runs": 1}
    plain, swapped = (
        backtest(pool, answers, Target(target), parts=p, **options) for p in ([], parts)
    )
    assert list(swapped["id"]) != list(plain["id"])
    assert swapped["value"].mean() > np.quantile(list(answers.values()), 0.7)


def test_a_cold_start_is_spread_out(pool):
    campaign = Campaign(pool, Target(3))
    rows = [pool.ids.index(name) for n in (3, 3) for name in campaign.suggest(n)["id"]]
    rng = np.random.default_rng(0)
    chance = [pdist(pool.features[rng.choice(120, 6, replace=False)]).min() for _ in range(200)]
    assert pdist(pool.features[rows]).min() > max(chance)
    assert set(campaign.suggestions()["method"]) == {"spread"}


def test_after_an_exact_hit_auto_stays_near_the_target(pool, answers, known):
    target = known["c3"]
    campaign = Campaign(pool, Target(target))
    campaign.record(known)
    chosen = [abs(answers[name] - target) for name in campaign.suggest(5)["id"]]
    assert np.mean(chosen) < 0.4 * np.mean([abs(value - target) for value in answers.values()])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "values", [[2], [2, 2, 2, 2, 2], [0, 0, -10.8, 0, 1e6], [1, 2, 3, 4, 5]], ids=str
)
@pytest.mark.parametrize(
    "features", [np.arange(18).reshape(9, 2) // 17, np.arange(9.0)[:, None] // 2 * 1e12]
)
def test_degenerate_data_still_give_new_candidates(method, values, features):
    campaign = Campaign(Pool(range(9), features), Target(3), method)
    campaign.record(dict(enumerate(values)))
    chosen = campaign.suggest(9 - len(values))
    assert sorted(map(int, chosen["id"])) == list(range(len(values), 9))
    assert method != "auto" or np.isfinite(chosen[["mean", "sd"]]).all(axis=None)


@pytest.mark.parametrize("method", METHODS)
def test_a_search_uses_neither_the_default_device_nor_the_global_generator(pool, known, method):
    campaign = Campaign(pool, Target(3), method, device="cpu")
    state = torch.get_rng_state()
    campaign.record(known)
    with torch.device("meta"):
        assert len(campaign.suggest(2)) == len(campaign.suggest(2)) == 2
        assert len(campaign.predict()) == len(pool)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("goal", [Target(0), Target(-1), Window(1, 2), Maximize()], ids=str)
def test_discrete_bo_refuses_goals_without_a_poisson_loss(goal):
    with pytest.raises(InputError, match="positive target"):
        Strategy(goal, "discrete-bo")


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(InputError, match="pathwise"):
        Strategy(Target(1), "discrete-bo", "cholesky").check_size(50_000, 12, 0)


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS)
def test_cuda_suggests_what_the_cpu_suggests(pool, known, method):
    campaigns = [Campaign(pool, Target(3), method, device=device) for device in ("cpu", "cuda")]
    for campaign in campaigns:
        campaign.record(known)
    assert campaigns[0].suggest()["id"][0] == campaigns[1].suggest()["id"][0]
