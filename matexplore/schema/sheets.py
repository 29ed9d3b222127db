"""Where a later sheet has the columns of a schema, and which columns are matexplore's own."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from matexplore.errors import InputError
from matexplore.schema.columns import NOTE, OUTCOME, Schema
from matexplore.schema.naming import counts_rows, id_columns
from matexplore.schema.results import Sheet, property_names, sheet_of, value_columns
from matexplore.tables.names import FORMULA_NAMES, ID_NAMES, column_key, find, listed, paired
from matexplore.tables.results import UNNAMED
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

AS_SETTING = "{} (setting)"  # in an output that has another column of that name

_SAMPLE = 100  # cells that show which column holds the pool's ids
_INTERVAL = ("mean", "low", "high")

IsId = Callable[[str], bool]


class Keys(NamedTuple):
    """The columns by which a table names candidates.

    `settings` maps the pool's name of each setting to the table's column.
    """

    id: str | None
    formula: str | None
    settings: dict[str, str]
    apart: set[str]  # all these, and its other columns of ids


def keys_in(schema: Schema, table: Table, values: Sequence[str], is_id: IsId) -> Keys:
    """Find the columns of ids, formulas and settings.

    `values` names the columns of results, and `is_id` knows the pool's ids.
    """
    wanted = _unmeasured_settings(schema, values)
    column_of = paired([*values, *wanted], table.columns)
    taken = {column for name, column in column_of.items() if name in values}
    for name in wanted:
        if AS_SETTING.format(name) in table.columns:
            column_of[name] = AS_SETTING.format(name)
    molecule_names = {}
    for column in schema.columns:
        if column.molecules in wanted and (spelling := table.find(column.name)):
            molecule_names[column.molecules] = spelling
    column_of = molecule_names | column_of  # a molecule may be given by its name alone
    settings = {name: column_of[name] for name in wanted if name in column_of}
    taken.update(settings.values())
    taken.update(molecule_names.values())

    free = [column for column in table.columns if column not in taken]
    formula_names = (schema.formula, *FORMULA_NAMES) if schema.formula else FORMULA_NAMES
    formula = find(free, *formula_names)
    naming = id_columns(table, taken)
    id_column = _id_column(schema, table, free=free, naming=naming, is_id=is_id)
    if formula is not None and formula == id_column and column_key(formula) in ID_NAMES:
        formula = None
    apart = {*settings.values(), *molecule_names.values(), *naming}
    apart.update(column for column in (id_column, formula) if column is not None)
    return Keys(id=id_column, formula=formula, settings=settings, apart=apart)


def results_in(
    schema: Schema, table: Table, name: str | None, others: Sequence[str], is_id: IsId
) -> tuple[Sheet, Keys]:
    """The results for the property `name` and for `others`, with the ids still as typed."""
    table = table.without(predicted_columns(table))
    keys = keys_in(schema, table, values=property_names(name, others), is_id=is_id)
    notes = set(paired(schema.named(NOTE), table.columns).values())
    apart = keys.apart
    if name is None:
        free = [column for column in value_columns(table, others) if column not in apart]
        numeric = set(filter(table.is_numeric, free))
        if numeric - notes:
            apart = apart | (numeric & notes)
        elif not numeric and keys.id is not None and len(keys.settings) == 1:
            # The pool's table has the measured column too.
            corrected = schema.with_roles(dict.fromkeys(keys.settings, OUTCOME))
            return results_in(corrected, table, name, others, is_id)
    sheet = sheet_of(table, keys.id, name, others=others, apart=apart)
    if keys.settings and (keys.id is None or not any(map(is_id, table.text(keys.id)))):
        values = [sheet.name or UNNAMED, *others]
        check_unknown_columns(schema, table, keys, values=values, told=sheet.unread)
    unread = [column for column in sheet.unread if column not in notes]
    return sheet._replace(unread=unread), keys


def check_unknown_columns(
    schema: Schema, table: Table, keys: Keys, values: Sequence[str], told: Collection[str] = ()
) -> None:
    """Warn of columns that the pool does not know, in a table of recipes.

    If a setting is missing too, such a column may be its misspelling, and the table is refused. The
    user has already been `told` of some.
    """
    known = [*values, UNNAMED, "property", *schema.named(NOTE, OUTCOME)]
    unknown = [column for column in value_columns(table, known) if column not in keys.apart]
    lacking = [name for name in _unmeasured_settings(schema, values) if name not in keys.settings]
    if unknown and lacking:
        raise InputError(
            f"{table.origin}: lacks the setting {lacking[0]!r}, and has a column "
            f"{unknown[0]!r} that is none; rename that, or add the setting or an id"
        )
    if untold := [name for name in unknown if name not in told]:
        message = "%s: %s is no setting of the pool, so it does not tell recipes apart"
        log.warning(message, table.origin, listed(untold))


def predicted_columns(table: Table) -> list[str]:
    """The columns that matexplore filled in, if this is a table of suggestions or predictions."""
    if not ("mean" in table.columns and table.columns.keys() & {"low", "high", "chance"}):
        return []
    predicted = [*_INTERVAL, "sd", "chance", "chance_of_success"]
    if "excluded" in table.columns:
        predicted += ["measured", "bound", "excluded"]
    for name in table.columns:
        interval = [f"{name.removesuffix('_mean')}_{end}" for end in _INTERVAL]
        if all(end in table.columns for end in interval):
            predicted += interval
    return [name for name in table.columns if name in predicted]


def _unmeasured_settings(schema: Schema, values: Sequence[str]) -> list[str]:
    measured = paired(values, schema.settings).values()
    return [name for name in schema.settings if name not in measured]


def _id_column(
    schema: Schema, table: Table, free: list[str], naming: list[str], is_id: IsId
) -> str | None:
    """The column that holds most of the pool's ids, among those that may hold ids at all."""
    as_in_pool = find(free, schema.id) if schema.id else None
    likely = naming if as_in_pool is None else [as_in_pool, *naming]
    first = next(iter(table.columns))
    if schema.id is None:  # a sheet's own count of its rows is not that of the pool
        likely = [
            column
            for column in likely
            if column_key(column) in ID_NAMES or not counts_rows(table, column)
        ]
    elif not likely and table.path and first in free[:-1]:
        likely = [first]

    def known_ids(column: str) -> int:
        return sum(map(is_id, table.text(column)[:_SAMPLE]))

    return max(likely, key=known_ids, default=None)
