"""What `Pool` is given directly, as arrays, tensors or DataFrames, in the forms that it keeps."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from matexplore.errors import InputError
from matexplore.features.base import FEATURES, Block, Datum, as_datum
from matexplore.pool.from_table import Parts, candidates_in
from matexplore.schema.columns import Schema
from matexplore.tables.read import read_table

_NUMERIC_KINDS = "biuf"  # of NumPy's dtypes: booleans, integers and floats


def parts_of(ids: list[str], features: Any) -> Parts:
    """The arguments of `Pool` that follow from these features.

    A DataFrame with words or formulas is described as a table would be.
    """
    if isinstance(features, Mapping):
        if all(isinstance(block, Block) for block in features.values()):
            return {"features": dict(features)}
        import pandas as pd

        features = pd.DataFrame(dict(features))
    is_frame = hasattr(features, "dtypes")
    if not is_frame:
        return {"features": {FEATURES: Block.of(features)}}
    if all(dtype.kind in _NUMERIC_KINDS for dtype in features.dtypes):
        schema = Schema.of_numbers(name for name in features.columns if isinstance(name, str))
        return {"features": {FEATURES: Block.of(features)}, "schema": schema}
    if len(features) != len(ids):
        raise InputError(f"the pool has {len(ids)} ids but {len(features)} rows of features")
    check_unique(ids)
    table = read_table(features.reset_index(drop=True).assign(id=ids))
    parts = candidates_in(table, stated={}, model=None)
    if len(parts["ids"]) < len(ids):
        raise InputError("correct the formulas that cannot be read, or use Pool.from_table")
    return parts


def plain_values(values: Iterable[object]) -> Iterable[object]:
    """The elements of arrays and tensors as plain Python values."""
    return values.tolist() if hasattr(values, "tolist") else values


def as_cells(values: Iterable[object]) -> list[Datum]:
    """A column as a list of texts, floats and None."""
    cells: list[Any] = list(plain_values(values))
    is_text = set(map(type, cells)) <= {str, type(None)}
    return cells if is_text else list(map(as_datum, cells))


def check_unique(ids: list[str]) -> None:
    if len(set(ids)) < len(ids):
        name = next(name for name, count in Counter(ids).items() if count > 1)
        raise InputError(f"the id {name!r} occurs twice in the pool; rename or remove one")
