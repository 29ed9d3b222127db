"""A table's columns as blocks of features: numbers, categories and formulas."""

from collections.abc import Sequence

import numpy as np

from matexplore.crystals.formulas import amounts_in, are_formulas
from matexplore.errors import InputError, one_line
from matexplore.features.base import Block
from matexplore.schema.naming import formula_column
from matexplore.schema.roles import MAX_WORDS
from matexplore.schema.words import word_keys
from matexplore.tables.table import Table

MAX_CATEGORY_CELLS = 250_000_000  # candidates times words, which take 2 GB

_MOST_NAMED = 20  # columns with gaps


def number_block(table: Table, columns: Sequence[str]) -> Block:
    values = np.column_stack([table.array(column) for column in columns])
    gaps = np.isnan(values)
    if gaps.any():
        row, column = np.argwhere(gaps)[0]
        incomplete = [columns[number] for number in np.flatnonzero(gaps.any(0))[:_MOST_NAMED]]
        flags = " ".join(f"--ignore {name!r}" for name in incomplete)
        raise InputError(
            f"{table.place(row, columns[column])}: is empty, which a feature cannot be; fill it "
            f"in, name a column that you measure with --property, or leave out those with gaps: "
            f"{flags}"
        )
    return Block(list(columns), values)


def category_block(name: str, cells: list[str]) -> Block:
    """A feature of 0 or 1 for each word. An empty cell is a word of its own."""
    keys = word_keys(name, cells)
    codes = {word: code for code, word in enumerate(sorted(set(keys.values())))}
    most = min(MAX_WORDS, MAX_CATEGORY_CELLS // len(cells))
    if len(codes) > most:
        raise InputError(
            f"the category {name!r} has {len(codes):,} words, and in a pool of this size it may "
            f"have {most:,}; describe them by numbers, or leave it out with --role '{name}=note'"
        )
    numbered = {cell: codes[key] for cell, key in keys.items()}
    values = np.zeros((len(cells), len(codes)))
    values[np.arange(len(cells)), list(map(numbered.__getitem__, cells))] = 1
    return Block([f"{name}={word}" for word in codes], values)


def formulas_in(table: Table) -> tuple[str, list[dict[int, float]]]:
    """The column of formulas, and each row's amounts by atomic number. All must be readable."""
    others = (name for name in table.columns if are_formulas(table.columns[name]))
    column = formula_column(table) or next(others, None)
    if column is None:
        raise InputError(f"{table.origin}: has no column 'formula'; give that, or structure files")
    amounts = _amounts(table, column)
    return column, [amounts[formula] for formula in table.words(column)]


def unreadable_formulas(table: Table, column: str) -> dict[int, str]:
    """For each row whose formula cannot be read, a message that says where it is and why."""
    cells = table.words(column)
    causes = {}
    for formula in dict.fromkeys(cells):
        try:
            amounts_in(formula)
        except ValueError as error:
            causes[formula] = f"{formula!r} is no formula ({one_line(error)})"
    if "" in causes:
        causes[""] = "is empty"
    return {
        row: f"{table.place(row, column)}: {causes[cell]}"
        for row, cell in enumerate(cells)
        if cell in causes
    }


def formula_blocks(table: Table, column: str, model: bytes | None) -> tuple[Block, Block | None]:
    """The descriptors of the formulas, and the predictions of any stored `model`."""
    from matexplore.features.cgcnn.extractor import Extractor
    from matexplore.features.cgcnn.inference import Outputs
    from matexplore.features.composition import COMPOSITION_NAMES, describe_amounts

    cure = f"; or if these are only names, give the column {column!r} another role with --role"
    amounts = _amounts(table, column, cure)
    places = {formula: place for place, formula in enumerate(amounts)}
    order = [places[formula] for formula in table.words(column)]
    distinct = list(amounts.values())
    descriptors = Block(COMPOSITION_NAMES, describe_amounts(distinct).numpy()[order])
    if model is None:
        return descriptors, None
    extractor = Extractor.from_bytes(model)
    outputs = Outputs.of_formulas(list(amounts), distinct, extractor, device="cpu")
    predictions = outputs.predictions(extractor)
    return descriptors, Block(list(predictions), np.column_stack(list(predictions.values()))[order])


def _amounts(table: Table, column: str, cure: str = "") -> dict[str, dict[int, float]]:
    """The amounts in each distinct formula. `cure` ends the message if any is unreadable."""
    try:
        return {formula: amounts_in(formula) for formula in dict.fromkeys(table.words(column))}
    except ValueError as error:
        first, *others = unreadable_formulas(table, column).values()
        more = f" and the {len(others)} more like it" if others else ""
        raise InputError(f"{first}; correct it{more}{cure}") from error
