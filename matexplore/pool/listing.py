"""What there is to say of candidates beside their features. Loads no array library."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

from matexplore.schema.columns import Schema
from matexplore.tables.names import column_key, error_bar_keys, is_remark, paired

if TYPE_CHECKING:
    from matexplore.features.base import Datum

SAME_ROWS = "same rows"  # a column of the numbers of further rows with a candidate's settings
_MOST_SETTINGS = 32  # more columns than this describe a candidate, and are no recipe to follow


class Listing(Protocol):
    """A pool, or a few of its rows. The lists hold one entry for each candidate."""

    ids: list[str]
    formulas: list[str | None]
    columns: dict[str, list[Datum]]
    schema: Schema

    def cells(self, name: str) -> list[Datum]:
        """One of `columns`, or a feature."""


def own_columns_of(listed: Listing, measured: Collection[str]) -> dict[str, list[Datum]]:
    """As `Pool.own_columns`."""
    names = dict.fromkeys([*listed.schema.settings, *listed.columns])
    bars = error_bar_keys(*measured)
    results = paired(measured, names).values()
    kept = (n for n in names if n not in results and column_key(n) not in bars)
    columns = {n: listed.cells(n) for n in kept if n != SAME_ROWS and not is_remark(n)}
    is_listed = listed.schema.formula in columns or not any(listed.formulas)
    return columns if is_listed else {"formula": list(listed.formulas), **columns}


def recipes_of(listed: Listing, measured: Collection[str]) -> dict[str, list[Datum]]:
    """As `Pool.recipes`."""
    results = paired(measured, listed.schema.settings).values()
    names = [name for name in listed.schema.settings if name not in results]
    if len(names) > _MOST_SETTINGS and listed.schema.id is not None and not listed.schema.is_drawn:
        names = []
    is_news = any(f not in (None, i) for f, i in zip(listed.formulas, listed.ids, strict=True))
    formulas: dict[str, list[Datum]] = {"formula": list(listed.formulas)} if is_news else {}
    shown = [shown for name in names for shown in (listed.schema.names_of(name), name) if shown]
    return formulas | {name: listed.cells(name) for name in shown}
