"""The one place where the columns of a pool's table get their roles."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from matexplore.errors import InputError
from matexplore.schema.columns import (
    CATEGORY,
    FORMULA,
    ID,
    INPUT_ROLES,
    MOLECULE,
    NOTE,
    NUMBER,
    OUTCOME,
    Column,
    Schema,
    checked_roles,
)
from matexplore.schema.naming import counts_rows, formula_column, id_columns
from matexplore.schema.recipes import Groups, Rows, first_of_key, first_of_recipe
from matexplore.schema.words import word_keys
from matexplore.tables import names
from matexplore.tables.cells import is_number, marks_gap
from matexplore.tables.table import Numbers, Table

log = logging.getLogger(__name__)

MAX_WORDS = 4000  # in a category, where each is a feature; a pool has up to 4,096 of those

_RECURRING = 2 / 3  # words recur if there are at most so many for each filled cell
_SAMPLE = 1000  # cells that show what a column holds
_IGNORED = "you ignore it"
_ERROR_BARS = "it holds error bars"
_NAMES_OF_MOLECULES = ("name", "molecule", "compound", "moleculename", "compoundname")
_LINKS = ("src", "doi", "url", "file")
_MAYBE_CITATIONS = ("reference", "ref", "source", "time", "path")  # or an electrode, a salt, ...
_CITED = re.compile(r"://|\b10\.\d{4}|\b(?:19|20)\d\d\b|et al|^\[\d+\]$|^[./\\]|\.[a-z]{3,6}$")
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?([^\d.,]+)")


def stated_columns(
    table: Table, roles: Mapping[str, str], measured: Sequence[str], ignore: Sequence[str]
) -> dict[str, Column]:
    """The columns whose roles the user has stated. The table may lack what is `measured`."""
    stated = {}
    roles = checked_roles(roles, table.columns)
    outcomes = [name for name, role in roles.items() if role == OUTCOME]
    error_bars = names.error_bar_keys(*measured, *ignore, *outcomes)
    for name in table.columns:
        if names.column_key(name) in error_bars:
            stated[name] = Column(name, NOTE, _ERROR_BARS)
    for name in checked_roles(dict.fromkeys(ignore, NOTE), table.columns):
        stated[name] = Column(name, NOTE, _IGNORED)
    for name in names.paired(measured, table.columns).values():
        stated[name] = Column(name, OUTCOME, "you measure it")
    for name, role in roles.items():
        reason = stated[name].reason if name in stated else None
        if reason not in (None, _ERROR_BARS) and role not in (NOTE, OUTCOME):
            raise InputError(f"{name!r} cannot be a {role}, since {reason}")
        stated[name] = Column(name, role)
    return stated


def infer(table: Table, stated: Mapping[str, Column]) -> tuple[Schema, Groups]:
    """The role of every column that is not `stated`, and the rows of each candidate."""
    given_id = [column.name for column in stated.values() if column.role == ID]
    taken = [name for name, column in stated.items() if not _may_give_ids(table, column)]
    naming = given_id or id_columns(table, taken)
    formula = _formula_column(table, stated)
    columns = {
        name: stated.get(name) or _guessed_column(table, name, formula, naming)
        for name in table.columns
    }
    if not (_recipe_roles(columns, formula) or given_id):  # a lone column of 1, 2, 3 is what varies
        for name in naming:
            if name and not names.names_an_id(name):
                columns[name] = Column(name, NUMBER, "nothing else varies")
        naming = []
    _check_numbers(table, columns)
    recipe = _recipe_roles(columns, formula)
    id_column, groups = grouped(table, naming, recipe, formula, must_name=bool(given_id))
    if id_column is not None and not given_id:
        columns[id_column] = _as_id(table, columns[id_column])
    columns |= _names_of_molecules(table, columns)
    # Where rows have no names, all their words say what to make, whether or not they recur.
    has_names = id_column is not None and (
        given_id or _is_called_id(id_column) or not counts_rows(table, id_column)
    )
    if has_names:
        candidates = table.take(groups.firsts) if groups.repeated else table
        columns |= _further_names(candidates, columns, formula)
    columns |= _merged_columns(table, columns, groups)
    _warn_of_units(table, columns)
    return Schema(tuple(columns.values()), id=id_column, formula=formula), groups


def grouped(
    table: Table,
    naming: Sequence[str],
    recipe: Mapping[str, str],
    formula: str | None,
    must_name: bool,
) -> tuple[str | None, Groups]:
    """The column of `naming` that serves for the ids, if any does, and each candidate's rows.

    Rows that agree in the `recipe`, which gives roles by column, are one candidate, unless the
    user has given them different names. With `must_name`, a column that does not serve is refused.
    """

    @cache
    def is_unique(column: str) -> bool:
        return len(set(table.text(column))) == len(table)

    @cache
    def same_recipe() -> Rows:
        return first_of_recipe(table, recipe)

    def rank(column: str) -> tuple[bool, bool, bool]:
        """First come those that are called ids, then those that are no count, then unique ones."""
        return not _is_called_id(column), counts_rows(table, column), not is_unique(column)

    if len(naming) > 1:
        naming = sorted(naming, key=rank)
    for column in naming:
        cells = table.text(column)
        is_binding = must_name or _is_called_id(column)
        is_name = is_binding or not (column == formula or counts_rows(table, column))
        if "" in cells:
            if is_binding:
                raise InputError(f"{table.place(cells.index(''))}: has no id; add one or delete it")
            continue
        if is_name and is_unique(column):
            return column, Groups(firsts=range(len(table)), repeated={})
        same_name = first_of_key(cells)
        clashes = np.flatnonzero(same_recipe()[same_name] != same_recipe())
        if not len(clashes):
            return column, Groups.of(same_name if is_name else same_recipe())
        if is_binding:
            row = int(clashes[0])
            raise InputError(
                f"{table.place(row)}: the id {cells[row]!r} occurs twice in the pool, with other "
                "settings; rename one, or name the measured column with --property"
            )
    return None, Groups.of(same_recipe())


def _may_give_ids(table: Table, column: Column) -> bool:
    """Whether a stated column may still give the ids, as formulas and ignored text may."""
    is_ignored_text = column.reason == _IGNORED and not table.is_numeric(column.name)
    return column.role == FORMULA or is_ignored_text


def _formula_column(table: Table, stated: Mapping[str, Column]) -> str | None:
    """The column of formulas, stated or guessed. It may be a note, which still serves filters."""
    for column in stated.values():
        if column.role == FORMULA:
            return column.name
    taken = [
        name for name, column in stated.items() if column.role != NOTE or table.is_numeric(name)
    ]
    return formula_column(table, taken)


def _guessed_column(table: Table, name: str, formula: str | None, naming: Sequence[str]) -> Column:
    """The role that a column's name and cells suggest. `naming` are those that may give ids."""
    key = names.column_key(name)
    is_numeric = table.is_numeric(name) and key not in names.MATERIAL_NAMES  # as in steel 316
    if name == formula:
        return Column(name, FORMULA, "it holds formulas")
    if names.is_remark(name):
        return Column(name, NOTE, "by its name, it is about a measurement")
    if _is_called_id(name) or (name in naming and is_numeric):
        return Column(name, NOTE, "it names or numbers the rows")
    if is_numeric:
        return Column(name, NUMBER, "it holds numbers")
    if table.is_empty(name) and len(set(table.words(name)) - {""}) < 2:
        return Column(name, NOTE, "it holds no values")
    sample = table.columns[name][:_SAMPLE]
    if key in _LINKS or (key in _MAYBE_CITATIONS and any(map(_CITED.search, sample))):
        return Column(name, NOTE, "it says where or when a row was found")
    if names.names_molecules(name):
        return Column(name, MOLECULE, "it is called so")
    return Column(name, CATEGORY, "it holds words")


def _recipe_roles(columns: Mapping[str, Column], formula: str | None) -> dict[str, str]:
    """The roles of the columns that say what a candidate is."""
    roles = {name: column.role for name, column in columns.items() if column.role in INPUT_ROLES}
    return roles if formula is None else {**roles, formula: FORMULA}


def _is_called_id(name: str) -> bool:
    return names.column_key(name) in names.ID_NAMES


def _as_id(table: Table, column: Column) -> Column:
    """The column that was chosen to give the ids, with its role and the reason for that."""
    if column.role == FORMULA:
        if not column.reason:  # the user set this role
            return column
        return column._replace(reason="it holds formulas, which are the ids too")
    if _is_called_id(column.name):
        return Column(column.name, ID, "it is called so")
    if column.name and table.is_numeric(column.name) and not names.names_an_id(column.name):
        message = "%s: %r only counts the rows, and gives the ids; if it is a setting, make it a "
        log.warning(message + "number with --role", table.origin, column.name)
        return Column(column.name, ID, "it counts the rows")
    return Column(column.name, ID, "each of its entries stands for one recipe")


def _names_of_molecules(table: Table, columns: Mapping[str, Column]) -> dict[str, Column]:
    """The columns that only name molecules, as notes.

    Beside `solvent_smiles`, that is `solvent` or `solvent_name`; and beside `smiles`, `name`.
    """
    notes = {}
    words = _guessed_categories(columns)
    for molecules in (name for name, column in columns.items() if column.role == MOLECULE):
        stem = names.column_key(molecules).removesuffix("smiles")
        likely = [stem, f"{stem}name"] if stem else _NAMES_OF_MOLECULES
        if (name := names.find(words, *likely)) is None:
            continue
        same_name = first_of_recipe(table, {name: CATEGORY})
        same_molecule = first_of_recipe(table, {molecules: MOLECULE})
        is_named = np.array(list(map(bool, table.words(name))))
        is_consistent = same_molecule[same_name] == same_molecule  # one molecule to a name
        if is_consistent[is_named].all():
            reason = f"it names the molecules of {molecules!r}"
            notes[name] = Column(name, NOTE, reason, molecules=molecules)
    return notes


def _further_names(
    table: Table, columns: Mapping[str, Column], formula: str | None
) -> dict[str, Column]:
    """The categories that are only further names of the candidates, as notes.

    Beside ids, words that seldom recur are such names, unless they tell candidates apart.
    """
    rare = {}
    for name in _guessed_categories(columns):
        filled = list(filter(None, table.words(name)))
        count = len(set(word_keys(name, filled).values()))
        if count > max(_RECURRING * len(filled), 1):
            rare[name] = count
    if not rare:
        return {}
    recipe = _recipe_roles(columns, formula)
    others = {name: role for name, role in recipe.items() if name not in rare}
    firsts = first_of_recipe(table, others)
    repeats = np.flatnonzero(firsts != np.arange(len(table))).tolist()
    notes = {}
    for name, count in rare.items():
        cells = table.text(name)
        if names.names_an_id(name) or count == len(table) > MAX_WORDS:
            notes[name] = Column(name, NOTE, "it names the rows, as the ids do")
        elif all(cells[row] == cells[firsts[row]] for row in repeats):
            reason = "its words seldom recur, and the other columns tell the rows apart"
            notes[name] = Column(name, NOTE, reason)
    return notes


def _merged_columns(
    table: Table, columns: Mapping[str, Column], groups: Groups
) -> dict[str, Column]:
    """The notes and outcomes that differ among the rows of one candidate, marked as merged."""
    pairs = [(first, row) for first, rows in groups.repeated.items() for row in rows[1:]]
    merged = {}
    for name, column in columns.items():
        cells = table.columns[name]
        if column.role in (NOTE, OUTCOME) and any(cells[a] != cells[b] for a, b in pairs):
            merged[name] = column._replace(is_merged=True)
    return merged


def _check_numbers(table: Table, columns: Mapping[str, Column]) -> None:
    """Refuse a word in a column of numbers.

    It may be a typing error, or the numbers may be codes, as in 304 and 316L.
    """
    for name, column in columns.items():
        if column.role == NUMBER and not isinstance(table.columns[name], Numbers):
            for cell in dict.fromkeys(table.words(name)):
                if not (is_number(cell) or marks_gap(cell)):
                    place = table.place(table.columns[name].index(cell), name)
                    raise InputError(
                        f"{place}: {cell!r} is not a finite number; correct the cell, or if the "
                        f"column holds words, give --role '{name}=category'"
                    )


def _guessed_categories(columns: Mapping[str, Column]) -> list[str]:
    """The categories whose role the user did not set."""
    return [name for name, column in columns.items() if column.role == CATEGORY and column.reason]


def _warn_of_units(table: Table, columns: Mapping[str, Column]) -> None:
    for name in _guessed_categories(columns):
        cells = table.text(name)
        if _has_a_unit(cells):
            message = "%s: %r is read as words; for numbers, move the unit in %r to the header"
            log.warning(message, table.origin, name, next(filter(None, cells)))


def _has_a_unit(cells: Sequence[str]) -> bool:
    """Whether the cells are numbers, each followed by the same text."""
    matches = [_WITH_UNIT.fullmatch(cell) for cell in cells[:_SAMPLE] if cell]
    return all(matches) and len({match[1] for match in matches if match}) == 1
