"""Rows as aligned text or as HTML. Users' text stays text, never markup or terminal escapes."""

import html
from collections.abc import Iterable, Sequence

Rows = Iterable[Sequence[object]]


class Tabular:
    """Prints as the tables that `_tables` gives, in a terminal and in a notebook."""

    def _tables(self) -> list[Rows]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(aligned, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(_html, self._tables()))


def aligned(rows: Rows) -> str:
    cells = [[text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def headed(records: Sequence[dict[str, object]]) -> Rows:
    """A header row of the records' keys, then their values. Empty columns are left out."""
    names = [name for name in records[0] if any(row[name] is not None for row in records)]
    return [names, *([row[name] for name in names] for row in records)]


def text(cell: object) -> str:
    """A cell for display: floats have four digits, and unprintable characters are escaped."""
    if isinstance(cell, float):
        return f"{cell:.4g}"
    shown = "" if cell is None else str(cell)
    return shown if shown.isprintable() else repr(shown)


def label_of(thing: object) -> str:
    """What a user's function or object is called: by its `label`, its name or that of its class."""
    thing = getattr(thing, "func", thing)  # of a functools.partial
    for name in (thing, getattr(thing, "label", None), getattr(thing, "__name__", None)):
        if isinstance(name, str):
            return name
    return type(thing).__name__


def in_full(cell: object) -> object:
    """A number as text with all of its digits, which `text` would round."""
    return f"{cell:.12g}" if isinstance(cell, float) else cell


def _html(rows: Rows) -> str:
    lines = []
    for row in rows:
        cells = [f'<td style="text-align: left">{html.escape(text(cell))}</td>' for cell in row]
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"
