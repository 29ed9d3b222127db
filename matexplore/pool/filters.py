"""Which candidates may be suggested, by their elements and by the pool's columns."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

from matexplore.crystals.formulas import ELEMENTS, elements_in
from matexplore.errors import InputError
from matexplore.pool.rules import Rule, parse_rules
from matexplore.tables import grammar

if TYPE_CHECKING:
    from matexplore.pool.pool import Pool

log = logging.getLogger(__name__)

Texts = str | Iterable[str]


@dataclass(frozen=True)
class Filters:
    """A candidate has none of `exclude` and all of `require`, and keeps all of `where`."""

    exclude: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    where: tuple[Rule, ...] = ()

    @classmethod
    def from_dict(cls, stored: dict[str, list[str]]) -> Self:
        return cls(
            exclude=tuple(stored["exclude"]),
            require=tuple(stored["require"]),
            where=parse_rules(stored["where"]),
        )

    def to_dict(self) -> dict[str, list[str]]:
        where = [rule.text for rule in self.where]
        return {"exclude": list(self.exclude), "require": list(self.require), "where": where}

    def plus(self, exclude: Texts, require: Texts, where: Texts) -> Self:
        """These filters and some more, without repeats."""
        return type(self)(
            exclude=tuple(dict.fromkeys(self.exclude + element_symbols(exclude))),
            require=tuple(dict.fromkeys(self.require + element_symbols(require))),
            where=tuple(dict.fromkeys(self.where + parse_rules(where))),
        )

    def excluded(self, pool: Pool, *, warn: bool = True) -> bytes:
        """A byte for each candidate: 1 if it is filtered out."""
        import numpy as np

        passes = np.ones(len(pool), dtype=bool)
        for rule in self.where:
            passes &= rule.excess(pool.names, pool.array) == 0
            (condition, *others) = rule.conditions
            needs_a_value = not (others or condition.is_negated)
            if warn and needs_a_value and (empty := pool.cells(condition.name).count(None)):
                log.warning("%d candidates have no %s, and are filtered out", empty, condition.name)
        if self.exclude or self.require:
            passes &= self._have_allowed_elements(pool, warn=warn)
        return (~passes).tobytes()

    def _have_allowed_elements(self, pool: Pool, *, warn: bool) -> list[bool]:
        elements = list(map(cache(elements_in), pool.compositions))
        if not any(elements):
            raise InputError(
                "to filter by element, the pool needs a column called formula; for a part of "
                "a mixture, use a rule such as 'Pb = 0'"
            )
        if warn and (unknown := elements.count(None)):
            first = pool.ids[elements.index(None)]
            message = "%d candidates, such as %r, have no readable formula and are filtered out"
            log.warning(message, unknown, first)
        return [
            bool(present and present.isdisjoint(self.exclude) and present.issuperset(self.require))
            for present in elements
        ]

    def __str__(self) -> str:
        words = [f"no {symbol}" for symbol in self.exclude]
        words += [f"with {symbol}" for symbol in self.require]
        words += [rule.text for rule in self.where]
        return ", ".join(words)


def element_symbols(texts: Texts) -> tuple[str, ...]:
    """The elements that a text such as "Pb,Cd" names, in any letter case."""
    words = grammar.words(texts if isinstance(texts, str) else " ".join(texts))
    for word in words:
        if word.capitalize() not in ELEMENTS:
            raise InputError(f"{word!r} is no element; give symbols, as in Pb,Cd")
    return tuple(dict.fromkeys(word.capitalize() for word in words))
