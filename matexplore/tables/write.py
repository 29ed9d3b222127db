"""Tables out, as CSV, TSV or xlsx. No text is left for a spreadsheet to evaluate."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from matexplore.files import PathLike
from matexplore.outputs import Kind, write_bytes
from matexplore.tables.read import is_workbook
from matexplore.tables.text import EVALUATED
from matexplore.tables.workbook import workbook_bytes

if TYPE_CHECKING:
    import pandas as pd


def write_table(table: pd.DataFrame, path: PathLike, kind: Kind, force: bool = False) -> None:
    """The format follows the suffix."""
    if is_workbook(path):
        cells = table.astype(object).where(table.notna(), None)
        rows = chain([list(table.columns)], cells.itertuples(index=False, name=None))
        content = workbook_bytes(rows, shape=(len(table) + 1, table.shape[1]), path=path)
    else:
        separator = "\t" if Path(path).suffix.lower() == ".tsv" else ","
        content = csv_text(table, separator).encode()
    write_bytes(path, content, kind, force)


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_escape) for name in texts})
    return safe.rename(columns=_escape).to_csv(index=False, sep=separator, lineterminator="\n")


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and EVALUATED.match(cell) else cell
