"""Finding the candidate that a row of a table means: by its id, its settings or its formula."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.pool.changing_columns import Results, changing_columns
from matexplore.pool.nearness import Array, Neighbours
from matexplore.pool.new_candidates import NewCandidates
from matexplore.pool.pool import Pool
from matexplore.pool.stated_recipes import NO_WORD, StatedRecipes
from matexplore.schema.sheets import Keys
from matexplore.tables import numbers
from matexplore.tables.names import listed
from matexplore.tables.table import Table

log = logging.getLogger(__name__)

_MOST_WARNINGS = 10  # on rows that join the pool


def named_in(pool: Pool, table: Table, keys: Keys, rows: Sequence[int]) -> list[str | None]:
    """The id that each of the table's `rows` means; None where that is not in the pool."""
    candidates = _Matcher(StatedRecipes(pool, table.take(rows), keys)).find_all()
    return [None if candidate is None else pool.ids[candidate] for candidate in candidates]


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
    recipes = StatedRecipes(pool, table.take(rows), keys)
    candidates = _Matcher(recipes).find_all()
    if None in candidates and second_look and (fewer_keys := second_look()) != keys:
        return named_or_new(pool, table, fewer_keys, rows, skip_unknown=skip_unknown)

    new = NewCandidates(recipes)
    ids = []
    first_rows: dict[bytes, int] = {}  # of each new recipe
    new_ids: dict[int, str] = {}  # by those rows
    for row, candidate in enumerate(candidates):
        if candidate is not None:
            ids.append(pool.ids[candidate])
            continue
        if skip_unknown and not new.can_join(row):
            ids.append("")
            continue
        if is_result:
            new.check_words(row)
        first = first_rows.setdefault(recipes.stated[row].tobytes(), row)
        if first == row:
            new_ids[row] = new.new_id(row)
        ids.append(new_ids[first])
    if not new_ids:
        return ids, None
    more = new.as_pool(new_ids)
    if is_result and pool.space is None:  # in a search space, any recipe is expected
        _warn_of_new_candidates(recipes, new_ids)
    return ids, more


def without_changing_columns(
    pool: Pool, table: Table, keys: Keys, listed_now: Results, recorded: Results
) -> Keys:
    """`keys`, less any setting that only changes from one export of the pool's table to the next.

    The results `listed_now` are by the table's row, and those `recorded` by the pool's.
    """
    if pool.space is not None or not keys.settings or 2 * len(table) <= len(pool):
        return keys
    try:
        recipes = StatedRecipes(pool, table, keys)
    except InputError:  # a row without a result need not be readable
        return keys
    if not any(recipes.formulas):  # then the last column, of formulas, is made to agree
        recipes.stated[:, -1] = recipes.held[0, -1]
    named = np.array([recipes.candidate_of.get(label, -1) for label in recipes.labels])
    is_sure = changing_columns(
        recipes.held, recipes.stated, named=named, listed_now=listed_now, recorded=recorded
    )

    guessed = {column.name for column in pool.schema.columns if column.reason}
    changing = []
    for place, name in enumerate(keys.settings):
        if place not in is_sure or name not in guessed:
            continue
        if not is_sure[place]:
            role = pool.schema.roles[name]
            raise InputError(
                f"{table.origin}: lists the pool's recipes with other values of {name!r}; if they "
                f"are new recipes, confirm that with: columns FILE --role '{name}={role}'; if it "
                f"is no setting, with --role '{name}=note'"
            )
        changing.append(name)
    if changing:
        log.warning(
            "%s: %s changes between exports, so its new values were passed over; make it a note "
            "with `columns --role`, to keep it from the model too",
            table.origin,
            listed(changing),
        )
    settings = {name: column for name, column in keys.settings.items() if name not in changing}
    return keys._replace(settings=settings)


def _warn_of_new_candidates(recipes: StatedRecipes, ids: dict[int, str]) -> None:
    table = recipes.table
    for row, name in list(ids.items())[:_MOST_WARNINGS]:
        place = f"{table.place(row)}: " if table.lines[row] else ""
        recipe = recipes.in_words(row)
        log.warning("%s%s was not in the pool, and joins it as %r", place, recipe, name)
    if len(ids) > _MOST_WARNINGS:
        log.warning("%s: %d more recipes join the pool", table.origin, len(ids) - _MOST_WARNINGS)


class _Matcher:
    """Looks for stated recipes in the pool. Here a candidate is given by its row in the pool."""

    def __init__(self, recipes: StatedRecipes) -> None:
        self._recipes = recipes

    def find_all(self) -> list[int | None]:
        """Each row's candidate, or None if none fits. An ambiguous row is refused."""
        return [self._find(row) for row in range(len(self._recipes.table))]

    def _find(self, row: int) -> int | None:
        recipes = self._recipes
        label = recipes.labels[row]
        named = recipes.candidate_of.get(label)
        if named is not None and self._agrees(row, recipes.held[named], has_id=True).all():
            return named
        is_complete = recipes.is_complete[row]
        may_search = is_complete or not label or recipes.formulas[row]
        matches = self._search(row) if may_search else []
        if named is not None and recipes.keys.id != recipes.keys.formula:
            # The id is known, but with other settings. A name stands for one recipe, or for a
            # variant of it that has joined as NAME-2. A mere number may be the sheet's own.
            ids = recipes.pool.ids
            variants = [match for match in matches if ids[match].startswith(f"{label}-")]
            means_another = matches and not variants and not label.isdecimal()
            if means_another or not is_complete:
                raise self._conflict(row, named)
            matches = variants or matches
        if len(matches) > 1:
            raise self._ambiguity(row, matches)
        return matches[0] if matches else None

    def _agrees(self, row: int, held: Array, has_id: bool = False) -> NDArray[np.bool_]:
        """(..., k): whether each of a row's settings agrees with held: (..., k).

        An empty number agrees with anything. Beside an id, so does an empty word.
        """
        stated = self._recipes.stated[row]
        is_unstated = np.isnan(stated)
        if has_id:
            is_unstated |= self._are_words & (stated == NO_WORD)
        is_near = abs(held - stated) <= self._recipes.slack[row] + self._noise
        return np.asarray(is_unstated | is_near)

    def _search(self, row: int) -> list[int]:
        """The candidates whose settings fit a row best."""
        if not self._may_match[row]:
            return []
        matches = self._exact_matches.get(self._stated_keys[row].tobytes(), [])
        if not matches and self._neighbours.is_loose[row]:
            matches = self._nearest(row)
        return self._narrowed_by_other_columns(row, matches) if len(matches) > 1 else matches

    def _nearest(self, row: int) -> list[int]:
        """Of the candidates that agree with a row, those with the least relative difference."""
        held = self._recipes.held
        near = self._neighbours.of(row)
        near = near[self._agrees(row, held[near]).all(1)]
        if len(near) < 2:
            return list(near.tolist())
        stated = self._recipes.stated[row]
        differences = np.nansum(abs(held[near] - stated) / (abs(stated) + self._noise), 1)
        return sorted(near[differences == differences.min()].tolist())

    def _narrowed_by_other_columns(self, row: int, matches: list[int]) -> list[int]:
        """Columns that are no features, such as a ligand's name, still tell candidates apart."""
        for name, column in self._recipes.other_columns.items():
            cell = self._recipes.table.columns[column][row]
            readings = (cell, *numbers.readings(cell))
            held = self._recipes.pool_cells(name)
            if agreeing := [match for match in matches if held[match] in readings]:
                matches = agreeing
        return matches

    def _ambiguity(self, row: int, matches: list[int]) -> InputError:
        recipes = self._recipes
        examples = listed(recipes.pool.ids[match] for match in matches[:3])
        cure = "give the id"
        if not recipes.is_complete[row]:
            cure = f"add the column {recipes.lacking(row)[0]!r}, or {cure}"
        return InputError(
            f"{recipes.table.place(row)}: {recipes.in_words(row)} fits {len(matches)} candidates, "
            f"such as {examples}; {cure}"
        )

    def _conflict(self, row: int, named: int) -> InputError:
        """The error for a row whose settings are not those of the candidate that its id names."""
        recipes = self._recipes
        settings = list(recipes.keys.settings)
        first_difference = int(self._agrees(row, recipes.held[named], has_id=True).argmin())
        if first_difference < len(settings):
            name = settings[first_difference]
            held = recipes.pool_cells(name)[named]
        else:
            name = ""
            held = recipes.pool_formulas[named]
        return InputError(
            f"{recipes.table.place(row)}: {recipes.labels[row]!r} has {name or 'formula'} = "
            f"{held!r} in the pool; correct the row, give all settings and no id for what was "
            "really made, or name the column with --property if you measured it"
        )

    @cached_property
    def _are_words(self) -> NDArray[np.bool_]:
        """(k,): which settings are words. The formula, which comes last, is none."""
        are_words = [self._recipes.is_word(name) for name in self._recipes.keys.settings]
        return np.array([*are_words, False])

    @cached_property
    def _noise(self) -> Array:
        """(k,): the rounding error that arithmetic leaves in a column, as in 0.1 + 0.2."""
        return np.asarray(1e-12 * abs(self._recipes.held).max(0, initial=0) + 1e-300)

    @cached_property
    def _exact_matches(self) -> dict[bytes, list[int]]:
        """Candidates by the bytes of their settings. One that no row states counts as infinite."""
        stated = self._recipes.stated
        is_stated = ~np.isnan(stated).all(0)
        held = np.where(is_stated, self._recipes.held + 0.0, np.inf)
        may_match = np.ones(len(held), bool)
        for column in np.flatnonzero(is_stated):
            may_match &= np.isin(held[:, column], stated[:, column])
        matches = defaultdict(list)
        for candidate in np.flatnonzero(may_match).tolist():
            matches[held[candidate].tobytes()].append(candidate)
        return matches

    @cached_property
    def _stated_keys(self) -> Array:
        """(rows, k): the stated settings, as `_exact_matches` spells them."""
        return np.where(np.isnan(self._recipes.stated), np.inf, self._recipes.stated)

    @cached_property
    def _neighbours(self) -> Neighbours:
        recipes = self._recipes
        return Neighbours(recipes.held, recipes.stated, slack=recipes.slack, noise=self._noise)

    @cached_property
    def _may_match(self) -> list[bool]:
        """For each row, whether it states anything, and each setting is near some candidate's."""
        is_blank = np.isnan(self._recipes.stated).all(1)
        return list((self._neighbours.is_possible & ~is_blank).tolist())
