"""Some points of a search space as a pool: those of a campaign, or those drawn to choose from."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.features import base
from matexplore.features.base import FEATURES, Block
from matexplore.features.molecules import Descriptions
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.mixture import Mixture
from matexplore.pool.search_space.settings import Choice, Range
from matexplore.pool.search_space.space import Columns, SearchSpace
from matexplore.schema.columns import CATEGORY, MOLECULE, NUMBER, Schema
from matexplore.schema.sheets import Keys
from matexplore.schema.smiles import canonical
from matexplore.schema.words import word_keys
from matexplore.tables.table import Numbers, Table

_MISWEIGHED = 0.05  # of a mixture's total; a sum that is further off is a slip, as of percent
_ROUNDED = 0.002  # of a mixture's total: what shares such as 0.333 lose

Cells = Mapping[str, Any]  # a list or an array for each column


class Describer:
    """Gives points of a `space` their features. Those are the same whichever points there are.

    It knows the space's own words and molecules, and any others in the cells that it has `seen`.
    """

    def __init__(self, space: SearchSpace, *seen: Cells, featurizer: Mapping[str, bytes]) -> None:
        self.space = space
        self._descriptions = Descriptions(featurizer)
        self._spellings: dict[str, dict[str, str]] = {}  # by column, each word's key
        for name in space.schema.named(CATEGORY, MOLECULE):
            choice = space.settings.get(name) or space.settings[space.schema.names_of(name) or ""]
            assert isinstance(choice, Choice)
            words = list(choice.smiles or choice.options)
            for cells in seen:
                words += _words_in(cells.get(name, ()))
            if choice.smiles:
                self._spellings[name] = {word: canonical(word) for word in words}
            else:
                self._spellings[name] = word_keys(name, words)

    def knows(self, cells: Cells) -> bool:
        """Whether it has seen all the words in these cells."""
        return all(_words_in(cells[name]) <= keys.keys() for name, keys in self._spellings.items())

    def pool(self, ids: Sequence[str], cells: Cells) -> Pool:
        """These points as a pool. `cells` has every column of the space, and may have others."""
        numbers = self.space.schema.named(NUMBER)
        blocks = {}
        if numbers:
            blocks[FEATURES] = Block(numbers, np.column_stack([cells[name] for name in numbers]))
        for name, (row_of_word, word_blocks) in self._word_features.items():
            rows = [row_of_word[cell or ""] for cell in cells[name]]
            for key, block in word_blocks.items():
                blocks[key] = Block(block.names, block.values[rows])
        return Pool(
            ids,
            blocks,
            columns={name: column for name, column in cells.items() if name not in numbers},
            featurizer=self._featurizer_state,
            schema=self.space.schema,
            space=self.space,
        )

    @cached_property
    def _word_features(self) -> dict[str, tuple[dict[str, int], dict[str, Block]]]:
        """By column: each spelling's row, and the blocks that have a row for each word."""
        features = {}
        for name, keys in self._spellings.items():
            distinct = sorted(set(keys.values()))
            if self.space.schema.roles[name] == MOLECULE:
                blocks = self._descriptions.of_each(name, distinct)
            else:
                names = [f"{name}={word}" for word in distinct]
                blocks = {base.CATEGORY + name: Block(names, np.eye(len(distinct)))}
            places = {key: place for place, key in enumerate(distinct)}
            features[name] = {word: places[key] for word, key in keys.items()}, blocks
        return features

    @cached_property
    def _featurizer_state(self) -> dict[str, bytes]:
        """The descriptions, once the blocks are made."""
        return self._descriptions.state()


def as_pool(
    space: SearchSpace, ids: Sequence[str], cells: Cells, featurizer: Mapping[str, bytes]
) -> Pool:
    """Candidates of a space as a pool, with features for their words beside the space's own."""
    return Describer(space, cells, featurizer=featurizer).pool(ids, cells)


def empty_pool(space: SearchSpace) -> Pool:
    cells: Cells = {name: [] for name in _roles_beside_id(space.schema)}
    return as_pool(space, ids=[], cells=cells, featurizer={})


def recipes_in(table: Table, pool: Pool, ids: Sequence[str]) -> Pool:
    """The rows of a table that has every setting of the pool's space, under its own names."""
    assert pool.space is not None
    cells: Columns = {}
    for name, role in _roles_beside_id(pool.schema).items():
        if role == NUMBER:
            cells[name] = table.array(name)
            continue
        words = table.words(name) if name in table.columns else [""] * len(table)
        if role == CATEGORY:
            keys = word_keys(name, [*words, *pool.options(name)])
            spellings = {keys[option]: option for option in pool.options(name)}
            words = [spellings.get(keys[word], word) for word in words]
        cells[name] = np.array([word or None for word in words], dtype=object)
    check_values(pool.space, cells)
    return as_pool(pool.space, ids, cells, pool.featurizer)


def joined_points(pool: Pool, more: Pool) -> Pool:
    """`pool`, then `more`, in the former's space."""
    assert pool.space is not None
    cells = stacked(cells_of(pool, pool.space), cells_of(more, pool.space))
    return as_pool(pool.space, pool.ids + more.ids, cells, pool.featurizer | more.featurizer)


def cells_of(pool: Pool, space: SearchSpace) -> Columns:
    """The columns of the `space`. A part that has joined a mixture since is absent from all."""
    numbers = pool.blocks.get(FEATURES, Block([], np.empty((len(pool), 0))))
    by_name = dict(zip(numbers.names, numbers.values.T, strict=True))
    cells: Columns = {}
    for name, role in _roles_beside_id(space.schema).items():
        if role == NUMBER:
            cells[name] = by_name.get(name, np.zeros(len(pool)))
        else:
            cells[name] = np.array(pool.columns.get(name, [None] * len(pool)), dtype=object)
    return cells


def stacked(*parts: Columns) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def lie_outside(pool: Pool) -> NDArray[np.bool_]:
    """Which candidates break a bound, a choice or a rule of its space. Steps do not matter."""
    assert pool.space is not None
    cells = cells_of(pool, pool.space)
    is_inside = np.ones(len(pool), dtype=bool)
    for name, setting in pool.space.settings.items():
        if isinstance(setting, Range):
            is_inside &= _within(cells[name], setting.low, setting.high)
        elif isinstance(setting, Mixture):
            for part, (low, high) in zip(setting.parts, setting.bounds, strict=True):
                is_inside &= _within(cells[part], low, high)
            is_inside &= sum(cells[part] > 0 for part in setting.parts) <= setting.at_most
        elif setting.is_numeric:
            is_inside &= _within(cells[name], setting.options[0], setting.options[-1])
        else:
            is_inside &= np.array([cell in setting.options for cell in cells[name]], dtype=bool)
    for rule in pool.space.rules:
        is_inside &= rule.excess(cells, cells.__getitem__) == 0
    return ~is_inside


def _within(values: NDArray[np.float64], low: float, high: float) -> NDArray[np.bool_]:
    noise = 1e-9 * (high - low)  # of arithmetic
    return (low - noise <= values) & (values <= high + noise)


def with_absent_parts(space: SearchSpace, table: Table, keys: Keys) -> tuple[Table, Keys]:
    """The table and its keys, with 0 for the parts left out of a row whose shares add up."""
    for mixture in space.mixtures:
        shares = np.full((len(mixture.parts), len(table)), np.nan)
        for place, part in enumerate(mixture.parts):
            if part in keys.settings:
                shares[place] = table.array(keys.settings[part])
        adds_up = abs(np.nansum(shares, axis=0) - mixture.total) <= _ROUNDED * mixture.total
        is_absent = np.isnan(shares) & adds_up
        for place in np.flatnonzero(is_absent.any(axis=1)).tolist():
            part = mixture.parts[place]
            column = keys.settings.get(part, part)
            filled = Numbers(np.where(is_absent[place], 0.0, shares[place]))
            table = table.with_columns({column: filled})
            keys = keys._replace(settings=keys.settings | {part: column})
    return table, keys


def check_values(space: SearchSpace, cells: Columns, may_fall_short: bool = False) -> None:
    """Refuse values that make no sense in the space, such as shares that do not add up.

    What was really made may well lie outside it. A related campaign's mixtures `may_fall_short`,
    since they can have other ingredients too.
    """
    for name, setting in space.settings.items():
        if isinstance(setting, Range) and setting.log and (cells[name] <= 0).any():
            raise InputError(
                f"{name} has a logarithmic range, so it cannot be {cells[name].min():g}; correct "
                "the value, or make the range linear"
            )
        if isinstance(setting, Mixture):
            shares = np.array([cells[part] for part in setting.parts])
            if (shares < 0).any():
                raise InputError(f"the mixture {name!r} has a negative share; correct it")
            sums = shares.sum(0)
            errors = sums - setting.total if may_fall_short else abs(sums - setting.total)
            wrong = sums[errors > _MISWEIGHED * setting.total]
            if len(wrong):
                raise InputError(
                    f"{' + '.join(setting.parts)} is {wrong[0]:g}, and the mixture {name!r} adds "
                    f"up to {setting.total:g}; correct the shares"
                )


def check_succeeds(old: SearchSpace, new: SearchSpace) -> None:
    """Refuse a space in which the candidates of an older one would have no place."""
    before = old.schema.roles
    after = new.schema.roles
    new_parts = set()  # of mixtures that were there before, which may gain some
    for mixture in new.mixtures:
        if any(part in before for part in mixture.parts):
            new_parts |= set(mixture.parts) - before.keys()
    for name in before | after:
        if before.get(name) != after.get(name) and name not in new_parts:
            raise InputError(
                f"the new space must have the same settings, of the same kinds, and {name!r} "
                "differs; for other settings start a new campaign, with this one as related"
            )
    for name, setting in new.settings.items():
        earlier = old.settings.get(name)
        if not (isinstance(setting, Choice) and isinstance(earlier, Choice)):
            continue
        known = dict(zip(earlier.options, earlier.smiles, strict=False))
        for option, smiles in zip(setting.options, setting.smiles, strict=False):
            if canonical(known.get(option, smiles)) != canonical(smiles):
                raise InputError(f"{option!r} has been {known[option]}; give {smiles} a new name")


def _roles_beside_id(schema: Schema) -> dict[str, str]:
    """The role of each column of a space's candidates but the first, which is the id."""
    return {column.name: column.role for column in schema.columns[1:]}


def _words_in(cells: Iterable[Any]) -> set[str]:
    """The distinct cells as text, in which a gap is empty."""
    return {str(cell or "") for cell in set(cells)}
