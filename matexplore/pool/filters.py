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
        return cls(tuple(stored["exclude"]), tuple(stored["require"]), parse_rules(stored["where"]))

    def to_dict(self) -> dict[str, list[str]]:
        where = [rule.text for rule in self.where]
        return {"exclude": list(self.exclude), "require": list(self.require), "where": where}

    def plus(self, exclude: Texts, require: Texts, where: Texts) -> Self:
        more = element_symbols(exclude), element_symbols(require), parse_rules(where)
        return type(self)(
            tuple(dict.fromkeys(self.exclude + more[0])),
            tuple(dict.fromkeys(self.require + more[1])),
            tuple(dict.fromkeys(self.where + more[2])),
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
            found = list(map(cache(elements_in), pool.compositions))
            if not any(found):
                raise InputError(
                    "to filter by element, the pool needs a column called formula; for a part of "
                    "a mixture, use a rule such as 'Pb = 0'"
                )
            if warn and (unknown := found.count(None)):
                first = pool.ids[found.index(None)]
                message = "%d candidates, such as %r, have no readable formula and are filtered out"
                log.warning(message, unknown, first)
            passes &= [
                bool(held and held.isdisjoint(self.exclude) and held.issuperset(self.require))
                for held in found
            ]
        return (~passes).tobytes()

    def __str__(self) -> str:
        words = [f"no {symbol}" for symbol in self.exclude] + [f"with {s}" for s in self.require]
        return ", ".join(words + [rule.text for rule in self.where])


def element_symbols(texts: Texts) -> tuple[str, ...]:
    """From text such as "Pb,Cd", in any letter case."""
    words = grammar.words(texts if isinstance(texts, str) else " ".join(texts))
    for word in words:
        if word.capitalize() not in ELEMENTS:
            raise InputError(f"{word!r} is no element; give symbols, as in Pb,Cd")
    return tuple(dict.fromkeys(word.capitalize() for word in words))
