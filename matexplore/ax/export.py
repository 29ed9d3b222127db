"""A campaign as an Ax client. Needs the ax extra."""

import logging
import math
import re

from ax.api.client import Client

from matexplore.ax.names import DISTANCE, EXPORTED, Arms, metric_names
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.store.ledger import Observation
from matexplore.errors import InputError
from matexplore.search.goals import AbsentGoal
from matexplore.tables.cells import FAILED, MEASURED

log = logging.getLogger(__name__)


def to_ax(campaign: Campaign, name: str = "matexplore") -> Client:
    """A client with a trial for each result and each pending suggestion.

    For a target or window the objective is `distance_to_goal`, since Ax would silently read
    `-abs(gap - 2.5)` as `-gap`.
    """
    state, arms = campaign.state(), Arms(campaign.pool)
    metrics, configs = metric_names(state), arms.configs()
    main, client = metrics[state.settings.property], Client(random_seed=state.seed % 2**31)
    client.configure_experiment(list(configs), name=name)
    goal = state.goal
    if isinstance(goal, AbsentGoal):
        raise InputError(f"give the goal {goal.label!r} again, with Campaign.open(FILE, goal=...)")
    objective = (
        f"-{DISTANCE}" if not goal.seeks_extreme else main if goal.loss(1) < 0 else f"-{main}"
    )
    limits = state.limits
    if goal.seeks_extreme and any(metrics[number] == main for _, number in limits):
        log.warning("left out the limits on %s, since Ax takes none on its objective", state.name())
        limits = [(limit, number) for limit, number in limits if metrics[number] != main]
    constraints = [
        f"{metrics[number]} {sign} {end:.12g}"
        for limit, number in limits
        for sign, end in ((">=", limit.low), ("<=", limit.high))
        if math.isfinite(end)
    ]
    client.configure_optimization(objective, constraints)
    client.configure_tracking_metrics(sorted({*metrics.values()} - {*client._experiment.metrics}))

    def attach(row: int) -> int:
        parameters = arms.parameters(row, [config.name for config in configs])
        # Ax keeps names such as 3_0 for its own arms.
        is_free = not re.match(r"\d+_\d+", arms.pool.ids[row])
        return int(client.attach_trial(parameters, arms.pool.ids[row] if is_free else None))

    if bounds := sum(bool(entry.bound) for entry in state.current):
        log.warning("left out %d results that are bounds, since Ax has no such thing", bounds)
    for entries in _trials([entry for entry in state.current if not entry.bound]):
        index, first = attach(entries[0].row), entries[0]
        if first.status == MEASURED:
            data = {metrics[e.property]: (e.value, e.sd) if e.sd else e.value for e in entries}
            for entry in entries:
                if entry.property == state.settings.property and not goal.seeks_extreme:
                    loss = state.goal.loss(entry.value or 0.0)
                    data[DISTANCE] = (loss, entry.sd) if entry.sd else loss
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
