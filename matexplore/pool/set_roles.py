"""Giving the columns of an existing pool other roles. Its candidates and their ids stay."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES
from matexplore.pool.from_table import FORMULA_MODEL, described, formula_model
from matexplore.pool.pool import Pool
from matexplore.schema.columns import FORMULA, ID, INPUT_ROLES, NOTE, checked_roles
from matexplore.schema.recipes import Groups
from matexplore.tables.table import Table, as_column


def with_roles(pool: Pool, roles: Mapping[str, str]) -> Pool:
    """The pool with the features that these roles, by column, call for."""
    if pool.space is not None or not pool.schema.named(*INPUT_ROLES):
        raise InputError("this pool was not made from a table, so its columns have no roles")
    roles = checked_roles(roles, pool.schema.roles)
    merged = [column.name for column in pool.schema.columns if column.is_merged]
    for name, role in roles.items():
        is_id = name == pool.schema.id
        if (role == ID) != is_id and not (is_id and role == FORMULA):
            raise InputError(f"the ids cannot change; to give {name!r} the role {role}, start anew")
        if role in INPUT_ROLES and name in merged:
            raise InputError(
                f"rows that differ in {name!r} were taken as one candidate, so it cannot become a "
                "setting now; start anew with that role, and import your sheets again"
            )
    schema = pool.schema.with_roles(roles)
    if not schema.named(*INPUT_ROLES):
        raise InputError("that would leave the model nothing to read; keep a column that varies")
    if schema.formula is None or schema.roles[schema.formula] not in (FORMULA, NOTE):
        schema = replace(schema, formula=next(iter(schema.named(FORMULA)), None))
    featurizer = dict(pool.featurizer)
    if schema.named(FORMULA) and FORMULA_MODEL not in featurizer:
        featurizer[FORMULA_MODEL] = formula_model(None)
    cells = {name: _as_read(pool, name) for name in schema.roles}
    table = Table("the pool", range(1, len(pool) + 1), cells)
    parts = described(table, schema, Groups(range(len(pool)), {}), featurizer)
    blocks = parts["features"]
    if ESTIMATES in pool.blocks:
        blocks[ESTIMATES] = pool.blocks[ESTIMATES]
    others = {name: held for name, held in pool.columns.items() if name not in schema.roles}
    changed = pool.changed(
        blocks=blocks,
        columns=parts["columns"] | others,
        formulas=parts["formulas"] or [None] * len(pool),
        featurizer=parts["featurizer"],
        schema=schema,
    )
    changed.check_varies()
    return changed


def _as_read(pool: Pool, name: str) -> Sequence[str]:
    if name == pool.schema.id:
        return pool.ids
    return as_column(pool.cells(name) if name in pool.names else [None] * len(pool))
