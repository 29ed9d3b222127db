"""Cheap estimates of the property: giving a pool one, updating it, and filling its gaps."""

import logging
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES, Block
from matexplore.pool.answers import answers_in
from matexplore.pool.pool import Pool
from matexplore.schema.columns import NOTE, OUTCOME
from matexplore.tables.grammar import finite
from matexplore.tables.names import find
from matexplore.tables.read import is_table

log = logging.getLogger(__name__)

_GAPS = ("None", "nan", "<NA>")  # how Python, NumPy and pandas print a missing value
_RIDGE = 3  # the penalty on the slopes of standardised features

P = TypeVar("P", bound=Pool)


def with_cheap_label(pool: P, name: str, labels: Any) -> P:
    """As `Pool.with_cheap_label`."""
    if pool.space is not None:
        raise InputError("a search space has no list of candidates to label; give related results")
    if labels is None:
        labels = pool.column(name, cure="check the name, or give --cheap-table")
    elif is_table(labels) or not hasattr(labels, "items"):
        _, labels = answers_in(pool, labels, name)
    by_id = {str(key): value for key, value in labels.items() if str(value) not in _GAPS}
    values = np.full(len(pool), np.nan)
    for row, candidate in enumerate(pool.ids):
        if candidate in by_id:
            values[row] = finite(by_id[candidate], f"the {name} of {candidate!r}")
    missing = int(np.isnan(values).sum())
    if missing == len(pool):
        raise InputError(f"no {name} belongs to an id of the pool, such as {pool.ids[0]!r}")
    if missing:
        log.warning("%d of %d candidates have no %s; theirs is estimated", missing, len(pool), name)
    column = filled(values, np.hstack([block.values for block in pool.blocks.values()]))
    earlier = pool.blocks.get(ESTIMATES, Block([], np.empty((len(pool), 0))))
    estimates = Block([*earlier.names, name], np.column_stack([earlier.values, column]))
    schema = pool.schema
    if source := find(schema.named(OUTCOME, NOTE), name):
        schema = schema.with_roles({source: NOTE}, "it serves as a cheap label instead")
    return pool.changed(blocks={**pool.blocks, ESTIMATES: estimates}, schema=schema)


def relabelled(pool: Pool, name: str, values: Mapping[int, float]) -> Pool:
    """The pool with new `values`, by row, of a cheap label and of the column that it came from."""
    earlier = pool.blocks[ESTIMATES]
    columns = dict(pool.columns)
    estimates = earlier.values.copy()
    estimates[list(values), list(earlier.names).index(name)] = list(values.values())
    if (column := find(columns, name)) is not None:
        columns[column] = [values.get(row, cell) for row, cell in enumerate(columns[column])]
    blocks = {**pool.blocks, ESTIMATES: Block(earlier.names, estimates)}
    return pool.changed(blocks=blocks, columns=columns)


def filled(values: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
    """values: (n,), with each NaN replaced by a ridge regression on others: (n, d)."""
    known = np.isfinite(values)
    if known.all():
        return values
    sd = others.std(0)
    x = (others - others[known].mean(0)) / np.where(sd > 0, sd, 1)
    mean = values[known].mean()
    ridge = _RIDGE * np.eye(x.shape[1])
    slopes = np.linalg.solve(x[known].T @ x[known] + ridge, x[known].T @ (values[known] - mean))
    predicted = (mean + x @ slopes).clip(np.nanmin(values), np.nanmax(values))
    return np.where(known, values, predicted)
