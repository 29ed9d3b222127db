"""A campaign as an Ax client, and an Ax experiment's results as a campaign's. Needs the ax extra.

A candidate is an arm whose parameters are its `row` in the pool and its features, since Ax's choice
parameters stop at 1,000 values.
"""

import builtins
import keyword
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import sympy
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.core import Arm, Experiment

from matexplore.campaign.campaign import Campaign
from matexplore.campaign.ledger import Observation
from matexplore.campaign.pool import Pool
from matexplore.campaign.recording import Imported
from matexplore.campaign.snapshot import Snapshot
from matexplore.errors import InputError
from matexplore.measurements import FAILED, IMPOSSIBLE, MEASURED, Measurement
from matexplore.search.goals import Maximize, Minimize
from matexplore.tables import column_key

ROW, DISTANCE = "row", "distance_to_goal"
_TRIAL_NOTE = "Ax trial {index} of {experiment}"
_EXPORTED = "matexplore_observations"  # in a trial's metadata: the campaign's own rows


class Arms:
    """Between the rows of a pool and Ax's parameters."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self._features = pool, pool.features
        self._rows = {name: row for row, name in enumerate(pool.ids)}
        self._columns = {name: i for i, name in enumerate(_safe_names(pool.feature_names, "x_"))}

    def configs(self) -> list[RangeParameterConfig]:
        low, high = self._features.min(0).tolist(), self._features.max(0).tolist()
        return [RangeParameterConfig(ROW, (0, max(len(self.pool) - 1, 1)), "int")] + [
            RangeParameterConfig(name, (low[i], high[i]), "float")
            for name, i in self._columns.items()
            if high[i] - low[i] > 1e-6  # Ax refuses a narrower range
        ]

    def parameters(self, row: int, names: Iterable[str]) -> dict[str, int | float | str]:
        """A parameter that is no feature of the pool is taken to hold the id."""
        features = self._known(names)
        plain: dict[str, int | str] = {n: row if n == ROW else self.pool.ids[row] for n in names}
        return plain | {name: float(self._features[row, i]) for name, i in features.items()}

    def row(self, arm: Arm) -> int | None:
        """By a parameter that holds an id; else by features, and among equals by row or name."""
        for value in arm.parameters.values():
            if isinstance(value, str) and value in self._rows:
                return self._rows[value]
        named = self._rows.get(arm.name if arm.has_name else "", arm.parameters.get(ROW))
        columns = self._known(arm.parameters)
        hinted = [named] if isinstance(named, int) and 0 <= named < len(self.pool) else []
        for rows in (hinted, range(len(self.pool)) if columns else []):
            given = [arm.parameters[name] for name in columns]
            held = self._features[np.ix_(rows, list(columns.values()))]
            matches = np.flatnonzero(np.isclose(held, given, rtol=1e-6, atol=0).all(1))
            if len(matches) == 1:
                return int(rows[matches[0]])
        return None

    def _known(self, names: Iterable[str]) -> dict[str, int]:
        plain = {column_key(name): i for i, name in enumerate(self.pool.feature_names)}
        found = {name: self._columns.get(name, plain.get(column_key(name))) for name in names}
        return {name: i for name, i in found.items() if i is not None and name != ROW}


def to_ax(campaign: Campaign, name: str = "matexplore") -> Client:
    """A client with a trial for each result and each pending suggestion.

    For a target or window the objective is `distance_to_goal`, since Ax would silently read
    `-abs(gap - 2.5)` as `-gap`.
    """
    state, arms = campaign.snapshot(), Arms(campaign.pool)
    metrics, configs = metric_names(state), arms.configs()
    main, client = metrics[state.settings.property], Client(random_seed=state.seed % 2**31)
    client.configure_experiment(list(configs), name=name)
    objectives = {Maximize: main, Minimize: f"-{main}"}
    constraints = [
        f"{metrics[number]} {sign} {end:.12g}"
        for limit, number in state.limits
        for sign, end in ((">=", limit.low), ("<=", limit.high))
        if math.isfinite(end)
    ]
    client.configure_optimization(objectives.get(type(state.goal), f"-{DISTANCE}"), constraints)
    client.configure_tracking_metrics(sorted({*metrics.values()} - {*client._experiment.metrics}))

    def attach(row: int) -> int:
        parameters = arms.parameters(row, [config.name for config in configs])
        # Ax keeps names such as 3_0 for its own arms.
        is_free = not re.match(r"\d+_\d+", arms.pool.ids[row])
        return int(client.attach_trial(parameters, arms.pool.ids[row] if is_free else None))

    for entries in _trials(state.current):
        index, first = attach(entries[0].row), entries[0]
        if first.status == MEASURED:
            data = {metrics[e.property]: (e.value, e.sd) if e.sd else e.value for e in entries}
            for entry in entries:
                if entry.property == state.settings.property and type(state.goal) not in objectives:
                    loss = state.goal.loss(entry.value or 0.0)
                    data[DISTANCE] = (loss, entry.sd) if entry.sd else loss
            client.complete_trial(index, data)
        elif first.status == FAILED:
            client.mark_trial_failed(index, first.note or None)
        else:
            client.mark_trial_abandoned(index)
        held = [[entry.number, entry.time, entry.note] for entry in entries]
        client._experiment.trials[index].update_run_metadata({_EXPORTED: held})
    for suggestion in state.pending:
        attach(suggestion.row)
    return client


def from_ax(campaign: Campaign, source: Client | Experiment) -> Imported:
    """Record the finished trials, but for those that the campaign has seen.

    Metrics that are properties of the campaign are read. A failed trial is a failed run, and an
    abandoned one, which Ax never repeats, is impossible.
    """
    experiment = source._experiment if isinstance(source, Client) else source
    state, arms = campaign.snapshot(), Arms(campaign.pool)
    data = experiment.lookup_data().df
    numbers = {column_key(name): number for number, name in metric_names(state).items()}
    numbers |= {column_key(state.name(number)): number for number in state.properties}
    listed = [name for name in data["metric_name"].unique() if name != DISTANCE]
    found = {name: numbers[column_key(name)] for name in listed if column_key(name) in numbers}
    main, others = state.settings.property, [name for name in listed if name not in found]
    if state.properties[main] is None and main not in found.values() and len(others) == 1:
        found[others[0]] = main
    if len(data) and not found:
        raise InputError(f"none of the metrics {listed} is {state.name()!r}; rename one")
    results = data[data["metric_name"].isin(found)].groupby(["trial_index", "arm_name"])
    tables = dict(list(results))
    history = campaign.observations(history=True)
    ours = set(zip(history["id"], history["number"], history["time"], strict=True))

    rows, skipped = [], 0
    for index, trial in experiment.trials.items():
        if not (trial.status.is_completed or trial.status.is_failed or trial.status.is_abandoned):
            continue
        origin = _TRIAL_NOTE.format(index=index, experiment=experiment._name or "an experiment")
        for arm in trial.arms:
            if (row := arms.row(arm)) is None:
                raise InputError(f"{origin}: its parameters are not those of one candidate")
            name, exported = arms.pool.ids[row], trial.run_metadata.get(_EXPORTED, [])
            if exported and all((name, number, time) in ours for number, time, _ in exported):
                skipped += len(exported)
                continue
            note = exported[0][2] if exported else origin
            if not trial.status.is_completed:
                status = FAILED if trial.status.is_failed else IMPOSSIBLE
                rows.append(Measurement.of(name, status, None, note, origin))
            elif (index, arm.name) in tables:
                for metric, mean, sem in tables[index, arm.name][
                    ["metric_name", "mean", "sem"]
                ].values:
                    one = Measurement.of(name, mean, sem if sem > 0 else None, note, origin)
                    rows.append(replace(one, property=state.name(found[metric])))
    added, seen = campaign.record_rows(rows)
    return Imported(added, seen + skipped)


def metric_names(state: Snapshot) -> dict[int, str]:
    names = _safe_names([state.name(number) for number in state.properties], "")
    return dict(zip(state.properties, names, strict=True))


def _safe_names(names: Iterable[str], prefix: str) -> Iterator[str]:
    """Different names of ASCII letters, digits and underscores: Ax gives them to SymPy to run."""
    used = {ROW, DISTANCE, *dir(sympy), *keyword.kwlist, *dir(builtins)}
    for name in names:
        safe = prefix + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        safe = safe if safe[:1].isalpha() else f"y_{safe}"
        while safe in used:
            safe += "_"
        used.add(safe)
        yield safe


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
