"""Some points of a search space as a pool: those of a campaign, or those drawn to choose from."""

from collections.abc import Mapping, Sequence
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
from matexplore.schema.columns import CATEGORY, MOLECULE, NUMBER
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
            words = [*(choice.smiles or choice.options)]
            words += {str(cell or "") for cells in seen for cell in set(cells.get(name, ()))}
            is_molecule = bool(choice.smiles)
            keys = {w: canonical(w) for w in words} if is_molecule else word_keys(name, words)
            self._spellings[name] = keys

    def knows(self, cells: Cells) -> bool:
        """Whether it has seen all their words."""
        spellings = self._spellings.items()
        return all(str(c or "") in keys for name, keys in spellings for c in set(cells[name]))

    def pool(self, ids: Sequence[str], cells: Cells) -> Pool:
        """`cells` has every column of the space, and may have others."""
        numbers = self.space.schema.named(NUMBER)
        blocks = {}
        if numbers:
            blocks[FEATURES] = Block(numbers, np.column_stack([cells[name] for name in numbers]))
        for name, (places, own) in self._of_each_word.items():
            rows = [places[cell or ""] for cell in cells[name]]
            blocks |= {key: Block(block.names, block.values[rows]) for key, block in own.items()}
        return Pool(
            ids,
            blocks,
            columns={name: held for name, held in cells.items() if name not in numbers},
            featurizer=self._state,
            schema=self.space.schema,
            space=self.space,
        )

    @cached_property
    def _of_each_word(self) -> dict[str, tuple[dict[str, int], dict[str, Block]]]:
        """By column: each spelling's row, and the blocks that have a row for each word."""
        found = {}
        for name, keys in self._spellings.items():
            distinct = sorted(set(keys.values()))
            if self.space.schema.roles[name] == MOLECULE:
                blocks = self._descriptions.of_each(name, distinct)
            else:
                names = [f"{name}={word}" for word in distinct]
                blocks = {base.CATEGORY + name: Block(names, np.eye(len(distinct)))}
            places = {key: place for place, key in enumerate(distinct)}
            found[name] = {word: places[key] for word, key in keys.items()}, blocks
        return found

    @cached_property
    def _state(self) -> dict[str, bytes]:
        """The descriptions, once the blocks are made."""
        return self._descriptions.state()


def as_pool(
    space: SearchSpace, ids: Sequence[str], cells: Cells, featurizer: Mapping[str, bytes]
) -> Pool:
    """With features for the words that these candidates have, beside the space's own."""
    return Describer(space, cells, featurizer=featurizer).pool(ids, cells)


def empty_pool(space: SearchSpace) -> Pool:
    return as_pool(space, [], {column.name: [] for column in space.schema.columns[1:]}, {})


def recipes_in(table: Table, pool: Pool, ids: Sequence[str]) -> Pool:
    """The rows of a table that has every setting of the pool's space, under its own names."""
    assert pool.space is not None
    cells: Columns = {}
    for name, role, *_ in pool.schema.columns[1:]:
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
    held = dict(zip(numbers.names, numbers.values.T, strict=True))
    cells: Columns = {}
    for name, role, *_ in space.schema.columns[1:]:
        if role == NUMBER:
            cells[name] = held.get(name, np.zeros(len(pool)))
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
    """Where a row's shares already add up, the parts that it leaves out are 0."""
    for mixture in space.mixtures:
        shares = np.full((len(mixture.parts), len(table)), np.nan)
        for place, part in enumerate(mixture.parts):
            if part in keys.settings:
                shares[place] = table.array(keys.settings[part])
        is_whole = abs(np.nansum(shares, axis=0) - mixture.total) <= _ROUNDED * mixture.total
        is_absent = np.isnan(shares) & is_whole
        for place in np.flatnonzero(is_absent.any(axis=1)).tolist():
            part = mixture.parts[place]
            column = keys.settings.get(part, part)
            filled = Numbers(np.where(is_absent[place], 0.0, shares[place]))
            table = table.with_columns({column: filled})
            keys = keys._replace(settings=keys.settings | {part: column})
    return table, keys


def check_values(space: SearchSpace, cells: Columns, may_fall_short: bool = False) -> None:
    """What was really made may lie outside the space, but must make sense in it.

    A related campaign's mixtures `may_fall_short`, since they can have other ingredients too.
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
    before, after = old.schema.roles, new.schema.roles
    mixtures = new.mixtures
    joining = {p for one in mixtures if not before.keys().isdisjoint(one.parts) for p in one.parts}
    for name in before | after:
        if before.get(name) != after.get(name) and (name in before or name not in joining):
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
