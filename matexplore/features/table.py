"""A table's columns as blocks of features: numbers, categories and formulas."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from matexplore.crystals.formulas import amounts_in, are_formulas
from matexplore.errors import InputError, one_line
from matexplore.features.base import Block
from matexplore.features.categories import word_keys
from matexplore.tables.names import FORMULA_NAMES
from matexplore.tables.table import Table

log = logging.getLogger(__name__)


def number_block(table: Table, columns: Mapping[str, str]) -> Block:
    """`columns` gives the table's spelling of each feature."""
    spelt = list(columns.values())
    values = np.column_stack([table.array(column) for column in spelt])
    gaps = np.isnan(values)
    for row, column in np.argwhere(gaps)[:1] if gaps.any() else ():
        flags = " ".join(f"--ignore {spelt[n]!r}" for n in np.flatnonzero(gaps.any(0))[:20])
        raise InputError(
            f"{table.place(row, spelt[column])}: is empty, which a feature cannot be; fill it in, "
            f"name a column that you measure with --property, or leave out those with gaps: {flags}"
        )
    return Block(list(columns), values)


def category_block(name: str, cells: list[str]) -> Block:
    """A feature of 0 or 1 for each word. An empty cell is a word of its own."""
    keys = word_keys(name, cells)
    codes = {word: code for code, word in enumerate(sorted(set(keys.values())))}
    numbered = {cell: codes[key] for cell, key in keys.items()}
    values = np.eye(len(codes))[np.fromiter(map(numbered.__getitem__, cells), int, len(cells))]
    return Block([f"{name}={word}" for word in codes], values)


def formulas_in(table: Table) -> tuple[str, list[dict[int, float]]]:
    """The column of formulas, and each row's amounts by atomic number. All must be readable."""
    column = table.find(*FORMULA_NAMES)
    column = column or next((c for c in table.columns if are_formulas(table.columns[c])), None)
    if column is None:
        raise InputError(f"{table.origin}: has no column 'formula'; give that, or structure files")
    amounts = []
    for row, formula in enumerate(table.words(column)):
        try:
            amounts.append(amounts_in(formula))
        except ValueError as error:
            place = table.place(row, column)
            raise InputError(f"{place}: {formula!r} is no formula ({one_line(error)})") from error
    return column, amounts


def formula_blocks(
    table: Table, column: str, share: float, model: bytes | None, usual: Sequence[Block] = ()
) -> list[Block]:
    """The descriptors of the formulas, and then the predictions of any stored `model`.

    Up to this `share` of rows may lack a readable formula, with a warning. Those get the mean of
    the `usual` blocks, or else of the other rows.
    """
    from matexplore.features.cgcnn.extractor import Extractor
    from matexplore.features.cgcnn.inference import Outputs
    from matexplore.features.composition import COMPOSITION_NAMES, describe_amounts

    cells = table.words(column)
    amounts, faults = {}, {}
    for formula in dict.fromkeys(cells):
        try:
            amounts[formula] = amounts_in(formula)
        except ValueError as error:
            faults[formula] = f"{formula!r} is no formula ({one_line(error)})"
    for formula, cause in faults.items():
        fault = f"{table.place(cells.index(formula), column)}: {cause if formula else 'is empty'}"
        count = sum(cell in faults for cell in cells)
        if count > share * len(cells) or not (amounts or usual):
            raise InputError(fault + f"; {count - 1} more rows are like it" * (count > 1))
        more = f", as do {count - 1} more like it" * (count > 1)
        log.warning("%s; it counts as an average composition%s", fault, more)
        break
    blocks, known = [Block(b.names, b.values[:0]) for b in usual], list(amounts.values())
    if known:
        blocks = [Block(COMPOSITION_NAMES, describe_amounts(known).numpy())]
    if known and model:
        extractor = Extractor.from_bytes(model)
        found = Outputs.of_formulas(list(amounts), known, extractor, "cpu").predictions(extractor)
        blocks.append(Block(list(found), np.column_stack(list(found.values()))))
    rows = {formula: row for row, formula in enumerate(amounts)}
    order = [rows.get(cell, -1) for cell in cells]
    return [
        Block(block.names, np.vstack([block.values, like.values.mean(0)])[order])
        for block, like in zip(blocks, usual or blocks, strict=True)
    ]
