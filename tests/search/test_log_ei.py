import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from matexplore import Maximize, Minimize, Target, Window
from matexplore.search.adachi import poisson_reward
from matexplore.search.log_ei import log_gain_above, log_gain_toward


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def log_expected_improvement(goal, mean, sd, best):
    if isinstance(goal, Target | Window):
        ends = goal.named_values
        return log_gain_toward(min(ends), max(ends), mean, sd, best)
    return log_gain_above(-best, -goal.loss(mean), sd)


@given(
    goal=st.sampled_from([Target(1), Target(-2), Window(0, 1.5), Maximize(), Minimize()]),
    mean=st.floats(-3, 3),
    sd=st.floats(0.7, 3),
    best=st.floats(0.05, 2),
)
def test_expected_improvement_is_the_integral_that_defines_it(goal, mean, sd, best):
    y = np.linspace(-30, 30, 120_001)
    integral = ((best - goal.loss(y)).clip(min=0) * norm.pdf(y, mean, sd)).sum() * (y[1] - y[0])
    found = log_expected_improvement(goal, tensor([mean]), tensor([sd]), best)
    assert float(found.exp()) == pytest.approx(integral, rel=1e-3)


@pytest.mark.parametrize("mean", [-3e4, -300, -40, 9, 2e3])
def test_far_tails_agree_with_arbitrary_precision(mean):
    def h(z):
        return z * mpmath.ncdf(z) + mpmath.npdf(z)

    with mpmath.workdps(60):
        z = -abs(mpmath.mpf(mean))
        exact = float(mpmath.log(h(z + 0.25) - 2 * h(z) + h(z - 0.25)))
    found = log_expected_improvement(Target(0), tensor([mean]), tensor([1]), 0.25)
    assert float(found) == pytest.approx(exact, rel=1e-9)


def test_after_an_exact_hit_candidates_rank_by_their_density_at_the_target():
    mean, sd = np.random.default_rng(0).uniform([[-4], [0.1]], [[6], [2]], (2, 200))
    scores = log_expected_improvement(Target(1), tensor(mean), tensor(sd), 0.0)
    assert scores.argsort().tolist() == norm.logpdf(1, mean, sd).argsort().tolist()


@given(st.floats(1e-6, 1e6))
def test_the_reward_falls_on_each_side_of_any_positive_target(target):
    below = tensor(np.r_[-np.geomspace(1e3, 1e-6, 99), 0, np.geomspace(1e-6, 1, 99)]) * target
    above = tensor(np.geomspace(1, 1e4, 99)) * target
    assert (poisson_reward(Target(target), below).diff() > 0).all()
    assert (poisson_reward(Target(target), above).diff() < 0).all()


def test_at_the_papers_target_the_reward_is_the_papers():
    y = tensor(np.linspace(0.1, 9, 50))
    ratio = poisson_reward(Target(2.534), y) * (y - 2.534 * y.log())
    assert ratio.max() / ratio.min() < 1.001
