"""What to measure on which candidate, when cheaper measurements may stand in for the goal's."""

from dataclasses import replace

import torch
from torch import Tensor

from matexplore.search.bayes_opt import BayesOpt
from matexplore.search.belief import Belief
from matexplore.search.models.forecast import Forecast
from matexplore.search.problem import Choice, Problem, StandIn
from matexplore.search.stand_ins import FEWEST_PAIRS, Relation, informed, trusted

# Chosen on the development starts of experiments/laboratory.py.
_PROOF = 0.2  # what confirming a lead is worth, beside finding one as large
_WIDENING = 1.5
_MOST_PAIRS = 8  # for a stand-in that is in doubt


def by_cost(method: BayesOpt, problem: Problem, count: int, generator: torch.Generator) -> Choice:
    """The method names new candidates. Each is screened by the measurement that gains most for its
    cost, unless confirming an earlier cheap value gains more.
    """
    picks = dict(_for_pairs(problem)[:count])
    usable, whole = trusted(problem), informed(problem)
    is_read = torch.zeros_like(problem.available).index_fill_(0, whole.readings.rows, True)
    free = problem.available.index_fill(0, problem.tensor(list(picks)), False)
    believed = replace(
        whole,
        available=free & ~is_read,
        contends=whole.contends | ~problem.is_measured(whole.readings.rows),
    )
    wanted, label = count - len(picks), method.label
    fresh: list[int] = []
    if size := min(wanted, int(believed.available.sum())):
        choice = method(believed, size, generator)
        fresh, label = choice.rows, choice.method
    if not (usable and whole.can_steer):
        # Until a model can steer, a trusted cheap value teaches it as much as a costly one.
        name = min(usable, key=lambda pair: pair[0].cost)[0].name if usable else None
        picks |= dict.fromkeys(fresh, name)
        picks |= dict.fromkeys((free & is_read).nonzero()[: count - len(picks), 0].tolist())
        return Choice(list(picks), label, properties=list(picks.values()))

    belief = Belief.of(whole, method.fit(believed, generator))
    rows = torch.cat([problem.tensor(fresh), (free & is_read).nonzero()[:, 0]])
    rates = _rates(belief, rows, len(fresh), usable)
    best, which = rates.max(0)
    names = [None, *(one.name for one, _ in usable)]
    for place in best.topk(wanted).indices.tolist():
        picks[int(rows[place])] = names[int(which[place])]
    outlook = belief.outlook(problem.tensor(list(picks)))
    return Choice(list(picks), label, outlook=outlook, properties=list(picks.values()))


def _for_pairs(problem: Problem) -> list[tuple[int, str | None]]:
    """The measurements that complete the pairs from which a stand-in's worth is learnt."""
    found: dict[int, str | None] = {}
    for one in problem.stand_ins:
        relation, costly = Relation.between(one.readings, problem.readings), problem.readings.rows
        pairs = int(torch.isin(costly, one.readings.rows).sum())
        is_settled = relation and (
            relation.is_trusted or relation.belief < 0.1 or pairs >= _MOST_PAIRS
        )
        if is_settled and pairs >= FEWEST_PAIRS:
            continue
        lacking = costly[one.available[costly]].tolist()
        found |= dict.fromkeys(lacking[: max(FEWEST_PAIRS + 1 - pairs, 1)], one.name)
        if not lacking and pairs < FEWEST_PAIRS:  # the cheap values lie furthest apart at the ends
            ordered = one.readings.rows[one.readings.values.argsort()]
            waiting = ordered[problem.available[ordered]].tolist()
            ends = [*waiting[-1:], *waiting[:1], *waiting[len(waiting) // 2 :][:1]]
            found |= dict.fromkeys(ends[pairs:])
    return list(found.items())


def _rates(
    belief: Belief, rows: Tensor, fresh: int, usable: list[tuple[StandIn, Relation]]
) -> Tensor:
    """(1 + stand-ins, rows): the gain for its cost of each measurement, the goal's first.

    The first `fresh` rows have no reading, and the others a cheap one.
    """
    (merit,), fitted = belief.merits, belief.fitted
    forecast, within = fitted.forecast(rows), belief.limits(rows)[1].exp()
    merits, readings = merit.of(fitted.own), belief.problem.readings
    is_allowed = belief.limits(readings.rows)[1].exp() >= 0.5
    is_rival = belief.rivals() | (belief.problem.available[readings.rows] & is_allowed)
    lead, proven = (float(merits.where(m, merits.min()).max()) for m in (is_rival, belief.rivals()))
    values, is_fresh = forecast.value(), torch.arange(len(rows), device=rows.device) < fresh

    def gain(share: Tensor | float) -> Tensor:
        narrowed = Forecast(forecast.warp, forecast.mean, forecast.sd * share)
        return merit.gain(lead, narrowed, _WIDENING)

    rates = [gain(1.0).where(is_fresh, _PROOF * merit.gain(proven, forecast))]
    for one, relation in usable:
        noise = fitted.warp.variances(values, relation.error(values))
        rate = gain((1 + noise / forecast.sd**2).rsqrt()) / one.cost
        rates.append(rate.where(one.available[rows] & is_fresh, -1))
    return torch.stack(rates) * (within + 1e-300)
