"""What to measure on each pick, when cheaper fidelities may stand in for the goal's property.

It wraps any method. A cheap measurement whose correlation with the property is r tells r^2 as much
as a costly one, so it is of use if it costs less than r^2 of that. New candidates are then screened
with it. Only a costly measurement can give a result, though, so whenever screening has cost as much
as one of those, the method also gets to choose among the screened candidates. As in the ski-rental
problem, neither kind of measurement can then waste more than the other one spends.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch

from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.fidelities import FEWEST_PAIRS
from matexplore.search.outcome_models import Models
from matexplore.search.problem import Problem
from matexplore.search.surrogates import DefaultGP

Pick = Callable[[Models, int], list[int]]
"""From the models and a count, to that many of their problem's available rows."""

_SPEND = 1
_BELIEVE = 1
_MOST_PAIRS = 8  # after which a cheap measurement that seems to be of no use is given up


def with_costs(pick: Pick, models: Models, count: int) -> dict[int, str | None]:
    """By row, the cheaper fidelity to measure, or None for the goal's property."""
    problem = models.problem
    correlations = fidelity_correlations(models)
    informations = {name: correlation**2 for name, correlation in correlations.items()}
    useful = {
        name: informations[name] / fidelity.cost
        for name, fidelity in problem.fidelities.items()
        if fidelity.pays(correlations.get(name, 0.0))
    }
    picks: dict[int, str | None] = {}
    for name in problem.fidelities:
        pairs = (
            FEWEST_PAIRS
            if name in useful
            else _MOST_PAIRS
            if name in informations
            else FEWEST_PAIRS + 1
        )
        for row in _rows_to_pair(problem, name, pairs):
            if len(picks) < count:
                picks.setdefault(row, name)

    cheap = max(useful, key=useful.__getitem__, default=None)
    spent = 0.0 if cheap is None else problem.fidelities[cheap].spent
    while len(picks) < count:
        left = problem.with_pending(list(picks))
        wanted = count - len(picks)
        if cheap is None:
            return picks | dict.fromkeys(pick(replace(models, problem=left), wanted))
        fidelity = left.fidelities[cheap]
        unscreened = left.within(fidelity.available)
        affordable = math.floor((_SPEND * informations[cheap] - spent) / fidelity.cost)
        if (size := min(wanted, affordable, int(unscreened.available.sum()))) > 0:
            if _BELIEVE:
                unscreened = replace(unscreened, contenders=models.first_measured.rows)
            picks |= dict.fromkeys(pick(replace(models, problem=unscreened), size), cheap)
            spent += size * fidelity.cost
            continue
        (row,) = pick(replace(models, problem=left), 1)
        if fidelity.available[row]:  # no screened candidate is as promising as a new one
            picks[row] = cheap
        else:
            picks[row] = None
            spent = 0.0
    return picks


def fidelity_correlations(models: Models) -> dict[str, float]:
    """That of each cheaper fidelity that has enough pairs to be judged, by the default GP."""
    outcome = models.problem.outcomes[0]
    if not (models.problem.fidelities and outcome.has_values):
        return {}
    model = models.fitted[outcome.name]
    if not isinstance(model, FittedGP):
        model = DefaultGP().fit(models.problem, outcome)
    return model.correlations


def _rows_to_pair(problem: Problem, name: str, pairs: int) -> list[int]:
    """Measured rows whose cheap value would bring the candidates with both up to `pairs`."""
    (cheap,) = (outcome for outcome in problem.outcomes if outcome.name == name)
    fidelity = problem.fidelities[name]
    measured = problem.readings.rows
    paired = torch.isin(measured, torch.cat([cheap.readings.rows, fidelity.pending]))
    lacking = measured[fidelity.available[measured]]
    return lacking[: max(pairs - int(paired.sum()), 0)].tolist()
