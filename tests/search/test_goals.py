"""A goal answers for itself, so that a user's own serves like the built-in ones."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Goal, Maximize, Target, Window, backtest, write_report
from matexplore.cli.app import run
from matexplore.errors import InputError
from matexplore.search.log_ei import log_gain_on_grid, log_gain_toward
from matexplore.search.models.marginals import Marginals
from matexplore.search.models.warps import Warp


class Either(Goal):
    def loss(self, value):
        return min(abs(value - 1.5), abs(value - 4.5))


class Mirrored(Target):
    def loss(self, value):
        return abs(value - (6 - self.value))


class Renamed(Target):
    def __str__(self):
        return "the usual"


@given(st.floats(-2, 2), st.floats(0.05, 1), st.floats(0.1, 2))
def test_the_grid_agrees_with_the_closed_forms(target, sd, best):
    mean = torch.linspace(-2, 2, 9).double()
    own = torch.tensor([-2.0, 2.0]).double()
    forecast = Marginals(Warp(), mean, torch.full_like(mean, sd))
    goal = Mirrored(6 - target)
    exact = log_gain_toward(target, target, mean, forecast.sd, best).exp()
    assert log_gain_on_grid(goal, best, forecast, own).exp() == pytest.approx(exact, abs=2e-3)
    chance = log_gain_on_grid(goal, best, forecast, own, is_chance=True).exp()
    assert chance == pytest.approx(
        forecast.log_chance(target - best, target + best).exp(), abs=0.04
    )


def test_a_subclass_keeps_its_own_loss_or_else_its_parents_closed_form(pool, answers, known):
    picks = {}
    for goal in (Target(4.5), Renamed(4.5), Mirrored(1.5)):
        (campaign := Campaign(pool, goal)).record(known)
        assert campaign.goal is goal or campaign.goal == goal == Target(4.5)
        best = min(known, key=lambda name: abs(known[name] - 4.5))
        assert campaign.status()["best"]["id"] == best
        picks[type(goal)] = campaign.suggest(3)
    assert picks[Renamed].equals(picks[Target])
    assert all(abs(answers[name] - 4.5) < 0.6 for name in picks[Mirrored]["id"])


def test_a_goal_with_two_optima_is_searched_and_scored(pool, answers):
    trials = backtest(pool, answers, Either(), trials=8, runs=3)
    losses = trials["value"].map(Either().loss)
    assert list(trials["best"]) == list(losses.groupby(trials["run"]).cummin())
    assert losses.mean() < 0.5 * np.mean(list(map(Either().loss, answers.values())))


def test_a_loss_need_not_be_defined_everywhere(pool, known):
    class Ratio(Goal):
        def loss(self, value):
            return abs(math.log(value / 4.5))

    (campaign := Campaign(pool, Ratio())).record(known)
    assert campaign.suggest(2)["chance"].between(0.01, 1).all()


def test_a_file_keeps_the_goals_label(pool, known, tmp_path, capsys):
    path = str(tmp_path / "c.db")
    Campaign(pool, Either(), path=path).record(known)
    assert [run([*command, path]) for command in (["status"], ["export"], ["suggest"])] == [0, 0, 1]
    assert "goal is 'Either'" in capsys.readouterr().err
    assert Campaign.open(path).status()["best"] is None
    with pytest.raises(InputError, match="was made with 'Either'"):
        Campaign.open(path, goal=Maximize())
    campaign = Campaign.open(path, goal=Either())
    campaign.suggest()
    write_report(campaign, tmp_path / "c.html")
    campaign.set_goal(Window(1, 2))
    assert Campaign.open(path).goal == Window(1, 2)
    campaign.set_goal(Mirrored(1))
    assert type(campaign.goal) is Mirrored


def test_a_goal_of_ones_own_cannot_be_mistaken_for_another(pool, tmp_path):
    class Mixin:
        def loss(self, value):
            return abs(value - 1)

    assert type("Mixed", (Mixin, Target), {})(4).aim is None
    Campaign(pool, Mirrored(2.5), path=(path := tmp_path / "c.db"))
    for other in (Target(2.5), Mirrored(3)):
        with pytest.raises(InputError, match=r"made with 'Mirrored\(value=2.5\)'"):
            Campaign.open(path, goal=other)


def test_random_search_has_a_figure_where_some_losses_are_infinite(pool, answers):
    class Ratio(Goal):
        def loss(self, value):
            return abs(math.log((value - 2) / 2))

    assert np.isfinite(backtest(pool, answers, Ratio(), trials=2, runs=1)["random"]).all()
