import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from matexplore import Campaign, Maximize, Pool, Target, Window, backtest
from matexplore.demo import adachi
from matexplore.search import PropertyGP
from matexplore.search.acquisition import log_chance_between
from matexplore.search.kernels import matern52
from matexplore.search.wild import far_out


def predictions(pool, values, goal=None):
    campaign = Campaign(pool, goal or Target(3))
    campaign.record(values)
    return campaign.predict()


@pytest.mark.parametrize("count", [14, 40])
@pytest.mark.parametrize("slip", [-10.8, 31.0, 3e6])
def test_one_wild_value_is_named_and_does_little_harm(pool, answers, caplog, count, slip):
    truth = pd.Series(answers)
    clean = (predictions(pool, truth[1:count])["mean"] - truth).abs().mean()
    assert not caplog.text
    error = (predictions(pool, {**truth[:count], "c0": slip})["mean"] - truth).abs().mean()
    assert "'c0' has value" in caplog.text
    assert error < 1.3 * clean + 0.03


def test_a_slip_does_not_become_the_value_to_beat(pool, answers):
    campaign = Campaign(pool, Maximize())
    campaign.record({**dict(list(answers.items())[:30]), "c0": 310})
    assert campaign.status()["far_out"] == [{"id": "c0", "property": "value", "value": 310}]
    assert campaign.suggest()["id"][0] in sorted(answers, key=answers.get)[-3:]
    campaign.record({"c0": 305})
    assert campaign.status()["far_out"] == []


def test_a_wild_value_is_named_once_and_not_in_backtests(pool, answers, caplog):
    labels, known = answers | {"c0": 310}, list(answers)[:30]
    backtest(pool, labels, Target(3), known=known, trials=2, runs=1)
    assert not caplog.text
    campaign = Campaign(pool, Target(3))
    campaign.record({name: labels[name] for name in known})
    campaign.suggest(), campaign.suggest(), campaign.predict()
    assert caplog.text.count("'c0' has value") == 1


def test_several_values_in_the_wrong_unit_are_all_doubted(pool, answers, caplog):
    truth = pd.Series(answers)
    clean = (predictions(pool, truth[3:12])["mean"] - truth).abs().mean()
    slips = pd.concat([1000 * truth[:3].abs(), truth[3:12]])
    assert (predictions(pool, slips)["mean"] - truth).abs().mean() < 1.5 * clean + 0.1
    assert caplog.text.count("counts for little") == 3


def test_a_far_value_that_the_trend_predicts_is_believed(caplog):
    x = np.r_[np.linspace(0, 1, 30), 12.0, 11.0][:, None]
    table = predictions(Pool(range(32), x), dict(enumerate(2 * x[:31, 0])), Maximize())
    assert not caplog.text and table["mean"].iloc[-1] == pytest.approx(22, abs=1)


@given(st.integers(0, 999), st.integers(8, 200), st.sampled_from([1e-9, 1, -1e9]))
def test_only_slips_are_far_out_in_any_unit(seed, count, unit):
    values = np.random.default_rng(seed).normal(5, 1, count)
    assert far_out(unit * values, range(count)) == []
    values[3] *= 100
    assert far_out(unit * values, range(count)) == [3]
    assert far_out(unit * values, range(count), expected=[unit * values[3]]) == []


def test_the_table_has_intervals_and_true_chances(pool, known):
    table = predictions(pool, known, Window(2.5, 3))
    belief = norm(table["mean"], table["sd"])
    assert np.allclose([table["low"], table["high"]], belief.interval(0.9))
    assert np.allclose(table["chance"], belief.cdf(3) - belief.cdf(2.5))
    assert table["measured"].dropna().to_dict() == known


@pytest.mark.parametrize(("low", "high"), [(40, 41), (-41, -40), (-np.inf, -50), (60, np.inf)])
def test_chances_keep_their_digits_in_the_tails(low, high):
    found = log_chance_between(low, high, torch.zeros(1).double(), torch.ones(1).double())
    assert float(found) == pytest.approx(norm.logsf(min(abs(low), abs(high))), rel=1e-12)


def test_suggestions_and_the_table_agree_before_and_after(pool, answers, known):
    campaign = Campaign(pool, Target(3))
    campaign.record(known)
    for _ in range(3):
        before, made = campaign.predict(), campaign.suggest().set_index("id")
        assert before.equals(campaign.predict())
        assert before.loc[made.index, ["mean", "sd"]].equals(made)
        campaign.record({name: answers[name] for name in made.index})


def test_a_correction_discards_the_fit_that_saw_the_slip(pool, known):
    campaign = Campaign(pool, Target(3))
    campaign.record({**known, "c11": 6})
    campaign.withdraw(*campaign.suggest()["id"])
    campaign.record({"c11": known["c11"]}, correct=True)
    assert campaign.predict().equals(predictions(pool, known))


def test_held_out_predictions_are_those_of_conditioning_on_the_rest(generator):
    groups = torch.tensor([0, 0, 0, *range(1, 18)])
    x = torch.randn(18, 2, generator=generator, dtype=torch.float64)[groups]
    y = x[:, 0] + 0.2 * torch.randn(20, generator=generator, dtype=torch.float64)
    model = PropertyGP.fit(x, y)
    covariance, (mean, _) = model.root @ model.root.T, model.held_out_by_group(groups)
    for index in range(20):
        rest = groups != groups[index]
        weights = torch.linalg.solve(covariance[rest][:, rest], y[rest] - model.offset)
        assert float(mean[index]) == pytest.approx(model.offset + covariance[index, rest] @ weights)


def test_the_matern_gradient_is_right(generator):
    a = torch.randn(5, 2, generator=generator, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: matern52(x, x), [a])


@pytest.mark.parametrize("name", ["adachi2021", "experiment", "gllbsc"])
def test_on_real_pools_intervals_cover_and_errors_are_small(data, name):
    if name == "adachi2021":
        pool, gaps = (paper := adachi.load()).pool, pd.Series(paper.gaps)
    else:
        pool = Pool.from_structures(data / f"measured_gap/{name}.extxyz.xz")
        gaps = pd.Series(pool.column("band_gap"))
    figures = []
    for line in (data / f"tasks/{name}.jsonl").read_text().splitlines()[:25]:
        known = gaps.iloc[json.loads(line)["known_rows"]]
        table, rest = predictions(pool, known).drop(known.index), gaps.drop(known.index)
        inside = rest.between(table["low"], table["high"])
        figures.append([inside.mean(), (table["mean"] - rest).abs().mean()])
    coverage, error = np.mean(figures, axis=0)
    assert 0.85 < coverage < 0.95
    assert error < {"adachi2021": 0.25, "experiment": 0.75, "gllbsc": 0.5}[name]


def test_the_negative_gap_in_adachis_data_is_named_and_harmless(data, caplog):
    paper = adachi.load()
    gaps = pd.Series(paper.gaps)
    errors = [
        (predictions(paper.pool, gaps[known])["mean"] - gaps).abs().mean()
        for known in (paper.known, [*paper.known, gaps.idxmin()])
    ]
    assert "value = -10.8" in caplog.text and errors[1] < 1.05 * errors[0]


@pytest.mark.cuda
def test_cuda_predicts_and_batches_as_the_cpu_does(pool, known):
    options = {"property_name": "gap", "limits": "density < 3"}
    both = [Campaign(pool, Target(3), device=device, **options) for device in ("cpu", "cuda")]
    for campaign in both:
        campaign.record({name: {"gap": y, "density": y % 4} for name, y in known.items()})
    pd.testing.assert_frame_equal(*(campaign.predict() for campaign in both), atol=1e-4)
    pd.testing.assert_frame_equal(*(campaign.suggest(4) for campaign in both), atol=1e-4)
