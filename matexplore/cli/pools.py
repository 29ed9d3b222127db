"""The options that describe a pool, made into one."""

from pathlib import Path

import matexplore
from matexplore.errors import InputError
from matexplore.tables.read import FORMULA_NAMES, ID_NAMES, column_key
from matexplore.tables.results import read_labels


def read_pool(
    paths: list[Path],
    own: list[str],
    ignore: list[str] | None,
    method: str,
    cheap: list[str] | None,
    table: Path | None,
    model: Path | None,
    dim: int,
    device: str | None,
) -> "matexplore.Pool":
    """The pool, in which the properties' `own` columns and cheap labels are no features."""
    if (cheap or table) and method != "auto":
        raise InputError(f"only auto uses a cheap label; leave it out for {method}")
    labels: dict[str, dict[str, float] | None] = dict.fromkeys(cheap or [])
    if table:
        labels = dict([read_labels(table, name) for name in labels] or [read_labels(table, None)])
    pool = matexplore.Pool.read(
        paths, ignore=[*own, *(ignore or []), *labels], model=model, dim=dim, device=device
    )
    for name in ignore or []:
        if column_key(name) not in (*ID_NAMES, *FORMULA_NAMES):
            pool.cells(name)  # refuses a misspelt name, whose column would stay a feature
    for name, values in labels.items():
        pool = pool.with_cheap_label(name, values)
    return pool
