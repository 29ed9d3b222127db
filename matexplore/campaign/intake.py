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
from matexplore.schema.columns import MOLECULE, OUTCOME, Schema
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
# A comma or semicolon before the next NAME=, so that a decimal comma does not split a recipe.
_NEXT_SETTING = re.compile(r"[,;]\s*(?=[^,;=]*[^\W\d][^,;=]*=)")


def from_mapping(
    ledger: Ledger, stored: StoredPool, values: Any, *, sd: Any, note: str
) -> list[Measurement]:
    """Read the results in {name: value} or {name: {property: value}}.

    A name may be a recipe, such as "T=450, t=2". `sd` is a number, or a mapping by name or by
    property.
    """
    main_property = ledger.properties()[ledger.asked()[0]] or UNNAMED
    is_sd_a_mapping = hasattr(sd, "items")
    sds = {str(key): value for key, value in sd.items()} if is_sd_a_mapping else {}
    unused_sds = set(sds)
    rows = []
    for name, result in values.items():
        cells = result if isinstance(result, Mapping) else {None: result}
        if len(cells) > 1 and sd is not None and (not sds or str(name) in sds):
            raise InputError("one sd cannot serve several properties; give sd={property: sd}")
        error_bar_keys = _error_bars_among(ledger, cells)
        for key, value in cells.items():
            property_name = None if key is None else str(key)
            if property_name in error_bar_keys.values():
                continue
            if str(name) in sds:
                sd_key = str(name)
            else:
                sd_key = find(sds, property_name or main_property) or ""
            unused_sds.discard(sd_key)
            error_bar = sds.get(sd_key) if is_sd_a_mapping else sd
            if property_name in error_bar_keys:
                error_bar = cells[error_bar_keys[property_name]]
            measurement = Measurement.of(name, value, sd=error_bar, note=note)
            rows.append(replace(measurement, property=property_name))
    if unused_sds:
        raise InputError(
            f"the sd of {min(unused_sds)!r} fits no id or property given; check the name"
        )
    unknown = dict.fromkeys(row.id for row in rows if not ledger.has_id(row.id))
    ids = {name: _typed_id(ledger, stored, name) for name in unknown}
    return [replace(row, id=ids.get(row.id, row.id)) for row in rows]


def _error_bars_among(ledger: Ledger, cells: Mapping[Any, Any]) -> dict[str, str]:
    """Return, by property, the key such as NAME_sd that holds its error bar and is no property."""
    keys = [key for key in cells if isinstance(key, str)]
    return {
        key: bar for key, bar in error_bars_among(keys).items() if not ledger.find_property(bar)
    }


def from_table(
    ledger: Ledger, stored: StoredPool, table: Table, skip_unknown: bool = False
) -> list[Measurement]:
    """Read a table's results for the campaign's properties. The first may name the goal's."""
    main = ledger.asked()[0]
    asked_name, others = _properties_to_read(ledger, table)
    table = _without_predictions(ledger, table)
    sheet, keys = results_in(ledger.schema(), table, asked_name, others, is_id=ledger.has_id)
    if sheet.name and not ledger.properties()[main] and column_key(sheet.name) != UNNAMED:
        ledger.name_property(main, sheet.name)
    if sheet.unread:
        message = "%s: did not record %s; name a property with --property, and call error bars 'sd'"
        log.warning(message, table.origin, listed(sheet.unread))
    if asked_name and table.find(asked_name):  # so that its values are not taken for bare numbers
        named = [replace(row, property=row.property or asked_name) for row in sheet.measurements]
        sheet = sheet._replace(measurements=named)
    has_more_than_ids = keys.settings or keys.formula not in (None, keys.id)
    if not has_more_than_ids and all(ledger.has_id(row.id) for row in sheet.measurements):
        return less_known_values(ledger, stored.get, sheet.measurements)
    ids = _ids(
        ledger,
        stored,
        table,
        keys=keys,
        rows=sheet.rows,
        results=sheet.measurements,
        skip_unknown=skip_unknown,
    )
    pairs = list(zip(sheet.measurements, ids, strict=True))
    if ledger.has_space() and keys.id == ledger.schema().id:
        _withdraw_replaced(ledger, {row.id for row, name in pairs if name != row.id} - set(ids))
    if unmatched := [row for row, name in pairs if not name]:
        message = "%s: passed over %d results, such as this, that are not in the pool"
        log.warning(message, unmatched[0].origin, len(unmatched))
    matched = [replace(row, id=name) for row, name in pairs if name]
    return less_known_values(ledger, stored.get, matched)


def _withdraw_replaced(ledger: Ledger, ids: set[str]) -> None:
    """Withdraw these pending suggestions, in whose place other points of the space were made."""
    for name, _ in ledger.waiting():
        if name in ids:
            ledger.withdraw(name)
            log.info("%r was made with other settings, and is no longer pending", name)


def _properties_to_read(ledger: Ledger, table: Table) -> tuple[str | None, list[str]]:
    """Return the name of the property that suggestions ask for, if known, and the other names."""
    schema = ledger.schema()
    names = ledger.properties()
    asked_name = names.pop(ledger.asked()[0])
    if ledger.known_goals() and (ledger.has_space() or not _has_ids(ledger, table)):
        # The table's rows are then found by their settings, and a goal may be one of those.
        for number in ledger.known_goals():
            if find(schema.settings, names[number] or UNNAMED):
                del names[number]
    others = [name or UNNAMED for name in names.values()] + cheap_labels(ledger)
    new_outcomes = [
        name
        for name in schema.named(OUTCOME)
        if table.find(name) and not (ledger.find_property(name) or find(others, name))
    ]
    if asked_name is not None:
        return asked_name, others + new_outcomes
    if len(new_outcomes) == 1:
        return new_outcomes[0], others
    return None, others


def _has_ids(ledger: Ledger, table: Table) -> bool:
    return any(ledger.has_id(cell) for name in id_columns(table) for cell in table.text(name))


def _without_predictions(ledger: Ledger, table: Table) -> Table:
    """Drop the predictions from a filled-in table of suggestions, but keep any `sd` typed in."""
    prediction_columns = predicted_columns(table)
    bare = table.without(prediction_columns)
    if (
        "sd" not in prediction_columns
        or "excluded" in prediction_columns
        or "id" not in table.columns
    ):
        return bare
    predicted_sds = defaultdict(list)
    for suggestion in ledger.suggestions():
        predicted_sds[suggestion.id].append(suggestion.sd or math.inf)
    typed_sds = []
    for name, cell in zip(table.text("id"), table.text("sd"), strict=True):
        is_predicted = name not in predicted_sds or any(
            is_rounded(sd, cell) for sd in predicted_sds[name]
        )
        typed_sds.append("" if is_predicted else cell)
    return bare.with_columns({"sd": typed_sds}) if any(typed_sds) else bare


def cheap_labels(ledger: Ledger) -> list[str]:
    """Return the names of the cheap labels, but for any that a measured property has too."""
    return [name for name in ledger.cheap_labels() if not ledger.find_property(name)]


def less_cheap_labels(
    ledger: Ledger, stored: StoredPool, rows: list[Measurement]
) -> tuple[list[Measurement], int]:
    """Update the cheap labels. Returns the other results, and how many labels changed."""
    labels = cheap_labels(ledger)
    results = []
    replicates: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        label = find(labels, row.property) if labels and row.property else None
        if not label:
            results.append(row)
        elif row.value is None or row.bound:
            place = f"{row.origin}: " if row.origin else ""
            raise InputError(f"{place}{label!r} is a cheap label, so {row.id!r} needs a number")
        else:
            replicates[label][ledger.row_of(row.id)].append(row.value)
    changed = 0
    for name, by_row in replicates.items():
        means = {pool_row: fmean(values) for pool_row, values in by_row.items()}
        changed += stored.relabel(ledger, name, means)
    return results, changed


def meant_id(ledger: Ledger, stored: StoredPool, name: str) -> str:
    """Return the id of the candidate that a recipe such as "T=450" names, or else `name` itself."""
    return _typed_id(ledger, stored, name) if "=" in name and not ledger.has_id(name) else name


def _typed_id(ledger: Ledger, stored: StoredPool, name: str) -> str:
    """Return the id of the candidate that a typed formula or recipe names, adding it if new."""
    schema = ledger.schema()
    columns = _typed_columns(schema, name)
    table = Table(repr(name), [0], columns)
    keys = keys_in(schema, table, values=[], is_id=ledger.has_id)
    for column in columns:
        if column not in keys.apart:
            known = listed(schema.settings) or "none"
            raise InputError(
                f"{name!r} is no id, and {column!r} is no setting; the pool has {known}"
            )
    count = ledger.count_candidates()
    (candidate,) = _ids(ledger, stored, table, keys=keys, rows=[0])
    if ledger.has_space() or count == ledger.count_candidates():  # a pool announces a new one
        log.info("%r is the candidate %r", name, candidate)
    return candidate


def _typed_columns(schema: Schema, name: str) -> dict[str, Sequence[str]]:
    """Return a typed name as a table of one row: the settings of a recipe, or else an "id"."""
    parts = [part.partition("=") for part in _NEXT_SETTING.split(name)]
    is_pool_of_molecules = len(schema.settings) == 1 and len(schema.named(MOLECULE)) == 1
    if is_pool_of_molecules and not name.isdecimal():
        (setting,) = schema.settings
        first_key, _, _ = parts[0]
        if not find([setting, schema.names_of(setting) or ""], first_key):  # C=O is no recipe
            parts = [(setting, "=", name)]
    if all(sign for _, sign, _ in parts):
        return {key.strip(): [cell.strip()] for key, _, cell in parts}
    return {"id": [name]}


def _ids(
    ledger: Ledger,
    stored: StoredPool,
    table: Table,
    *,
    keys: Keys,
    rows: Sequence[int],
    results: Sequence[Measurement] = (),
    skip_unknown: bool = False,
) -> list[str]:
    """Return the id that each of a table's `rows` means. New candidates join the pool.

    `results` are those that the rows hold.
    """
    from matexplore.pool.matching import named_or_new, without_changing_columns

    pool = stored.get(ledger)

    def second_look() -> Keys:
        """Return the keys without any setting that only changes between exports of the pool."""
        values_in_table = defaultdict(set)
        for row, result in zip(rows, results, strict=False):
            values_in_table[row].add(result.value)
        recorded = defaultdict(set)
        for entry in ledger.history():
            recorded[entry.row].add(entry.value)
        return without_changing_columns(pool, table, keys, values_in_table, recorded)

    ids, more = named_or_new(
        pool, table, keys, rows, skip_unknown=skip_unknown, second_look=second_look
    )
    if more is not None:
        stored.add(ledger, more)
        if pool.space is not None:
            _warn_of_points_outside(more)
    return ids


def _warn_of_points_outside(more: "Pool") -> None:
    from matexplore.pool.search_space.candidates import lie_outside

    outside = [name for name, is_out in zip(more.ids, lie_outside(more), strict=True) if is_out]
    if outside:
        log.warning(
            "outside the search space, so they teach the model but cannot be the best: %s%s",
            listed(outside[:_SHOWN]),
            ", ..." if len(outside) > _SHOWN else "",
        )
