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
    """What the user's files say of each candidate, but for remarks and what is `measured`."""
    names = dict.fromkeys([*listed.schema.settings, *listed.columns])
    error_bars = error_bar_keys(*measured)
    results = paired(measured, names).values()
    columns = {}
    for name in names:
        is_result = name in results or column_key(name) in error_bars
        if not (is_result or name == SAME_ROWS or is_remark(name)):
            columns[name] = listed.cells(name)
    if listed.schema.formula in columns or not any(listed.formulas):
        return columns
    return {"formula": list(listed.formulas), **columns}


def recipes_of(listed: Listing, measured: Collection[str]) -> dict[str, list[Datum]]:
    """What to make: the formula, where that is not the id, and the settings."""
    schema = listed.schema
    results = paired(measured, schema.settings).values()
    settings = [name for name in schema.settings if name not in results]
    if len(settings) > _MOST_SETTINGS and schema.id is not None and not schema.is_drawn:
        settings = []
    columns: dict[str, list[Datum]] = {}
    pairs = zip(listed.formulas, listed.ids, strict=True)
    if any(formula not in (None, candidate) for formula, candidate in pairs):
        columns["formula"] = list(listed.formulas)
    for setting in settings:
        if molecule_names := schema.names_of(setting):
            columns[molecule_names] = listed.cells(molecule_names)
        if setting:
            columns[setting] = listed.cells(setting)
    return columns
