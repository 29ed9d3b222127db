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
            name, word = terms
            return cls(tidy, name, word=word.strip("'\""), is_negated=signs == ["!="])
        if not all(terms) or len(terms) > 3 or directions not in ({"<"}, {">"}):
            raise InputError(f"{text!r} is no condition; {_EXAMPLES}")

        # From here on, the terms are in rising order.
        is_falling = directions == {">"}
        if is_falling:
            terms.reverse()
            signs.reverse()
        low = -math.inf
        high = math.inf
        if len(terms) == 3:
            name = terms[1]
            low = _end(terms[0], signs[0], inward=math.inf, text=tidy)
            high = _end(terms[2], signs[1], inward=-math.inf, text=tidy)
        elif not numbers.readings(terms[1]) and (is_falling or numbers.readings(terms[0])):
            name = terms[1]
            low = _end(terms[0], signs[0], inward=math.inf, text=tidy)
        else:
            name = terms[0]
            high = _end(terms[1], signs[0], inward=-math.inf, text=tidy)
        if low > high:
            raise InputError(f"no value keeps {tidy!r}; check the order of its ends")
        return cls(tidy, name, low=low, high=high)

    def holds(self, cell: str | float | None) -> bool:
        """Whether a cell meets the condition. An empty one meets only those with "!="."""
        if cell is None:
            return self.is_negated
        what = f"in {self.text!r}, a value"
        if self.word is None:
            return self.low <= finite(cell, what) <= self.high
        if isinstance(cell, str):
            return is_same_word(self.name, cell, self.word) != self.is_negated
        return (cell == finite(self.word, what)) != self.is_negated


def split_at_signs(text: str) -> list[str]:
    """A condition's terms, with the signs of comparison between them: ["T", "<=", "300"].

    The word after an equals sign may hold more of them, as a SMILES does.
    """
    text = text.replace("≤", "<=").replace("≥", ">=").strip()
    parts = []
    start = onward = 0
    while match := _SIGN.search(text, onward):
        sign = match[1]
        parts += [text[start : match.start()], sign]
        start = onward = match.end()
        if sign in ("=", "==", "!="):
            word, _, _ = text[start:].partition(" ")
            onward += len(word)
    return [*parts, text[start:]]


def is_same_word(column: str, one: str, other: str) -> bool:
    """Whether two cells of a column are the same word, or for SMILES the same molecule."""
    if names_molecules(column) and not (fault_of(one) or fault_of(other)):
        return canonical(one) == canonical(other)
    keys = word_keys(column, [one, other])
    return keys[one] == keys[other]


def parse_all(texts: str | Iterable[str]) -> tuple[Condition, ...]:
    return tuple(map(Condition.parse, [texts] if isinstance(texts, str) else texts))


def _end(term: str, sign: str, inward: float, text: str) -> float:
    """The last value that a condition allows at one end: for < or >, the next float `inward`."""
    value = finite(term, f"an end of {text!r}")
    return value if "=" in sign else math.nextafter(value, inward)
