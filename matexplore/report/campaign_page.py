"""One offline HTML page on a campaign. Making it changes nothing in the campaign."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from matexplore import draws
from matexplore.campaign import status
from matexplore.campaign.backtest_scores import expected_best
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.recommend import Advisor
from matexplore.campaign.state import State
from matexplore.display import Rows, headed, text
from matexplore.errors import InputError, PoolExhaustedError
from matexplore.features.pca import Projection
from matexplore.files import PathLike, check_output, write_bytes
from matexplore.pool.pool import Pool
from matexplore.report import campaign_plots as plots
from matexplore.report.campaign_verdict import Skill
from matexplore.report.influences import influences
from matexplore.report.pages import PAGE, image, render
from matexplore.search.belief import Belief
from matexplore.search.goals import best_so_far
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.scales import LOG
from matexplore.search.problem import Problem
from matexplore.search.stand_ins import Relation
from matexplore.search.surrogates import FittedGP
from matexplore.tables.results import spelled

_PREVIEW, _NEIGHBORS, _MOST_DOTS = 5, 3, 20_000


def write_report(campaign: Campaign, path: PathLike, *, force: bool = False) -> None:
    """Without `force`, the page replaces nothing but an earlier report."""
    check_output(path, PAGE, force=force)
    write_bytes(path, campaign_page(campaign).encode(), PAGE, force)


def campaign_page(campaign: Campaign) -> str:
    state, advisor = campaign.consult()
    problem, is_log = advisor.problem(state), state.scale() == LOG
    rows = [suggestion.row for suggestion in state.pending]
    asked = [state.name(suggestion.property) for suggestion in state.pending]
    if not rows:
        with suppress(PoolExhaustedError, InputError):  # the method may be one that only Python has
            rows = (choice := advisor.choose(state, _PREVIEW)).rows
            asked = [name or state.name() for name in choice.properties or []]
    headline, findings, images, belief = "Nothing is measured yet", list[str](), {}, None
    if all(map(state.measured, state.goals)):
        belief = advisor.belief(state)
        skill, *more = (
            Skill.of(f.gp) for f in (belief.fitted, *belief.others) if isinstance(f, FittedGP)
        )
        headline, findings = skill.verdict()
        if more:
            headline = f"{state.name()}: {headline[0].lower()}{headline[1:]}"
            findings += [
                f"{one.name}: {own.verdict()[0].lower()}."
                for one, own in zip(problem.others, more, strict=True)
            ]
        findings += _on_stand_ins(problem)
        if (left := advisor.chance_of_better(state, state.settings.margin)) is not None:
            state = replace(state, outlook={"stamp": state.stamp, "chance": left})
        exact = {row: result.value for row, result in state.results().items() if result.is_exact}
        findings += influences(advisor.pool, exact, list(filter(None, state.properties.values())))
        if len(skill.values) > 2:
            images["parity"] = image(plots.parity, skill)
        if more and state.front:
            images["front"] = image(plots.front, *_measured_pairs(state))
        if not more and (curves := _progress(state, belief)):
            images["progress"] = image(plots.progress, *curves)
    findings += [
        f"{entry.id} is worth repeating: its {state.name(entry.property)} of {entry.value:g} lies "
        "far from the other values."
        for entry in state.far_out()
    ]
    values = {row: result.value for row, result in state.results().items()}
    images["map"] = _map(problem.space.features, values, rows, is_log)
    chance = "lying in the window" if state.goal.counts_hits else "beating the best so far"
    chance = "joining the Pareto front" if problem.others else chance
    return render(
        "campaign.html",
        title=status.goals_in_words(state),
        front=problem.others and state.front and headed(status.front(state)),
        goals=list(map(state.name, state.goals)),
        headline=headline,
        findings=findings,
        overview=status.overview(state),
        is_pending=bool(state.pending),
        chance=belief and chance + " while keeping the limits" * bool(problem.limits),
        suggestions=rows and _suggestions(state, advisor, problem.space.x, belief, rows, asked),
        observations=state.current and _observations(state, advisor.pool),
        images=images,
        text=text,
    )


def _on_stand_ins(problem: Problem) -> Iterator[str]:
    for one in problem.stand_ins:
        if (relation := Relation.between(one.readings, problem.readings)) is None:
            yield f"Too few candidates have both measurements to judge {one.name}."
        elif relation.is_trusted:
            size = (
                f"a factor of {math.exp(relation.sd):.3g}"
                if relation.is_log
                else f"{relation.sd:.3g}"
            )
            yield (
                f"{one.name} foretells the property to about {size}, and its values count as "
                "results in the figures here."
            )
        else:
            yield f"{one.name} seems to say nothing of the property, and is not used."


def _measured_pairs(state: State) -> tuple[plots.Array, plots.Array, list[bool]]:
    """The values of the first two goals: of all candidates that have both, and of the front."""
    one, other = (state.results(number) for number in list(state.goals)[:2])
    both, front = (
        np.array(
            [(one[row].value, other[row].value) for row in rows if row in one and row in other]
        )
        for rows in (one, state.front)
    )
    return both, front, [state.scale(number) == LOG for number in list(state.goals)[:2]]


def _progress(state: State, belief: Belief) -> tuple[plots.Array, plots.Array, str, bool] | None:
    """The best so far in each trial, that of random search, their label, and if it is log."""
    measured, suggested = list(state.results()), {entry.row for entry in state.suggestions}
    trials = measured[next((i for i, row in enumerate(measured) if row in suggested), 0) :]
    if not any(row in state.losses for row in trials):
        return None
    outlook = belief.outlook(torch.arange(state.candidates, device=belief.fitted.x.device))
    scores = draws.normal(
        (state.candidates,), outlook.within, torch.Generator("cpu").manual_seed(0)
    )
    losses = state.goal.losses(outlook.forecast.value(scores)).cpu().numpy()
    losses[(outlook.within < 0.5).cpu().numpy()] = np.inf
    losses[trials] = [state.losses.get(row, np.inf) for row in trials]
    offered = np.union1d(np.flatnonzero(state.available()), trials)
    if state.goal.counts_hits:
        hit = losses == 0
        hit[trials] &= [state.is_checked(row) for row in trials]
        if hit[trials].any():
            expected = hit[offered].mean() * np.arange(1.0, len(trials) + 1)
            return hit[trials].cumsum(dtype=float), expected, "found in the window", False
    goal, sample = state.goal, losses[offered]
    sample = sample.clip(max=sample[np.isfinite(sample)].max())[:: len(sample) // 100_000 + 1]
    is_log, found = state.scale() == LOG and goal.aim is not None, best_so_far(goal, losses[trials])
    # The mean would follow the model's rarest guesses where those span decades.
    random = (_median_best if is_log else expected_best)(sample, len(trials))
    return np.where(np.isfinite(found), found, np.nan), goal.score(random), goal.score_name, is_log


def _median_best(losses: plots.Array, trials: int) -> plots.Array:
    """(trials,): the median of the least of 1, 2, ... losses drawn at random."""
    return np.quantile(losses, 1 - 0.5 ** (1 / np.arange(1, trials + 1)))


def _map(x: Tensor, measured: dict[int, float], suggested: list[int], is_log: bool) -> str:
    sample = x[:: len(x) // _MOST_DOTS + 1]
    projection = Projection.fit(sample, 2)
    pool, done, next_ones = (
        np.pad(points := projection(part).cpu().numpy(), ((0, 0), (0, 2 - points.shape[1])))
        for part in (sample, x[list(measured)], x[suggested])
    )
    return image(plots.pool_map, pool, done, np.array(list(measured.values())), next_ones, is_log)


def _suggestions(
    state: State,
    advisor: Advisor,
    x: Tensor,
    belief: Belief | None,
    rows: list[int],
    asked: list[str],
) -> Rows:
    pool, results = advisor.pool, state.results()
    records: list[dict[str, object]] = [{"id": pool.ids[row]} for row in rows]
    for record, name in zip(records, asked if state.stand_ins else (), strict=False):
        record["measure"] = name
    recipes = state.recipes(pool.take(rows))
    if belief is None:
        return headed(status.with_recipes(records, recipes))
    measured, outlook = list(results), belief.outlook(belief.problem.pending.new_tensor(rows))
    own, chances = _intervals(outlook.forecast), outlook.chance.tolist()
    limited = {name: _intervals(forecast) for name, forecast in outlook.limited.items()}
    for index, (record, row) in enumerate(zip(records, rows, strict=True)):
        order = (x[measured] - x[row]).norm(dim=-1).argsort()[:_NEIGHBORS].tolist()
        near = (f"{pool.ids[measured[n]]} ({results[measured[n]]:4})" for n in order)
        record["predicted"], record["90% interval"] = own[index]
        record |= {f"predicted {k}": "{} ({})".format(*v[index]) for k, v in limited.items()}
        record["chance"] = (
            "filtered out" if state.is_excluded(row) else status.percent(chances[index])
        )
        record["neighbours"] = ", ".join(near)
    return headed(status.with_recipes(records, recipes))


def _intervals(forecast: Forecast) -> list[tuple[str, str]]:
    """Each candidate's prediction, and its 90% interval."""
    columns = (forecast.summary()[key].tolist() for key in ("mean", "low", "high"))
    return [(f"{m:.4g}", f"{low:.4g} to {high:.4g}") for m, low, high in zip(*columns, strict=True)]


def _observations(state: State, pool: Pool) -> Rows:
    records: list[dict[str, object]] = [
        {
            "id": entry.id,
            "property": state.name(entry.property),
            "value": spelled(entry.value, entry.bound, entry.status, digits=10),
            "sd": entry.sd,
            "filters": "excluded" if state.is_excluded(entry.row) else None,
            "note": " ".join(entry.note.split()) or None,
            "date": entry.date or None,
            "recorded": entry.time,
        }
        for entry in reversed(state.current)
    ]
    rows = [entry.row for entry in reversed(state.current)]
    recipes = {name: [cells[row] for row in rows] for name, cells in state.recipes(pool).items()}
    return headed(status.with_recipes(records, recipes))
