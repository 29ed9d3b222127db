"""The kinds of setting in a search space, and how each lies on the unit interval.

A point of a space has a coordinate from 0 to 1 for each setting, and one for each part of a
mixture. Even coordinates give even values.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.schema.smiles import canonical, fault_of
from matexplore.schema.words import word_keys
from matexplore.tables.cells import MISSING
from matexplore.tables.grammar import finite

Array = NDArray[np.float64]

_RESOLUTION = 1e-4  # of a range without a step: finer than any dial, and still short to print
_MOST_STEPS = 10**12  # a float tells so many apart
MAX_CHOICES = 4000  # as many words as a category may have


@dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, ends included.

    With a `step` it is `low` plus a multiple of that, and otherwise it has about five digits. With
    `log`, each decade counts as much as any other.
    """

    low: float
    high: float
    step: float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        numbers = ["low", "high"] if self.step is None else ["low", "high", "step"]
        for name in numbers:
            object.__setattr__(self, name, finite(getattr(self, name), f"a range's {name}"))
        if not isinstance(self.log, bool):
            raise InputError(f"a range's log is true or false, not {self.log!r}")
        if not self.low < self.high:
            raise InputError(f"a range must rise, and {self.low:g} to {self.high:g} does not")
        if self.log and self.low <= 0:
            raise InputError(f"a logarithmic range must begin above 0, not at {self.low:g}")
        width = (self.high - self.low) * (1 + 1e-12)
        if self.step is not None and not width / _MOST_STEPS < self.step <= width:
            raise InputError(f"a step of {self.step:g} does not fit {self.low:g} to {self.high:g}")

    def values(self, coordinates: Array) -> Array:
        if self.log:
            values = self.low * (self.high / self.low) ** coordinates
        else:
            values = self.low + (self.high - self.low) * coordinates
        if self.step is None:
            width = np.minimum(values, self.high - self.low) if self.log else self.high - self.low
            return _rounded_to_place(values, _RESOLUTION * width).clip(self.low, self.high)
        if self.log:
            steps = ((values - self.low) / self.step).round()
        else:
            steps = np.floor(coordinates * self._levels)  # which gives each end its whole share
        return (self.low + self.step * steps.clip(0, self._levels - 1)).round(self._decimals)

    def coordinates(self, values: Array) -> Array:
        """Where each value lies on the sampler's unit interval; the reverse of `values`."""
        if self.log:
            return np.log(values / self.low) / math.log(self.high / self.low)
        if self.step is None:
            return (values - self.low) / (self.high - self.low)
        return ((values - self.low) / self.step + 0.5) / self._levels

    @cached_property
    def _levels(self) -> int:
        """The number of values of a range with a step."""
        low, high, step = (Decimal(repr(x)) for x in (self.low, self.high, self.step))
        return int((high - low) / step + Decimal("1e-9")) + 1

    @cached_property
    def _decimals(self) -> int:
        """The decimal places that those values need."""
        exponents = (Decimal(repr(x)).as_tuple().exponent for x in (self.low, self.step))
        return -min(map(int, exponents))


@dataclass(frozen=True)
class Choice:
    """One of some numbers in rising order, or one of some words.

    If the words are the names of molecules, `smiles` holds each one's.
    """

    options: tuple[Any, ...]
    smiles: tuple[str, ...] = ()

    @classmethod
    def among(cls, options: Iterable[Any]) -> "Choice":
        given = list(options)
        if not 0 < len(given) <= MAX_CHOICES:
            raise InputError(f"a choice needs 1 to {MAX_CHOICES:,} values, not {len(given):,}")
        if all(isinstance(option, Real) and not isinstance(option, bool) for option in given):
            return cls(tuple(sorted({finite(option, "a choice") for option in given})))
        words = [str(option).strip() for option in given]
        are_plain = all(isinstance(option, str | Real | np.bool_) for option in given)
        if not are_plain or not MISSING.isdisjoint(words):
            raise InputError('a choice is among numbers or words; write "none" for a gap or NA')
        if len(set(word_keys("", words).values())) < len(words):
            raise InputError(f"{words[:20]} has a word twice; keep one spelling of each")
        return cls(tuple(words))

    @classmethod
    def of_molecules(cls, smiles: Mapping[str, str] | Iterable[str]) -> "Choice":
        """From SMILES by name, or from SMILES alone."""
        if isinstance(smiles, str):
            smiles = [smiles]
        named = dict(smiles) if isinstance(smiles, Mapping) else {text: text for text in smiles}
        if not 0 < len(named) <= MAX_CHOICES:
            raise InputError(f"a choice needs 1 to {MAX_CHOICES:,} molecules, not {len(named):,}")
        name_of: dict[str, str] = {}
        for name, text in named.items():
            if fault := fault_of(str(text)):
                raise InputError(fault if name == text else f"for {name}, {fault}")
            other = name_of.setdefault(canonical(str(text)), name)
            if other != name:
                raise InputError(f"{other!r} and {name!r} are the same molecule; keep one")
        return cls(options=tuple(map(str, named)), smiles=tuple(map(str, named.values())))

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.options[0], float)

    def places(self, coordinates: Array) -> NDArray[np.int64]:
        """The index of the option at each coordinate."""
        return (coordinates * len(self.options)).astype(int).clip(0, len(self.options) - 1)

    def values(self, coordinates: Array) -> NDArray[Any]:
        options = np.array(self.options, dtype=float if self.is_numeric else object)
        return options[self.places(coordinates)]

    def coordinates(self, values: Sequence[Any]) -> Array:
        """The middle of each value's share of the unit interval.

        A number that is no option goes with the nearest, and such a word with the first.
        """
        if self.is_numeric:
            places = abs(np.subtract.outer(np.array(values, float), self.options)).argmin(1)
        else:
            known = {word: place for place, word in enumerate(self.options)}
            places = np.array([known.get(word, 0) for word in values])
        return np.asarray((places + 0.5) / len(self.options))


def _rounded_to_place(values: Array, most: Any) -> Array:
    """Rounded to the largest power of ten that is no more than `most`."""
    place = np.floor(np.log10(most))
    # A negative power of ten is not exact, so there are two factors, of which one is 1.
    up = 10 ** np.maximum(-place, 0)
    down = 10 ** np.maximum(place, 0)
    return np.asarray((values * up / down).round() * down / up + 0.0)
