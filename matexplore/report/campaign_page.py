"""One offline HTML page on a campaign. Making it changes nothing in the campaign."""

from contextlib import suppress
from typing import Any, NamedTuple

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
_DOTS_ACROSS = 80  # that fit side by side on the map
_NO_SPREAD = 1e-6  # of the first component's: the rest is rounding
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

    pool = advisor.pool
    images = _images(state, models, skills, suggested=list(picks))
    judged = [name for name, skill in skills.items() if skill.can_be_judged]
    return render(
        "campaign.html",
        title=status.goals_in_words(state),
        front=_front(state, pool) if _has_front(state) else None,
        goals=list(map(state.name, state.goals)),
        headline=headline,
        findings=findings,
        overview=status.overview(state),
        is_pending=bool(state.pending),
        chance=_meaning_of_chance(state) if models.has_every_goal else None,
        suggestions=_suggestions(state, pool, models, picks) if picks else None,
        effects={name: _panels(state, pool, models, name) for name in judged},
        is_skilful={name: skill.beats_the_mean for name, skill in skills.items()},
        observations=_observations(state, pool) if state.current else None,
        images=images,
        space=None if pool.space is None else pool.space.overview(),
        molecules=_molecules(state, pool, list(picks)),
        text=text,
    )


def _images(
    state: State, models: Models, skills: dict[str, Skill], suggested: list[int]
) -> dict[str, str]:
    """Return the pictures that there are enough results for, by their names in the template."""
    images = {"map": _map(state, models.problem.space.features, suggested)}
    first = next(iter(skills), None)
    if first is not None and len(skills[first].values) > 2:
        images["parity"] = image(plots.parity, skills[first], first)
    if _has_front(state):
        images["front"] = _front_image(state)
    if progress := progress_of(state, models):
        images["progress"] = image(plots.progress, progress)
    return images


def _has_front(state: State) -> bool:
    return len(state.goals) > 1 and bool(state.front)


def _molecules(state: State, pool: Pool, picks: list[int]) -> dict[str, list[Drawing]]:
    """Return the drawings of the best candidate or the front, and of the next ones, by title."""
    by_title = {}
    for title, rows in [("Best", state.front), ("Next", picks)]:
        for place, (row, molecules) in enumerate(drawings(pool, rows).items(), start=1):
            name = _id(state, pool, row)
            label = f"id {name}" if name else f"choice {place}"
            by_title[f"{title}: {label}"] = molecules
    return by_title


def _id(state: State, pool: Pool, row: int) -> str:
    """Return a candidate's id. One that is only drawn from a search space has none yet."""
    return pool.ids[row] if row < state.candidates else ""


def _next_picks(state: State, advisor: Advisor) -> dict[int, str]:
    """Return what to measure, by row: the pending suggestions, or else those that come next."""
    if state.pending:
        return {entry.row: state.name(entry.property) for entry in state.pending}
    with suppress(PoolExhaustedError, InputError):  # the method may be one that only Python has
        choice = advisor.choose(state, _PREVIEW)
        names = choice.properties or [None] * len(choice.rows)
        return {row: name or state.name() for row, name in zip(choice.rows, names, strict=True)}
    return {}


def _skills(state: State, advisor: Advisor, models: Models) -> dict[str, Skill]:
    """Cross-validate the model of each outcome that suggestions ask for, and that has values."""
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
    """Return a panel for each setting that matters most to an outcome, and the others' names."""
    inputs = input_names(pool, state.measured_names)
    effects, others = setting_effects(pool, inputs, models.fitted[name], models.problem)
    all_predictions = np.array([value for effect in effects for value in effect.predictions])
    is_log = state.scale(state.number(name)) == LOG

    def panel(effect: Effect) -> _Panel:
        share = status.percent(effect.share)
        if isinstance(effect.levels[0], str):
            rows = zip(effect.levels, effect.predictions.tolist(), strict=True)
            highest_first = sorted(rows, key=lambda row: row[1], reverse=True)
            table = [(effect.setting, name), *highest_first]
            return _Panel(effect.setting, share, picture=None, table=table)
        picture = image(plots.dependence, effect, name, all_predictions, is_log)
        return _Panel(effect.setting, share, picture=picture, table=None)

    return list(map(panel, effects)), others


def _front_image(state: State) -> str:
    """Draw the values of the first two goals: of all candidates with both, and of the front."""
    numbers = list(state.goals)[:2]
    first, second = map(state.results, numbers)

    def pairs(rows: list[int]) -> plots.Array:
        with_both = [row for row in rows if row in first and row in second]
        return np.array([(first[row].value, second[row].value) for row in with_both])

    are_log = [state.scale(number) == LOG for number in numbers]
    names = list(map(state.name, numbers))
    return image(plots.front, pairs(state.done), pairs(state.front), are_log, names)


def _map(state: State, x: Tensor, suggested: list[int]) -> str:
    """Draw the candidates' features `x` in two dimensions, with the measured and suggested ones."""
    results = state.results(state.asked[0])
    stride = len(x) // _MOST_DOTS + 1
    sample = x[::stride]
    projection = Projection.fit(sample, dim=_MAP_COMPONENTS)
    view = _view(projection(sample).cpu().numpy())

    def placed(points: Tensor) -> plots.Array:
        return np.asarray(projection(points).cpu().numpy() @ view)

    points = plots.MapPoints(
        pool=placed(sample),
        measured=placed(x[list(results)]),
        values=np.array([result.value for result in results.values()]),
        suggested=placed(x[suggested]),
    )
    is_log = state.scale(state.asked[0]) == LOG
    return image(plots.pool_map, points, state.name(state.asked[0]), is_log)


def _view(components: plots.Array) -> plots.Array:
    """Return the (components, 2) matrix that takes principal components to the page.

    It keeps the first two, or else gives an oblique view in which the later ones show too. The
    principal components of a grid are its settings, and two of them put it on a few dots.
    """
    count = components.shape[1]
    plain = np.eye(count, 2)
    steps = np.arange(count)
    directions = np.c_[np.cos(_GOLDEN_ANGLE * steps), np.sin(_GOLDEN_ANGLE * steps)]
    spreads = components.std(0)
    spreads[spreads <= _NO_SPREAD * spreads.max()] = np.inf
    oblique = directions * (_SHRINK**steps / spreads)[:, None]
    is_crowded = 2 * _dots(components @ plain) < _dots(components @ oblique)
    return np.asarray(oblique if is_crowded else plain)


def _dots(places: plots.Array) -> int:
    """Return how many of places: (any, 2) can be told apart in a picture."""
    return int(np.count_nonzero(np.histogramdd(places, bins=_DOTS_ACROSS)[0]))


def _suggestions(state: State, pool: Pool, models: Models, picks: dict[int, str]) -> Rows:
    """Return the table of the next candidates, with their recipes and what is predicted."""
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
            both = zip(means, intervals, strict=True)
            columns[f"predicted {name}"] = [f"{mean} ({interval})" for mean, interval in both]
    if models.has_every_goal:
        columns["chance"] = [
            "filtered out" if state.is_excluded(row) else status.percent(chance)
            for row, chance in zip(rows, prediction.chance.tolist(), strict=True)
        ]
    if prediction.success is not None:
        columns["chance of success"] = list(map(status.percent, prediction.success.tolist()))
    if state.results(state.asked[0]):
        columns["neighbours"] = [_neighbours(state, pool, models, row) for row in rows]
    by_row = zip(*columns.values(), strict=True)
    records = [dict(zip(columns, cells, strict=True)) for cells in by_row]
    return _fitted_to_page(list(headed(status.with_recipes(records, recipes))))


def _fitted_to_page(table: list[Any]) -> Rows:
    """Return the table, transposed if it is too wide for the page and would then fit."""
    if len(table[0]) > _WIDEST_TABLE and len(table) <= _WIDEST_TABLE:
        return list(zip(*table, strict=True))
    return table


def _front(state: State, pool: Pool) -> Rows:
    recipes = state.recipes(pool.take(state.front))
    return headed(status.with_recipes(status.front(state), recipes))


def _neighbours(state: State, pool: Pool, models: Models, row: int) -> str:
    """Return the nearest measured candidates with their values, as text."""
    results = state.results(state.asked[0])
    measured = list(results)
    x = models.problem.space.x
    distances = (x[measured] - x[row]).norm(dim=-1)
    nearest = [measured[place] for place in distances.argsort()[:_NEIGHBORS].tolist()]
    return ", ".join(f"{pool.ids[other]} ({results[other]:4})" for other in nearest)


def _intervals(forecast: Marginals) -> tuple[list[str], list[str]]:
    """Return each candidate's prediction, and its 90% interval, as text."""
    summary = {key: column.tolist() for key, column in forecast.summary().items()}
    ends = zip(summary["low"], summary["high"], strict=True)
    means = [f"{mean:.4g}" for mean in summary["mean"]]
    return means, [f"{low:.4g} to {high:.4g}" for low, high in ends]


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
    recipes = {}
    for name, cells in state.recipes(pool).items():
        recipes[name] = [cells[row] for row in rows]
    return headed(status.with_recipes(records, recipes))
