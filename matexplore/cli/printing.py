"""Results on standard output. Users' text is printed as text, never as markup or escapes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matexplore.tables import csv_text, write_table

if TYPE_CHECKING:
    import pandas as pd


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as dictionaries, with None for NaN, which JSON lacks."""
    return [
        {str(k): None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
        for row in table.to_dict("records")
    ]


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    cells = [[text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Aligned columns under their names; a column that is empty throughout is left out."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    print_rows([names, *([row[name] for name in names] for row in rows)])


def emit(table: pd.DataFrame, output: Path | None) -> None:
    if output:
        write_table(table, output)
    else:
        print(csv_text(table), end="")


def text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.4g}"
    shown = "" if cell is None else str(cell)
    return shown if shown.isprintable() else repr(shown)
