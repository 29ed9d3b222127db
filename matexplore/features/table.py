"""A laboratory's table of candidates as features: numbers, categories and formulas."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from matexplore.crystals.formulas import amounts_in, are_formulas, elements_in
from matexplore.errors import InputError, one_line
from matexplore.features.base import CATEGORY, COMPOSITION, DESCRIPTORS, FEATURES, Block, Cell
from matexplore.tables import numbers
from matexplore.tables.read import FORMULA_NAMES, ID_NAMES, Table, column_key
from matexplore.tables.results import REMARKS

log = logging.getLogger(__name__)

MAX_WORDS = 64  # in a category
_FEW_NUMBERS = 4  # columns; so few cannot describe a material, and its formula is used too
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?([^\d.,]+)")
_NO_CATEGORIES = (*REMARKS, "source", "reference", "doi", "url", "file", "path")


@dataclass(frozen=True)
class Recipe:
    """Which columns give features. `composition` names the block for the formulas, if any."""

    numbers: Sequence[str]
    categories: Sequence[str]
    composition: str | None

    @classmethod
    def choose(cls, table: Table, ignore: Iterable[str]) -> "Recipe":
        _check_ids(table)
        ignored = set(map(column_key, ignore))
        usable = [column for column in table.columns if column_key(column) not in ignored]
        numbers = [column for column in usable if table.is_numeric(column)]
        texts = [c for c in usable if c not in numbers and c != table.find(*FORMULA_NAMES)]
        categories = [column for column in texts if _is_category(column, table.columns[column])]
        formulas, composition = _formulas(table), None
        if column_key(table.find(*FORMULA_NAMES) or table.id_name) in ignored:
            formulas = None
        if not numbers and formulas:
            composition = COMPOSITION
        elif formulas and len(numbers) <= _FEW_NUMBERS and all(map(elements_in, formulas)):
            composition = DESCRIPTORS
        if not (numbers or categories or composition):
            raise InputError(
                f"{table.path}: has no feature columns; add numbers, or a column called formula"
            )
        return cls(numbers, categories, composition)

    @classmethod
    def of(cls, blocks: dict[str, Block]) -> "Recipe":
        """The one that gave these blocks."""
        numbers = blocks[FEATURES].names if FEATURES in blocks else []
        categories = [key.removeprefix(CATEGORY) for key in blocks if key.startswith(CATEGORY)]
        composition = next((key for key in (COMPOSITION, DESCRIPTORS) if key in blocks), None)
        return cls(numbers, categories, composition)

    def blocks(self, table: Table) -> dict[str, Block]:
        blocks = {FEATURES: _numbers(table, self.numbers)} if self.numbers else {}
        if self.composition:
            blocks[self.composition] = _composition(table)
        for name in self.categories:
            blocks[CATEGORY + name] = _category(name, table.columns[_find(table, name)])
        return blocks

    def other_columns(self, table: Table) -> dict[str, Sequence[Cell]]:
        """All but the features that are numbers."""
        used = set(map(column_key, self.numbers))
        return {
            name: table.numbers_or_bounds(name)
            if table.is_numeric(name)
            else [c or None for c in cells]
            for name, cells in table.columns.items()
            if column_key(name) not in used
        }

    def announce(self, table: Table) -> None:
        used = [*self.numbers, *self.categories]
        if self.composition:
            log.info("%s: features were worked out from the formulas", table.path)
            used.append(table.find(*FORMULA_NAMES) or "")
        if self.categories:
            log.info("%s: used as categories: %s", table.path, _listed(self.categories))
        if left := [column for column in table.columns if column not in used]:
            log.info("%s: not used as features: %s", table.path, _listed(left))
        for column, cells in table.columns.items():
            if column not in self.numbers and _has_a_unit(cells):
                message = "%s: %r is read as text; for numbers, move the unit in %r to the header"
                log.warning(message, table.path, column, next(filter(None, cells)))


def stated_formulas(table: Table) -> list[str] | None:
    return table.columns[column] if (column := table.find(*FORMULA_NAMES)) else None


def _check_ids(table: Table) -> None:
    """Without an id column the first one serves, and that may have been meant as a feature."""
    ids = table.ids[:1000]
    if column_key(table.id_name) in ("", *ID_NAMES) or not all(map(numbers.readings, ids)):
        return
    if not all(map(str.isdigit, ids)):
        raise InputError(
            f"{table.path}: its first column, {table.id_name!r}, holds numbers and no names; "
            "add a column called id, or call that one so"
        )
    log.warning("%s: %r gives the ids, and is no feature", table.path, table.id_name)


def _has_a_unit(cells: list[str]) -> bool:
    """Whether the cells are numbers, each followed by the same text."""
    found = [_WITH_UNIT.fullmatch(cell) for cell in cells[:1000] if cell]
    return all(found) and len({match[1] for match in found if match}) == 1


def _formulas(table: Table) -> list[str] | None:
    by_id = column_key(table.id_name) in FORMULA_NAMES or are_formulas(table.ids)
    return stated_formulas(table) or (table.ids if by_id else None)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _find(table: Table, name: str) -> str:
    if column := table.find(name):
        return column
    raise InputError(f"{table.path}: has no column {name!r}, which the pool uses; add it")


def _numbers(table: Table, names: Sequence[str]) -> Block:
    columns = [_find(table, name) for name in names]
    values = np.array([table.numbers(column) for column in columns], dtype=np.float64).T
    for row, column in np.argwhere(np.isnan(values))[:1]:
        raise InputError(
            f"{table.place(row, columns[column])}: is empty; fill it in, or leave the column out "
            "with --ignore, or with --property if you measure it"
        )
    return Block(names, values)


def _words(cells: list[str]) -> list[str]:
    return [" ".join(normalize("NFKC", cell).casefold().split()).rstrip(".") for cell in cells]


def _is_category(name: str, cells: list[str]) -> bool:
    """Words that recur are categories; names and remarks are not."""
    words = list(filter(None, _words(cells)))
    kinds = len(set(words))
    varies = kinds > 1 or 0 < len(words) < len(cells)
    is_remark = column_key(name) in _NO_CATEGORIES
    return varies and kinds <= min(MAX_WORDS, 2 * len(words) / 3) and not is_remark


def _category(name: str, cells: list[str]) -> Block:
    """An empty cell is a word of its own."""
    words, codes = np.unique(_words(cells), return_inverse=True)
    values = np.equal.outer(codes, range(len(words))).astype(np.float64)
    return Block([f"{name}={word}" for word in words], values)


def _composition(table: Table) -> Block:
    from matexplore.features.descriptors import COMPOSITION_NAMES, describe_amounts

    formulas, column = stated_formulas(table) or table.ids, table.find(*FORMULA_NAMES)
    distinct, first, codes = np.unique(formulas, return_index=True, return_inverse=True)
    amounts = []
    for formula, row in zip(distinct.tolist(), first, strict=True):
        try:
            amounts.append(amounts_in(formula))
        except ValueError as error:
            cause = f"{formula!r} is no formula ({one_line(error)})" if formula else "is empty"
            place = table.place(row, column or table.id_name)
            raise InputError(f"{place}: {cause}; write it like Ca3(PO4)2") from error
    return Block(COMPOSITION_NAMES, describe_amounts(amounts).numpy()[codes])
