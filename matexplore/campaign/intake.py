"""From what the user gives to results of the pool's candidates.

A result may name its candidate by id, settings or formula. What is not in the pool yet joins it,
and a value of a cheap label goes to that label. Known ids are taken without reading the pool.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

from matexplore.campaign.known_goals import less_known_values
from matexplore.campaign.store.ledger import Ledger
from matexplore.campaign.stored_pool import StoredPool
from matexplore.errors import InputError
from matexplore.schema.columns import MOLECULE, OUTCOME
from matexplore.schema.naming import id_columns
from matexplore.schema.sheets import Keys, keys_in, predicted_columns, results_in
from matexplore.tables.names import column_key, error_bars_among, find, listed
from matexplore.tables.numbers import is_rounded
from matexplore.tables.results import UNNAMED, Measurement
from matexplore.tables.table import Table

if TYPE_CHECKING:
    from matexplore.pool.pool import Pool

log = logging.getLogger(__name__)

_SHOWN = 10  # ids in a message
_NEXT_SETTING = re.compile(r"[,;]\s*(?=[^,;=]*[^\W\d][^,;=]*=)")


def from_mapping(
    ledger: Ledger, stored: StoredPool, values: Any, sd: Any, note: str
) -> list[Measurement]:
    """From name -> value, or name -> property -> value. A name may be a recipe: "T=450, t=2".

    `sd` is a number, or a mapping by name or by property.
    """
    main = ledger.properties()[ledger.asked()[0]] or UNNAMED
    bars = {str(key): bar for key, bar in sd.items()} if hasattr(sd, "items") else {}
    unused = set(bars)
    rows = []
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
    return {
        key: bar for key, bar in error_bars_among(keys).items() if not ledger.find_property(bar)
    }


def from_table(
    ledger: Ledger, stored: StoredPool, table: Table, skip_unknown: bool = False
) -> list[Measurement]:
    """The results for the campaign's properties. The first table may name the goal's."""
    main = ledger.asked()[0]
    own, others = _properties_to_read(ledger, table)
    table = _without_predictions(ledger, table)
    sheet, keys = results_in(ledger.schema(), table, own, others, is_id=ledger.has_id)
    if sheet.name and not ledger.properties()[main] and column_key(sheet.name) != UNNAMED:
        ledger.name_property(main, sheet.name)
    if sheet.unread:
        message = "%s: did not record %s; name a property with --property, and call error bars 'sd'"
        log.warning(message, table.origin, listed(sheet.unread))
    if own and table.find(own):  # so that its values are not taken for bare numbers
        named = [replace(row, property=row.property or own) for row in sheet.measurements]
        sheet = sheet._replace(measurements=named)
    says_more = keys.settings or keys.formula not in (None, keys.id)
    if not says_more and all(ledger.has_id(row.id) for row in sheet.measurements):
        return less_known_values(ledger, stored.get, sheet.measurements)
    ids = _ids(ledger, stored, table, keys, sheet.rows, sheet.measurements, skip_unknown)
    pairs = list(zip(sheet.measurements, ids, strict=True))
    if ledger.has_space() and keys.id == ledger.schema().id:
        _withdraw_replaced(ledger, {row.id for row, name in pairs if name != row.id} - set(ids))
    if strays := [row for row, name in pairs if not name]:
        message = "%s: passed over %d results, such as this, that are not in the pool"
        log.warning(message, strays[0].origin, len(strays))
    found = [replace(row, id=name) for row, name in pairs if name]
    return less_known_values(ledger, stored.get, found)


def _withdraw_replaced(ledger: Ledger, ids: set[str]) -> None:
    """In a search space, what was really made in place of a suggestion settles it."""
    for name, _ in ledger.waiting():
        if name in ids:
            ledger.withdraw(name)
            log.info("%r was made with other settings, and is no longer pending", name)


def _properties_to_read(ledger: Ledger, table: Table) -> tuple[str | None, list[str]]:
    """The name of the property that suggestions ask for, if that is known, and the others'."""
    schema = ledger.schema()
    names = ledger.properties()
    own = names.pop(ledger.asked()[0])
    if ledger.known_goals() and (ledger.has_space() or not _has_ids(ledger, table)):
        # Its rows are then found by their settings, and a goal may be one of those.
        for number in ledger.known_goals():
            if find(schema.settings, names[number] or UNNAMED):
                del names[number]
    others = [*(name or UNNAMED for name in names.values()), *cheap_labels(ledger)]
    outcomes = [
        name
        for name in schema.named(OUTCOME)
        if table.find(name) and not (ledger.find_property(name) or find(others, name))
    ]
    if own is None and len(outcomes) == 1:
        return outcomes[0], others
    return own, others if own is None else [*others, *outcomes]


def _has_ids(ledger: Ledger, table: Table) -> bool:
    return any(ledger.has_id(cell) for name in id_columns(table) for cell in table.text(name))


def _without_predictions(ledger: Ledger, table: Table) -> Table:
    """What the user has added to a table of suggestions, with any error bars typed under `sd`."""
    own = predicted_columns(table)
    bare = table.without(own)
    if "sd" not in own or "excluded" in own or "id" not in table.columns:
        return bare
    predicted = defaultdict(list)
    for suggestion in ledger.suggestions():
        predicted[suggestion.id].append(suggestion.sd or math.inf)
    typed = []
    for name, cell in zip(table.text("id"), table.text("sd"), strict=True):
        is_ours = name not in predicted or any(is_rounded(sd, cell) for sd in predicted[name])
        typed.append("" if is_ours else cell)
    return bare.with_columns({"sd": typed}) if any(typed) else bare


def cheap_labels(ledger: Ledger) -> list[str]:
    """Those whose names no measured property has."""
    return [name for name in ledger.cheap_labels() if not ledger.find_property(name)]


def less_cheap_labels(
    ledger: Ledger, stored: StoredPool, rows: list[Measurement]
) -> tuple[list[Measurement], int]:
    """Update the cheap labels. Returns the other results, and how many labels changed."""
    labels = cheap_labels(ledger)
    results = []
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


def meant_id(ledger: Ledger, stored: StoredPool, name: str) -> str:
    """`name` itself, unless it is a recipe."""
    return _typed_id(ledger, stored, name) if "=" in name and not ledger.has_id(name) else name


def _typed_id(ledger: Ledger, stored: StoredPool, name: str) -> str:
    schema = ledger.schema()
    pairs = [part.partition("=") for part in _NEXT_SETTING.split(name)]
    if len(schema.settings) == 1 == len(schema.named(MOLECULE)) and not name.isdecimal():
        (setting,) = schema.settings
        if not find([setting, schema.names_of(setting) or ""], pairs[0][0]):  # as C=O is no recipe
            pairs = [(setting, "=", name)]
    is_recipe = all(sign for _, sign, _ in pairs)
    columns: dict[str, Sequence[str]]
    columns = {k.strip(): [cell.strip()] for k, _, cell in pairs} if is_recipe else {"id": [name]}
    table = Table(repr(name), [0], columns)
    keys = keys_in(ledger.schema(), table, values=[], is_id=ledger.has_id)
    for stray in (column for column in columns if column not in keys.apart):
        known = listed(ledger.schema().settings) or "none"
        raise InputError(f"{name!r} is no id, and {stray!r} is no setting; the pool has {known}")
    count = ledger.count_candidates()
    (found,) = _ids(ledger, stored, table, keys, [0])
    if ledger.has_space() or count == ledger.count_candidates():  # a pool announces its own
        log.info("%r is the candidate %r", name, found)
    return found


def _ids(
    ledger: Ledger,
    stored: StoredPool,
    table: Table,
    keys: Keys,
    rows: Sequence[int],
    results: Sequence[Measurement] = (),
    skip_unknown: bool = False,
) -> list[str]:
    """The id that each of `rows` means. `results` are those that the rows hold."""
    from matexplore.pool.matching import named_or_new, without_changing_columns

    pool = stored.get(ledger)

    def second_look() -> Keys:
        listed_now = defaultdict(set)
        for row, result in zip(rows, results, strict=False):
            listed_now[row].add(result.value)
        recorded = defaultdict(set)
        for entry in ledger.history():
            recorded[entry.row].add(entry.value)
        return without_changing_columns(pool, table, keys, listed_now, recorded)

    ids, more = named_or_new(
        pool, table, keys, rows, skip_unknown=skip_unknown, second_look=second_look
    )
    if more is not None:
        stored.add(ledger, more)
    if more is not None and pool.space is not None:
        _warn_of_outsiders(more)
    return ids


def _warn_of_outsiders(more: "Pool") -> None:
    from matexplore.pool.search_space.candidates import lie_outside

    outsiders = [name for name, is_out in zip(more.ids, lie_outside(more), strict=True) if is_out]
    if outsiders:
        log.warning(
            "outside the search space, so they teach the model but cannot be the best: %s%s",
            listed(outsiders[:_SHOWN]),
            ", ..." if outsiders[_SHOWN:] else "",
        )
