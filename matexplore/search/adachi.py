"""Adachi 2021: the Poisson reward (Eq. 1), Algorithm 2, and the parts that its Table 2 swaps in."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from botorch.settings import validate_input_scaling
from torch import Tensor

from matexplore import draws
from matexplore.progress import track
from matexplore.search.acquisition import thompson
from matexplore.search.goals import Target
from matexplore.search.models.alebo import ALEBOGP, NOISE_VARIANCE
from matexplore.search.models.posterior import RBFPosterior
from matexplore.search.presets import Strategy
from matexplore.search.problem import Choice, Problem
from matexplore.search.space import standardize

_KNEE = 0.01
# The paper's reward is 1 / (y - t ln y). At its target of 2.534 eV that denominator has a
# minimum of 0.0702 t, which sets the width of the peak; from t = e upward it crosses zero.
# Fixing the minimum at this share of t keeps the paper's shape for any target and unit.
_FLOOR = 0.0702


def poisson_loss(values: Tensor, target: float) -> Tensor:
    """(y - t ln y), less its minimum and over t. values: any shape; target > 0.

    Below a hundredth of the target it follows its tangent, so that it stays finite and keeps
    rising through zero and negative values.
    """
    ratio = values / target
    curved = ratio.clamp(min=_KNEE)
    return curved - 1 - curved.log() + (1 - 1 / _KNEE) * (ratio - curved)


def poisson_reward(values: Tensor, target: float) -> Tensor:
    """1 at the target, falling strictly toward 0 on each side. values: any shape."""
    return _FLOOR / (_FLOOR + poisson_loss(values, target))


_LENGTHSCALE = 2.5  # in standard deviations of a feature; the fit starts from it
_OPTIMISM = 2.0  # standard deviations in the upper confidence bound


def alebo_problem(features: Tensor, reward: Tensor) -> tuple[Tensor, Tensor]:
    """The ALEBO GP's inputs (candidates, d) and outputs (n, 1), from features and reward: (n,)."""
    return standardize(features).div_(_LENGTHSCALE), standardize(reward[:, None])


def discrete_bo(
    strategy: Strategy, problem: Problem, count: int, generator: torch.Generator
) -> Choice:
    """Each pick is the highest point of one function over the available candidates."""
    assert isinstance(strategy.goal, Target) and strategy.sampler
    values, target, rows = problem.readings.values, strategy.goal.value, problem.readings.rows
    mae, ucb = "mae" in strategy.parts, "ucb" in strategy.parts
    reward = -strategy.goal.loss(values) if mae else poisson_reward(values, target)
    x, y = alebo_problem(problem.space.features, reward)
    available, picks, warm_start = problem.available.clone(), [], None
    if "linear" in strategy.parts:
        functions = _linear_functions(x, rows, y[:, 0], ucb, generator)
    else:
        model = _fitted(x[rows], y, problem.warm_start, generator)
        warm_start = model.hyperparameters.tolist()
        functions = _alebo_functions(model, x, available, count, strategy, generator)
    for _ in track(range(count), "Choosing") if count > 1 else range(1):
        picks.append(int(next(functions).masked_fill(~available, -torch.inf).argmax()))
        available[picks[-1]] = False
    sampler = None if ucb or "linear" in strategy.parts else strategy.sampler
    return Choice(picks, "discrete-bo", sampler, warm_start=warm_start)


def _fitted(
    x: Tensor, y: Tensor, stored: list[float] | None, generator: torch.Generator
) -> ALEBOGP:
    with x.device, validate_input_scaling(False):  # BoTorch standardises with n - 1
        model = ALEBOGP(x, y)
    # A start no longer fits once the pool has gained or lost a feature.
    if stored and len(stored) == len(model.hyperparameters):
        model.fit(generator, restarts=2, warm_start=x.new_tensor(stored))
    else:
        model.fit(generator, restarts=4)
    return model


def _alebo_functions(
    model: ALEBOGP,
    x: Tensor,
    available: Tensor,
    count: int,
    strategy: Strategy,
    generator: torch.Generator,
) -> Iterator[Tensor]:
    """Functions (candidates,), each on the rows that are `available` when it is asked for.

    A Thompson draw takes one metric, and then one function.
    """
    if "ucb" in strategy.parts:
        bound = _upper_bound(model.joint_posterior(x))
        while True:
            yield bound
    for metric in model.sample_metrics(count, generator):
        posterior = model.joint_posterior(x[available], metric)
        drawn = thompson.BY_NAME[str(strategy.sampler)](posterior, 1, generator)
        yield x.new_zeros(len(x)).masked_scatter_(available, drawn[0])


def _upper_bound(posterior: RBFPosterior) -> Tensor:
    chunks = (replace(posterior, points=points) for points in posterior.points.split(8192))
    return torch.cat([p.mean + _OPTIMISM * p.variance.clamp(min=0).sqrt() for p in chunks])


def _linear_functions(
    x: Tensor, rows: Tensor, y: Tensor, ucb: bool, generator: torch.Generator
) -> Iterator[Tensor]:
    """A GP with a linear kernel, as Bayesian regression with standard normal weights."""
    design = torch.nn.functional.pad(x, (0, 1), value=1)
    unit = torch.eye(design.shape[1], dtype=x.dtype, device=x.device)
    root = torch.linalg.cholesky(design[rows].T @ design[rows] / NOISE_VARIANCE + unit)
    whitened = torch.linalg.solve_triangular(root, design.T, upper=False)
    mean = (whitened[:, rows] @ y / NOISE_VARIANCE) @ whitened
    while True:
        if ucb:
            yield mean + _OPTIMISM * whitened.norm(dim=0)
        else:
            yield mean + draws.normal((len(whitened),), x, generator) @ whitened
