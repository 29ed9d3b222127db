"""A campaign as an Ax client. Needs the ax extra."""

import logging
import math
import re
from typing import Any

from ax.api.client import Client

from matexplore.ax.names import DISTANCE, EXPORTED, Arms, metric_names
from matexplore.ax.spaces import SpaceArms, arms_of
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Observation
from matexplore.errors import InputError
from matexplore.search.goals import AbsentGoal
from matexplore.tables.cells import FAILED, MEASURED

log = logging.getLogger(__name__)


def to_ax(campaign: Campaign, name: str = "matexplore") -> Client:
    """A client with a trial for each result and each pending suggestion.

    For a target or window the objective is `distance_to_goal`, since Ax would silently read
    `-abs(gap - 2.5)` as `-gap`. Of several goals, each such one has that name and its property's.
    """
    state = campaign.core.state()
    arms = arms_of(campaign)
    metrics = metric_names(state)
    configs = arms.configs()
    parameter_names = [config.name for config in configs]
    client = Client(random_seed=state.seed % 2**31)
    client.configure_experiment(list(configs), name=name)
    client._experiment.search_space.add_parameter_constraints(arms.constraints())
    distances = _configure_goals(client, state, metrics)

    exact = [entry for entry in state.current if not entry.bound]
    if bounds := len(state.current) - len(exact):
        log.warning("left out %d results that are bounds, since Ax has no such thing", bounds)
    for entries in _trials(exact):
        first = entries[0]
        index = _attach_trial(client, arms, first.row, parameter_names)
        if first.status == MEASURED:
            data = _trial_data(state, entries, metrics=metrics, distances=distances)
            client.complete_trial(index, data)
        elif first.status == FAILED:
            client.mark_trial_failed(index, first.note or None)
        else:
            client.mark_trial_abandoned(index)
        exported = [[entry.number, entry.time, entry.note] for entry in entries]
        client._experiment.trials[index].update_run_metadata({EXPORTED: exported})
    for suggestion in state.pending:
        _attach_trial(client, arms, suggestion.row, parameter_names)
    return client


def _configure_goals(client: Client, state: State, metrics: dict[int, str]) -> dict[int, str]:
    """Set the client's objectives, outcome constraints and tracking metrics.

    Returns the name of the distance metric of each target or window, by its property's number.
    """
    objectives = []
    distances = {}
    limits = state.limits
    for number, goal in state.goals.items():
        if isinstance(goal, AbsentGoal):
            raise InputError(
                f"give the goal {goal.label!r} again, with Campaign.open(FILE, goal=...)"
            )
        if not goal.seeks_extreme:
            has_several_goals = len(state.goals) > 1
            distances[number] = f"{DISTANCE}_{metrics[number]}" if has_several_goals else DISTANCE
        elif any(limited == number for _, limited in limits):
            message = "left out the limits on %s, since Ax takes none on its objective"
            log.warning(message, state.name(number))
            limits = [(limit, limited) for limit, limited in limits if limited != number]
        metric = distances.get(number, metrics[number])
        is_maximized = goal.aim == (math.inf, math.inf)
        objectives.append(metric if is_maximized else f"-{metric}")
    constraints = []
    for limit, number in limits:
        if math.isfinite(limit.low):
            constraints.append(f"{metrics[number]} >= {limit.low:.12g}")
        if math.isfinite(limit.high):
            constraints.append(f"{metrics[number]} <= {limit.high:.12g}")
    client.configure_optimization(", ".join(objectives), constraints)
    others = set(metrics.values()) - set(client._experiment.metrics)
    client.configure_tracking_metrics(sorted(others))
    return distances


def _attach_trial(client: Client, arms: Arms | SpaceArms, row: int, names: list[str]) -> int:
    """Add a running trial of the candidate at `row`, and return the trial's index."""
    definitions = client._experiment.search_space.parameters
    values = arms.parameters(row, names)
    parameters = {name: definitions[name].cast(value) for name, value in values.items()}
    candidate = arms.pool.ids[row]
    is_reserved = re.match(r"\d+_\d+", candidate)  # Ax keeps names such as 3_0 for its own arms
    return int(client.attach_trial(parameters, arm_name=None if is_reserved else candidate))


def _trial_data(
    state: State, entries: list[Observation], *, metrics: dict[int, str], distances: dict[int, str]
) -> dict[str, Any]:
    """Return one candidate's values by metric, each with its error bar if it has one."""
    data: dict[str, Any] = {}
    for entry in entries:
        data[metrics[entry.property]] = (entry.value, entry.sd) if entry.sd else entry.value
    for number in state.known_goals:
        value = state.results(number)[entries[0].row].value
        data.setdefault(metrics[number], value)
        if number in distances:
            data[distances[number]] = state.goals[number].loss(value)
    for entry in entries:
        if entry.property in distances:
            loss = state.goals[entry.property].loss(entry.value or 0.0)
            data[distances[entry.property]] = (loss, entry.sd) if entry.sd else loss
    return data


def _trials(observations: list[Observation]) -> list[list[Observation]]:
    """Group observations into trials: a candidate's values share one, until a property repeats."""
    trials: list[list[Observation]] = []
    open_trials: dict[int, list[Observation]] = {}
    for entry in observations:
        trial = open_trials.get(entry.row)
        if entry.status != MEASURED:
            trials.append([entry])
        elif trial and all(other.property != entry.property for other in trial):
            trial.append(entry)
        else:
            trials.append([entry])
            open_trials[entry.row] = trials[-1]
    return trials
