"""A laboratory's table as candidates, with the features that its schema asks for."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from matexplore.errors import InputError
from matexplore.features import base
from matexplore.features.base import COMPOSITION, DESCRIPTORS, FEATURES, PREDICTIONS, Block, Datum
from matexplore.features.molecules import Descriptions
from matexplore.features.table import (
    category_block,
    formula_blocks,
    number_block,
    unreadable_formulas,
)
from matexplore.files import PathLike
from matexplore.outputs import PROJECTION_SUFFIX
from matexplore.pool.listing import SAME_ROWS
from matexplore.schema.columns import (
    CATEGORY,
    COMPUTED,
    FORMULA,
    INPUT_ROLES,
    MOLECULE,
    NUMBER,
    Column,
    Schema,
)
from matexplore.schema.naming import counts_rows
from matexplore.schema.recipes import Groups
from matexplore.schema.roles import grouped, infer
from matexplore.schema.smiles import molecules_in, unreadable_molecules
from matexplore.tables.cells import is_missing, is_number, marks_gap
from matexplore.tables.names import listed, paired
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

FORMULA_MODEL = "formula model"  # in a pool's `featurizer`
MAX_FEATURES = 4096

_ROLES_OF_BLOCKS = {base.CATEGORY: CATEGORY, base.FORMULA: FORMULA, base.MOLECULE: MOLECULE}
_MOST_UNREADABLE = (
    0.01  # a larger share of unreadable cells is no typing slip, but a misread column
)
_MOST_NAMED = 10  # rows that are left out

Parts = dict[str, Any]
"""The arguments of `Pool`."""


def candidates_in(table: Table, stated: Mapping[str, Column], model: PathLike | None) -> Parts:
    """The candidates of a table, in which the user has `stated` the roles of some columns.

    Formulas also get the predictions of a `model`, by default the shipped one.
    """
    schema, groups = infer(table, stated)
    if not schema.named(*INPUT_ROLES):
        raise InputError(
            f"{table.origin}: has no feature columns, only {listed(table.columns)}; add numbers, "
            "words that recur, or a column called formula"
        )
    if len(schema.named(NUMBER)) > MAX_FEATURES:
        raise InputError(f"{table.origin}: has more than {MAX_FEATURES:,} features; drop some")
    if len(groups.firsts) < len(table):
        message = "%s: its %d rows are %d candidates, since rows with equal settings are one"
        log.info(message, table.origin, len(table), len(groups.firsts))
    featurizer = {}
    if schema.formula is not None and schema.roles[schema.formula] == FORMULA:
        featurizer[FORMULA_MODEL] = formula_model(model)
    elif model:
        raise InputError(f"{table.origin}: has no formulas for a model to read; leave out --model")
    groups = _without_unreadable_rows(table, schema, groups)
    return described(table, schema, groups, featurizer)


def candidates_like(
    table: Table,
    like: Mapping[str, Block],
    featurizer: Mapping[str, bytes],
    *,
    id_column: str,
    formula_column: str | None,
) -> Parts:
    """The candidates of a table, with the same blocks as those `like` which `featurizer` made."""
    roles = _roles_behind(like)
    column_of = paired(roles, table.columns)
    lacking = [name for name in roles if name not in column_of]
    if like.keys() & {COMPOSITION, DESCRIPTORS}:
        if formula_column is None:
            lacking.append("formula")
        else:
            roles[formula_column] = FORMULA
    if lacking:
        raise InputError(
            f"{table.origin}: has no column {lacking[0]!r}, which the pool uses; add it"
        )
    respelt = {name: table.columns[column] for name, column in column_of.items()}
    table = table.without(column_of.values()).with_columns(respelt)
    recipe = roles if formula_column is None else {**roles, formula_column: FORMULA}
    _, groups = grouped(table, [id_column], recipe, formula_column, must_name=True)
    columns = tuple(Column(name, role) for name, role in roles.items())
    schema = Schema(columns, id=id_column, formula=formula_column)
    return described(table, schema, groups, featurizer)


def formula_model(model: PathLike | None) -> bytes:
    """The bytes of a model for formulas, as a pool stores it; by default the shipped one."""
    from matexplore.features.cgcnn.extractor import SHIPPED_FORMULAS, Extractor

    return Extractor.load(model or SHIPPED_FORMULAS).bare().to_bytes()


def projection_beside(table: Table) -> dict[str, bytes]:
    """The `featurizer` of a table from `featurize`, which saves its projection beside it."""
    if table.path and any(map(COMPUTED.fullmatch, table.columns)):
        from safetensors import SafetensorError
        from safetensors.numpy import load, save

        with suppress(OSError, KeyError, SafetensorError):
            tensors = load(table.path.with_suffix(PROJECTION_SUFFIX).read_bytes())
            return {"projection": save({name: tensors[name] for name in ("mean", "axes")})}
    return {}


def described(
    table: Table, schema: Schema, groups: Groups, featurizer: Mapping[str, bytes]
) -> Parts:
    """The candidates of `groups`, with their features.

    `featurizer` may hold a model for formulas, and the descriptions of molecules.
    """
    candidates = table if len(groups.firsts) == len(table) else table.take(groups.firsts)
    roles = schema.roles
    columns: dict[str, Sequence[Datum]] = {}
    for name in table.columns:
        if not name or name == schema.id or roles.get(name) == NUMBER:
            continue
        if roles.get(name) in INPUT_ROLES:
            columns[name] = [word or None for word in candidates.words(name)]
        else:
            columns[name] = _one_cell_each(_kept_cells(table, name), groups)
    ids = _ids(table, schema)
    if groups.repeated and schema.id is not None and counts_rows(table, schema.id):
        columns[SAME_ROWS] = [_further_ids(ids, groups, first) for first in groups.firsts]
    formulas = None
    if schema.formula is not None:
        formulas = [formula or None for formula in candidates.words(schema.formula)]
    descriptions = Descriptions(featurizer)
    blocks = _blocks(candidates, schema, featurizer.get(FORMULA_MODEL), descriptions)
    return {
        "ids": ids if candidates is table else [ids[row] for row in groups.firsts],
        "features": blocks,
        "featurizer": {**featurizer, **descriptions.state()},
        "formulas": formulas,
        "columns": columns,
        "schema": schema,
    }


def _ids(table: Table, schema: Schema) -> Sequence[str]:
    if schema.id is None:
        return list(map(str, range(1, len(table) + 1)))
    return table.text(schema.id)


def _further_ids(ids: Sequence[str], groups: Groups, first: int) -> str | None:
    """The ids of a candidate's rows after its `first`, between spaces; None if it has no more."""
    if first not in groups.repeated:
        return None
    return " ".join(ids[row] for row in groups.repeated[first][1:])


def _roles_behind(blocks: Mapping[str, Block]) -> dict[str, str]:
    """The role of each column that these blocks were made from, but for the main formula."""
    roles = dict.fromkeys(blocks[FEATURES].names if FEATURES in blocks else (), NUMBER)
    for key in blocks:
        for prefix, role in _ROLES_OF_BLOCKS.items():
            if key.startswith(prefix):
                name = key.removeprefix(prefix)
                roles[name] = MOLECULE if base.MOLECULE + name in blocks else role
    return roles


def _blocks(
    table: Table, schema: Schema, model: bytes | None, descriptions: Descriptions
) -> dict[str, Block]:
    blocks = {}
    if numbers := schema.named(NUMBER):
        blocks[FEATURES] = number_block(table, numbers)
    for name in schema.named(FORMULA):
        if name == schema.formula:
            descriptors, predictions = formula_blocks(table, name, model)
            blocks[DESCRIPTORS if numbers else COMPOSITION] = descriptors
            if predictions is not None:
                blocks[PREDICTIONS] = predictions
        else:
            descriptors, _ = formula_blocks(table, name, model=None)
            labels = [f"{name}:{label}" for label in descriptors.names]
            blocks[base.FORMULA + name] = Block(labels, descriptors.values)
    for name in schema.named(CATEGORY):
        blocks[base.CATEGORY + name] = category_block(name, table.words(name))
    for name in schema.named(MOLECULE):
        blocks |= descriptions.blocks(name, molecules_in(table, name))
    return blocks


def _without_unreadable_rows(table: Table, schema: Schema, groups: Groups) -> Groups:
    """`groups`, less a few rows whose formula or SMILES cannot be read, and so has no features."""
    faults: dict[int, str] = {}
    for column in schema.named(FORMULA):
        faults |= unreadable_formulas(table, column)
    for column in schema.named(MOLECULE):
        faults |= unreadable_molecules(table, column)
    if not faults or len(faults) > _MOST_UNREADABLE * len(table):
        return groups
    for fault in list(faults.values())[:_MOST_NAMED]:
        log.warning("%s; the row is left out, and can be added once it is corrected", fault)
    if len(faults) > _MOST_NAMED:
        log.warning("%s: %d rows are left out in all", table.origin, len(faults))
    return groups._replace(firsts=[row for row in groups.firsts if row not in faults])


def _kept_cells(table: Table, column: str) -> Sequence[Datum]:
    """The cells of a column that is no feature: numbers as far as it has them, and else text."""
    if table.is_numeric(column):
        with suppress(InputError):
            return table.numbers(column)
        cells = table.text(column)
        words = {cell for cell in set(cells) if not is_number(cell)}
        bare = table.with_columns({column: ["" if cell in words else cell for cell in cells]})
        with suppress(InputError):
            return [
                value if value is not None or marks_gap(cell) else cell
                for cell, value in zip(cells, bare.numbers_or_bounds(column), strict=True)
            ]
    if table.is_empty(column):
        return [None] * len(table)
    return [None if is_missing(cell) else cell for cell in table.text(column)]


def _one_cell_each(cells: Sequence[Datum], groups: Groups) -> Sequence[Datum]:
    """A cell for each candidate: the mean of its rows' numbers, or else their first text."""
    if len(groups.firsts) == len(cells):
        return cells
    joined: list[Datum] = []
    for first in groups.firsts:
        replicates = [cells[row] for row in groups.repeated.get(first, [first])]
        values = [cell for cell in replicates if isinstance(cell, float)]
        if len(set(values)) > 1:
            joined.append(math.fsum(values) / len(values))
        elif values:
            joined.append(values[0])
        else:
            joined.append(next(filter(None, replicates), None))
    return joined
