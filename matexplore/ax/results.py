"""An Ax experiment's results as a campaign's. Needs the ax extra."""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ax.api.client import Client
from ax.core import Experiment
from ax.core.base_trial import BaseTrial

from matexplore.ax.names import DISTANCE, EXPORTED, metric_names
from matexplore.ax.spaces import arms_of
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.known_goals import less_known_values
from matexplore.campaign.reimport import Imported, import_trials
from matexplore.campaign.state import State
from matexplore.errors import InputError
from matexplore.tables.cells import FAILED, IMPOSSIBLE
from matexplore.tables.names import column_key
from matexplore.tables.results import UNNAMED, Measurement

log = logging.getLogger(__name__)

_PREFIX = "Ax trial "


class _Reading(NamedTuple):
    """One metric's value in one arm of a trial."""

    property: str
    mean: float
    sem: float


def from_ax(campaign: Campaign, source: Client | Experiment) -> Imported:
    """Record the finished trials, but for those that the campaign has seen.

    Metrics that are properties of the campaign are read, and a trial's changed value corrects the
    old one. A trial that failed, stopped early or gave only NaN is a failed run. An abandoned one,
    which Ax never repeats, is impossible.
    """
    experiment = source._experiment if isinstance(source, Client) else source
    arms = arms_of(campaign, experiment)
    readings = _readings(experiment, campaign.core.state())
    with campaign.core.ledger(write=True) as ledger:
        ours = {(entry.id, entry.number, entry.time) for entry in ledger.history()}
        rows = []
        exported = {}
        for index, trial in experiment.trials.items():
            if not trial.status.is_terminal:
                continue
            origin = f"{_PREFIX}{index} of {experiment._name or 'an experiment'}"
            # The number, time and note of each observation from which `to_ax` made the trial.
            sources = trial.run_metadata.get(EXPORTED, [])
            for arm in trial.arms:
                row = arms.row(arm)
                if row is None:
                    raise InputError(f"{origin}: its parameters are not those of one candidate")
                name = arms.pool.ids[row]
                exported[origin] = [n for n, time, _ in sources if (name, n, time) in ours]
                note = origin
                if sources and not exported[origin]:  # the trial came from another campaign
                    _, _, note = sources[0]
                rows += _results(trial, name, readings[index, arm.name], note=note, origin=origin)
        rows = less_known_values(ledger, campaign.core.stored_pool.get, rows)
        return import_trials(ledger, rows, exported, _PREFIX)


def _readings(experiment: Experiment, state: State) -> dict[tuple[int, str], list[_Reading]]:
    """Return the values of the campaign's properties, by a trial's index and an arm's name."""
    data = experiment.lookup_data().df
    metrics = [name for name in data["metric_name"].unique() if not name.startswith(DISTANCE)]
    properties = _properties(state, metrics)
    readings = defaultdict(list)
    columns = ["trial_index", "arm_name", "metric_name", "mean", "sem"]
    for index, arm, metric, mean, sem in data[columns].values:
        if metric in properties:
            readings[index, arm].append(_Reading(properties[metric], mean, sem))
    return readings


def _properties(state: State, metrics: list[str]) -> dict[str, str]:
    """Return the name of the campaign's property for each metric that matches one."""
    main = state.settings.property
    numbers = {column_key(name): number for number, name in metric_names(state).items()}
    numbers |= {column_key(state.name(number)): number for number in state.properties}
    matched = {name: numbers[column_key(name)] for name in metrics if column_key(name) in numbers}
    if not matched and UNNAMED in metrics:  # the first property had no name yet at the export
        matched[UNNAMED] = min(state.properties)
    others = [name for name in metrics if name not in matched]
    if state.properties[main] is None and main not in matched.values() and len(others) == 1:
        matched[others[0]] = main
    if metrics and not matched:
        raise InputError(f"none of the metrics {metrics} is {state.name()!r}; rename one")
    return {metric: state.name(number) for metric, number in matched.items()}


def _results(
    trial: BaseTrial, name: str, readings: list[_Reading], *, note: str, origin: str
) -> list[Measurement]:
    """Return a finished trial's results for the candidate `name`: its values, or its failure."""
    valid = [reading for reading in readings if not math.isnan(reading.mean)]
    if not trial.status.is_completed or (readings and not valid):
        status = IMPOSSIBLE if trial.status.is_abandoned else FAILED
        return [Measurement.of(name, status, note=note, origin=origin)]
    if not readings:
        log.warning("%s: holds no metric that is a property of the campaign", origin)
    results = []
    for reading in valid:
        sd = reading.sem if reading.sem > 0 else None
        result = Measurement.of(name, reading.mean, sd=sd, note=note, origin=origin)
        results.append(replace(result, property=reading.property))
    return results
