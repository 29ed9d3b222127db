"""The named search methods, as presets of the same parts that a user can combine."""

from collections.abc import Callable, Sequence

import torch

from matexplore import draws
from matexplore.errors import InputError
from matexplore.search.acquisition.batch import lowest
from matexplore.search.acquisition.confidence_bound import UpperBound
from matexplore.search.acquisition.thompson import ThompsonSampling
from matexplore.search.adachi import Alebo, LinearGP, NearestToPeak, poisson_reward
from matexplore.search.bayes_opt import BayesOpt, negated_loss
from matexplore.search.by_cost import by_cost
from matexplore.search.method_options import Strategy
from matexplore.search.problem import Choice, Problem
from matexplore.search.surrogates import DefaultGP

Method = Callable[[Problem, int, torch.Generator], Choice | Sequence[int] | torch.Tensor]
"""From a problem, a count and a random generator, to that many different available rows."""


def method_of(strategy: Strategy) -> Method:
    name, parts = strategy.method, strategy.parts
    if not isinstance(name, str):
        return name
    if name == "discrete-bo":
        return BayesOpt(
            LinearGP() if "linear" in parts else Alebo(),
            UpperBound() if "ucb" in parts else ThompsonSampling(str(strategy.sampler)),
            reward=negated_loss if "mae" in parts else poisson_reward,
            label=name,
        )
    if name == "continuous-bo":
        surrogate = DefaultGP(features_only=True)
        return BayesOpt(surrogate, NearestToPeak(), reward=negated_loss, label=name)
    return _random if name == "random" else BayesOpt(label=name)


def choose(strategy: Strategy, problem: Problem, count: int, generator: torch.Generator) -> Choice:
    """The method's picks, once it is sure that they are `count` different available rows."""
    if isinstance(method := method_of(strategy), BayesOpt) and problem.stand_ins:
        return by_cost(method, problem, count, generator)
    choice = method(problem, count, generator)
    if not isinstance(choice, Choice):
        choice = Choice(list(map(int, choice)), strategy.label)
    rows = [row for row in set(choice.rows) if 0 <= row < len(problem.available)]
    if not len(choice.rows) == int(problem.available[problem.tensor(rows)].sum()) == count:
        raise InputError(
            f"{strategy.label} chose the rows {choice.rows[:10]}; a method must return {count} "
            "different rows, for which problem.available is True"
        )
    return choice


def _random(problem: Problem, count: int, generator: torch.Generator) -> list[int]:
    order = draws.uniform((len(problem.available),), problem.space.x, generator)
    return lowest(order, problem.available, count)
