"""Giving the columns of an existing pool other roles. Its candidates and their ids stay."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES
from matexplore.pool.from_table import FORMULA_MODEL, described, formula_model
from matexplore.pool.pool import Pool
from matexplore.schema.columns import FORMULA, ID, INPUT_ROLES, NOTE, Schema, checked_roles
from matexplore.schema.recipes import Groups
from matexplore.tables.table import Table, as_column


def with_roles(pool: Pool, roles: Mapping[str, str]) -> Pool:
    """The pool with the features that these roles, by column, call for."""
    if pool.space is not None or not pool.schema.named(*INPUT_ROLES):
        raise InputError("this pool was not made from a table, so its columns have no roles")
    roles = checked_roles(roles, pool.schema.roles)
    _check_same_candidates(pool.schema, roles)
    schema = pool.schema.with_roles(roles)
    if not schema.named(*INPUT_ROLES):
        raise InputError("that would leave the model nothing to read; keep a column that varies")
    if schema.formula is None or schema.roles[schema.formula] not in (FORMULA, NOTE):
        schema = replace(schema, formula=next(iter(schema.named(FORMULA)), None))
    featurizer = dict(pool.featurizer)
    if schema.named(FORMULA) and FORMULA_MODEL not in featurizer:
        featurizer[FORMULA_MODEL] = formula_model(model=None)
    cells = {name: _as_read(pool, name) for name in schema.roles}
    table = Table(origin="the pool", lines=range(1, len(pool) + 1), columns=cells)
    groups = Groups(firsts=range(len(pool)), repeated={})
    parts = described(table, schema, groups, featurizer)
    blocks = parts["features"]
    if ESTIMATES in pool.blocks:
        blocks[ESTIMATES] = pool.blocks[ESTIMATES]
    others = {name: pool.columns[name] for name in pool.columns if name not in schema.roles}
    changed = pool.changed(
        blocks=blocks,
        columns=parts["columns"] | others,
        formulas=parts["formulas"] or [None] * len(pool),
        featurizer=parts["featurizer"],
        schema=schema,
    )
    changed.check_varies()
    return changed


def _check_same_candidates(schema: Schema, roles: Mapping[str, str]) -> None:
    """Refuse roles that would change the ids, or split a candidate."""
    merged = [column.name for column in schema.columns if column.is_merged]
    for name, role in roles.items():
        keeps_ids = role in (ID, FORMULA) if name == schema.id else role != ID
        if not keeps_ids:
            raise InputError(f"the ids cannot change; to give {name!r} the role {role}, start anew")
        if role in INPUT_ROLES and name in merged:
            raise InputError(
                f"rows that differ in {name!r} were taken as one candidate, so it cannot become a "
                "setting now; start anew with that role, and import your sheets again"
            )


def _as_read(pool: Pool, name: str) -> Sequence[str]:
    """One of the pool's columns, as a column of the table that it came from."""
    if name == pool.schema.id:
        return pool.ids
    return as_column(pool.cells(name) if name in pool.names else [None] * len(pool))
