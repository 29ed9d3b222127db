"""The options that describe a pool, made into one."""

from collections.abc import Sequence
from pathlib import Path

import matexplore
from matexplore.cli.printing import held_back
from matexplore.errors import InputError
from matexplore.pool.layout import Layout
from matexplore.tables.cells import is_no_number
from matexplore.tables.names import find, listed, paired
from matexplore.tables.read import is_table
from matexplore.tables.table import Table


def table_path(paths: list[Path]) -> Path | None:
    """The pool's table, if it is not made of structures."""
    return paths[0] if len(paths) == 1 and is_table(paths[0]) else None


def property_in(results: Table, pool: Table | None, name: str | None, others: list[str]) -> str:
    """The column that holds the values, which must be known before the pool is read."""
    if name is not None and results.find(name, "value", "status", *others):
        return name
    ids = set(pool.id_columns() if pool else ())
    shared = paired(pool.columns if pool else (), results.columns)
    layout = Layout(settings=[column for column in shared if column not in ids])
    with held_back(
        "tables", "pool", is_dropped=True
    ):  # all that is said when the table is recorded
        return layout.results(results, name, others, lambda _: False)[0].name or ""


def measured_limits(pool: Table | None, names: Sequence[str]) -> list[str]:
    """Those that the pool's table lacks for some candidates, and that are thus no features."""
    columns = {name: pool and pool.find(name) for name in names}
    return [
        n for n, c in columns.items() if not (pool and c) or any(map(is_no_number, pool.columns[c]))
    ]


def read_pool(
    source: list[Path] | Table,
    own: list[str],
    ignore: list[str] | None,
    method: str,
    cheap: list[str] | None,
    cheap_table: Table | None,
    model: Path | None,
    dim: int,
    device: str | None,
) -> "matexplore.Pool":
    """The pool, in which the properties' `own` columns and cheap labels are no features."""
    if (cheap or cheap_table) and method != "auto":
        raise InputError(f"only auto uses a cheap label; leave it out for {method}")
    table, labels = source if isinstance(source, Table) else None, cheap or []
    if cheap_table:
        labels = labels or [property_in(cheap_table, table, None, [])]
    if isinstance(source, Table):
        if model:
            raise InputError(f"{source.origin}: a table has its own features; leave out --model")
        for name in (name for name in ignore or [] if find(source.columns, name) is None):
            known = listed(list(source.columns)[:20])
            raise InputError(f"the pool has no column {name!r}; it has {known}")
        pool = matexplore.Pool.from_table(source, ignore=[*own, *(ignore or []), *labels])
    else:
        pool = matexplore.Pool.from_structures(source, model=model, dim=dim, device=device)
        for name in ignore or []:
            pool.cells(name)  # refuses a misspelt name
    for name in labels:
        pool = pool.with_cheap_label(name, cheap_table)
    return pool
