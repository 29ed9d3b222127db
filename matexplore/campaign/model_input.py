"""A campaign's state and pool as the problem that a search method is given."""

import logging
import math
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from statistics import median

import numpy as np
import torch
from torch import Tensor

from matexplore.campaign.state import State
from matexplore.errors import InputError
from matexplore.features.base import (
    CATEGORY,
    COMPOSITION,
    DESCRIPTORS,
    ESTIMATES,
    MOLECULE,
    PREDICTIONS,
)
from matexplore.pool.pool import Pool
from matexplore.pool.replicates import Result
from matexplore.search.goals import defined_loss
from matexplore.search.models.readings import Readings
from matexplore.search.models.success import Runs
from matexplore.search.problem import Constraint, Outcome, Problem, StandIn
from matexplore.search.related import Hint
from matexplore.search.space import Space, Views, as_logs
from matexplore.tables.names import paired

log = logging.getLogger(__name__)

SIDES = {"": 0.0, ">": 1.0, "<": -1.0}  # by a result's bound: on which side of it the truth lies


def input_names(pool: Pool, measured: Collection[str]) -> list[str]:
    """Return the features that a model reads: all but any column of a measured property."""
    answers = set(paired(measured, dict.fromkeys(pool.names)).values())
    return [name for name in pool.feature_names if name not in answers]


def space_of(
    pool: Pool, measured: Collection[str], device: torch.device, related: Tensor | None = None
) -> Space:
    """Return the pool's features and estimates as the models read them.

    related: (candidates, any) are the predictions of related campaigns.
    """
    names = input_names(pool, measured)
    if not names:
        raise InputError("the pool has no feature but the measured properties; add some")
    features = _input_features(pool, set(names), device)
    estimates = _block_values(pool, ESTIMATES, device)
    descriptors = _block_values(pool, DESCRIPTORS, device)
    predictions = _block_values(pool, PREDICTIONS, device)
    if estimates is not None and predictions is not None and "model" in pool.featurizer:
        # Of a network's many labels, the first is no likelier to matter than the others.
        predictions = torch.cat([estimates[:, :1], predictions], dim=1)
        estimates = estimates[:, 1:] if pool.cheap_labels else None
    if related is not None:
        estimates = related if estimates is None else torch.cat([estimates, related], dim=1)
    return Space.of(features, estimates, descriptors, predictions, views_of(pool, names))


def _input_features(pool: Pool, names: set[str], device: torch.device) -> Tensor:
    """Return the named features, with logarithms of the composition's positive descriptors."""
    features = torch.from_numpy(pool.features).to(device)
    if composition := pool.blocks.get(COMPOSITION):
        first = pool.feature_names.index(composition.names[0])
        columns = features[:, first : first + len(composition.names)]
        columns.copy_(as_logs(columns))
    is_input = [name in names for name in pool.feature_names]
    if not all(is_input):
        features = features[:, is_input]
    return features.contiguous()


def _block_values(pool: Pool, key: str, device: torch.device) -> Tensor | None:
    block = pool.blocks.get(key)
    return torch.tensor(block.values, device=device) if block else None


def views_of(pool: Pool, inputs: Sequence[str]) -> Views | None:
    """Return the sets of columns by which a model sees molecules; None if the pool has none.

    A few molecules are seen both as categories and by their descriptors, each time beside all other
    features.
    """
    places = {name: place for place, name in enumerate(inputs)}
    components: list[int] = []
    not_as_categories: set[int] = set()
    not_by_descriptors: set[int] = set()
    for key, block in pool.blocks.items():
        if key.startswith(MOLECULE):
            descriptors = [places[name] for name in block.names]
            components += descriptors
            if categories := pool.blocks.get(CATEGORY + key.removeprefix(MOLECULE)):
                not_as_categories.update(descriptors)
                not_by_descriptors.update(places[name] for name in categories.names)
    if not components:
        return None
    by_descriptors = tuple(place for place in places.values() if place not in not_by_descriptors)
    as_categories = tuple(place for place in places.values() if place not in not_as_categories)
    distinct_views = tuple(dict.fromkeys([by_descriptors, as_categories]))
    return Views(distinct_views, as_given=tuple(components))


def problem_of(state: State, pool: Pool, space: Space, hints: Iterable[Hint]) -> Problem:
    device = space.x.device
    for limit, number in state.limits:
        if state.done and number not in state.asked and not state.measured(number):
            log.warning("no %s is recorded, so %r cannot steer yet", limit.name, limit.text)
    limited = [number for _, number in state.limits]
    numbers = dict.fromkeys([*state.goals, *limited, *state.fidelities])
    return Problem(
        space=space,
        outcomes=tuple(outcome_of(state, pool, number, device) for number in numbers),
        available=_mask(state.available(), device),
        pending=as_rows((suggestion.row for suggestion in state.pending), device),
        contenders=as_rows(state.contenders, device),
        confirmed=as_rows(state.confirmed, device),
        runs=_runs(state, device) if state.failures else None,
        warm_start=state.warm_start,
        hints=tuple(hint._replace(outcome=hint.outcome or state.name(1)) for hint in hints),
    )


def outcome_of(state: State, pool: Pool, number: int, device: torch.device) -> Outcome:
    """Return the property `number` with its observations, and its part in the search."""
    known = None
    if number in state.known_goals:
        values = np.array(pool.cells(state.name(number)), dtype=float)
        for row, result in state.results(number).items():
            values[row] = result.value
        known = torch.from_numpy(values).to(device)
    return Outcome(
        name=state.name(number),
        readings=_readings(state, number, device),
        goal=state.goals.get(number),
        constraint=_constraint(state, number, device),
        fidelity=_fidelity(state, number, device) if number in state.fidelities else None,
        known=known,
    )


def as_rows(rows: Iterable[int], device: torch.device) -> Tensor:
    return torch.tensor(list(rows), dtype=torch.long, device=device)


def _mask(flags: bytearray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.frombuffer(flags, dtype=bool)).to(device)


def _readings(state: State, number: int, device: torch.device) -> Readings:
    results = state.results(number)
    table = torch.tensor(list(map(_reading, results.values())), dtype=torch.float64, device=device)
    values, sds, scatters, sides = table.view(-1, 4).T.contiguous()
    doubted = _doubted(state, number)
    return Readings(
        rows=as_rows(results, device),
        values=values,
        sds=sds,
        scatters=scatters,
        sides=sides,
        doubted=torch.tensor([row in doubted for row in results], dtype=torch.bool, device=device),
        scale=state.scale(number),
        expected=state.expected(number),
        focus=_focus(state, number),
        floor=-math.inf if state.may_be_negative(number) else 0.0,
    )


def _focus(state: State, number: int) -> tuple[float, ...]:
    """Return the values near which the model must be accurate: a target, or a window's ends.

    Cheap screening goes on until it has told the very best from the next, so there it is the good
    end of the values too.
    """
    goal = state.goals.get(number)
    if goal is None or goal.aim is None:
        return ()
    return goal.aim if state.fidelities else goal.named_values


def _reading(result: Result) -> tuple[float, float, float, float]:
    """Return a result's value, its known error, the scatter of its replicates and its side."""
    width = result.high - result.low
    if 0 < width < math.inf:  # bounded on both sides, and taken to be uniform between them
        return result.low + width / 2, width / math.sqrt(12), 0.0, 0.0
    return result.value, result.sd, result.scatter, SIDES[result.bound]


def _doubted(state: State, number: int) -> set[int]:
    """Return the rows with an outlier, but for any that is closer to the goal than the median."""
    far = state.far_out_of(number)
    goal = state.goals.get(number)
    if far and goal:
        results = state.results(number).values()
        usual = median(defined_loss(goal, result.value) for result in results)
        far = [entry for entry in far if defined_loss(goal, entry.value or 0.0) > usual]
    return {entry.row for entry in far}


def _constraint(state: State, number: int, device: torch.device) -> Constraint | None:
    limits = [limit for limit, limited in state.limits if limited == number]
    if not limits:
        return None
    results = state.results(number).items()
    kept = [row for row, result in results if all(map(result.keeps, limits))]
    broken = [row for row, result in results if any(map(result.breaks, limits))]
    return Constraint(
        low=max(limit.low for limit in limits),
        high=min(limit.high for limit in limits),
        kept=as_rows(kept, device),
        broken=as_rows(broken, device),
    )


def _fidelity(state: State, number: int, device: torch.device) -> StandIn:
    """Return a cheaper measurement, with what it has cost since the last costly suggestion."""
    latest_first = (entry for entry in reversed(state.suggestions) if entry.state != "withdrawn")
    since_costly = takewhile(lambda entry: entry.property not in state.goals, latest_first)
    cost = state.fidelities[number]
    return StandIn(
        cost=cost,
        spent=cost * sum(entry.property == number for entry in since_costly),
        available=_mask(state.available(number), device),
        pending=as_rows((entry.row for entry in state.pending if entry.property == number), device),
    )


def _runs(state: State, device: torch.device) -> Runs:
    """Return the number of failures of each row that was tried, which is 0 if it has a result."""
    succeeded = (row for n in [*state.asked, *state.fidelities] for row in state.results(n))
    failures = dict.fromkeys(succeeded, 0.0) | state.failures
    counts = torch.tensor(list(failures.values()), dtype=torch.float64, device=device)
    return Runs(rows=as_rows(failures, device), failures=counts)
