"""Making candidates of the rows of a table that fit none in the pool."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property

from matexplore.crystals.formulas import elements_in
from matexplore.errors import InputError, UnknownIdError
from matexplore.pool.from_table import candidates_like
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import recipes_in
from matexplore.pool.stated_recipes import StatedRecipes
from matexplore.schema.columns import CATEGORY, INPUT_ROLES
from matexplore.tables.names import listed
from matexplore.tables.table import Numbers

_IDS = "\0ids"  # no column of the user's has this name


class NewCandidates:
    """Checks rows that are to join the pool, gives them ids, and describes them."""

    def __init__(self, recipes: StatedRecipes) -> None:
        self._recipes = recipes
        self._pool = recipes.pool
        self._table = recipes.table
        self._used_ids = set(recipes.candidate_of)

    def can_join(self, row: int) -> bool:
        """Whether a row states a whole recipe, with a readable formula if the pool has those."""
        is_readable = self._pool.schema.formula is None or elements_in(self._recipes.formulas[row])
        return bool(is_readable) and self._recipes.is_complete[row]

    def check_words(self, row: int) -> None:
        """Refuse a word that is empty, or nearly one of the pool's.

        A result for Watre in a pool that has water is more often a slip than a discovery.
        """
        for place, (name, column) in enumerate(self._recipes.keys.settings.items()):
            is_category = self._pool.schema.roles[name] == CATEGORY
            if is_category and self._recipes.stated[row, place] not in self._held_codes[place]:
                self._check_new_word(row, name, column)

    def new_id(self, row: int) -> str:
        """An unused id for a row. One that is incomplete, or misspells an id, is refused."""
        label = self._recipes.labels[row]
        is_unknown = label and label not in self._recipes.candidate_of
        is_typo = is_unknown and label.casefold() in self._folded_ids
        if is_typo or not self._recipes.is_complete[row]:
            raise self._refusal(row)
        stem = self._preferred_id(row)
        name = stem
        copy = 1
        while name in self._used_ids:
            copy += 1
            name = f"{stem}-{copy}"
        self._used_ids.add(name)
        if name.isdecimal():
            self._last_number = max(self._last_number, int(name))
        return name

    def as_pool(self, ids: dict[int, str]) -> Pool:
        """These rows under these ids, with the pool's blocks and what they have of its columns."""
        pool = self._pool
        formula = pool.schema.formula
        spellings = self._recipes.other_columns | self._recipes.keys.settings
        columns = {name: self._read_whole(name, column) for name, column in spellings.items()}
        if formula is not None:
            columns[formula] = self._recipes.formulas
        table = replace(self._table, columns=columns).take(list(ids))
        table = table.with_columns({_IDS: list(ids.values())})
        if pool.space is not None:
            return recipes_in(table, pool, ids=list(ids.values()))
        parts = candidates_like(
            table, pool.blocks, pool.featurizer, id_column=_IDS, formula_column=formula
        )
        return Pool(**parts)

    def _preferred_id(self, row: int) -> str:
        """The row's own id; its formula, where those are the ids; or else the next number."""
        label = self._recipes.labels[row]
        formula = self._recipes.formulas[row]
        schema = self._pool.schema
        if label and label != formula:
            name = label
        elif schema.id and schema.id == schema.formula:
            name = formula
        else:
            name = ""
        is_past_number = name.isdecimal() and int(name) <= self._last_number
        if name and not is_past_number:
            return name
        if self._last_number or self._pool.space is not None:
            return str(self._last_number + 1)
        return formula or "new"

    def _check_new_word(self, row: int, name: str, column: str) -> None:
        cell = self._table.words(column)[row]
        place = self._table.place(row, column)
        known = {*self._recipes.pool_cells(name), *self._pool.options(name)}
        words = [str(word) for word in known if word]
        key_of = self._pool.word_keys(name, [*words, cell])
        if key_of[cell] in map(key_of.get, words):  # a choice of a space that is new here
            return
        if not cell:
            raise InputError(f"{place}: is empty, as it is for no candidate; fill it in")
        spellings = {_folded(word): word for word in words}
        if nearest := get_close_matches(_folded(cell), sorted(spellings), n=1):
            raise InputError(
                f"{place}: the pool has {spellings[nearest[0]]!r}, not {cell!r}; spell it so, or "
                "if it is something else, bring it in with add"
            )

    def _refusal(self, row: int) -> InputError:
        """Why a row that fits no candidate cannot become one."""
        recipes = self._recipes
        label = recipes.labels[row]
        place = self._table.place(row)
        lacking = recipes.lacking(row)
        if not label:
            cure = ""
            if recipes.pool_can_grow:
                cure = f"or all of its settings; it lacks {listed(lacking)}"
            return InputError(f"{place}: has no id of the pool; give one in a column 'id' {cure}")
        origin = place if self._table.lines[row] else ""
        message = str(UnknownIdError.among(label, self._pool.ids, origin))
        if lacking and recipes.pool_can_grow and (recipes.formulas[row] or recipes.keys.settings):
            message += f"; to add it, give {listed(lacking)}"
        if lacking and self._table.path:
            message += "; --skip-unknown passes over such results"
        return UnknownIdError(message)

    def _read_whole(self, name: str, column: str) -> Sequence[str]:
        """A column, already as numbers if it holds those: only all of it shows the decimal mark."""
        is_word = self._pool.schema.roles.get(name) in INPUT_ROLES and self._recipes.is_word(name)
        with suppress(InputError):
            if self._table.is_numeric(column) and not is_word:
                return Numbers(self._table.array(column))
        return self._table.columns[column]

    @cached_property
    def _held_codes(self) -> list[set[float]]:
        """For each setting, the codes of the pool's words; none if it is a number."""
        recipes = self._recipes
        return [
            set(recipes.held[:, place].tolist()) if recipes.is_word(name) else set()
            for place, name in enumerate(recipes.keys.settings)
        ]

    @cached_property
    def _folded_ids(self) -> set[str]:
        return {name.casefold() for name in self._pool.ids}

    @cached_property
    def _last_number(self) -> int:
        """The largest id that is a number, or 0."""
        return max((int(name) for name in self._used_ids if name.isdecimal()), default=0)


def _folded(word: str) -> str:
    """A word in lower case, with l and o as the digits that they look like."""
    return word.casefold().translate(str.maketrans("lo", "10"))
