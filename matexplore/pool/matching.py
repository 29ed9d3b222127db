"""Finding the candidate that a row of a table means: by its id, its settings or its formula."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formulas import elements_in, formula_key
from matexplore.display import text
from matexplore.errors import InputError, UnknownIdError
from matexplore.features.base import FEATURES, Datum
from matexplore.pool.changing_columns import Results, changing_columns
from matexplore.pool.from_table import candidates_like
from matexplore.pool.listing import SAME_ROWS
from matexplore.pool.molecule_names import as_in_pool
from matexplore.pool.nearness import Array, Neighbours, rounding_slack
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import recipes_in, with_absent_parts
from matexplore.schema.columns import CATEGORY, INPUT_ROLES
from matexplore.schema.sheets import Keys
from matexplore.tables import numbers
from matexplore.tables.names import listed, paired
from matexplore.tables.table import Numbers, Table

log = logging.getLogger(__name__)

_IDS = "\0ids"  # no column of the user's has this name
_SHOWN = 10  # lines on rows that join the pool
_LABEL = re.compile(r"[A-Z][a-z]?\d+")  # S12 is a sample, and not sulfur


def named_in(pool: Pool, table: Table, keys: Keys, rows: Sequence[int]) -> list[str | None]:
    """The id that each of the table's `rows` means; None where that is not in the pool."""
    matcher = _Matcher(pool, table.take(rows), keys)
    return [None if (at := matcher.find(row)) is None else pool.ids[at] for row in range(len(rows))]


def without_changing_columns(
    pool: Pool, table: Table, keys: Keys, listed_now: Results, recorded: Results
) -> Keys:
    """`keys`, less any setting that only changes from one export of the pool's table to the next.

    The results `listed_now` are by the table's row, and those `recorded` by the pool's.
    """
    if pool.space is not None or not keys.settings or 2 * len(table) <= len(pool):
        return keys
    try:
        matcher = _Matcher(pool, table, keys)
    except InputError:  # a row without a result need not be readable
        return keys
    stated = matcher.stated
    if not any(matcher.formulas):
        stated[:, -1] = matcher.held[0, -1]
    named = np.array([matcher.rows.get(label, -1) for label in matcher.labels])
    places = changing_columns(matcher.held, stated, named, listed_now, recorded)
    guessed = {column.name for column in pool.schema.columns if column.reason}
    changing = {n: places[p] for p, n in enumerate(keys.settings) if p in places and n in guessed}
    for name in (name for name, is_sure in changing.items() if not is_sure):
        role = pool.schema.roles[name]
        raise InputError(
            f"{table.origin}: lists the pool's recipes with other values of {name!r}; if they are "
            f"new recipes, confirm that with: columns FILE --role '{name}={role}'; if it is no "
            f"setting, with --role '{name}=note'"
        )
    if changing:
        log.warning(
            "%s: %s changes between exports, so its new values were passed over; make it a note "
            "with `columns --role`, to keep it from the model too",
            table.origin,
            listed(changing),
        )
    return keys._replace(settings={n: c for n, c in keys.settings.items() if n not in changing})


def named_or_new(
    pool: Pool,
    table: Table,
    keys: Keys,
    rows: Sequence[int],
    *,
    is_result: bool = True,
    skip_unknown: bool = False,
    second_look: Callable[[], Keys] | None = None,
) -> tuple[list[str], Pool | None]:
    """The id that each of the table's `rows` means, and those candidates that the pool lacks.

    With `skip_unknown`, the id is empty for a row that is not in the pool and cannot join it.
    If any row fits no candidate, `second_look` gives the keys to try before it counts as new.
    """
    matcher = _Matcher(pool, table.take(rows), keys)
    places = list(map(matcher.find, range(len(rows))))
    if None in places and second_look and (fewer := second_look()) != keys:
        return named_or_new(pool, table, fewer, rows, skip_unknown=skip_unknown)
    ids = []
    new: dict[bytes, tuple[int, str]] = {}
    for row, found in enumerate(places):
        if found is not None:
            ids.append(pool.ids[found])
            continue
        if skip_unknown and not matcher.can_join(row):
            ids.append("")
            continue
        if is_result:
            matcher.check_words(row)
        if (recipe := matcher.stated[row].tobytes()) not in new:
            new[recipe] = row, matcher.admit(row)
        ids.append(new[recipe][1])
    if not new:
        return ids, None
    more = matcher.pool_of(dict(new.values()))
    if not is_result or pool.space is not None:  # in a search space, any recipe is expected
        return ids, more
    for row, name in list(new.values())[:_SHOWN]:
        place = matcher.table.place(row)
        recipe_text = matcher.recipe(row)
        start = f"{place}: " * bool(matcher.table.lines[row])
        log.warning("%s%s was not in the pool, and joins it as %r", start, recipe_text, name)
    if len(new) > _SHOWN:
        log.warning("%s: %d more recipes join the pool", table.origin, len(new) - _SHOWN)
    return ids, more


class _Matcher:
    """held: (candidates, k) and stated: (rows, k) are settings as numbers; words are numbered.

    A stated setting is NaN where its cell is empty, and agrees with a held one within `slack`.
    """

    def __init__(self, pool: Pool, table: Table, keys: Keys) -> None:
        table, keys = as_in_pool(pool, table, keys)
        if pool.space is not None:
            table, keys = with_absent_parts(pool.space, table, keys)
        self.pool = pool
        self.table = table
        self.keys = keys
        self.labels = [""] * len(table) if keys.id is None else table.text(keys.id)
        self.rows = {name: row for row, name in enumerate(pool.ids)}
        for row, cell in enumerate(pool.columns.get(SAME_ROWS, [])):
            self.rows |= dict.fromkeys(str(cell or "").split(), row)
        self.taken = set(self.rows)
        pairs = [self._setting(name, column) for name, column in keys.settings.items()]
        self.formulas = self._stated_formulas()
        pairs.append(self._formula_codes())
        self.held, self.stated, self.slack = map(np.column_stack, zip(*pairs, strict=True))

    def find(self, row: int) -> int | None:
        """None if no candidate fits the row."""
        label = self.labels[row]
        own = self.rows.get(self.labels[row])
        if own is not None and self._fits(row, self.held[own], is_named=True).all():
            return own
        is_whole = self._is_whole[row]
        found = self._search(row) if is_whole or not label or self.formulas[row] else []
        if own is not None and self.keys.id != self.keys.formula:
            # A name stands for one recipe. A mere number may be the sheet's own.
            varied = [at for at in found if self.pool.ids[at].startswith(f"{label}-")]
            if not is_whole or (found and not varied and not label.isdecimal()):
                raise self._conflict(row, own)
            found = varied or found
        if len(found) > 1:
            first = listed(self.pool.ids[at] for at in found[:3])
            cure = f"add the column {self.lacking(row)[0]!r}, or " if not is_whole else ""
            raise InputError(
                f"{self.table.place(row)}: {self.recipe(row)} fits {len(found)} candidates, such "
                f"as {first}; {cure}give the id"
            )
        return found[0] if found else None

    def admit(self, row: int) -> str:
        """An unused id for a row that fits no candidate, if it says all that a candidate needs."""
        label = self.labels[row]
        is_typo = label and label not in self.rows and label.casefold() in self._folded_ids
        if is_typo or not self._is_whole[row]:
            raise self._refusal(row)
        schema = self.pool.schema
        name = self.formulas[row] if schema.id and schema.id == schema.formula else ""
        name = label if label and label != self.formulas[row] else name
        if not name or (name.isdecimal() and int(name) <= self._last_number):
            is_counted = self._last_number or self.pool.space is not None
            name = str(self._last_number + 1) if is_counted else self.formulas[row] or "new"
        stem, copy = name, 1
        while name in self.taken:
            name = f"{stem}-{(copy := copy + 1)}"
        self.taken.add(name)
        if name.isdecimal():
            self._last_number = max(self._last_number, int(name))
        return name

    def check_words(self, row: int) -> None:
        """A result for Watre in a pool that has water is more often a slip than a discovery."""
        for place, (name, column) in enumerate(self.keys.settings.items()):
            is_category = self.pool.schema.roles[name] == CATEGORY
            if not is_category or self.stated[row, place] in self._levels[place]:
                continue
            cell = self.table.words(column)[row]
            at = self.table.place(row, column)
            words = [str(word) for word in {*self._cells(name), *self.pool.options(name)} if word]
            keys = self.pool.word_keys(name, [*words, cell])
            if keys[cell] in map(keys.get, words):  # a choice of a space that is new here
                continue
            if not cell:
                raise InputError(f"{at}: is empty, as it is for no candidate; fill it in")
            known = {_folded(word): word for word in words}
            for nearest in get_close_matches(_folded(cell), sorted(known), n=1):
                raise InputError(
                    f"{at}: the pool has {known[nearest]!r}, not {cell!r}; spell it so, or if it "
                    "is something else, bring it in with add"
                )

    def pool_of(self, names: dict[int, str]) -> Pool:
        """These rows under these ids, with the pool's blocks and what they have of its columns."""
        formula = self.pool.schema.formula
        spellings = self._shared | self.keys.settings
        columns = {name: self._exact(name, column) for name, column in spellings.items()}
        if formula is not None:
            columns[formula] = self.formulas
        table = replace(self.table, columns=columns).take(list(names))
        table = table.with_columns({_IDS: list(names.values())})
        if self.pool.space is not None:
            return recipes_in(table, self.pool, ids=list(names.values()))
        parts = candidates_like(
            table, self.pool.blocks, self.pool.featurizer, id_column=_IDS, formula_column=formula
        )
        return Pool(**parts)

    def recipe(self, row: int) -> str:
        cells = ((name, self.table.columns[c][row]) for name, c in self.keys.settings.items())
        parts = [self.formulas[row], *(f"{name} = {cell}" for name, cell in cells if cell)]
        return text(", ".join(filter(None, parts)))

    def _is_word(self, setting: str) -> bool:
        numeric = self.pool.blocks.get(FEATURES)
        return not (numeric and setting in numeric.names)

    def _setting(self, name: str, column: str) -> tuple[Array, Array, Array]:
        """Its held and stated values, and their slack."""
        if self._is_word(name):
            held = [str(c or "") for c in self.pool.columns[name]]
            stated = self.table.words(column)
            words = self.pool.word_keys(name, [*held, *stated])
            codes = {
                word: float(code) for code, word in enumerate({*words.values()} - {""}, start=1)
            }
            coded = ([codes.get(words[cell], 0.0) for cell in cells] for cells in (held, stated))
            return np.array(next(coded)), np.array(next(coded)), np.zeros(len(stated))
        values = self.table.array(column) + 0.0  # which makes -0 into 0
        most = math.inf if self.pool.space is None else self.pool.space.tolerance(name)
        slack = np.minimum(rounding_slack(values), most)
        return np.array(self.pool.cells(name), dtype=float), values, slack

    def _stated_formulas(self) -> list[str]:
        """An unknown id counts as a formula if it is one, unless the pool's ids only look so."""
        pool, column = self.pool, self.keys.formula
        if not any(self._compositions):
            return [""] * len(self.table)
        stated = [""] * len(self.table) if column is None else self.table.words(column)
        may_be = self._compositions[0] == pool.ids[0] or not elements_in(pool.ids[0])

        def formula(cell: str, label: str) -> str:
            if label in self.rows:  # beside a known id, only a table's own formulas are held to it
                is_own = self._compositions[self.rows[label]] == label
                readable = cell if pool.schema.formula is not None and elements_in(cell) else ""
                return readable or label * is_own
            is_formula = may_be and elements_in(label) and not _LABEL.fullmatch(label)
            return cell or (label if is_formula else "")

        return list(map(formula, stated, self.labels))

    def _formula_codes(self) -> tuple[Array, Array, Array]:
        """A formula agrees with one in another order; failing that, with one of its multiples."""
        wanted = set(filter(None, self.formulas))
        held = self._compositions if wanted else [""] * len(self.pool)
        distinct = dict.fromkeys(held)
        spelt = {formula: formula for formula in wanted}
        for is_scaled in (False, True):
            if unknown := [formula for formula in wanted if spelt[formula] not in distinct]:
                kinds = set(map(elements_in, unknown))
                near = (formula for formula in distinct if elements_in(formula) in kinds)
                known = {formula_key(formula, is_scaled): formula for formula in near}
                spelt |= {f: known.get(formula_key(f, is_scaled), f) for f in unknown}
        kinds = set(map(elements_in, wanted))
        codes: dict[object, int] = defaultdict(lambda: len(codes))
        coded = {
            formula: codes[formula_key(formula) if elements_in(formula) in kinds else formula]
            for formula in [*distinct, *spelt.values()]
        }
        stated = [coded[spelt[formula]] if formula else math.nan for formula in self.formulas]
        return (
            np.array([coded[f] for f in held], float),
            np.array(stated, float),
            np.zeros(len(stated)),
        )

    def _fits(self, row: int, held: Array, is_named: bool = False) -> NDArray[np.bool_]:
        """held: (..., k). Beside an id, an empty cell says nothing, even in a category."""
        stated = self.stated[row]
        is_silent = np.isnan(stated) | (is_named & self._are_words & (stated == 0))
        return np.asarray(is_silent | (abs(held - stated) <= self.slack[row] + self._noise))

    def _search(self, row: int) -> list[int]:
        """The candidates that fit best."""
        if not self._may_be_held[row]:
            return []
        found = self._exactly.get(self._recipes[row].tobytes(), [])
        if not found and self._neighbours.is_loose[row]:
            found = self._nearest(row)
        # Words that are no features, such as the name of a ligand, still tell candidates apart.
        for name, column in self._shared.items() if len(found) > 1 else ():
            cell = self.table.columns[column][row]
            held = self._cells(name)
            found = [n for n in found if held[n] in (cell, *numbers.readings(cell))] or found
        return found

    def _nearest(self, row: int) -> list[int]:
        near = self._neighbours.of(row)
        near = near[self._fits(row, self.held[near]).all(1)]
        if len(near) < 2:
            return list(near.tolist())
        stated = self.stated[row]
        misses = np.nansum(abs(self.held[near] - stated) / (abs(stated) + self._noise), 1)
        return sorted(near[misses == misses.min()].tolist())

    def lacking(self, row: int) -> list[str]:
        """What a row would have to state to be a candidate of its own."""
        return [name for name, is_lacking in self._gaps.items() if is_lacking[row]]

    def can_join(self, row: int) -> bool:
        is_readable = self.pool.schema.formula is None or elements_in(self.formulas[row])
        return bool(is_readable) and self._is_whole[row]

    def _refusal(self, row: int) -> InputError:
        """Why a row that fits no candidate cannot become one."""
        label = self.labels[row]
        place = self.table.place(row)
        lacking = self.lacking(row)
        if not label:
            whole = f"or all of its settings; it lacks {listed(lacking)}" if self._can_grow else ""
            return InputError(f"{place}: has no id of the pool; give one in a column 'id' {whole}")
        error = UnknownIdError.among(label, self.pool.ids, place if self.table.lines[row] else "")
        message = str(error)
        if lacking and self._can_grow and (self.formulas[row] or self.keys.settings):
            message += f"; to add it, give {listed(lacking)}"
        if lacking and self.table.path:
            message += "; --skip-unknown passes over such results"
        return UnknownIdError(message)

    def _conflict(self, row: int, own: int) -> InputError:
        differs = int(self._fits(row, self.held[own], is_named=True).argmin())
        name = [*self.keys.settings, None][differs]
        held = self._compositions[own] if name is None else self._cells(name)[own]
        return InputError(
            f"{self.table.place(row)}: {self.labels[row]!r} has {name or 'formula'} = {held!r} in "
            "the pool; correct the row, give all settings and no id for what was really made, or "
            "name the column with --property if you measured it"
        )

    def _exact(self, name: str, column: str) -> Sequence[str]:
        """Only the whole column shows its decimal mark, so it is read before a part is taken."""
        is_word = self.pool.schema.roles.get(name) in INPUT_ROLES and self._is_word(name)
        with suppress(InputError):
            if self.table.is_numeric(column) and not is_word:
                return Numbers(self.table.array(column))
        return self.table.columns[column]

    def _cells(self, name: str) -> list[Datum]:
        if name not in self._columns:
            self._columns[name] = self.pool.cells(name)
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, list[Datum]]:
        return {}

    @cached_property
    def _shared(self) -> dict[str, str]:
        """The table's spelling of the pool's other columns."""
        free = [
            column for column in self.table.columns if column not in self.keys.settings.values()
        ]
        names = dict.fromkeys([*self.pool.columns, *self.pool.schema.settings])
        return paired((name for name in names if name not in self.keys.settings), free)

    @cached_property
    def _gaps(self) -> dict[str, NDArray[np.bool_]]:
        """For each column that a new candidate needs, the rows that leave it out."""
        everywhere = np.ones(len(self.table), bool)
        if not self._can_grow:
            return {"id": everywhere}
        schema = self.pool.schema
        empty = dict(zip(self.keys.settings, np.isnan(self.stated).T, strict=False))
        needed = [name for name in schema.settings if name not in self._shared]
        gaps = {name: empty.get(name, everywhere) for name in needed}
        if schema.formula is not None:
            gaps[schema.formula] = np.array([not formula for formula in self.formulas], bool)
        return gaps

    @cached_property
    def _is_whole(self) -> list[bool]:
        is_whole = np.ones(len(self.table), bool)
        for is_lacking in self._gaps.values():
            is_whole &= ~is_lacking
        return list(is_whole.tolist())

    @cached_property
    def _can_grow(self) -> bool:
        """Whether a table's settings and formula give all of the pool's features."""
        schema = self.pool.schema
        numeric = self.pool.blocks.get(FEATURES)
        is_described = bool(schema.settings) or schema.formula is not None
        return is_described and set(numeric.names if numeric else ()) <= set(schema.settings)

    @cached_property
    def _compositions(self) -> list[str]:
        return [formula or "" for formula in self.pool.compositions]

    @cached_property
    def _are_words(self) -> NDArray[np.bool_]:
        return np.array([*map(self._is_word, self.keys.settings), False])

    @cached_property
    def _noise(self) -> Array:
        """(k,): what arithmetic leaves in a column, as in 0.1 + 0.2."""
        return np.asarray(1e-12 * abs(self.held).max(0, initial=0) + 1e-300)

    @cached_property
    def _exactly(self) -> dict[bytes, list[int]]:
        """Candidates by their values. A setting that no row states counts as infinite."""
        is_stated = ~np.isnan(self.stated).all(0)
        held = np.where(is_stated, self.held + 0.0, np.inf)
        wanted = np.ones(len(self.pool), bool)
        for column in np.flatnonzero(is_stated):
            wanted &= np.isin(held[:, column], self.stated[:, column])
        found = defaultdict(list)
        for row in np.flatnonzero(wanted).tolist():
            found[held[row].tobytes()].append(row)
        return found

    @cached_property
    def _recipes(self) -> Array:
        """The stated values, as `_exactly` spells them."""
        return np.where(np.isnan(self.stated), np.inf, self.stated)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.held, self.stated, self.slack, self._noise)

    @cached_property
    def _may_be_held(self) -> list[bool]:
        is_blank = np.isnan(self.stated).all(1)
        return list((self._neighbours.is_possible & ~is_blank).tolist())

    @cached_property
    def _levels(self) -> list[set[float]]:
        """The held codes of each setting that is a word."""
        return [
            set(codes.tolist()) if is_word else set()
            for codes, is_word in zip(self.held.T, self._are_words, strict=True)
        ]

    @cached_property
    def _folded_ids(self) -> set[str]:
        return {name.casefold() for name in self.pool.ids}

    @cached_property
    def _last_number(self) -> int:
        return max((int(name) for name in self.taken if name.isdecimal()), default=0)


def _folded(word: str) -> str:
    """Without letter case, and with the letters that look like digits as those."""
    return word.casefold().translate(str.maketrans("lo", "10"))
