"""A campaign as an Ax client. Needs the ax extra."""

import logging
import math
import re

from ax.api.client import Client

from matexplore.ax.names import DISTANCE, EXPORTED, metric_names
from matexplore.ax.spaces import arms_of
from matexplore.campaign.campaign import Campaign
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
    client = Client(random_seed=state.seed % 2**31)
    client.configure_experiment(list(configs), name=name)
    client._experiment.search_space.add_parameter_constraints(arms.constraints())
    terms = []
    distances = {}
    limits = state.limits
    for number, goal in state.goals.items():
        if isinstance(goal, AbsentGoal):
            raise InputError(
                f"give the goal {goal.label!r} again, with Campaign.open(FILE, goal=...)"
            )
        if not goal.seeks_extreme:
            distances[number] = DISTANCE + f"_{metrics[number]}" * (len(state.goals) > 1)
        elif any(own == number for _, own in limits):
            message = "left out the limits on %s, since Ax takes none on its objective"
            log.warning(message, state.name(number))
            limits = [(limit, own) for limit, own in limits if own != number]
        terms.append(
            "-" * (goal.aim != (math.inf, math.inf)) + distances.get(number, metrics[number])
        )
    constraints = [
        f"{metrics[number]} {sign} {end:.12g}"
        for limit, number in limits
        for sign, end in ((">=", limit.low), ("<=", limit.high))
        if math.isfinite(end)
    ]
    client.configure_optimization(", ".join(terms), constraints)
    client.configure_tracking_metrics(sorted({*metrics.values()} - {*client._experiment.metrics}))

    def attach(row: int) -> int:
        parameters = arms.parameters(row, [config.name for config in configs])
        held = client._experiment.search_space.parameters
        parameters = {key: held[key].cast(value) for key, value in parameters.items()}
        # Ax keeps names such as 3_0 for its own arms.
        is_free = not re.match(r"\d+_\d+", arms.pool.ids[row])
        return int(client.attach_trial(parameters, arms.pool.ids[row] if is_free else None))

    if bounds := sum(bool(entry.bound) for entry in state.current):
        log.warning("left out %d results that are bounds, since Ax has no such thing", bounds)
    for entries in _trials([entry for entry in state.current if not entry.bound]):
        index = attach(entries[0].row)
        first = entries[0]
        if first.status == MEASURED:
            data = {metrics[e.property]: (e.value, e.sd) if e.sd else e.value for e in entries}
            for number in state.known_goals:
                value = state.results(number)[first.row].value
                data.setdefault(metrics[number], value)
                if number in distances:
                    data[distances[number]] = state.goals[number].loss(value)
            for entry in entries:
                if entry.property in distances:
                    loss = state.goals[entry.property].loss(entry.value or 0.0)
                    data[distances[entry.property]] = (loss, entry.sd) if entry.sd else loss
            client.complete_trial(index, data)
        elif first.status == FAILED:
            client.mark_trial_failed(index, first.note or None)
        else:
            client.mark_trial_abandoned(index)
        held = [[entry.number, entry.time, entry.note] for entry in entries]
        client._experiment.trials[index].update_run_metadata({EXPORTED: held})
    for suggestion in state.pending:
        attach(suggestion.row)
    return client


def _trials(observations: list[Observation]) -> list[list[Observation]]:
    """One candidate's values share a trial, until a property comes a second time."""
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
