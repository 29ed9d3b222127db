"""Results on standard output. Users' text is printed as text, never as markup or escapes."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matexplore.display import Rows, aligned, headed
from matexplore.outputs import Kind
from matexplore.tables.write import csv_text, write_table

if TYPE_CHECKING:
    import pandas as pd


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as dictionaries, with None for NaN, which JSON lacks."""
    return [_without_nan(row) for row in table.to_dict("records")]


def _without_nan(row: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(name): None if isinstance(cell, float) and math.isnan(cell) else cell
        for name, cell in row.items()
    }


def to_the_mev(value: object) -> object:
    """Give an energy of 10 eV or more three decimals, where the usual four digits are too few."""
    return f"{value:.3f}" if isinstance(value, float) and 10 <= abs(value) < 1e9 else value


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_rows(rows: Rows) -> None:
    print(aligned(rows))


def print_table(records: Sequence[dict[str, Any]]) -> None:
    print(aligned(headed(records)))


def emit(table: pd.DataFrame, output: Path | None, kind: Kind, force: bool) -> None:
    """Write the table to `output`, or without one print it as CSV."""
    if output:
        write_table(table, output, kind, force)
    else:
        print(csv_text(table), end="")
