"""Tables out, as CSV, TSV or xlsx. No text is left for a spreadsheet to evaluate."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from matexplore.files import PathLike
from matexplore.outputs import Kind, write_bytes, writing
from matexplore.tables.read import is_workbook
from matexplore.tables.text import EVALUATED
from matexplore.tables.workbook import workbook_bytes

if TYPE_CHECKING:
    import pandas as pd

_CHUNK = 100_000  # rows whose text is held at once


def write_table(table: pd.DataFrame, path: PathLike, kind: Kind, force: bool = False) -> None:
    """Write a table in the format that the suffix of `path` names."""
    if is_workbook(path):
        cells = table.astype(object).where(table.notna(), None)
        rows = chain([list(table.columns)], cells.itertuples(index=False, name=None))
        content = workbook_bytes(rows, shape=(len(table) + 1, table.shape[1]), path=path)
        write_bytes(path, content, kind, force)
        return
    separator = "\t" if Path(path).suffix.lower() == ".tsv" else ","
    with writing(path, kind, force) as scratch, scratch.open("wb") as file:
        for start in range(0, max(len(table), 1), _CHUNK):
            part = table.iloc[start : start + _CHUNK]
            file.write(csv_text(part, separator, has_header=start == 0).encode())


def csv_text(table: pd.DataFrame, separator: str = ",", has_header: bool = True) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_escape) for name in texts})
    safe = safe.rename(columns=_escape)
    return safe.to_csv(index=False, header=has_header, sep=separator, lineterminator="\n")


def _escape(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and EVALUATED.match(cell) else cell
