"""The columns that may name a table's rows, or give their formulas."""

import re
from collections.abc import Collection
from itertools import count

from matexplore.crystals.formulas import are_formulas, elements_in
from matexplore.schema.columns import COMPUTED
from matexplore.tables import names
from matexplore.tables.table import Table

_SAMPLE = 1000  # cells that show what a column holds


def id_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The columns that may name the rows, the likeliest first. Those in `taken` are known not to.

    A first column does, unless it holds numbers that neither count the rows nor are called ids.
    """
    free = [name for name in table.columns if name not in taken]
    free = [name for name in free if not (names.is_remark(name) or names.names_molecules(name))]
    likely = list(names.paired(names.ID_NAMES + names.MATERIAL_NAMES, free).values())
    first = next(iter(table.columns))
    for name in filter(names.names_an_id, free):
        if name == first or not table.is_numeric(name):
            likely.append(name)
    if first in free and not table.is_empty(first):
        is_index = first == names.INDEX or counts_rows(table, first)
        if is_index or not table.is_numeric(first):
            likely.append(first)
    return list(dict.fromkeys(likely))


def counts_rows(table: Table, column: str) -> bool:
    """Whether a column holds 1, 2, 3 and so on, or 0, 1, 2."""
    cells = table.columns[column]
    expected = count(0 if cells[0] == "0" else 1)
    return all(cell.isdecimal() and int(cell) == next(expected) for cell in cells)


def formula_column(table: Table, taken: Collection[str] = ()) -> str | None:
    """The column of chemical formulas, if there is one.

    That is one which is called so, unless it holds other words; or else a column of ids that are
    formulas. Beside features of their own, rows may have any ids. So those count as formulas only
    if all of them are, and never in a table from `featurize`, where they are the names of files.
    """
    texts = [name for name in table.columns if name not in taken and not table.is_numeric(name)]
    naming = id_columns(table, taken)
    rest = [name for name in table.columns if name not in (*naming, *taken)]
    has_numbers = any(table.is_numeric(name) and not names.is_remark(name) for name in rest)
    called_so = names.find(texts, *names.FORMULA_NAMES)
    if called_so and (not has_numbers or any(map(elements_in, table.columns[called_so][:_SAMPLE]))):
        return called_so
    for name in texts:
        if re.search("formula|composition", name, re.IGNORECASE) and are_formulas(table.text(name)):
            return name
    if any(map(COMPUTED.fullmatch, rest)):
        return None
    for name in naming:
        if name not in texts:
            continue
        cells = table.text(name)
        if are_formulas(cells) and (not has_numbers or all(map(elements_in, set(cells)))):
            return name
    return None
