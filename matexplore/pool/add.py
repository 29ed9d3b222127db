"""Describing more candidates just as a pool's first ones were described, and joining the two."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.features import base
from matexplore.features.base import CATEGORY, ESTIMATES, FEATURES, Block, Datum
from matexplore.features.molecules import Descriptions
from matexplore.features.table import category_block
from matexplore.pool.cheap_labels import filled
from matexplore.pool.from_table import FORMULA_MODEL, candidates_like, projection_beside
from matexplore.pool.matching import named_or_new
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import joined_points
from matexplore.schema.columns import MOLECULE
from matexplore.schema.sheets import check_unknown_columns, keys_in, predicted_columns
from matexplore.schema.smiles import canonical
from matexplore.tables.names import find, paired
from matexplore.tables.read import TableSource, is_table, read_table
from matexplore.tables.table import Table

if TYPE_CHECKING:
    from matexplore.crystals.read import Structures

_SAME = 1e-3  # of a feature's spread; networks compute in float32
_CENTRED = 1e-4  # of a feature's spread: a smaller mean counts as zero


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
        ours = pool.featurizer.get(FORMULA_MODEL)
        theirs = source.featurizer.get(FORMULA_MODEL)
        if ours and theirs and ours != theirs:
            raise InputError(
                "that pool's predictions are from another model; add its table instead"
            )
        return source, len(source)
    given: Any = source
    if not isinstance(source, Mapping):
        is_single = is_table(source) or isinstance(source, str | os.PathLike)
        given = [source] if is_single else list(given)
    is_one_table = isinstance(given, list) and len(given) == 1 and is_table(given[0])
    if is_one_table == pool.is_from_structures:
        kind = "structures" if is_one_table else "one table, with the same columns"
        raise InputError(f"this pool was not made from such input; add {kind}")
    if is_one_table:
        return _described_table(pool, read_table(given[0], sheet))
    more = featurize(given)
    return more, len(more)


def _described_table(pool: Pool, table: Table) -> tuple[Pool | None, int]:
    schema = pool.schema
    table = table.without(predicted_columns(table))
    keys = keys_in(schema, table, values=[], is_id=set(pool.ids).__contains__)
    ids_are_formulas = schema.id == schema.formula and FEATURES not in pool.blocks
    if schema.id is None or keys.id is None or ids_are_formulas or schema.is_drawn:
        known = paired(pool.columns, table.columns).values()
        check_unknown_columns(schema, table, keys, values=[], told=known)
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
    """Refuse principal components that are along other axes than the pool's."""
    ours = pool.featurizer.get("projection")
    theirs = more.featurizer.get("projection")
    can_compare = pool.is_from_structures or None not in (ours, theirs)
    if pool.is_from_structures:
        differs = pool.featurizer != more.featurizer
    else:
        differs = can_compare and ours != theirs
    if not (ours and theirs):  # a table may have come without its projection
        differs |= _has_components_of_its_own(more)
    if differs and (can_compare or not set(more.ids) <= set(pool.ids)):
        raise InputError(
            "those features are from another projection than the pool's; add the structures "
            "themselves, or to a pool from a table, what `featurize --projection` makes of them"
        )


def _has_components_of_its_own(pool: Pool) -> bool:
    """Whether its principal components average to zero, as those fitted to this very pool do."""
    block = pool.blocks.get(FEATURES)
    if not block or "pc1" not in block.names or len(pool) < 2:
        return False
    values = block.values[:, [name.startswith("pc") for name in block.names]]
    return bool((abs(values.mean(0)) < _CENTRED * values.std(0)).all())


def joined(pool: Pool, more: Pool) -> Pool:
    """`pool`, then the candidates of `more` that it lacks."""
    if pool.space is not None:
        return joined_points(pool, more)
    spellings = {theirs: ours for ours, theirs in paired(pool.columns, more.columns).items()}
    added = {spellings.get(name, name): cells for name, cells in more.columns.items()}
    columns = {
        name: pool.columns.get(name, [None] * len(pool)) + added.get(name, [None] * len(more))
        for name in pool.columns | added
    }
    descriptions = Descriptions(pool.featurizer, more.featurizer)
    shared = {name: columns[name] for name in pool.columns if name in added}
    blocks = _joined_blocks(pool, more, shared, descriptions)
    features = np.hstack([block.values for key, block in blocks.items() if key != ESTIMATES])
    kept = _rows_without_repeats(pool, more, features)
    if estimates := blocks.get(ESTIMATES):
        complete = np.column_stack([filled(column, features) for column in estimates.values.T])
        blocks[ESTIMATES] = Block(estimates.names, complete)

    ids = pool.ids + more.ids
    formulas = pool.formulas + more.formulas
    structures = _structures(pool) + _structures(more)
    return pool.changed(
        ids=[ids[row] for row in kept],
        featurizer=pool.featurizer | descriptions.state(),
        blocks={key: Block(block.names, block.values[kept]) for key, block in blocks.items()},
        formulas=[formulas[row] for row in kept],
        structures=[structures[row] for row in kept] if any(structures) else [],
        columns={name: [cells[row] for row in kept] for name, cells in columns.items()},
    )


def _joined_blocks(
    pool: Pool, more: Pool, columns: Mapping[str, list[Datum]], descriptions: Descriptions
) -> dict[str, Block]:
    """The pool's blocks, with rows for `more` too. `columns` has the cells of both.

    Blocks of words and molecules are made anew from those cells, since `more` may bring new ones.
    """
    molecules = pool.schema.named(MOLECULE)
    blocks = {}
    for key in pool.blocks:
        name = key.removeprefix(CATEGORY).removeprefix(base.MOLECULE)
        if name == key or name not in columns:
            blocks[key] = _stacked_block(key, pool, more)
        elif name not in molecules:
            blocks[key] = category_block(name, [str(cell or "") for cell in columns[name]])
        elif key.startswith(base.MOLECULE):
            blocks |= descriptions.blocks(name, [canonical(cell or "") for cell in columns[name]])
    return blocks


def _rows_without_repeats(
    pool: Pool, more: Pool, features: NDArray[np.float64]
) -> NDArray[np.intp]:
    """The rows of both pools' `features`, less those of ids that come a second time.

    Such an id must have the same features both times.
    """
    first_rows = {name: row for row, name in enumerate(pool.ids)}
    allowed = _SAME * features.std(0) + 1e-9 * abs(features).max(0)
    is_kept = np.ones(len(features), dtype=bool)
    for row, name in enumerate(more.ids, start=len(pool)):
        if name not in first_rows:
            continue
        if (abs(features[row] - features[first_rows[name]]) > allowed).any():
            raise InputError(
                f"the id {name!r} is in the pool with other features; rename the new one"
            )
        is_kept[row] = False
    return np.flatnonzero(is_kept)


def _structures(pool: Pool) -> list[str | None]:
    return pool.structures or [None] * len(pool)


def _stacked_block(key: str, pool: Pool, more: Pool) -> Block:
    """One block of `pool`, above the same features of `more`. A missing estimate is NaN."""
    ours = pool.blocks[key]
    theirs = more.blocks.get(key, Block([], np.empty((len(more), 0))))
    by_name = dict(zip(theirs.names, theirs.values.T, strict=True))
    given = {name: by_name[spelling] for name, spelling in paired(ours.names, by_name).items()}
    if key == ESTIMATES:
        given = {name: _cheap_label(more, name) for name in ours.names} | given
    if lacking := [name for name in ours.names if name not in given]:
        raise InputError(
            f"the new candidates lack the feature {lacking[0]!r}; give them the pool's"
        )
    added = np.column_stack([given[name] for name in ours.names])
    return Block(ours.names, np.vstack([ours.values, added]))


def _cheap_label(more: Pool, name: str) -> NDArray[np.float64]:
    """(candidates,): the numbers in the column `name`, with NaN wherever there are none."""
    values = more.column(name) if find(more.columns, name) else {}
    return np.array([values.get(candidate, np.nan) for candidate in more.ids])
