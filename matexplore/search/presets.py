"""The named search methods, as presets of the same parts that a user can combine."""

from collections.abc import Callable, Sequence
from itertools import repeat

import torch
from torch import Tensor

from matexplore import draws
from matexplore.errors import InputError
from matexplore.search.acquisition.batch import lowest
from matexplore.search.acquisition.confidence_bound import UpperBound
from matexplore.search.acquisition.thompson import ThompsonSampling
from matexplore.search.adachi import Alebo, LinearGP, NearestToPeak, poisson_reward
from matexplore.search.bayes_opt import BayesOpt, negated_loss
from matexplore.search.choice import Choice
from matexplore.search.method_options import Strategy
from matexplore.search.problem import Problem
from matexplore.search.surrogates import DefaultGP

Method = Callable[[Problem, int, torch.Generator], Choice | Sequence[int] | Tensor]
"""From a problem, a count and a random generator, to that many different available rows."""


def method_of(strategy: Strategy) -> Method:
    """The method that the strategy names, or the user's own."""
    name = strategy.method
    parts = strategy.parts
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
    """Run the strategy's method, and check that it picks `count` different available rows."""
    choice = method_of(strategy)(problem, count, generator)
    if not isinstance(choice, Choice):
        choice = Choice(list(map(int, choice)), strategy.label)
    if len(choice.rows) != count or _count_available(problem, choice) != count:
        raise InputError(
            f"{strategy.label} chose the rows {choice.rows[:10]}; a method must return {count} "
            "different rows, for which problem.available is True"
        )
    return choice


def _count_available(problem: Problem, choice: Choice) -> int:
    """How many different rows it picks on which its measurement can be made."""
    fidelity_of_row = dict(zip(choice.rows, choice.properties or repeat(None), strict=False))
    masks: dict[str | None, Tensor] = {None: problem.available}
    masks |= {name: fidelity.available for name, fidelity in problem.fidelities.items()}
    count = 0
    for name, mask in masks.items():
        rows = [
            row for row in fidelity_of_row if fidelity_of_row[row] == name and 0 <= row < len(mask)
        ]
        count += int(mask[problem.tensor(rows)].sum())
    return count


def _random(problem: Problem, count: int, generator: torch.Generator) -> list[int]:
    order = draws.uniform((len(problem.available),), problem.space.x, generator)
    return lowest(order, problem.available, count)
