"""Tables out, as CSV, TSV or xlsx. No text is left for a spreadsheet to evaluate."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from matexplore.files import Kind, PathLike, write_bytes
from matexplore.tables.read import is_workbook, read_cells
from matexplore.tables.text import EVALUATED
from matexplore.tables.workbook import has_comments, workbook_bytes

if TYPE_CHECKING:
    import pandas as pd


def table_kind(
    name: str,
    start: str,
    rest: str = "",
    also: Collection[str] = (),
    is_unedited: Callable[[dict[str, str]], bool] | None = None,
) -> Kind:
    """Tables whose header begins with the columns `start`, as in "id,mean", and holds no stranger.

    Its further names match the pattern `rest` or are among `also`. Each row passes `is_unedited`.
    """

    def is_one(path: Path) -> bool:
        rows, _, _, others, *_ = read_cells(path)
        header, first = rows[0][1], start.split(",")
        return (
            not (others or (is_workbook(path) and has_comments(path)))
            and header[: len(first)] == first
            and all(
                re.fullmatch(rest, key) or key.removesuffix(" (setting)") in also
                for key in header[len(first) :]
            )
            and all(len(cells) <= len(header) for _, cells in rows)
            and all(
                is_unedited(dict(zip(header, cells + [""] * len(header), strict=False)))
                for _, cells in rows[1:]
                if is_unedited
            )
        )

    return Kind(name, is_one)


def write_table(table: pd.DataFrame, path: PathLike, kind: Kind, force: bool = False) -> None:
    """The format follows the suffix."""
    if is_workbook(path):
        cells = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
        shape = len(table) + 1, table.shape[1]
        content = workbook_bytes(chain([list(table.columns)], cells), shape, path)
    else:
        content = csv_text(table, "\t" if Path(path).suffix.lower() == ".tsv" else ",").encode()
    write_bytes(path, content, kind, force)


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_escape) for name in texts})
    return safe.rename(columns=_escape).to_csv(index=False, sep=separator, lineterminator="\n")


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and EVALUATED.match(cell) else cell
