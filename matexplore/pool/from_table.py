"""A laboratory's table as candidates: which column is what, and which rows are one recipe."""

import logging
import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formulas import are_formulas, elements_in, formula_key
from matexplore.errors import InputError
from matexplore.features.base import (
    CATEGORY,
    COMPOSITION,
    DESCRIPTORS,
    FEATURES,
    PREDICTIONS,
    Block,
    Datum,
)
from matexplore.features.categories import word_keys
from matexplore.features.table import category_block, formula_blocks, number_block
from matexplore.files import PathLike
from matexplore.pool.layout import SAME_ROWS, Layout
from matexplore.tables.cells import is_missing, is_no_number, is_number
from matexplore.tables.names import (
    FORMULA_NAMES,
    ID_NAMES,
    column_key,
    error_bar_keys,
    is_remark,
    listed,
    names_an_id,
    paired,
)
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

FORMULA_MODEL = "formula model"  # in a pool's `featurizer`
MAX_FEATURES = 4096
MAX_WORDS = 64  # in a category
COMPUTED = re.compile(r"(?:pc|cluster)\d+")  # the columns of `featurize` and `ce features`
_SLIPS = 0.01  # the share of formulas that may be unreadable where nothing else describes a row
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?([^\d.,]+)")
_CITATIONS = ("src", "reference", "ref", "doi", "url", "file", "path")
_VAGUE = ("source", "time")  # a precursor and a duration, unless they hold a link or a year
_CITED = re.compile(r"/|\b(?:19|20)\d\d\b|et al")


class _Groups(NamedTuple):
    """Each candidate's first row; and all its rows, by the first, for one that has several."""

    firsts: Sequence[int]
    repeated: dict[int, list[int]]


def candidates_in(
    table: Table, ignore: Sequence[str], model: PathLike | None = None
) -> dict[str, Any]:
    """The arguments of `Pool`. Numbers, categories and formulas are features, unless ignored.

    Formulas also get the predictions of a `model`, by default the shipped one.
    """
    ignored = set(paired(ignore, table.columns).values())
    naming = table.id_columns(set(filter(table.is_numeric, ignored)))
    formula = _formula_column(table, naming)
    bars = set(error_bar_keys(*ignore))
    left_out = {c for c in table.columns if is_remark(c) or column_key(c) in bars} | ignored
    left_out.update(c for c in naming if table.is_numeric(c) or column_key(c) in ID_NAMES)
    usable = [column for column in table.columns if column not in left_out]
    if not usable and formula is None:  # a lone column of 1, 2, 3 is what varies
        usable, naming = [c for c in naming if not names_an_id(c) and c], []
    numeric = dict.fromkeys(filter(table.is_numeric, usable))
    if len(numeric) > MAX_FEATURES:
        raise InputError(f"{table.origin}: has more than {MAX_FEATURES:,} features; drop some")
    usable = [c for c in usable if c in numeric or _is_descriptive(table, c)]
    label, groups = _grouped(table, naming, usable, formula)

    # Where rows have no names, all their words say what to make, whether or not they recur.
    is_recipe = label is None or (table.counts_rows(label) and column_key(label) not in ID_NAMES)
    texts = [c for c in usable if c not in numeric and c not in (label, formula)]
    categories = [c for c in texts if _is_category(c, table.words(c), is_recipe)]
    used = [c for c in usable if c in numeric or c in categories]
    described = formula if formula not in ignored else None
    if not used and described is None:
        raise InputError(
            f"{table.origin}: has no feature columns, only {listed(table.columns)}; add numbers, "
            "words that recur, or a column called formula"
        )
    merged = table.take(groups.firsts) if groups.repeated else table
    blocks = {FEATURES: number_block(merged, {c: c for c in numeric})} if numeric else {}
    featurizer = {}
    if described is not None:
        from matexplore.features.cgcnn.extractor import SHIPPED_FORMULAS, Extractor

        featurizer[FORMULA_MODEL] = stored = (
            Extractor.load(model or SHIPPED_FORMULAS).bare().to_bytes()
        )
        found = formula_blocks(merged, described, 1 if numeric else _SLIPS, stored)
        blocks[DESCRIPTORS if numeric else COMPOSITION], blocks[PREDICTIONS] = found
    elif model:
        raise InputError(f"{table.origin}: has no formulas for a model to read; leave out --model")
    blocks |= {CATEGORY + c: category_block(c, merged.words(c)) for c in categories}
    _announce(table, len(groups.firsts), label, described, categories, used)
    is_computed = all(map(COMPUTED.fullmatch, numeric))
    words = texts if is_recipe else categories
    settings = [c for c in usable if c in words or (c in numeric and not is_computed)]
    parts = _parts(table, groups, Layout(label, settings, formula), blocks, numeric)
    return parts | {"featurizer": featurizer}


def candidates_like(
    table: Table, layout: Layout, like: dict[str, Block], featurizer: Mapping[str, bytes]
) -> dict[str, Any]:
    """The arguments of `Pool`, with the blocks that another has. `layout` is this table's own."""
    names = list(like[FEATURES].names) if FEATURES in like else []
    words = [key.removeprefix(CATEGORY) for key in like if key.startswith(CATEGORY)]
    described = next((key for key in (COMPOSITION, DESCRIPTORS) if key in like), None)
    spelt = paired([*names, *words], table.columns)
    lacking = [name for name in [*names, *words] if name not in spelt]
    if lacking := lacking + ["formula"] * (described is not None and layout.formula is None):
        raise InputError(
            f"{table.origin}: has no column {lacking[0]!r}, which the pool uses; add it"
        )
    assert layout.id is not None
    _, groups = _grouped(table, [layout.id], list(spelt.values()), layout.formula, must_name=True)
    merged = table.take(groups.firsts) if groups.repeated else table
    blocks = (
        {FEATURES: number_block(merged, {name: spelt[name] for name in names})} if names else {}
    )
    if described and layout.formula is not None:
        model = featurizer.get(FORMULA_MODEL)
        keys = [described, PREDICTIONS] if model else [described]
        usual = [like[key] for key in keys]
        found = formula_blocks(merged, layout.formula, 1 if names else _SLIPS, model, usual)
        blocks |= dict(zip(keys, found, strict=True))
    blocks |= {CATEGORY + name: category_block(name, merged.words(spelt[name])) for name in words}
    return _parts(table, groups, layout, blocks, {spelt[name] for name in names})


def _is_descriptive(table: Table, column: str) -> bool:
    """Whether a column of text may say what a candidate is, and not where or when it was found."""
    first, key = next(filter(None, table.columns[column]), ""), column_key(column)
    return bool(first) and key not in _CITATIONS and not (key in _VAGUE and _CITED.search(first))


def _formula_column(table: Table, naming: list[str]) -> str | None:
    """One that is called so, unless it holds other words; or else one that holds formulas."""
    if (stated := table.find(*FORMULA_NAMES)) and not table.is_numeric(stated):
        is_alone = not any(table.is_numeric(c) for c in table.columns if c not in naming)
        if is_alone or any(map(elements_in, table.columns[stated][:1000])):
            return stated
    likely = [c for c in table.columns if re.search("formula|composition", c, re.IGNORECASE)]
    return next((c for c in [*likely, *naming] if are_formulas(table.columns[c])), None)


def _grouped(
    table: Table, naming: list[str], usable: list[str], formula: str | None, must_name: bool = False
) -> tuple[str | None, _Groups]:
    """The column of ids, if one serves, and the rows of each candidate.

    Rows with equal settings are one candidate, unless the user has given them different names.
    """

    def merit(column: str) -> tuple[bool, bool, bool]:
        return column_key(column) not in ID_NAMES, table.counts_rows(column), not is_unique(column)

    is_unique = cache(lambda column: len(set(table.columns[column])) == len(table))
    recipes = cache(lambda: _recipes(table, usable, formula))
    for column in sorted(naming, key=merit):
        cells, is_called_id = table.columns[column], column_key(column) in ID_NAMES
        is_name = is_called_id or must_name or not (column == formula or table.counts_rows(column))
        if "" in cells:
            if is_called_id or must_name:
                raise InputError(f"{table.place(cells.index(''))}: has no id; add one or delete it")
            continue
        if is_name and is_unique(column):
            return column, _Groups(range(len(table)), {})
        named = _first_rows(cells)
        (clashes,) = (recipes()[named] != recipes()).nonzero()
        if not len(clashes):
            return column, _groups(named if is_name else recipes())
        row = clashes[0]
        if is_called_id or must_name:
            raise InputError(
                f"{table.place(row)}: the id {cells[row]!r} occurs twice in the pool, with other "
                "settings; rename one, or name the measured column with --property"
            )
    return None, _groups(recipes())


def _recipes(table: Table, usable: list[str], formula: str | None) -> NDArray[np.int64]:
    """(rows,): the first row that has the same settings."""
    columns = []
    for column in dict.fromkeys([*usable, *([] if formula is None else [formula])]):
        if column == formula:
            columns.append(_first_rows(list(map(formula_key, table.words(column)))))
        elif table.is_numeric(column):
            columns.append(np.nan_to_num(table.array(column), nan=np.inf))
        else:
            cells = table.words(column)
            columns.append(_first_rows(list(map(word_keys(column, cells).get, cells))))
    # Each column splits the groups so far, and a row that is alone needs no further look.
    firsts = np.arange(len(table))
    rows, groups = firsts.copy(), np.zeros(len(table), int)
    for values in columns:
        codes = np.unique(values[rows], return_inverse=True)[1]
        _, groups, sizes = np.unique(
            groups * len(rows) + codes, return_inverse=True, return_counts=True
        )
        rows, groups = rows[sizes[groups] > 1], groups[sizes[groups] > 1]
        groups = np.unique(groups, return_inverse=True)[1] if len(rows) < len(codes) else groups
    if columns:
        firsts[rows] = rows[np.unique(groups, return_index=True)[1]][groups]
    return firsts


def _first_rows(keys: Sequence[Hashable]) -> NDArray[np.int64]:
    seen: dict[Hashable, int] = {}
    return np.fromiter(map(seen.setdefault, keys, range(len(keys))), int, len(keys))


def _groups(firsts: NDArray[np.int64]) -> _Groups:
    is_first, repeated = firsts == np.arange(len(firsts)), dict[int, list[int]]()
    for row, first in zip(
        np.flatnonzero(~is_first).tolist(), firsts[~is_first].tolist(), strict=True
    ):
        repeated.setdefault(first, [first]).append(row)
    return _Groups(np.flatnonzero(is_first).tolist() if repeated else range(len(firsts)), repeated)


def _is_category(name: str, cells: list[str], is_recipe: bool) -> bool:
    """Words that recur are categories, and names are not."""
    filled = list(filter(None, cells))
    kinds = len(set(word_keys(name, filled).values()))
    varies = kinds > 1 or 0 < len(filled) < len(cells)
    recurs = varies and kinds <= 2 * len(filled) / 3
    return 0 < kinds <= MAX_WORDS and (is_recipe or recurs)


def _parts(
    table: Table,
    groups: _Groups,
    layout: Layout,
    blocks: dict[str, Block],
    numeric: Collection[str],
) -> dict[str, Any]:
    names = (
        list(map(str, range(1, len(table) + 1))) if layout.id is None else table.columns[layout.id]
    )
    kept = (name for name in table.columns if name and name not in numeric and name != layout.id)
    columns = {name: _cells(table, name) for name in kept}
    formulas = None if layout.formula is None else [f or None for f in table.words(layout.formula)]
    firsts, repeated = groups
    if repeated:
        columns = {
            name: [_joint(cells, repeated[n]) if n in repeated else cells[n] for n in firsts]
            for name, cells in columns.items()
        }
        if layout.id is not None and table.counts_rows(layout.id):
            others = (repeated.get(first, ())[1:] for first in firsts)
            columns[SAME_ROWS] = [" ".join(names[row] for row in rows) or None for rows in others]
        names, formulas = [names[n] for n in firsts], formulas and [formulas[n] for n in firsts]
    return {
        "ids": names,
        "features": blocks,
        "formulas": formulas,
        "columns": columns,
        "layout": layout,
    }


def _cells(table: Table, column: str) -> Sequence[Datum]:
    """A column that is no feature is kept whatever it holds: as numbers, as far as it has them."""
    cells = table.columns[column]
    if table.is_numeric(column):
        with suppress(InputError):
            return table.numbers(column)
        words = {cell for cell in set(cells) if not is_number(cell)}
        with suppress(InputError):
            bare = table.with_columns({column: ["" if c in words else c for c in cells]})
            return [
                value if value is not None or is_no_number(cell) else cell
                for cell, value in zip(cells, bare.numbers_or_bounds(column), strict=True)
            ]
    gaps = set(filter(is_missing, set(cells)))
    return [None if cell in gaps else cell for cell in cells]


def _joint(cells: Sequence[Datum], rows: Sequence[int]) -> Datum:
    """The mean of the rows' numbers, or else their first text."""
    held = [cells[row] for row in rows if cells[row] is not None]
    values = [cell for cell in held if isinstance(cell, float)]
    return (
        math.fsum(values) / len(values) if len(set(values)) > 1 else next(iter(values + held), None)
    )


def _announce(
    table: Table,
    count: int,
    label: str | None,
    formula: str | None,
    categories: list[str],
    used: list[str],
) -> None:
    if label is None:
        log.info("%s: has no ids, so each recipe gets the number of its first row", table.origin)
    elif label and table.is_numeric(label) and column_key(label) not in ID_NAMES:
        message = "%s: %r gives the ids; if it is a setting, put it after another column"
        log.warning(message, table.origin, label)
    if count < len(table):
        message = "%s: its %d rows are %d candidates, since rows with equal settings are one"
        log.info(message, table.origin, len(table), count)
    if formula is not None:
        log.info("%s: features were worked out from the formulas", table.origin)
    if 0 < len(plain := [column for column in used if column not in categories]) <= 20:
        log.info("%s: used as features: %s", table.origin, listed(plain))
    if categories:
        log.info("%s: used as categories: %s", table.origin, listed(categories))
    taken = {*used, label, formula}
    if left := [column for column in table.columns if column and column not in taken]:
        log.info("%s: not used as features: %s", table.origin, listed(left))
    for column, cells in table.columns.items():
        if column != label and _has_a_unit(cells) and not table.is_numeric(column):
            message = "%s: %r is read as text; for numbers, move the unit in %r to the header"
            log.warning(message, table.origin, column, next(filter(None, cells)))


def _has_a_unit(cells: Sequence[str]) -> bool:
    """Whether the cells are numbers, each followed by the same text."""
    found = [_WITH_UNIT.fullmatch(cell) for cell in cells[:1000] if cell]
    return all(found) and len({match[1] for match in found if match}) == 1
