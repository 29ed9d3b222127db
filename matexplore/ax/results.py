"""An Ax experiment's results as a campaign's. Needs the ax extra."""

import logging
import math
from collections import defaultdict
from dataclasses import replace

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

Reading = tuple[str, float, float]  # a property's name, a mean and its sem


def from_ax(campaign: Campaign, source: Client | Experiment) -> Imported:
    """Record the finished trials, but for those that the campaign has seen.

    Metrics that are properties of the campaign are read, and a trial's changed value corrects the
    old one. A trial that failed, stopped early or gave only NaN is a failed run. An abandoned one,
    which Ax never repeats, is impossible.
    """
    experiment = source._experiment if isinstance(source, Client) else source
    arms = arms_of(campaign, experiment)
    state = campaign.core.state()
    data = experiment.lookup_data().df
    names = _properties(
        state, [name for name in data["metric_name"].unique() if not name.startswith(DISTANCE)]
    )
    readings = defaultdict(list)
    for index, arm, metric, mean, sem in data[
        ["trial_index", "arm_name", "metric_name", "mean", "sem"]
    ].values:
        if metric in names:
            readings[index, arm].append((names[metric], mean, sem))

    with campaign.core.ledger(write=True) as ledger:
        ours = {(entry.id, entry.number, entry.time) for entry in ledger.history()}
        rows = []
        exported = {}
        for index, trial in experiment.trials.items():
            origin = f"{_PREFIX}{index} of {experiment._name or 'an experiment'}"
            held = trial.run_metadata.get(EXPORTED, [])
            for arm in trial.arms if trial.status.is_terminal else []:
                if (row := arms.row(arm)) is None:
                    raise InputError(f"{origin}: its parameters are not those of one candidate")
                name = arms.pool.ids[row]
                exported[origin] = [n for n, time, _ in held if (name, n, time) in ours]
                note = held[0][2] if held and not exported[origin] else origin
                rows += _results(trial, name, readings[index, arm.name], note, origin)
        rows = less_known_values(ledger, campaign.core.stored_pool.get, rows)
        return import_trials(ledger, rows, exported, _PREFIX)


def _properties(state: State, metrics: list[str]) -> dict[str, str]:
    """The property of each metric that has one."""
    main = state.settings.property
    numbers = {column_key(name): number for number, name in metric_names(state).items()}
    numbers |= {column_key(state.name(number)): number for number in state.properties}
    found = {name: numbers[column_key(name)] for name in metrics if column_key(name) in numbers}
    if not found and UNNAMED in metrics:  # the first property had no name yet at the export
        found[UNNAMED] = min(state.properties)
    others = [name for name in metrics if name not in found]
    if state.properties[main] is None and main not in found.values() and len(others) == 1:
        found[others[0]] = main
    if metrics and not found:
        raise InputError(f"none of the metrics {metrics} is {state.name()!r}; rename one")
    return {metric: state.name(number) for metric, number in found.items()}


def _results(
    trial: BaseTrial, name: str, readings: list[Reading], note: str, origin: str
) -> list[Measurement]:
    numbers = [reading for reading in readings if not math.isnan(reading[1])]
    if not trial.status.is_completed or (readings and not numbers):
        status = IMPOSSIBLE if trial.status.is_abandoned else FAILED
        return [Measurement.of(name, status, None, note, origin)]
    if not readings:
        log.warning("%s: holds no metric that is a property of the campaign", origin)
    return [
        replace(Measurement.of(name, mean, sem if sem > 0 else None, note, origin), property=key)
        for key, mean, sem in numbers
    ]
