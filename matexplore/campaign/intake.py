"""From what the user gives to results of the pool's candidates.

A result may name its candidate by id, settings or formula. What is not in the pool yet joins it,
and a value of a cheap label goes to that label. Known ids are taken without reading the pool.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from matexplore.campaign.known_goals import less_known_values
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import InputError
from matexplore.pool.layout import Keys
from matexplore.tables.names import column_key, error_bar_keys, find, listed
from matexplore.tables.results import UNNAMED, Measurement
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

_NEXT_SETTING = re.compile(r"[,;]\s*(?=[^,;=]*[^\W\d][^,;=]*=)")


def from_mapping(
    ledger: Ledger, stored: StoredPool, values: Any, sd: Any, note: str
) -> list[Measurement]:
    """From name -> value, or name -> property -> value. A name may be a recipe: "T=450, t=2".

    `sd` is a number, or a mapping by name or by property.
    """
    main = ledger.properties()[ledger.asked()[0]] or UNNAMED
    bars = {str(key): bar for key, bar in sd.items()} if hasattr(sd, "items") else {}
    unused, rows = set(bars), []
    for name, cell in values.items():
        cells = cell if isinstance(cell, Mapping) else {None: cell}
        if len(cells) > 1 and sd is not None and (not bars or str(name) in bars):
            raise InputError("one sd cannot serve several properties; give sd={property: sd}")
        own_bars = _error_bars_among(ledger, cells)
        for key, value in cells.items():
            owner = None if key is None else str(key)
            if owner in own_bars.values():
                continue
            found = str(name) if str(name) in bars else find(bars, owner or main) or ""
            unused.discard(found)
            bar = bars.get(found) if hasattr(sd, "items") else sd
            if owner in own_bars:
                bar = cells[own_bars[owner]]
            rows.append(replace(Measurement.of(name, value, bar, note), property=owner))
    if unused:
        raise InputError(f"the sd of {min(unused)!r} fits no id or property given; check the name")
    unknown = dict.fromkeys(row.id for row in rows if not ledger.has_id(row.id))
    ids = {name: _typed_id(ledger, stored, name) for name in unknown}
    return [replace(row, id=ids.get(row.id, row.id)) for row in rows]


def _error_bars_among(ledger: Ledger, cells: Mapping[Any, Any]) -> dict[str, str]:
    """By property, the key such as NAME_sd that holds its error bar and is no property itself."""
    keys = [key for key in cells if isinstance(key, str)]
    found = {key: find(keys, *error_bar_keys(key)) for key in keys}
    return {key: bar for key, bar in found.items() if bar and not ledger.find_property(bar)}


def from_table(
    ledger: Ledger, stored: StoredPool, table: Table, skip_unknown: bool = False
) -> list[Measurement]:
    """The results for the campaign's properties. The first table may name the goal's."""
    main = ledger.asked()[0]
    names = ledger.properties()
    own = names.pop(main)
    if ledger.known_goals() and not _has_ids(ledger, table):
        # Its rows are then found by their settings, and a goal may be one of those.
        settings = ledger.layout().settings
        for number in ledger.known_goals():
            if find(settings, names[number] or UNNAMED):
                del names[number]
    others = [*(name or UNNAMED for name in names.values()), *cheap_labels(ledger)]
    sheet, keys = ledger.layout().results(table, own, others, ledger.has_id)
    if sheet.name and not own and column_key(sheet.name) != UNNAMED:
        ledger.name_property(main, sheet.name)
    if sheet.unread:
        message = "%s: did not record %s; name a property with --property, and call error bars 'sd'"
        log.warning(message, table.origin, listed(sheet.unread))
    if own and table.find(own):  # so that its values are not taken for bare numbers
        named = [replace(row, property=row.property or own) for row in sheet.measurements]
        sheet = replace(sheet, measurements=named)
    says_more = keys.settings or keys.formula not in (None, keys.id)
    if not says_more and all(ledger.has_id(row.id) for row in sheet.measurements):
        return less_known_values(ledger, stored.get, sheet.measurements)
    ids = _ids(ledger, stored, table, keys, sheet.rows, skip_unknown)
    pairs = list(zip(sheet.measurements, ids, strict=True))
    if strays := [row for row, name in pairs if not name]:
        message = "%s: passed over %d results, such as this, that are not in the pool"
        log.warning(message, strays[0].origin, len(strays))
    found = [replace(row, id=name) for row, name in pairs if name]
    return less_known_values(ledger, stored.get, found)


def _has_ids(ledger: Ledger, table: Table) -> bool:
    return any(ledger.has_id(cell) for name in table.id_columns() for cell in table.columns[name])


def cheap_labels(ledger: Ledger) -> list[str]:
    """Those whose names no measured property has."""
    return [name for name in ledger.cheap_labels() if not ledger.find_property(name)]


def less_cheap_labels(
    ledger: Ledger, stored: StoredPool, rows: list[Measurement]
) -> tuple[list[Measurement], int]:
    """Update the cheap labels. Returns the other results, and how many labels changed."""
    labels, results = cheap_labels(ledger), []
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if not (labels and row.property and (label := find(labels, row.property))):
            results.append(row)
        elif row.value is None or row.bound:
            place = f"{row.origin}: " if row.origin else ""
            raise InputError(f"{place}{label!r} is a cheap label, so {row.id!r} needs a number")
        else:
            values[label][ledger.row_of(row.id)].append(row.value)
    means = {name: {row: fmean(v) for row, v in held.items()} for name, held in values.items()}
    return results, sum(stored.relabel(ledger, *change) for change in means.items())


def _typed_id(ledger: Ledger, stored: StoredPool, name: str) -> str:
    pairs = [part.partition("=") for part in _NEXT_SETTING.split(name)]
    is_recipe = all(sign for _, sign, _ in pairs)
    columns: dict[str, Sequence[str]]
    columns = {k.strip(): [cell.strip()] for k, _, cell in pairs} if is_recipe else {"id": [name]}
    table = Table(repr(name), [0], columns)
    keys = ledger.layout().keys(table, [], ledger.has_id)
    for stray in (column for column in columns if column not in keys.apart):
        known = listed(ledger.layout().settings) or "none"
        raise InputError(f"{name!r} is no id, and {stray!r} is no setting; the pool has {known}")
    count, (found,) = ledger.count_candidates(), _ids(ledger, stored, table, keys, [0])
    if count == ledger.count_candidates():
        log.info("%r is the candidate %r", name, found)
    return found


def _ids(
    ledger: Ledger,
    stored: StoredPool,
    table: Table,
    keys: Keys,
    rows: Sequence[int],
    skip_unknown: bool = False,
) -> list[str]:
    from matexplore.pool.matching import named_or_new

    ids, more = named_or_new(stored.get(ledger), table, keys, rows, skip_unknown=skip_unknown)
    if more is not None:
        stored.add(ledger, more)
    return ids
