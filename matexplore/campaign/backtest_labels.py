"""Reading and checking the labels of a backtest on a pool: the answers that its runs look up."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from matexplore.campaign.backtest_function import answers_of
from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES
from matexplore.pool.answers import answers_in
from matexplore.pool.conditions import Condition
from matexplore.pool.pool import Pool
from matexplore.pool.replicates import Result
from matexplore.schema.columns import OUTCOME
from matexplore.search.goals import Goal
from matexplore.search.models.scales import check_scale
from matexplore.tables.names import find, paired
from matexplore.tables.numbers import with_bound
from matexplore.tables.read import is_table, read_table
from matexplore.tables.results import UNNAMED, Measurement
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

Answers = dict[str, dict[str, float | str | None]]  # by id and property: a number, or "<1e-10"


@dataclass(frozen=True)
class LabelledPool:
    """The candidates that have a label for every property that a backtest needs."""

    pool: Pool
    values: pd.DataFrame  # a row for each id, and a column for each property
    measurements: dict[str, dict[str, Measurement]]  # by property and id, with their bounds
    measured_goals: set[str]  # the goals that are not known in advance

    def answers(self) -> Answers:
        """Return what a run records when it measures each candidate."""
        answers: Answers = {candidate: {} for candidate in self.pool.ids}
        for name, by_id in self.measurements.items():
            for candidate in self.pool.ids:
                label = by_id[candidate]
                answers[candidate][name] = with_bound(label.bound, label.value)
        return answers

    def keep_limits(self, limits: Sequence[Condition]) -> np.ndarray:
        """Return whether each candidate keeps all those limits that are on labelled properties."""
        keeps = np.ones(len(self.pool), dtype=bool)
        for limit in limits:
            if name := find(self.measurements, limit.name):
                by_id = self.measurements[name]
                results = [Result.of([by_id[candidate]]) for candidate in self.pool.ids]
                keeps &= np.array([result.keeps(limit) for result in results])
        return keeps

    def pool_for_runs(self) -> Pool:
        """Return the pool without what a run does not need, or must not see.

        A worker needs neither the crystals nor the user's featuriser, which may be large. Nor may a
        column that holds a goal's answers pass for one that is known in advance.
        """
        hidden = paired(self.measured_goals, self.pool.columns).values()
        columns = {name: cells for name, cells in self.pool.columns.items() if name not in hidden}
        return self.pool.changed(
            structures=[],
            own_featurizer=None,
            columns=columns,
            schema=self.pool.schema.with_roles(dict.fromkeys(hidden, OUTCOME)),
        )


def read_labels(
    pool: Pool,
    labels: Any,
    *,
    goals: Mapping[str, Goal],
    limits: Sequence[Condition],
    costs: Mapping[str, float],
    property_name: str | None,
    scale: str,
) -> LabelledPool:
    """Match `labels`, in any form that `backtest` takes, to the pool's candidates."""
    limited = [limit.name for limit in limits]
    if callable(labels):
        names = list(dict.fromkeys([*goals, *costs, *limited]))
        labels = answers_of(labels, pool, names)
    if is_table(labels):
        labels = read_table(labels)
    known_goals = _known_goals(pool, labels, list(goals), limited)
    needed = [name for name in [*goals, *costs] if name not in known_goals]
    if isinstance(labels, Table):
        cells = _cells_in_table(pool, labels, needed, limited, unnamed_column=property_name)
    else:
        cells = _cells_in_mapping(labels, needed, limited)
    for name in [*needed, *limited]:
        if not cells.get(name) and not find(cells, name):
            pool.cells(name)  # refuses a limit that neither the labels nor the pool can settle
    measurements = _as_measurements(cells)

    columns = {}
    for name, by_id in measurements.items():
        columns[name] = {candidate: label.value for candidate, label in by_id.items()}
    values = pd.DataFrame(columns)
    for name in known_goals:
        values[name] = pd.Series(pool.cells(name), index=pool.ids, dtype=float)
    for name, goal in goals.items():
        check_scale(scale, [*values[name].dropna(), *goal.named_values], "a label or the goal")

    labelled = _without_unlabelled(pool, values.dropna().index)
    values = values.loc[labelled.ids]
    measured_goals = goals.keys() - known_goals
    for name in measured_goals:
        _refuse_answers_as_inputs(labelled, values[name].to_numpy())
    return LabelledPool(labelled, values, measurements, measured_goals)


def _known_goals(pool: Pool, labels: Any, goals: list[str], limited: list[str]) -> list[str]:
    """Return the goals that the pool holds, and that are features of it or have no labels."""
    labelled: set[str] = set()
    if isinstance(labels, Table):
        labelled.update(labels.columns)
    else:
        for _, label in labels.items():
            if isinstance(label, Mapping):
                labelled.update(label)
    measured_limits = [name for name in limited if find(labelled, name)]
    in_pool = pool.known_in_advance(goals, beside=measured_limits)
    return [name for name in in_pool if find(pool.feature_names, name) or not find(labelled, name)]


def _cells_in_table(
    pool: Pool, table: Table, needed: list[str], limited: list[str], *, unnamed_column: str | None
) -> dict[str, dict[str, Any]]:
    """Return a results table's labels by property and id.

    A limited property is read only if the table has it and it is no feature of the pool.
    """
    accounted_for = [*needed, *pool.feature_names]
    measured_limits = [
        name for name in limited if table.find(name) and not find(accounted_for, name)
    ]
    cells = {}
    for name in dict.fromkeys(needed + measured_limits):
        column = unnamed_column if name == UNNAMED else name
        _, cells[name] = answers_in(pool, table, column)
    return cells


def _cells_in_mapping(
    labels: Any, needed: list[str], limited: list[str]
) -> dict[str, dict[str, Any]]:
    """Return a mapping's labels by property and id. A bare value is of the first property."""
    wanted = needed + limited
    by_id = {}
    for candidate, label in labels.items():
        by_id[str(candidate)] = label if isinstance(label, Mapping) else {wanted[0]: label}
    stated = set().union(*by_id.values())
    measured_limits = [name for name in limited if find(stated, name)]
    cells = {}
    for name in needed + measured_limits:
        key = find(stated, name) or name
        cells[name] = {candidate: label[key] for candidate, label in by_id.items() if key in label}
    return cells


def _as_measurements(cells: dict[str, dict[str, Any]]) -> dict[str, dict[str, Measurement]]:
    """Parse the labels, and refuse any, such as "failed", that has no number."""
    measurements = {}
    for name, by_id in cells.items():
        measurements[name] = {
            candidate: Measurement.of(candidate, cell) for candidate, cell in by_id.items()
        }
    for parsed in measurements.values():
        for label in parsed.values():
            if label.value is None:
                raise InputError(
                    f"the label of {label.id!r} is {label.status}; give a number, or leave it out"
                )
    return measurements


def _without_unlabelled(pool: Pool, labelled_ids: pd.Index) -> Pool:
    rows = np.flatnonzero(pd.Index(pool.ids).isin(labelled_ids)).tolist()
    if not rows:
        raise InputError(f"no label belongs to an id of the pool, such as {pool.ids[0]!r}")
    if len(rows) == len(pool):
        return pool
    log.warning("left out %d candidates that have no label", len(pool) - len(rows))
    return pool.take(rows)


def _refuse_answers_as_inputs(pool: Pool, answers: np.ndarray) -> None:
    """Refuse a feature or cheap label that equals the answers, and so would flatter the search.

    The network's own prediction, which comes before the cheap labels, may stand in for answers.
    """
    for key, block in pool.blocks.items():
        first = len(block.names) - len(pool.cheap_labels) if key == ESTIMATES else 0
        for name, column in zip(block.names[first:], block.values.T[first:], strict=True):
            if np.array_equal(column, answers) and np.ptp(answers):
                role = "the cheap label" if key == ESTIMATES else "a feature"
                raise InputError(f"{name!r} holds the answers, so it cannot be {role} too")
