"""One offline HTML page on a campaign. Making it changes nothing in the campaign."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matexplore.campaign import status
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.model_input import input_names
from matexplore.campaign.recommend import Advisor
from matexplore.campaign.state import State
from matexplore.display import Rows, headed, text
from matexplore.errors import InputError, PoolExhaustedError, memory_explained
from matexplore.features.pca import Projection
from matexplore.files import PathLike
from matexplore.outputs import check_output, write_bytes
from matexplore.pool.pool import Pool
from matexplore.report import campaign_plots as plots
from matexplore.report.campaign_findings import findings_of
from matexplore.report.campaign_progress import progress_of
from matexplore.report.campaign_verdict import Skill
from matexplore.report.molecule_pictures import Drawing, drawings
from matexplore.report.pages import PAGE, image, render
from matexplore.report.setting_effects import Effect, setting_effects
from matexplore.search.method_options import AbsentMethod
from matexplore.search.models.marginals import Marginals
from matexplore.search.models.scales import LOG
from matexplore.search.outcome_models import Models, has_enough_values
from matexplore.search.validation import cross_validated
from matexplore.tables.results import spelled

_PREVIEW = 5  # suggestions, while none is pending
_NEIGHBORS = 3
_MOST_DOTS = 20_000
_MAP_COMPONENTS = 8  # in the map of a grid; later ones would be too fine to see
_SHRINK = 0.7  # from each to the next, so that the first still part the map into regions
_GOLDEN_ANGLE = 2.4  # between their directions, which then never come to coincide
_WIDEST_TABLE = 7  # columns, which fit across the page


class _Panel(NamedTuple):
    """How an outcome depends on one setting: a picture for a number, and a table for a category."""

    setting: str
    share: str
    picture: str | None
    table: Rows | None


def write_report(campaign: Campaign, path: PathLike, *, force: bool = False) -> None:
    """Without `force`, the page replaces nothing but an earlier report."""
    check_output(path, PAGE, force=force)
    write_bytes(path, campaign_page(campaign).encode(), PAGE, force)


@memory_explained()
@torch.inference_mode(False)
def campaign_page(campaign: Campaign) -> str:
    state, advisor = campaign.core.consult(_PREVIEW)
    picks = _next_picks(state, advisor)
    models = advisor.models(state)
    state = advisor.assessed(state, models)
    skills = _skills(state, advisor, models)
    headline, findings = findings_of(state, advisor.pool, models, skills)
    if isinstance(state.settings.strategy.method, AbsentMethod):
        findings.append("Only Python has this campaign's method, so the model is the default one.")

    images = {"map": _map(state, models.problem.space.features, list(picks))}
    first = next(iter(skills), None)
    if first is not None and len(skills[first].values) > 2:
        images["parity"] = image(plots.parity, skills[first], first)
    goals = list(map(state.name, state.goals))
    has_front = len(state.goals) > 1 and bool(state.front)
    if has_front:
        images["front"] = image(plots.front, *_measured_pairs(state), goals)
    progress = progress_of(state, models)
    if progress:
        images["progress"] = image(plots.progress, *progress)
    judged = [name for name, skill in skills.items() if skill.can_be_judged]
    return render(
        "campaign.html",
        title=status.goals_in_words(state),
        front=has_front and _front(state, advisor.pool),
        goals=goals,
        headline=headline,
        findings=findings,
        overview=status.overview(state),
        is_pending=bool(state.pending),
        chance=models.has_every_goal and _meaning_of_chance(state),
        suggestions=picks and _suggestions(state, advisor.pool, models, picks),
        effects={name: _panels(state, advisor.pool, models, name) for name in judged},
        is_skilful={name: skill.beats_the_mean for name, skill in skills.items()},
        observations=state.current and _observations(state, advisor.pool),
        images=images,
        space=advisor.pool.space and advisor.pool.space.overview(),
        molecules=_molecules(state, advisor.pool, list(picks)),
        text=text,
    )


def _molecules(state: State, pool: Pool, picks: list[int]) -> dict[str, list[Drawing]]:
    """By title, the drawings of the best candidate or the front, and of the next ones."""
    found = {}
    for title, rows in [("Best", state.front), ("Next", picks)]:
        for place, (row, own) in enumerate(drawings(pool, rows).items(), start=1):
            name = _id(state, pool, row)
            label = f"id {name}" if name else f"choice {place}"
            found[f"{title}: {label}"] = own
    return found


def _id(state: State, pool: Pool, row: int) -> str:
    """A candidate that is only drawn from a search space has none yet."""
    return pool.ids[row] if row < state.candidates else ""


def _next_picks(state: State, advisor: Advisor) -> dict[int, str]:
    """By row, what to measure: the pending suggestions, or else those that would come next."""
    if state.pending:
        return {entry.row: state.name(entry.property) for entry in state.pending}
    with suppress(PoolExhaustedError, InputError):  # the method may be one that only Python has
        choice = advisor.choose(state, _PREVIEW)
        names = choice.properties or [None] * len(choice.rows)
        return {row: name or state.name() for row, name in zip(choice.rows, names, strict=True)}
    return {}


def _skills(state: State, advisor: Advisor, models: Models) -> dict[str, Skill]:
    """For each outcome that suggestions ask for, and that has any values."""
    asked = list(map(state.name, state.asked))
    generator = torch.Generator("cpu").manual_seed(0)
    skills = {}
    for outcome in models.problem.outcomes:
        if outcome.name in asked and outcome.has_values:
            held_out = None
            if has_enough_values(models.problem, outcome):
                surrogate = advisor.surrogate(state)
                held_out = cross_validated(models.problem, outcome, surrogate, generator)
            skills[outcome.name] = Skill.of(outcome.readings, held_out)
    return skills


def _meaning_of_chance(state: State) -> str:
    words = "lying in the window" if state.goal.counts_hits else "beating the best so far"
    if len(state.goals) > 1:
        words = "joining the Pareto front"
    if state.limits:
        words += " while keeping the limits"
    return f"{words}, and allows for a failed run" if state.failures else words


def _panels(state: State, pool: Pool, models: Models, name: str) -> tuple[list[_Panel], list[str]]:
    """For the settings that matter most to an outcome; and the names of the others."""
    inputs = input_names(pool, state.measured_names)
    effects, others = setting_effects(pool, inputs, models.fitted[name], models.problem)
    every = np.concatenate([np.empty(0), *(effect.predictions for effect in effects)])
    is_log = state.scale(state.number(name)) == LOG

    def panel(effect: Effect) -> _Panel:
        share = status.percent(effect.share)
        if isinstance(effect.levels[0], str):
            rows = zip(effect.levels, effect.predictions.tolist(), strict=True)
            highest_first = sorted(rows, key=lambda row: row[1], reverse=True)
            return _Panel(effect.setting, share, None, [(effect.setting, name), *highest_first])
        picture = image(
            plots.dependence, effect.levels, effect.predictions, every, is_log, effect.setting, name
        )
        return _Panel(effect.setting, share, picture, None)

    return list(map(panel, effects)), others


def _measured_pairs(state: State) -> tuple[plots.Array, plots.Array, list[bool]]:
    """The values of the first two goals: of all candidates that have both, and of the front."""
    numbers = list(state.goals)[:2]
    one, other = map(state.results, numbers)

    def pairs(rows: list[int]) -> plots.Array:
        both = (row for row in rows if row in one and row in other)
        return np.array([(one[row].value, other[row].value) for row in both])

    return pairs(state.done), pairs(state.front), [state.scale(number) == LOG for number in numbers]


def _map(state: State, x: Tensor, suggested: list[int]) -> str:
    results = state.results(state.asked[0])
    sample = x[:: len(x) // _MOST_DOTS + 1]
    projection = Projection.fit(sample, dim=_MAP_COMPONENTS)
    view = _view(projection(sample).cpu().numpy())

    def placed(points: Tensor) -> plots.Array:
        return np.asarray(projection(points).cpu().numpy() @ view)

    return image(
        plots.pool_map,
        placed(sample),
        placed(x[list(results)]),
        np.array([result.value for result in results.values()]),
        placed(x[suggested]),
        state.scale(state.asked[0]) == LOG,
        state.name(state.asked[0]),
    )


def _view(components: plots.Array) -> plots.Array:
    """(components, 2): the first two, or else an oblique view in which the later ones show too.

    The principal components of a grid are its settings, and two of them put it on a few dots.
    """
    count = components.shape[1]
    plain = np.eye(count, 2)
    places = np.unique((components @ plain).round(6), axis=0)
    if len(places) > len(components) / 2:
        return plain
    steps = np.arange(count)
    directions = np.c_[np.cos(_GOLDEN_ANGLE * steps), np.sin(_GOLDEN_ANGLE * steps)]
    return np.asarray(directions * _SHRINK ** steps[:, None])


def _suggestions(state: State, pool: Pool, models: Models, picks: dict[int, str]) -> Rows:
    rows = list(picks)
    recipes = state.recipes(pool.take(rows))
    prediction = models.predict(models.problem.tensor(rows))
    columns: dict[str, list[str]] = {"id": [_id(state, pool, row) for row in rows]}
    if state.fidelities:
        columns["measure"] = list(picks.values())
    for name, forecast in prediction.forecasts.items():
        means, intervals = _intervals(forecast)
        if state.number(name) in state.known_goals:
            if name not in recipes:
                columns[name] = means
        elif name == state.name():
            columns |= {"predicted": means, "90% interval": intervals}
        else:
            columns[f"predicted {name}"] = list(map("{} ({})".format, means, intervals))
    if models.has_every_goal:
        columns["chance"] = [
            "filtered out" if state.is_excluded(row) else status.percent(chance)
            for row, chance in zip(rows, prediction.chance.tolist(), strict=True)
        ]
    if prediction.success is not None:
        columns["chance of success"] = list(map(status.percent, prediction.success.tolist()))
    if state.results(state.asked[0]):
        columns["neighbours"] = [_neighbours(state, pool, models, row) for row in rows]
    records = [{name: cells[n] for name, cells in columns.items()} for n in range(len(rows))]
    table = list(headed(status.with_recipes(records, recipes)))
    is_too_wide = len(table[0]) > _WIDEST_TABLE >= len(table)
    return list(zip(*table, strict=True)) if is_too_wide else table


def _front(state: State, pool: Pool) -> Rows:
    recipes = state.recipes(pool.take(state.front))
    return headed(status.with_recipes(status.front(state), recipes))


def _neighbours(state: State, pool: Pool, models: Models, row: int) -> str:
    results = state.results(state.asked[0])
    measured = list(results)
    x = models.problem.space.x
    nearest = (x[measured] - x[row]).norm(dim=-1).argsort()[:_NEIGHBORS].tolist()
    return ", ".join(f"{pool.ids[measured[n]]} ({results[measured[n]]:4})" for n in nearest)


def _intervals(forecast: Marginals) -> tuple[list[str], list[str]]:
    """Each candidate's prediction, and its 90% interval."""
    summary = {key: column.tolist() for key, column in forecast.summary().items()}
    ends = zip(summary["low"], summary["high"], strict=True)
    return [f"{mean:.4g}" for mean in summary["mean"]], [f"{a:.4g} to {b:.4g}" for a, b in ends]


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
