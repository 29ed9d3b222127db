"""The options that describe a pool, made into one."""

from pathlib import Path

import matexplore
from matexplore.errors import InputError
from matexplore.measurements import read_labels


def read_pool(
    paths: list[Path],
    left_out: list[str],
    method: str,
    cheap: list[str] | None,
    table: Path | None,
    model: Path | None,
    dim: int,
    device: str | None,
) -> "matexplore.Pool":
    """The pool, in which neither a column that is `left_out` nor a cheap label is a feature."""
    if (cheap or table) and method != "auto":
        raise InputError(f"only auto uses a cheap label; leave it out for {method}")
    labels: dict[str, dict[str, float] | None] = dict.fromkeys(cheap or [])
    if table:
        labels = dict([read_labels(table, name) for name in labels] or [read_labels(table, None)])
    pool = matexplore.Pool.read(
        paths, ignore=[*left_out, *labels], model=model, dim=dim, device=device
    )
    for name, values in labels.items():
        pool = pool.with_cheap_label(name, values)
    return pool
