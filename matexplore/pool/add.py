"""Describing more candidates just as a pool's first ones were described, and joining the two."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.reading import Structures, roots
from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.features.base import CATEGORY, ESTIMATES, Block
from matexplore.features.table import Recipe
from matexplore.pool.cheap_labels import filled
from matexplore.pool.pool import Pool, is_table
from matexplore.tables.read import column_key, read_table

_SAME = 1e-3  # of a feature's spread; the network computes in float32


def described(pool: Pool, source: Pool | Structures, device: Device) -> Pool:
    """`source`, with the features that `pool` has."""
    if isinstance(source, Pool):
        if source.featurizer != pool.featurizer:
            raise InputError("those features are from another projection; add the structures")
        return source
    paths = roots(source)
    if is_table(paths) == bool(pool.featurizer):
        kind = "structures" if pool.featurizer else "one table, with the same columns"
        raise InputError(f"this pool was not made from such input; add {kind}")
    if pool.featurizer:
        structures = source if isinstance(source, Mapping) else paths
        return Pool.from_featurizer(pool.featurizer, structures, device=device)
    return Pool.from_recipe(read_table(paths[0]), Recipe.of(pool.blocks))


def joined(pool: Pool, more: Pool) -> Pool:
    """`pool`, then the candidates of `more` that it lacks."""
    blocks = {key: _stacked(key, pool, more) for key in pool.blocks}
    rows = {name: row for row, name in enumerate(pool.ids)}
    again = {len(pool) + row: rows[name] for row, name in enumerate(more.ids) if name in rows}
    ids, keep = pool.ids + more.ids, np.ones(len(pool) + len(more), dtype=bool)
    keep[list(again)] = False
    features = np.hstack([block.values for key, block in blocks.items() if key != ESTIMATES])
    allowed = _SAME * features.std(0) + 1e-9 * abs(features).max(0)
    for row, first in again.items():
        if (abs(features[row] - features[first]) > allowed).any():
            raise InputError(
                f"the id {ids[row]!r} is in the pool with other features; rename the new one"
            )
    if estimates := blocks.get(ESTIMATES):
        whole = np.column_stack([filled(column, features) for column in estimates.values.T])
        blocks[ESTIMATES] = Block(estimates.names, whole)
    spellings = {column_key(name): name for name in pool.columns}
    theirs = {spellings.get(column_key(name), name): cells for name, cells in more.columns.items()}
    columns = {
        name: pool.columns.get(name, [None] * len(pool)) + theirs.get(name, [None] * len(more))
        for name in pool.columns | theirs
    }
    kept = np.flatnonzero(keep)
    formulas = pool.formulas + more.formulas
    return Pool(
        [ids[row] for row in kept],
        {key: Block(block.names, block.values[keep]) for key, block in blocks.items()},
        formulas=[formulas[row] for row in kept],
        columns={name: [cells[row] for row in kept] for name, cells in columns.items()},
        featurizer=pool.featurizer,
    )


def _stacked(key: str, pool: Pool, more: Pool) -> Block:
    """A category gains a feature for each new word. An estimate that `more` lacks is NaN."""
    ours, theirs = pool.blocks[key], more.blocks.get(key, Block([], np.empty((len(more), 0))))
    if key.startswith(CATEGORY) and theirs.names:
        names = list(dict.fromkeys([*ours.names, *theirs.names]))
        parts = [np.zeros((len(part.values), len(names))) for part in (ours, theirs)]
        for part, block in zip(parts, (ours, theirs), strict=True):
            part[:, [names.index(name) for name in block.names]] = block.values
        return Block(names, np.vstack(parts))
    given = dict(zip(map(column_key, theirs.names), theirs.values.T, strict=True))
    if key == ESTIMATES:
        given = {column_key(name): _cheap_label(more, name) for name in ours.names} | given
    for name in ours.names:
        if column_key(name) not in given:
            raise InputError(f"the new candidates lack the feature {name!r}; give them the pool's")
    exact = dict(zip(theirs.names, theirs.values.T, strict=True))  # t is not T
    added = np.column_stack([exact.get(name, given[column_key(name)]) for name in ours.names])
    return Block(ours.names, np.vstack([ours.values, added]))


def _cheap_label(more: Pool, name: str) -> NDArray[np.float64]:
    values = more.column(name) if column_key(name) in map(column_key, more.columns) else {}
    return np.array([values.get(candidate, np.nan) for candidate in more.ids])
