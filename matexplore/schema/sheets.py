"""Where a later sheet has the columns of a schema, and which columns are matexplore's own."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from matexplore.errors import InputError
from matexplore.schema.columns import NOTE, OUTCOME, Schema
from matexplore.schema.naming import counts_rows, id_columns
from matexplore.schema.results import Sheet, sheet_of, value_columns
from matexplore.tables.names import FORMULA_NAMES, ID_NAMES, column_key, find, listed, paired
from matexplore.tables.results import UNNAMED
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

AS_SETTING = "{} (setting)"  # in an output that has another column of that name

_SAMPLE = 100  # cells that show which column holds the pool's ids
_INTERVAL = ("mean", "low", "high")

IsId = Callable[[str], bool]


class Keys(NamedTuple):
    """The columns by which a table names candidates. `settings` is by the pool's spellings."""

    id: str | None
    formula: str | None
    settings: dict[str, str]
    apart: set[str]  # all these, and its other columns of ids


def keys_in(schema: Schema, table: Table, values: Sequence[str], is_id: IsId) -> Keys:
    """`values` names the columns of results, and `is_id` knows the pool's ids."""
    wanted = _unmeasured_settings(schema, values)
    found = paired([*values, *wanted], table.columns)
    taken = {column for name, column in found.items() if name in values}
    for name in wanted:
        if AS_SETTING.format(name) in table.columns:
            found[name] = AS_SETTING.format(name)
    named = {}
    for column in schema.columns:
        if column.molecules in wanted and (spelling := table.find(column.name)):
            named[column.molecules] = spelling
    found = named | found  # a molecule may be given by its name alone
    settings = {name: found[name] for name in wanted if name in found}
    taken.update(settings.values())
    taken.update(named.values())
    free = [column for column in table.columns if column not in taken]
    formula = find(free, *filter(None, [schema.formula]), *FORMULA_NAMES)
    naming = id_columns(table, taken)
    label = _id_column(schema, table, free, naming, is_id)
    if formula is not None and formula == label and column_key(formula) in ID_NAMES:
        formula = None
    apart = {*settings.values(), *named.values(), *naming}
    apart.update(column for column in (label, formula) if column is not None)
    return Keys(label, formula, settings, apart)


def results_in(
    schema: Schema, table: Table, name: str | None, others: Sequence[str], is_id: IsId
) -> tuple[Sheet, Keys]:
    """The results for the property `name` and for `others`, with the ids still as typed."""
    table = table.without(predicted_columns(table))
    keys = keys_in(schema, table, [*filter(None, [name]), *others], is_id)
    notes = set(paired(schema.named(NOTE), table.columns).values())
    apart = keys.apart
    if name is None:
        rest = {c for c in value_columns(table, others) if c not in apart and table.is_numeric(c)}
        if rest - notes:
            apart = apart | (rest & notes)
        elif not rest and keys.id is not None and len(keys.settings) == 1:
            # The pool's table has the measured column too.
            unset = schema.with_roles(dict.fromkeys(keys.settings, OUTCOME))
            return results_in(unset, table, name, others, is_id)
    sheet = sheet_of(table, keys.id, name, others, apart)
    if keys.settings and (keys.id is None or not any(map(is_id, table.text(keys.id)))):
        check_strangers(schema, table, keys, [sheet.name or UNNAMED, *others], told=sheet.unread)
    return sheet._replace(unread=[c for c in sheet.unread if c not in notes]), keys


def check_strangers(
    schema: Schema, table: Table, keys: Keys, values: Sequence[str], told: Collection[str] = ()
) -> None:
    """In a table of recipes, a column that the pool does not know may be a misspelt setting.

    The user has already been `told` of some.
    """
    known = [*values, UNNAMED, "property", *schema.named(NOTE, OUTCOME)]
    strangers = [column for column in value_columns(table, known) if column not in keys.apart]
    lacking = [name for name in _unmeasured_settings(schema, values) if name not in keys.settings]
    if strangers and lacking:
        raise InputError(
            f"{table.origin}: lacks the setting {lacking[0]!r}, and has a column "
            f"{strangers[0]!r} that is none; rename that, or add the setting or an id"
        )
    if untold := [name for name in strangers if name not in told]:
        message = "%s: %s is no setting of the pool, so it does not tell recipes apart"
        log.warning(message, table.origin, listed(untold))


def predicted_columns(table: Table) -> list[str]:
    """In a table of suggestions or predictions, those that matexplore filled in."""
    if not ("mean" in table.columns and table.columns.keys() & {"low", "high", "chance"}):
        return []
    own = [*_INTERVAL, "sd", "chance", "chance_of_success"]
    if "excluded" in table.columns:
        own += ["measured", "bound", "excluded"]
    for name in table.columns:
        interval = [f"{name.removesuffix('_mean')}_{end}" for end in _INTERVAL]
        if all(end in table.columns for end in interval):
            own += interval
    return [name for name in table.columns if name in own]


def _unmeasured_settings(schema: Schema, values: Sequence[str]) -> list[str]:
    measured = paired(values, schema.settings).values()
    return [name for name in schema.settings if name not in measured]


def _id_column(
    schema: Schema, table: Table, free: list[str], naming: list[str], is_id: IsId
) -> str | None:
    """Of the pool's own column of ids and those that may be one, that with most of its ids."""
    own = find(free, schema.id) if schema.id else None
    likely = naming if own is None else [own, *naming]
    first = next(iter(table.columns))
    if schema.id is None:  # a sheet's own count of its rows is not that of the pool
        likely = [c for c in likely if column_key(c) in ID_NAMES or not counts_rows(table, c)]
    elif not likely and table.path and first in free[:-1]:
        likely = [first]
    return max(likely, key=lambda c: sum(map(is_id, table.text(c)[:_SAMPLE])), default=None)
