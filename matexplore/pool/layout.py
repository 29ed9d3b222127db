"""Which columns of a pool's table say what a candidate is, and where another table has them."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from matexplore.errors import InputError
from matexplore.tables.names import (
    FORMULA_NAMES,
    ID_NAMES,
    column_key,
    find,
    listed,
    paired,
)
from matexplore.tables.results import UNNAMED, Sheet, sheet_of, value_columns
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

PROJECTION_SUFFIX = ".projection.safetensors"  # beside a table from `featurize`
SAME_ROWS = "same rows"  # a column of the numbers of further rows with a candidate's settings
AS_SETTING = "{} (setting)"  # in an output that has another column of that name


class Keys(NamedTuple):
    """The columns by which a table names candidates. `settings` is by the pool's spellings."""

    id: str | None
    formula: str | None
    settings: dict[str, str]
    apart: set[str]  # all these, and its other columns of ids


@dataclass(frozen=True)
class Layout:
    """`id` is None where matexplore numbered the rows. The `formula` is not among `settings`."""

    id: str | None = "id"
    settings: Sequence[str] = ()
    formula: str | None = None

    def keys(self, table: Table, values: Sequence[str], is_id: Callable[[str], bool]) -> Keys:
        """`values` names the columns of results, and `is_id` knows the pool's ids."""
        measured = paired(values, self.settings).values()
        wanted = [name for name in self.settings if name not in measured]
        found = paired([*values, *wanted], table.columns)
        taken = {column for name, column in found.items() if name in values}
        marked = {name: AS_SETTING.format(name) for name in wanted}
        found |= {name: column for name, column in marked.items() if column in table.columns}
        settings = {name: found[name] for name in wanted if name in found}
        taken.update(settings.values())
        free = [column for column in table.columns if column not in taken]
        formula = find(free, *filter(None, [self.formula]), *FORMULA_NAMES)
        naming = table.id_columns(taken)
        own = find(free, self.id) if self.id else None
        others = [column for column in [own, *naming] if column is not None]
        if self.id is None:  # a sheet's own count of its rows is not that of the pool
            others = [c for c in others if column_key(c) in ID_NAMES or not table.counts_rows(c)]
        elif not others and table.path and (first := next(iter(table.columns))) in free[:-1]:
            others = [first]
        label = max(others, key=lambda c: sum(map(is_id, table.columns[c][:100])), default=None)
        if formula is not None and formula == label and column_key(formula) in ID_NAMES:
            formula = None
        apart = {*settings.values(), *naming, *(c for c in (label, formula) if c is not None)}
        return Keys(label, formula, settings, apart)

    def results(
        self, table: Table, name: str | None, others: Sequence[str], is_id: Callable[[str], bool]
    ) -> tuple[Sheet, Keys]:
        """The results for the property `name` and for `others`, with the ids still as typed."""
        keys = self.keys(table, [*filter(None, [name]), *others], is_id)
        if name is None and keys.id is not None and len(keys.settings) == 1:
            rest = [c for c in value_columns(table) if c not in keys.apart and table.is_numeric(c)]
            if not rest:  # the pool's table has the measured column too
                return replace(self, settings=()).results(table, name, others, is_id)
        sheet = sheet_of(table, keys.id, name, others, keys.apart)
        if keys.settings and not (keys.id is not None and any(map(is_id, table.columns[keys.id]))):
            self.check_strangers(table, keys, [sheet.name or UNNAMED, *others], sheet.unread)
        return sheet, keys

    def check_strangers(
        self, table: Table, keys: Keys, values: Sequence[str], told: Collection[str] = ()
    ) -> None:
        """In a table of recipes, a column that the pool does not know may be a misspelt setting."""
        strangers = [
            c for c in value_columns(table, [*values, UNNAMED, "property"]) if c not in keys.apart
        ]
        measured = paired(values, self.settings).values()
        lacking = [name for name in self.settings if name not in (*keys.settings, *measured)]
        if strangers and lacking:
            raise InputError(
                f"{table.origin}: lacks the setting {lacking[0]!r}, and has a column "
                f"{strangers[0]!r} that is none; rename that, or add the setting or an id"
            )
        if untold := [name for name in strangers if name not in told]:
            message = "%s: %s is no setting of the pool, so it does not tell recipes apart"
            log.warning(message, table.origin, listed(untold))
