"""Functions to minimise over search spaces, and each tool's search of them.

A search gives the values of its evaluations, the first ten included. The optimum is 0.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from botorch import test_functions

from matexplore import Campaign, Minimize, Mixture, Range, SearchSpace

START = 10
TRIALS = 40
FLOOR = 1e-3


class Task(NamedTuple):
    """`distance` takes a mapping of settings."""

    space: SearchSpace
    distance: Callable[[dict], float]

    def start(self, seed: int) -> pd.DataFrame:
        """Sobol points; or random ones, where there is more than ranges."""
        settings = self.space.settings
        if self.space.rules or not all(isinstance(one, Range) for one in settings.values()):
            return self.space.sample(START, seed)
        engine = torch.quasirandom.SobolEngine(len(settings), scramble=True, seed=seed)
        low, high = np.array([(one.low, one.high) for one in settings.values()]).T
        return pd.DataFrame(low + (high - low) * engine.draw(START).numpy(), columns=[*settings])


def _of_botorch(function, ends=None, idle=0) -> Task:
    ends = [ends] * function.dim if ends else function.bounds.T.tolist()
    ranges = {f"x{n:02}": Range(*own) for n, own in enumerate(ends + [(0, 1)] * idle)}

    def distance(settings: dict) -> float:
        x = torch.tensor([[settings[name] for name in ranges][: function.dim]], dtype=torch.float64)
        return float(function.evaluate_true(x.clamp(*function.bounds))) - function.optimal_value

    return Task(SearchSpace(ranges), distance)


def _synthesis(s: dict) -> float:
    """Each solvent has its own best temperature, and the gas matters more when it is hot."""
    best, penalty = {"water": (90, 0.6), "DMF": (150, 0), "DMSO": (130, 0.25)}[s["solvent"]]
    heat = ((s["T"] - best) / 40) ** 2 + (s["gas"] != "Ar") * (s["T"] - 60) / 200
    dose = (np.log(s["hours"] / 6) + (s["T"] - best) / 60) ** 2 / 2
    return 10 * (1 - np.exp(-(heat + dose + 4 * (s["dopant"] - 0.15) ** 2 + penalty)))


_BEST_BLEND = np.array([0, 0.5, 0, 0, 0.3, 0, 0.2, 0])
_PARTS = [f"p{n}" for n in range(len(_BEST_BLEND))]
_LIKENESS = np.random.default_rng(7).normal(size=(len(_PARTS), 5))


def _blend(s: dict) -> float:
    """Five properties mix linearly, and one blend of three parts meets them all."""
    misses = (np.array([s[part] for part in _PARTS]) - _BEST_BLEND) @ _LIKENESS
    return float(np.linalg.norm(misses))


FUNCTIONS = {
    "Branin 2": _of_botorch(test_functions.Branin()),
    "Hartmann 6": _of_botorch(test_functions.Hartmann(6)),
    "Hartmann 6 in 20": _of_botorch(test_functions.Hartmann(6), idle=14),
    "Ackley 5": _of_botorch(test_functions.Ackley(5), (-5, 10)),
    "Levy 8": _of_botorch(test_functions.Levy(8)),
    "Rosenbrock 4": _of_botorch(test_functions.Rosenbrock(4), (-2, 2)),
}
_MIXED = {"T": Range(80, 180), "hours": Range(0.5, 24), "dopant": Range(0, 1)}
_MIXED |= {"solvent": ["water", "DMF", "DMSO"], "gas": ["Ar", "air"]}
LABORATORY = {
    "mixed": Task(SearchSpace(_MIXED, "T + 10 * hours <= 300"), _synthesis),
    "3 of 8 parts": Task(SearchSpace({"blend": Mixture(_PARTS, at_most=3)}), _blend),
}


def ours(task: Task, seed: int) -> list[float]:
    start = task.start(seed)
    values = list(map(task.distance, start.to_dict("records")))
    campaign = Campaign(task.space, Minimize(), seed=seed, property_name="y")
    campaign.record(start.assign(y=values))
    return [*values, *campaign.run(lambda one: task.distance(one.settings), TRIALS)["value"]]


def botorch(task: Task, seed: int) -> list[float]:
    """SingleTaskGP, LogEI and optimize_acqf, with the restarts of BoTorch's tutorials."""
    from botorch import fit_gpytorch_mll
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    start = task.start(seed)
    low, high = np.array([(one.low, one.high) for one in task.space.settings.values()]).T
    x = torch.tensor((start.to_numpy() - low) / (high - low))
    values = list(map(task.distance, start.to_dict("records")))
    cube = torch.stack([torch.zeros_like(x[0]), torch.ones_like(x[0])])
    for _ in range(TRIALS):
        y = -x.new_tensor(values)[:, None]
        model = SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        score = LogExpectedImprovement(model, best_f=y.max())
        point, _ = optimize_acqf(score, cube, q=1, num_restarts=10, raw_samples=512)
        x = torch.cat([x, point])
        settings = low + (high - low) * point[0].numpy()
        values.append(task.distance(dict(zip(start, settings, strict=True))))
    return values


def baybe(task: Task, seed: int) -> list[float]:
    from baybe import Campaign, Settings, constraints, parameters
    from baybe.searchspace import SearchSpace
    from baybe.targets import NumericalTarget

    own = []
    rules = []
    for name, setting in task.space.settings.items():
        if isinstance(setting, Mixture):
            own += [parameters.NumericalContinuousParameter(p, (0, 1)) for p in setting.parts]
            rules.append(constraints.ContinuousLinearConstraint(_PARTS, "=", rhs=1))
            rules.append(constraints.ContinuousCardinalityConstraint(_PARTS, 1, setting.at_most))
        elif isinstance(setting, Range):
            own.append(parameters.NumericalContinuousParameter(name, (setting.low, setting.high)))
        else:
            own.append(parameters.CategoricalParameter(name, setting.options))
    if task.space.rules:
        rules.append(constraints.ContinuousLinearConstraint(["T", "hours"], "<=", [1, 10], 300))
    objective = NumericalTarget("y", minimize=True).to_objective()
    campaign = Campaign(SearchSpace.from_product(own, rules), objective)
    new = task.start(seed)
    values = []
    with Settings(random_seed=seed):
        while True:
            found = list(map(task.distance, new.to_dict("records")))
            values += found
            if len(values) == START + TRIALS:
                return values
            campaign.add_measurements(new.assign(y=found))
            new = campaign.recommend(1)


def ax(task: Task, seed: int) -> list[float]:
    """Ax cannot limit the number of parts, so its smallest shares go to the others."""
    from ax.utils.common.logger import set_ax_logger_levels

    from matexplore.ax import to_ax

    set_ax_logger_levels(logging.ERROR)
    start = task.start(seed)
    values = list(map(task.distance, start.to_dict("records")))
    campaign = Campaign(task.space, Minimize(), seed=seed, property_name="y")
    campaign.record(start.assign(y=values))
    client = to_ax(campaign)
    client.configure_generation_strategy(initialization_budget=START, initialize_with_center=False)
    for _ in range(TRIALS):
        ((trial, point),) = client.get_next_trials(1).items()
        if mixture := task.space.settings.get("blend"):
            shares = mixture.nearest(np.array([[point[part] for part in _PARTS]]))[0]
            point = dict(zip(_PARTS, shares.tolist(), strict=True))
            client.mark_trial_failed(trial)
            trial = client.attach_trial(point)
        values.append(task.distance(point))
        client.complete_trial(trial, {"y": values[-1]})
    return values
