"""A pool from whatever the user points at, with the rules on which columns are no features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.messages import held_back
from matexplore.schema.columns import Schema
from matexplore.schema.naming import id_columns
from matexplore.schema.sheets import results_in
from matexplore.tables.cells import marks_gap
from matexplore.tables.names import paired
from matexplore.tables.read import TableSource, read_table, table_among
from matexplore.tables.table import Table

if TYPE_CHECKING:
    from matexplore.devices import Device
    from matexplore.pool.pool import Pool


def property_in(results: Table, pool: Table | None, name: str | None, others: list[str]) -> str:
    """The column that holds the values, which must be known before the pool is read."""
    if name is not None and results.find(name, "value", "status", *others):
        return name
    ids = set(id_columns(pool) if pool else ())
    shared = paired(pool.columns if pool else (), results.columns)
    schema = Schema.of_numbers(name for name in shared if name not in ids)
    with held_back("schema", is_dropped=True):  # all that is said when the table is recorded
        sheet, _ = results_in(schema, results, name, others, is_id=lambda _: False)
    return sheet.name or ""


def incomplete_columns(pool: Table | None, names: Sequence[str]) -> list[str]:
    """The `names` that the pool's table lacks for some candidates; they can be no features."""
    if not pool:
        return list(dict.fromkeys(names))
    incomplete = []
    for name in dict.fromkeys(names):
        column = pool.find(name)
        if not column or any(map(marks_gap, pool.columns[column])):
            incomplete.append(name)
    return incomplete


def measured_goals(pool: Table | None, goals: Sequence[str], limits: Sequence[str]) -> list[str]:
    """The goals that have to be measured. The others are known in advance, and stay features.

    A goal is measured if the pool's table lacks it for some candidates. If that would leave nothing
    to measure, the table's columns are the answers, and all goals count as measured.
    """
    if incomplete_columns(pool, [*goals, *limits]):
        return incomplete_columns(pool, goals)
    return list(goals)


def read_pool(
    source: Sequence[PathLike] | TableSource,
    *,
    measured: Sequence[str],
    ignore: Sequence[str],
    roles: Mapping[str, str],
    labels: Sequence[str],
    cheap_table: TableSource | None,
    model: PathLike | None,
    dim: int,
    device: Device,
) -> Pool:
    from matexplore.pool.pool import Pool

    table_source = table_among(source)
    table = None if table_source is None else read_table(table_source)
    estimates = None if cheap_table is None else read_table(cheap_table)
    if estimates and not labels:
        labels = [property_in(estimates, pool=table, name=None, others=[])]
    if table:
        pool = Pool.from_table(
            table, measured=[*measured, *labels], ignore=ignore, roles=roles, model=model
        )
    elif roles:
        raise InputError("only the columns of a table have roles, and this pool is structures")
    else:
        structures: Any = source
        pool = Pool.from_structures(structures, model=model, dim=dim, device=device)
        for name in ignore:
            pool.cells(name)  # refuses a misspelt name
    for name in labels:
        pool = pool.with_cheap_label(name, estimates)
    return pool
