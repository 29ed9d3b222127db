"""A search space: its settings and rules, and its points as columns of values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from matexplore.display import Rows, Tabular, in_full
from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.pool.rules import Rule, parse_rules
from matexplore.pool.search_space.mixture import Mixture
from matexplore.pool.search_space.sampling import Sampler
from matexplore.pool.search_space.settings import Choice, Range
from matexplore.pool.search_space.space_file import Setting, as_entry, as_setting, read_entries
from matexplore.schema.columns import CATEGORY, ID, MOLECULE, NOTE, NUMBER, Column, Schema
from matexplore.tables.names import find

if TYPE_CHECKING:
    import pandas as pd

MAX_COLUMNS = 200  # settings and parts of mixtures
_ROUNDING = 0.005  # of a range: what rounding to three digits costs if it begins near 0
_MOST_SHOWN = 12  # options of a choice, in an overview

Points = NDArray[np.float64]  # (points, coordinates)
Columns = dict[str, NDArray[Any]]  # of floats, or of words as objects


class SearchSpace(Tabular):
    """Candidates that are not listed, but drawn as they are needed. It serves as a `Pool` does.

    Each of `settings` is a `Range`, a `Mixture`, a list of numbers or words to choose from, or
    {"smiles": {name: SMILES}} for molecules. Every suggestion keeps the rules in `where`, such as
    "T + 10 * hours <= 300" or "if solvent = water then T <= 100".
    """

    def __init__(self, settings: Mapping[str, Any], where: str | Iterable[str] = ()) -> None:
        if not isinstance(settings, Mapping) or not settings:
            raise InputError('a search space needs settings, as in {"T": Range(80, 180)}')
        self.settings: dict[str, Setting] = {
            str(name).strip(): as_setting(str(name), given) for name, given in settings.items()
        }
        self.rules = parse_rules(where)
        self._check_names()
        self._check_words()
        self.sampler = Sampler(self._places, self.excess, self.rules)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """From a TOML file, with a list `where` and a table `settings`."""
        entries = read_entries(path)
        try:
            return cls(**entries)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def sample(self, count: int, seed: int = 0) -> pd.DataFrame:
        """The settings of `count` random candidates, evenly from all that keep the rules."""
        import pandas as pd

        points = self.sampler.evenly(count, np.random.default_rng(seed))
        return pd.DataFrame(self.columns(points)).infer_objects()

    def to_dict(self) -> dict[str, Any]:
        """The arguments that make it again, as in a TOML file."""
        settings = {name: as_entry(setting) for name, setting in self.settings.items()}
        return {"settings": settings, "where": [rule.text for rule in self.rules]}

    @cached_property
    def schema(self) -> Schema:
        """The columns of its candidates."""
        columns = [Column("id", ID, "each candidate gets a number")]
        for name, setting in self.settings.items():
            if isinstance(setting, Mixture):
                columns += [Column(part, NUMBER) for part in setting.parts]
            elif isinstance(setting, Range) or setting.is_numeric:
                columns.append(Column(name, NUMBER))
            elif not setting.smiles:
                columns.append(Column(name, CATEGORY))
            elif setting.smiles == setting.options:
                columns.append(Column(name, MOLECULE))
            else:
                molecules = f"{name}_smiles"
                reason = f"it names the molecules of {molecules!r}"
                columns.append(Column(name, NOTE, reason, molecules=molecules))
                columns.append(Column(molecules, MOLECULE))
        return Schema(tuple(columns), is_drawn=True)

    @property
    def mixtures(self) -> list[Mixture]:
        """Those among its settings, for matexplore's own modules."""
        return [setting for setting in self.settings.values() if isinstance(setting, Mixture)]

    def overview(self) -> Rows:
        """Its settings and rules in words, for matexplore's own modules."""
        rows = [("setting", "values")]
        rows += [(name, _in_words(setting)) for name, setting in self.settings.items()]
        rows += [("rule", rule.text) for rule in self.rules]
        return rows

    def columns(self, points: Points) -> Columns:
        """The values at these points, for matexplore's own modules."""
        columns: Columns = {}
        for name, (setting, place) in zip(self.settings, self._places, strict=True):
            if isinstance(setting, Mixture):
                columns |= dict(zip(setting.parts, setting.values(points[:, place]).T, strict=True))
                continue
            columns[name] = setting.values(points[:, place.start])
            if isinstance(setting, Choice) and setting.smiles not in ((), setting.options):
                smiles = np.array(setting.smiles, dtype=object)
                columns[f"{name}_smiles"] = smiles[setting.places(points[:, place.start])]
        return columns

    def points(self, columns: Mapping[str, Any]) -> Points:
        """The opposite of `columns`, for matexplore's own modules. They may lie outside."""
        parts = []
        for name, setting in self.settings.items():
            if isinstance(setting, Mixture):
                parts += [np.array(columns[part], float) / setting.total for part in setting.parts]
            elif isinstance(setting, Range):
                parts.append(setting.coordinates(np.array(columns[name], float)))
            else:
                parts.append(setting.coordinates(columns[name]))
        return np.column_stack(parts)

    def excess(self, points: Points) -> list[NDArray[np.float64]]:
        """How far each point is from keeping each rule, for matexplore's own modules."""
        columns = self.columns(points) if self.rules else {}
        excesses = (rule.excess(columns, columns.__getitem__) for rule in self.rules)
        return [np.broadcast_to(excess, len(points)) for excess in excesses]

    def tolerance(self, name: str) -> float:
        """How far a rounded value may lie from a setting's own, for matexplore's own modules."""
        setting = self.settings.get(name)
        if isinstance(setting, Range):
            return _ROUNDING * (setting.high - setting.low)
        return math.inf

    def narrowed(self, rules: Iterable[Rule] = (), fixed: Mapping[str, Any] | None = None) -> Self:
        """With more rules and with some settings fixed, for matexplore's own modules."""
        settings: dict[str, Any] = dict(self.settings)
        where = [rule.text for rule in (*self.rules, *rules)]
        for name, value in (fixed or {}).items():
            setting = settings.get(name)
            if isinstance(setting, Range) or (isinstance(setting, Choice) and setting.is_numeric):
                settings[name] = [value]
            else:
                where.append(f"{name} = {value}")
        return type(self)(settings, dict.fromkeys(where))

    @cached_property
    def _places(self) -> list[tuple[Setting, slice]]:
        """Each setting with its coordinates."""
        places = []
        start = 0
        for setting in self.settings.values():
            width = len(setting.parts) if isinstance(setting, Mixture) else 1
            places.append((setting, slice(start, start + width)))
            start += width
        return places

    def _check_names(self) -> None:
        names = [column.name for column in self.schema.columns]
        if len(names) - 1 > MAX_COLUMNS:
            raise InputError(f"a search space has up to {MAX_COLUMNS} settings and parts")
        for place, name in enumerate(names):
            if not name or name in names[:place] or name.casefold() == "status":
                raise InputError(f"{name!r} cannot name a setting here; call it otherwise")

    def _check_words(self) -> None:
        """Refuse a rule with a misspelt word, since it would never apply."""
        for condition in chain.from_iterable(rule.conditions for rule in self.rules):
            setting = self.settings.get(find(self.settings, condition.name) or "")
            if not isinstance(setting, Choice) or setting.is_numeric or not condition.word:
                continue
            is_equal = replace(condition, is_negated=False).holds
            if not (any(map(is_equal, setting.options)) or find(self.settings, condition.word)):
                raise InputError(
                    f"in {condition.text!r}, {condition.word!r} is none of "
                    f"{', '.join(setting.options[:20])}"
                )

    def _tables(self) -> list[Rows]:
        return [self.overview()]


def _in_words(setting: Setting) -> str:
    if isinstance(setting, Range):
        words = f"{setting.low:g} to {setting.high:g}"
        if setting.step:
            words += f" in steps of {setting.step:g}"
        return f"{words}, logarithmic" if setting.log else words
    if isinstance(setting, Choice):
        words = ", ".join(str(in_full(option)) for option in setting.options[:_MOST_SHOWN])
        count = len(setting.options)
        return f"{words}, ... ({count})" if count > _MOST_SHOWN else words
    parts = (
        name if (low, high) == (0, setting.total) else f"{name} ({low:g} to {high:g})"
        for name, (low, high) in zip(setting.parts, setting.bounds, strict=True)
    )
    limit = f"at most {setting.at_most} of " if setting.at_most < len(setting.parts) else ""
    return f"{limit}{', '.join(parts)}, adding up to {setting.total:g}"
