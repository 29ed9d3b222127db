import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

from matexplore import Campaign, Maximize, Minimize, Pool, Target, Window
from matexplore.demo import adachi
from matexplore.search.models.marginals import log_chance_between


def predictions(pool, values, goal=None):
    campaign = Campaign(pool, goal or Target(3))
    campaign.record(values)
    return campaign.predict()


@pytest.mark.parametrize("count", [14, 40, 70])
@pytest.mark.parametrize("slip", [-10.8, 31.0, 3e6])
def test_one_slip_away_from_the_goal_does_little_harm(pool, answers, count, slip):
    truth = pd.Series(answers)
    clean = (predictions(pool, truth[1:count])["mean"] - truth)[1:].abs().mean()
    table = predictions(pool, {**truth[:count], "c0": slip})
    assert (table["mean"] - truth)[1:].abs().mean() < 1.3 * clean + 0.03
    assert table["mean"]["c0"] == pytest.approx(slip)


def test_several_values_in_the_wrong_unit_do_little_harm(pool, answers):
    truth = pd.Series(answers)
    clean = (predictions(pool, truth[3:12])["mean"] - truth)[3:].abs().mean()
    slips = pd.concat([-1000 * truth[:3].abs(), truth[3:12]])
    assert (predictions(pool, slips)["mean"] - truth)[3:].abs().mean() < 1.5 * clean + 0.1


@pytest.mark.parametrize("sd", [None, 0.03])
@pytest.mark.parametrize(("goal", "sign"), [(Maximize(), 1), (Minimize(), -1), (Target(15), 1)])
def test_a_breakthrough_steers_at_once_and_is_the_value_to_beat(goal, sign, sd):
    near_enough = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (800, 4))
        distance = np.linalg.norm(x - rng.uniform(-0.4, 0.4, 4), axis=1)
        y = sign * (1 - 0.3 * x[:, 0] + 20 * np.exp(-((distance / 0.35) ** 2)))
        order = distance.argsort()
        champion = order[2]
        campaign = Campaign(Pool(range(800), x), goal)
        campaign.record({n: y[n] for n in [*rng.choice(order[250:], 25, False), champion]}, sd=sd)
        table = campaign.predict()
        assert campaign.status()["best"] == {"id": str(champion), "value": y[champion]}
        assert table["mean"].iloc[champion] == pytest.approx(y[champion], rel=0.01)
        assert table["chance"][(table["high"].abs() < 3) & (table["low"].abs() < 3)].max() < 0.05
        neighbours = np.linalg.norm(x - x[champion], axis=1).argsort()[:40]
        near_enough += [int(name) in neighbours for name in campaign.suggest(3)["id"]]
    assert np.mean(near_enough) > 0.6  # chance gives 0.05


@pytest.mark.parametrize("nothing", [0, "<1e-9"])
@pytest.mark.parametrize("scale", ["auto", "log"])
def test_the_only_success_so_far_steers(pool, nothing, scale):
    order = np.linalg.norm(pool.features - pool.features[0], axis=1).argsort()
    campaign = Campaign(pool, Maximize(), scale=scale)
    campaign.record({"c0": 2e-4} | {pool.ids[row]: nothing for row in order[30::6]})
    assert pool.ids.index(campaign.suggest()["id"][0]) in order[:8]


def test_a_search_gets_past_a_slip_that_looks_like_a_breakthrough(pool, answers):
    campaign = Campaign(pool, Maximize())
    campaign.record({**dict(list(answers.items())[:20]), "c0": 310})
    assert campaign.status()["far_out"] == [{"id": "c0", "property": "value", "value": 310}]
    for _ in range(8):
        campaign.record({name: answers[name] for name in campaign.suggest()["id"]})
    best = sorted(list(answers)[20:], key=answers.get)[-2:]
    assert set(best) <= set(campaign.observations()["id"])
    campaign.record({"c0": 305})
    assert campaign.status()["far_out"] == []


@pytest.mark.parametrize("goal", [Maximize(), Minimize(), Target(2.9)], ids=str)
@pytest.mark.parametrize("decades", [False, True])
def test_the_chance_agrees_with_the_interval_and_the_best(pool, answers, goal, decades):
    campaign = Campaign(pool, goal)
    values = pd.Series(answers)[:20]
    campaign.record(10 ** (2 * values - 6) if decades else values)
    table = campaign.predict()
    best = goal.loss(campaign.status()["best"]["value"])
    ends = goal.loss(table[["low", "high"]].to_numpy())
    spans_the_target = isinstance(goal, Target) & (table["low"] < 2.9) & (table["high"] > 2.9)
    assert (table["chance"][(ends > best).all(1) & ~spans_the_target] <= 0.05).all()
    assert (table["chance"][(ends < best).all(1)] >= 0.9).all()
    assert (table["chance"][goal.loss(table["mean"]) > best + 1e-9] < 0.5).all()
    assert table["chance"].max() > 0.1


def test_the_table_has_intervals_and_true_chances(pool, known):
    table = predictions(pool, known, Window(2.5, 3))
    scores = np.linspace(-6, 6, 12_001)
    campaign = Campaign(pool, Window(2.5, 3))
    campaign.record(known)
    state, advisor = campaign.core.consult()
    forecast = advisor.models(state).first_measured.forecast(torch.arange(120))
    values = forecast.value(torch.from_numpy(scores)[:, None]).numpy()
    inside = (values > 2.5) & (values < 3)
    assert np.allclose(table["chance"], norm.pdf(scores) @ inside / 1000, atol=1e-3)
    for column, share in {"low": 0.05, "mean": 0.5, "high": 0.95}.items():
        below = norm.pdf(scores) @ (values < table[column].to_numpy()) / 1000
        assert np.allclose(below[table["low"] > 0], share, atol=1e-3)
    assert table["measured"].dropna().to_dict() == known


@pytest.mark.parametrize(("low", "high"), [(40, 41), (-41, -40), (-np.inf, -50), (60, np.inf)])
def test_chances_keep_their_digits_in_the_tails(low, high):
    found = log_chance_between(low, high, torch.zeros(1).double(), torch.ones(1).double())
    assert float(found) == pytest.approx(norm.logsf(min(abs(low), abs(high))), rel=1e-12)


def test_suggestions_and_the_table_agree_before_and_after(pool, answers, known):
    campaign = Campaign(pool, Target(3))
    campaign.record(known)
    for _ in range(3):
        before = campaign.predict()
        made = campaign.suggest().set_index("id")
        assert before.equals(campaign.predict())
        pd.testing.assert_frame_equal(before.loc[made.index, made.columns], made, rtol=1e-12)
        campaign.record({name: answers[name] for name in made.index})


def test_a_correction_discards_the_fit_that_saw_the_slip(pool, known):
    campaign = Campaign(pool, Target(3))
    campaign.record({**known, "c11": 6})
    campaign.withdraw(*campaign.suggest()["id"])
    campaign.record({"c11": known["c11"]}, correct=True)
    assert campaign.predict().equals(predictions(pool, known))


def test_an_excluded_candidate_informs_the_model_but_is_no_result(pool, known, answers):
    ids = pool.ids
    campaign = Campaign(pool, Window(2.5, 3.5))
    campaign.record(known)
    before = campaign.predict()
    members = campaign.status()["in_window"]
    campaign.filter(where="x2 > 0")
    after = campaign.predict()
    excluded = pool.features[:, 1] <= 0
    assert after["mean"].equals(before["mean"]) and list(after["excluded"]) == list(excluded)
    assert after["chance"].equals(before["chance"] * ~excluded)
    allowed = [name for name in members if not excluded[ids.index(name)]]
    assert campaign.status()["in_window"] == allowed != members
    for goal in (Maximize(), Minimize()):
        campaign.set_goal(goal)
        best = min(
            (n for n in known if not excluded[ids.index(n)]), key=lambda n: goal.loss(known[n])
        )
        assert campaign.status()["best"]["id"] == best
        assert campaign.predict()["chance"][best] == pytest.approx(0.5)


@pytest.mark.parametrize("goal", [Target(4), Maximize()], ids=str)
def test_a_shortlist_leaves_the_first_pick_as_it_is(pool, known, goal, monkeypatch):
    campaign = Campaign(pool, goal)
    campaign.record(known)
    campaign.withdraw(whole := campaign.suggest()["id"][0])
    monkeypatch.setattr("matexplore.search.acquisition.improvement._SHORTLIST", 20)
    assert campaign.suggest()["id"][0] == whole
    assert len(set(campaign.suggest(50)["id"])) == 50


def test_suggestions_predict_each_limited_property(pool, known):
    campaign = Campaign(pool, Maximize(), property_name="gap", limits=["density < 6", "cost < 9"])
    density = dict(zip(pool.ids, 5 + 2 * pool.features[:, 2], strict=True))
    campaign.record({name: {"gap": y, "density": density[name]} for name, y in known.items()})
    own = campaign.predict("density")
    made = campaign.suggest(3).set_index("id")
    for key in ("mean", "low", "high"):
        assert np.allclose(made[f"density_{key}"], own[key][made.index])
        assert made[f"cost_{key}"].isna().all()


@pytest.mark.parametrize("name", ["adachi2021", "experiment", "gllbsc"])
def test_on_real_pools_intervals_cover_and_errors_are_small(data, name):
    if name == "adachi2021":
        pool = (paper := adachi.load()).pool
        gaps = pd.Series(paper.gaps)
    else:
        pool = Pool.from_structures(data / f"measured_gap/{name}.extxyz.xz")
        gaps = pd.Series(pool.column("band_gap"))
    figures = []
    for line in (data / f"tasks/{name}.jsonl").read_text().splitlines()[:25]:
        known = gaps.iloc[json.loads(line)["known_rows"]]
        table = predictions(pool, known).drop(known.index)
        rest = gaps.drop(known.index)
        inside = rest.between(table["low"], table["high"])
        figures.append([inside.mean(), (table["mean"] - rest).abs().mean()])
    coverage, error = np.mean(figures, axis=0)
    assert 0.85 < coverage < 0.95
    assert error < {"adachi2021": 0.25, "experiment": 0.75, "gllbsc": 0.5}[name]


def test_the_negative_gap_in_adachis_data_is_harmless(data):
    paper = adachi.load()
    gaps = pd.Series(paper.gaps)
    errors = [
        (predictions(paper.pool, gaps[known])["mean"] - gaps).abs().mean()
        for known in (paper.known, [*paper.known, gaps.idxmin()])
    ]
    assert errors[1] < 1.05 * errors[0]


@pytest.mark.cuda
@pytest.mark.parametrize("goal", [Target(3), Maximize()], ids=str)
@pytest.mark.parametrize("count", [0, 80])
def test_cuda_predicts_and_batches_as_the_cpu_does(pool, known, answers, goal, count):
    options = {"property_name": "gap", "limits": "density < 3"}
    both = [Campaign(pool, goal, device=device, **options) for device in ("cpu", "cuda")]
    for campaign in both:
        campaign.record({name: {"gap": y, "density": y % 4} for name, y in known.items()})
        campaign.record({name: 10 ** (-3 * y) for name, y in list(answers.items())[20:count]})
        campaign.record({"c12": ">3", "c13": "<1e-9", "c0": 2}, sd=0.1)
    pd.testing.assert_frame_equal(*(campaign.predict() for campaign in both), atol=1e-4)
    pd.testing.assert_frame_equal(*(campaign.suggest(4) for campaign in both), atol=1e-4)


@pytest.mark.parametrize("least", [[], [0]])
def test_a_setting_that_spans_decades_is_modelled_by_its_logarithm(least):
    levels = [*least, *np.logspace(-6, -1, 21)]
    table = pd.DataFrame([(c, t) for c in levels for t in range(20, 101, 10)], columns=["c", "T"])
    place = np.log10(table["c"].clip(lower=5e-7))
    truth = 90 * np.exp(-((place + 3.7) ** 2) / 3 - ((table["T"] - 60) / 60) ** 2)
    pool = Pool(table.index, table)
    found = predictions(pool, truth.sample(40, random_state=0), Maximize())["mean"]
    assert np.sqrt(np.mean((found.to_numpy() - truth) ** 2)) < 0.1 * truth.std()


def test_a_property_that_was_never_negative_is_not_predicted_to_be(pool, answers):
    values = (pd.Series(answers)[:15] - 2.2).clip(lower=0.3)
    assert predictions(pool, values, Maximize())["low"].min() == 0
    assert predictions(pool, values, Maximize())["high"].min() > 0
    signed = Campaign(pool, Maximize(), scale="linear")
    signed.record(values)
    assert signed.predict()["low"].min() < 0


def test_an_interval_does_not_grow_exponentially_beyond_the_values(pool):
    rng = np.random.default_rng(0)
    for _ in range(5):
        values = pd.Series(5 + rng.standard_t(2, 12).clip(-4, 9), pool.ids[:12])
        table = predictions(pool, values, Maximize())
        assert (table["high"] - table["low"]).quantile(0.9) < 3 * np.ptp(values)
