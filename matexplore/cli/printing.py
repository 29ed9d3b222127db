"""Results on standard output. Users' text is printed as text, never as markup or escapes."""

from __future__ import annotations

import json
import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matexplore.display import Rows, aligned, headed
from matexplore.files import Kind
from matexplore.tables.write import csv_text, write_table

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def held_back(*packages: str, is_dropped: bool = False) -> Iterator[None]:
    """These packages' messages wait for the block to succeed, and so tell of nothing undone."""
    loggers = [logging.getLogger(f"matexplore.{package}") for package in packages]
    held = BufferingHandler(sys.maxsize)
    for logger in loggers:
        logger.addHandler(held)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(held)
            logger.propagate = True
    for message in [] if is_dropped else held.buffer:
        logging.getLogger("matexplore").handle(message)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as dictionaries, with None for NaN, which JSON lacks."""
    return [
        {str(k): None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
        for row in table.to_dict("records")
    ]


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_rows(rows: Rows) -> None:
    print(aligned(rows))


def print_table(records: Sequence[dict[str, Any]]) -> None:
    print(aligned(headed(records)))


def emit(table: pd.DataFrame, output: Path | None, kind: Kind, force: bool) -> None:
    if output:
        write_table(table, output, kind, force)
    else:
        print(csv_text(table), end="")
