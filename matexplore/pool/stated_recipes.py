"""The recipes that a table's rows state, and those of a pool, as numbers that can be compared."""

import math
import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formulas import elements_in, formula_key
from matexplore.display import text
from matexplore.features.base import FEATURES, Datum
from matexplore.pool.listing import SAME_ROWS
from matexplore.pool.molecule_names import as_in_pool
from matexplore.pool.nearness import Array, rounding_slack
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import with_absent_parts
from matexplore.schema.sheets import Keys
from matexplore.tables.names import paired
from matexplore.tables.table import Table

NO_WORD = 0.0  # the code of an empty cell in a column of words

_SAMPLE_NAME = re.compile(r"[A-Z][a-z]?\d+")  # S12 is a sample, and not sulfur


class _Coded(NamedTuple):
    """One setting as numbers. held: (candidates,); stated, slack: (rows,)."""

    held: Array
    stated: Array
    slack: Array


class StatedRecipes:
    """A table's rows beside the candidates of a pool.

    held: (candidates, k) are the pool's settings, and stated: (rows, k) the table's. Their columns
    are those of `keys.settings`, and last the formula; words and formulas are numbered. A stated
    number or formula is NaN where its cell is empty. It agrees with a held one within
    slack: (rows, k).

    `labels` and `formulas` hold each row's id and formula as typed, or an empty text.
    `candidate_of` gives the pool's row for each id that the pool knows.
    """

    def __init__(self, pool: Pool, table: Table, keys: Keys) -> None:
        table, keys = as_in_pool(pool, table, keys)
        if pool.space is not None:
            table, keys = with_absent_parts(pool.space, table, keys)
        self.pool = pool
        self.table = table
        self.keys = keys
        self._cells: dict[str, list[Datum]] = {}
        self.labels = [""] * len(table) if keys.id is None else table.text(keys.id)
        self.candidate_of = {name: row for row, name in enumerate(pool.ids)}
        for row, cell in enumerate(pool.columns.get(SAME_ROWS, [])):
            self.candidate_of |= dict.fromkeys(str(cell or "").split(), row)

        coded = []
        for name, column in keys.settings.items():
            code = self._coded_words if self.is_word(name) else self._coded_numbers
            coded.append(code(name, column))
        self.formulas = self._stated_formulas()
        coded.append(self._coded_formulas())
        self.held = np.column_stack([setting.held for setting in coded])
        self.stated = np.column_stack([setting.stated for setting in coded])
        self.slack = np.column_stack([setting.slack for setting in coded])

    def in_words(self, row: int) -> str:
        """A row's recipe for a message, as in "LiCoO2, T = 300"."""
        parts = [self.formulas[row]] if self.formulas[row] else []
        for name, column in self.keys.settings.items():
            if cell := self.table.columns[column][row]:
                parts.append(f"{name} = {cell}")
        return text(", ".join(parts))

    def is_word(self, setting: str) -> bool:
        """Whether the pool holds this setting as words, and not as numbers."""
        numeric = self.pool.blocks.get(FEATURES)
        return not (numeric and setting in numeric.names)

    def lacking(self, row: int) -> list[str]:
        """What a row would have to state to be a candidate of its own."""
        return [name for name, is_lacking in self._gaps.items() if is_lacking[row]]

    def pool_cells(self, name: str) -> list[Datum]:
        """`Pool.cells`, which is worked out only once for each name."""
        if name not in self._cells:
            self._cells[name] = self.pool.cells(name)
        return self._cells[name]

    @cached_property
    def pool_formulas(self) -> list[str]:
        """Each candidate's formula, or an empty text."""
        return [formula or "" for formula in self.pool.compositions]

    @cached_property
    def other_columns(self) -> dict[str, str]:
        """The table's spelling of those of the pool's columns that are not among its settings."""
        settings = self.keys.settings
        free = [column for column in self.table.columns if column not in settings.values()]
        names = dict.fromkeys([*self.pool.columns, *self.pool.schema.settings])
        return paired((name for name in names if name not in settings), free)

    @cached_property
    def is_complete(self) -> list[bool]:
        """For each row, whether it states all that a new candidate needs."""
        is_complete = np.ones(len(self.table), bool)
        for is_lacking in self._gaps.values():
            is_complete &= ~is_lacking
        return list(is_complete.tolist())

    @cached_property
    def pool_can_grow(self) -> bool:
        """Whether a table's settings and formula give all of the pool's features."""
        schema = self.pool.schema
        numeric = self.pool.blocks.get(FEATURES)
        is_described = bool(schema.settings) or schema.formula is not None
        return is_described and set(numeric.names if numeric else ()) <= set(schema.settings)

    @cached_property
    def _gaps(self) -> dict[str, NDArray[np.bool_]]:
        """For each column that a new candidate needs, the rows that leave it out."""
        everywhere = np.ones(len(self.table), bool)
        if not self.pool_can_grow:
            return {"id": everywhere}
        schema = self.pool.schema
        empty = dict(zip(self.keys.settings, np.isnan(self.stated).T, strict=False))
        needed = [name for name in schema.settings if name not in self.other_columns]
        gaps = {name: empty.get(name, everywhere) for name in needed}
        if schema.formula is not None:
            gaps[schema.formula] = np.array([not formula for formula in self.formulas], bool)
        return gaps

    def _coded_numbers(self, name: str, column: str) -> _Coded:
        values = self.table.array(column) + 0.0  # which makes -0 into 0
        most = math.inf if self.pool.space is None else self.pool.space.tolerance(name)
        return _Coded(
            held=np.array(self.pool.cells(name), dtype=float),
            stated=values,
            slack=np.minimum(rounding_slack(values), most),
        )

    def _coded_words(self, name: str, column: str) -> _Coded:
        held = [str(cell or "") for cell in self.pool.columns[name]]
        stated = self.table.words(column)
        key_of = self.pool.word_keys(name, [*held, *stated])
        distinct = set(key_of.values()) - {""}
        codes = {key: float(code) for code, key in enumerate(distinct, start=1)}
        return _Coded(
            held=np.array([codes.get(key_of[cell], NO_WORD) for cell in held]),
            stated=np.array([codes.get(key_of[cell], NO_WORD) for cell in stated]),
            slack=np.zeros(len(stated)),
        )

    def _stated_formulas(self) -> list[str]:
        """Each row's formula, from its column of formulas or else from its id.

        An unknown id counts as a formula if it is one, unless the pool's ids only look so.
        """
        pool = self.pool
        blank = [""] * len(self.table)
        if not any(self.pool_formulas):
            return blank
        cells = blank if self.keys.formula is None else self.table.words(self.keys.formula)
        ids_may_be_formulas = self.pool_formulas[0] == pool.ids[0] or not elements_in(pool.ids[0])

        def beside_known_id(cell: str, label: str) -> str:
            """Only a pool from a table has formulas that such a row must agree with."""
            if cell and pool.schema.formula is not None and elements_in(cell):
                return cell
            return label if self.pool_formulas[self.candidate_of[label]] == label else ""

        def beside_unknown_id(cell: str, label: str) -> str:
            if cell or not ids_may_be_formulas:
                return cell
            return label if elements_in(label) and not _SAMPLE_NAME.fullmatch(label) else ""

        formulas = []
        for cell, label in zip(cells, self.labels, strict=True):
            read = beside_known_id if label in self.candidate_of else beside_unknown_id
            formulas.append(read(cell, label))
        return formulas

    def _coded_formulas(self) -> _Coded:
        stated = set(filter(None, self.formulas))
        held = self.pool_formulas if stated else [""] * len(self.pool)
        distinct = dict.fromkeys(held)
        spelling = _pool_spellings(stated, distinct)
        stated_elements = set(map(elements_in, stated))
        code_of_key: dict[object, int] = {}
        codes = {}
        for formula in [*distinct, *spelling.values()]:
            # A formula of other elements matches no row, so its text will do as a key.
            key = formula_key(formula) if elements_in(formula) in stated_elements else formula
            codes[formula] = code_of_key.setdefault(key, len(code_of_key))
        by_row = [codes[spelling[formula]] if formula else math.nan for formula in self.formulas]
        return _Coded(
            held=np.array([codes[formula] for formula in held], float),
            stated=np.array(by_row, float),
            slack=np.zeros(len(by_row)),
        )


def _pool_spellings(stated: set[str], held: dict[str, None]) -> dict[str, str]:
    """For each stated formula, the held one that it means, or else itself.

    It agrees with one in another order; failing that, with one of its multiples.
    """
    spelling = {formula: formula for formula in stated}
    for is_scaled in (False, True):
        unknown = [formula for formula in stated if spelling[formula] not in held]
        if not unknown:
            break
        elements = set(map(elements_in, unknown))
        similar = (formula for formula in held if elements_in(formula) in elements)
        by_key = {formula_key(formula, is_scaled): formula for formula in similar}
        for formula in unknown:
            spelling[formula] = by_key.get(formula_key(formula, is_scaled), formula)
    return spelling
