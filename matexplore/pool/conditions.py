"""Conditions as people type them: `cost < 100`, `1.1 <= gap <= 1.6`, `phase != cubic`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from matexplore.errors import InputError
from matexplore.schema.smiles import canonical, fault_of
from matexplore.schema.words import word_keys
from matexplore.tables import numbers
from matexplore.tables.grammar import finite
from matexplore.tables.names import names_molecules

_SIGN = re.compile(r"\s*(<=|>=|!=|==|<|>|=)\s*")
_EXAMPLES = "write it like 'cost < 100', '1.1 < gap < 1.6' or 'phase = cubic'"


@dataclass(frozen=True)
class Condition:
    """`name` lies from `low` to `high`, ends included; or else it is, or is not, `word`."""

    text: str = field(compare=False)
    name: str
    low: float = -math.inf
    high: float = math.inf
    word: str | None = None
    is_negated: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = split_at_signs(str(text))
        tidy = " ".join(parts)
        terms = parts[::2]
        signs = parts[1::2]
        directions = {sign[0] for sign in signs}
        if all(terms) and len(terms) == 2 and directions <= {"=", "!"}:
            return cls(tidy, terms[0], word=terms[1].strip("'\""), is_negated=signs == ["!="])
        if not all(terms) or len(terms) > 3 or directions not in ({"<"}, {">"}):
            raise InputError(f"{text!r} is no condition; {_EXAMPLES}")
        if directions == {">"}:
            terms = terms[::-1]
            signs = signs[::-1]
        if len(terms) == 2:
            first_is_end = numbers.readings(terms[0]) and not numbers.readings(terms[1])
            has_low = first_is_end if directions == {"<"} else not numbers.readings(terms[1])
            terms, signs = ([*terms, ""], [*signs, ""]) if has_low else (["", *terms], ["", *signs])
        low = _end(terms[0], signs[0], math.inf, tidy)
        high = _end(terms[2], signs[1], -math.inf, tidy)
        if low > high:
            raise InputError(f"no value keeps {tidy!r}; check the order of its ends")
        return cls(tidy, terms[1], low, high)

    def holds(self, cell: str | float | None) -> bool:
        """An empty cell keeps only a condition on what it is not."""
        if cell is None:
            return self.is_negated
        what = f"in {self.text!r}, a value"
        if self.word is None:
            return self.low <= finite(cell, what) <= self.high
        if isinstance(cell, str):
            return is_same_word(self.name, cell, self.word) != self.is_negated
        return (cell == finite(self.word, what)) != self.is_negated


def split_at_signs(text: str) -> list[str]:
    """Its terms, with the signs of comparison between them.

    The word after an equals sign may hold more of them, as a SMILES does.
    """
    text = text.replace("≤", "<=").replace("≥", ">=").strip()
    parts = []
    start = onward = 0
    while found := _SIGN.search(text, onward):
        parts += [text[start : found.start()], found[1]]
        start = onward = found.end()
        if found[1][0] in "=!":
            onward += len(text[start:].partition(" ")[0])
    return [*parts, text[start:]]


def is_same_word(column: str, one: str, other: str) -> bool:
    """In a column of SMILES, whether they are one molecule."""
    if names_molecules(column) and not (fault_of(one) or fault_of(other)):
        return canonical(one) == canonical(other)
    return len({*word_keys(column, [one, other]).values()}) == 1


def parse_all(texts: str | Iterable[str]) -> tuple[Condition, ...]:
    return tuple(map(Condition.parse, [texts] if isinstance(texts, str) else texts))


def _end(term: str, sign: str, inward: float, text: str) -> float:
    if not term:
        return -inward
    value = finite(term, f"an end of {text!r}")
    return value if "=" in sign else math.nextafter(value, inward)
