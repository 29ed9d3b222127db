"""What to measure on each pick, when cheaper fidelities may stand in for the goal's property.

It wraps any method. A cheap measurement whose correlation with the property is r tells r^2 as much
as a costly one, so it is of use if its relative cost c is less than that. The method then picks
twice: new candidates to screen, and screened ones to confirm. They are ranked by their chance of
success for each unit of cost,

    to confirm: P(it beats the best costly value)
    to screen:  P(it beats every screened or measured candidate) r^2 / c

So the leader is confirmed once more screening is unlikely to overtake it. In a window no find makes
another worthless, and a screened hit will be confirmed too. There a screening's chance P counts
as P / (c / r^2 + P).
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import torch

from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.fidelities import FEWEST_PAIRS
from matexplore.search.outcome_models import Models
from matexplore.search.problem import Problem
from matexplore.search.surrogates import DefaultGP

Pick = Callable[[Models, int], list[int]]
"""From the models and a count, to that many of their problem's available rows."""

_MOST_PAIRS = 8  # after which a cheap measurement that seems to be of no use is given up
# In costly measurements. A model with too wide error bars would otherwise screen for ever.
_MOST_SCREENING = 4
# In standard deviations of the values. In a search space, a near-copy always may beat the leader.
_LEAST_GAIN = 0.05


def with_costs(pick: Pick, models: Models, count: int) -> dict[int, str | None]:
    """Pick `count` rows, each with the cheaper fidelity to measure, or None for the property."""
    problem = models.problem
    correlations = fidelity_correlations(models)
    picks: dict[int, str | None] = {}
    prices = {}  # c / r^2: what it costs to learn as much as one costly measurement tells
    for name, fidelity in problem.fidelities.items():
        if fidelity.pays(correlations.get(name, 0.0)):
            prices[name] = fidelity.cost / correlations[name] ** 2
        else:  # its correlation is first learnt, from candidates that have both values
            pairs = _MOST_PAIRS if name in correlations else FEWEST_PAIRS + 1
            for row in _rows_to_pair(problem, name, pairs):
                if len(picks) < count:
                    picks.setdefault(row, name)

    remaining = count - len(picks)
    if not remaining:
        return picks
    models = replace(models, problem=problem.with_pending(list(picks)))
    if not prices:
        return picks | dict.fromkeys(pick(models, remaining), None)
    cheap = min(prices, key=lambda name: prices[name])
    screenings = _to_screen(pick, models, count=remaining, cheap=cheap, price=prices[cheap])
    confirmations = _to_confirm(pick, models, count=remaining, cheap=cheap)
    if confirmations and problem.fidelities[cheap].spent >= _MOST_SCREENING:
        leader = next(iter(confirmations))
        confirmations[leader] = torch.inf
    chance_per_cost = screenings | confirmations
    ranked = sorted(chance_per_cost, key=lambda row: chance_per_cost[row], reverse=True)
    for row in ranked[:remaining]:
        picks[row] = cheap if row in screenings else None
    return picks


def fidelity_correlations(models: Models) -> dict[str, float]:
    """The default GP's correlation with the property, of each fidelity that has enough pairs."""
    outcome = models.problem.outcomes[0]
    if not (models.problem.fidelities and outcome.has_values):
        return {}
    model = models.fitted[outcome.name]
    if not isinstance(model, FittedGP):
        model = DefaultGP().fit(models.problem, outcome)
    return model.correlations


def _to_screen(
    pick: Pick, models: Models, count: int, cheap: str, price: float
) -> dict[int, float]:
    """The method's picks among the new candidates, each with its chance for a unit of cost."""
    problem = models.problem
    seen = models.objectives[0].model.rows
    screened = seen[problem.available[seen] | torch.isin(seen, problem.pending)]
    problem = problem.within(problem.fidelities[cheap].available)
    problem = replace(problem, contenders=torch.cat([problem.contenders, screened]))
    problem = replace(problem, confirmed=replace(models, problem=problem).baseline)
    margin = 0.0
    if problem.space.is_open:
        margin = _LEAST_GAIN * float(models.objectives[0].model.estimated_values.std())
    chances = _chances_of_picks(pick, replace(models, problem=problem), count, margin)
    if problem.goal.counts_hits:
        return {row: chance / (price + chance) for row, chance in chances.items()}
    return {row: chance / price for row, chance in chances.items()}


def _to_confirm(pick: Pick, models: Models, count: int, cheap: str) -> dict[int, float]:
    """The method's picks among the screened candidates, each with its chance."""
    problem = models.problem
    fidelity = problem.fidelities[cheap]
    screened = problem.within(~fidelity.available)
    chances = _chances_of_picks(pick, replace(models, problem=screened), count)
    if problem.goal.counts_hits:
        return chances
    # A runner-up is needed only if those before it disappoint, the pending ones included.
    under_way = problem.pending[~torch.isin(problem.pending, fidelity.pending)]
    chance_all_fail = float((1 - models.predict(under_way).chance).prod())
    discounted = {}
    for row, chance in chances.items():
        discounted[row] = chance * chance_all_fail
        chance_all_fail *= 1 - chance
    return discounted


def _chances_of_picks(
    pick: Pick, models: Models, count: int, margin: float = 0.0
) -> dict[int, float]:
    """The method's picks, at most `count` and in its order, each with its chance of success.

    No pick counts as likelier than one before it.
    """
    count = min(count, int(models.problem.available.sum()))
    if not count:
        return {}
    rows = pick(models, count)
    chances = models.predict(models.problem.tensor(rows), margin).chance
    return dict(zip(rows, accumulate(chances.tolist(), min), strict=True))


def _rows_to_pair(problem: Problem, name: str, pairs: int) -> list[int]:
    """Measured rows whose cheap value would bring the candidates with both up to `pairs`."""
    (cheap,) = (outcome for outcome in problem.outcomes if outcome.name == name)
    fidelity = problem.fidelities[name]
    measured = problem.readings.rows
    is_paired = torch.isin(measured, torch.cat([cheap.readings.rows, fidelity.pending]))
    unpaired = measured[fidelity.available[measured]]
    return unpaired[: max(pairs - int(is_paired.sum()), 0)].tolist()
