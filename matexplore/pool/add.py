"""Describing more candidates just as a pool's first ones were described, and joining the two."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.features import base
from matexplore.features.base import CATEGORY, ESTIMATES, FEATURES, Block
from matexplore.features.molecules import Descriptions
from matexplore.features.table import category_block
from matexplore.pool.cheap_labels import filled
from matexplore.pool.from_table import FORMULA_MODEL, candidates_like
from matexplore.pool.matching import named_or_new
from matexplore.pool.pool import Pool, projection_beside
from matexplore.pool.search_space.candidates import joined_points
from matexplore.schema.columns import MOLECULE
from matexplore.schema.sheets import check_strangers, keys_in, predicted_columns
from matexplore.schema.smiles import canonical
from matexplore.tables.names import find, paired
from matexplore.tables.read import TableSource, is_table, read_table
from matexplore.tables.table import Table

if TYPE_CHECKING:
    from matexplore.crystals.read import Structures

_SAME = 1e-3  # of a feature's spread; networks compute in float32


def described(
    pool: Pool,
    source: Pool | Structures | TableSource,
    sheet: str | None,
    featurize: Callable[[Structures], Pool],
) -> tuple[Pool | None, int]:
    """What `source` may add, with the features that `pool` has, and how many candidates it has."""
    if isinstance(source, Pool):
        if pool.space is not None:
            raise InputError("to a search space, add a table of recipes or a wider space")
        _check_projection(pool, source)
        ours, theirs = (part.featurizer.get(FORMULA_MODEL) for part in (pool, source))
        if ours and theirs and ours != theirs:
            raise InputError(
                "that pool's predictions are from another model; add its table instead"
            )
        return source, len(source)
    given: Any = source
    if not isinstance(source, Mapping):
        given = [source] if is_table(source) or isinstance(source, str | os.PathLike) else [*given]
    is_one_table = isinstance(given, list) and len(given) == 1 and is_table(given[0])
    if is_one_table == pool.is_from_structures:
        kind = "structures" if is_one_table else "one table, with the same columns"
        raise InputError(f"this pool was not made from such input; add {kind}")
    if is_one_table:
        return _tabulated(pool, read_table(given[0], sheet))
    more = featurize(given)
    return more, len(more)


def _tabulated(pool: Pool, table: Table) -> tuple[Pool | None, int]:
    schema = pool.schema
    table = table.without(predicted_columns(table))
    keys = keys_in(schema, table, values=[], is_id=set(pool.ids).__contains__)
    are_formulas = schema.id == schema.formula and FEATURES not in pool.blocks
    if schema.id is None or keys.id is None or are_formulas or schema.is_drawn:
        known = paired(pool.columns, table.columns).values()
        check_strangers(schema, table, keys, values=[], told=known)
        names, more = named_or_new(pool, table, keys, range(len(table)), is_result=False)
        return more, len(set(names))
    formula = keys.id if keys.formula is None and schema.formula is not None else keys.formula
    parts = candidates_like(
        table, pool.blocks, pool.featurizer, id_column=keys.id, formula_column=formula
    )
    parts["featurizer"].pop("projection", None)  # the table's own is compared with the pool's
    parts["featurizer"] |= projection_beside(table)
    more = Pool(**parts)
    _check_projection(pool, more)
    return more, len(more)


def _check_projection(pool: Pool, more: Pool) -> None:
    ours, theirs = (part.featurizer.get("projection") for part in (pool, more))
    is_sure = pool.is_from_structures or None not in (ours, theirs)
    differs = is_sure and (
        pool.featurizer != more.featurizer if pool.is_from_structures else ours != theirs
    )
    block = more.blocks.get(FEATURES)
    if not (ours and theirs) and block and "pc1" in block.names and len(more) > 1:
        # A table may have come without its projection. Components fitted to it average to zero.
        values = block.values[:, [name.startswith("pc") for name in block.names]]
        differs |= bool((abs(values.mean(0)) < 1e-4 * values.std(0)).all())
    if differs and (is_sure or not set(more.ids) <= set(pool.ids)):
        raise InputError(
            "those features are from another projection than the pool's; add the structures "
            "themselves, or to a pool from a table, what `featurize --projection` makes of them"
        )


def joined(pool: Pool, more: Pool) -> Pool:
    """`pool`, then the candidates of `more` that it lacks."""
    if pool.space is not None:
        return joined_points(pool, more)
    spellings = {theirs: ours for ours, theirs in paired(pool.columns, more.columns).items()}
    theirs = {spellings.get(name, name): cells for name, cells in more.columns.items()}
    columns = {
        name: pool.columns.get(name, [None] * len(pool)) + theirs.get(name, [None] * len(more))
        for name in pool.columns | theirs
    }
    descriptions = Descriptions(pool.featurizer, more.featurizer)
    molecules = pool.schema.named(MOLECULE)
    blocks = {}
    for key in pool.blocks:
        name = key.removeprefix(CATEGORY).removeprefix(base.MOLECULE)
        if name == key or name not in pool.columns or name not in theirs:
            blocks[key] = _stacked(key, pool, more)
        elif name not in molecules:
            blocks[key] = category_block(name, [str(cell or "") for cell in columns[name]])
        elif key.startswith(base.MOLECULE):
            blocks |= descriptions.blocks(name, [canonical(c or "") for c in columns[name]])
    rows = {name: row for row, name in enumerate(pool.ids)}
    again = {len(pool) + row: rows[name] for row, name in enumerate(more.ids) if name in rows}
    ids = pool.ids + more.ids
    keep = np.ones(len(pool) + len(more), dtype=bool)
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
    kept = np.flatnonzero(keep)
    formulas = pool.formulas + more.formulas
    cells = [cell for part in (pool, more) for cell in part.structures or [None] * len(part)]
    return pool.changed(
        ids=[ids[row] for row in kept],
        featurizer=pool.featurizer | descriptions.state(),
        blocks={key: Block(block.names, block.values[keep]) for key, block in blocks.items()},
        formulas=[formulas[row] for row in kept],
        structures=[cells[row] for row in kept] if any(cells) else [],
        columns={name: [cells[row] for row in kept] for name, cells in columns.items()},
    )


def _stacked(key: str, pool: Pool, more: Pool) -> Block:
    """An estimate that `more` lacks is NaN."""
    ours = pool.blocks[key]
    theirs = more.blocks.get(key, Block([], np.empty((len(more), 0))))
    held = dict(zip(theirs.names, theirs.values.T, strict=True))
    given = {name: held[spelling] for name, spelling in paired(ours.names, held).items()}
    if key == ESTIMATES:
        given = {name: _cheap_label(more, name) for name in ours.names} | given
    for name in (name for name in ours.names if name not in given):
        raise InputError(f"the new candidates lack the feature {name!r}; give them the pool's")
    added = np.column_stack([given[name] for name in ours.names])
    return Block(ours.names, np.vstack([ours.values, added]))


def _cheap_label(more: Pool, name: str) -> NDArray[np.float64]:
    values = more.column(name) if find(more.columns, name) else {}
    return np.array([values.get(candidate, np.nan) for candidate in more.ids])
