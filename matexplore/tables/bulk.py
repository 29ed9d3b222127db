"""The body of a long CSV file, column by column. Row by row it takes ten times as long."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from matexplore.tables import names, numbers
from matexplore.tables.table import Numbers
from matexplore.tables.text import EVALUATED

_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,14})")


def body(
    path: Path, separator: str, line: int, header: list[str], head: list[Sequence[str]]
) -> tuple[Sequence[int], list[Sequence[str]]] | None:
    """The numbers of the rows after `line` that hold anything, and their columns.

    `head` is how the columns begin. None if a line is not simply one row, as with a note that has
    line breaks, a stray quotation mark, or too many cells: those need a reader that can name them.
    """
    count, is_quoted = _survey(path)
    keys = [str(number) for number in range(len(header))]
    schema = dict.fromkeys(keys, pl.String)
    texts = {key: pl.col(key).fill_null("").str.strip_chars() for key in keys}
    has_commas = separator != "," or is_quoted
    parsers = {
        key: parser
        for key, name, cells in zip(keys[1:], header[1:], head[1:], strict=True)
        if (parser := _parser(texts[key], name, cells, has_commas)) is not None
    }
    try:
        rows = pl.scan_csv(
            path.absolute(),
            has_header=False,
            separator=separator,
            skip_lines=line,
            schema=schema,
            glob=False,
        )
        found = rows.select(parsers.get(key, _unescaped(key)) for key in keys).collect(
            engine="streaming"
        )
        if odd := [key for key in parsers if not found[key].is_finite().all()]:
            found = found.with_columns(
                rows.select(map(_unescaped, odd)).collect(engine="streaming")
            )
    except pl.exceptions.PolarsError:
        return None
    words = pl.col(pl.String)
    if len(found) != count - line or any(found.select(words.str.contains('"').any()).row(0)):
        return None
    filled = found.select(
        pl.any_horizontal(words != "", pl.col(pl.Float64).is_not_null())
    ).to_series()
    lines: Sequence[int] = range(line + 1, count + 1)
    if not filled.all():
        found, lines = found.filter(filled), (np.flatnonzero(filled) + line + 1).tolist()
    columns = (found.drop_in_place(key) for key in keys)
    return lines, [_cells(c) if c.dtype == pl.String else Numbers(c.to_numpy()) for c in columns]


def _survey(path: Path) -> tuple[int, bool]:
    """The number of lines, or 0 if they end in more than one way; and whether any has a quote."""
    count, bare, is_quoted, last = 0, 0, False, b"\n"
    with path.open("rb") as file:
        while block := file.read(1 << 20) + file.readline():
            count, last = (
                count + int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10)),
                block[-1:],
            )
            bare += b"\r" in block and block.count(b"\r") - block.count(b"\r\n")
            is_quoted |= b'"' in block
    return 0 if bare else count + (last != b"\n"), is_quoted


def _parser(text: pl.Expr, name: str, head: Sequence[str], has_commas: bool) -> pl.Expr | None:
    """For a column of plain numbers whose spelling cannot matter. Any other cell becomes NaN."""
    cells = [cell for cell in head[:200] if cell]
    if not cells or names.names_an_id(name) or names.is_remark(name):
        return None
    marks = numbers.decimal_marks(cells)
    if marks == {","}:
        values = text.str.replace_many([".", ","], ["?", "."]).cast(pl.Float64, strict=False)
    elif marks == {"."} or (not has_commas and all(map(numbers.readings, cells))):
        values = text.cast(pl.Float64, strict=False)
    elif all(map(_WHOLE.fullmatch, cells)):
        values = text.cast(pl.Int64, strict=False).cast(pl.Float64)
    else:
        return None
    return pl.when(text != "").then(values.fill_null(np.nan))


def _unescaped(key: str) -> pl.Expr:
    return pl.col(key).fill_null("").str.replace(f"^'({EVALUATED.pattern})", "$1").str.strip_chars()


def _cells(column: pl.Series) -> list[str]:
    """Words that recur share their memory."""
    if column.head(1000).n_unique() > 100:
        return column.to_list()
    words = column.unique().sort()
    return list(np.array(words.to_list(), dtype=object)[words.search_sorted(column).to_numpy()])
