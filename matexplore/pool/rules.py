"""Rules on candidates, such as `A <= 2*B` or `if solvent = water then T <= 100`.

A rule is made of conditions, with `and` binding more tightly than `or`.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

from matexplore.errors import InputError
from matexplore.pool.arithmetic import evaluate
from matexplore.pool.conditions import Condition, split_at_signs
from matexplore.tables import numbers
from matexplore.tables.names import find

Alternatives = tuple[tuple[Condition, ...], ...]  # all conditions of any one must hold
Column = Callable[[str], Any]
"""From a name to an array: of floats with NaN for gaps, or else of objects with None."""

_IF_THEN = re.compile(r"\s*if\s+(.+?),?\s+then\s+(.+)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Rule:
    """A rule, which holds wherever its `demand` does, or its `premise` does not."""

    text: str = field(compare=False)
    demand: Alternatives
    premise: Alternatives = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        tidy = " ".join(split_at_signs(str(text)))
        if match := _IF_THEN.fullmatch(tidy):
            premise, demand = match.groups()
            return cls(tidy, demand=_alternatives(demand), premise=_alternatives(premise))
        return cls(tidy, _alternatives(tidy))

    @property
    def conditions(self) -> list[Condition]:
        return list(chain.from_iterable(self.premise + self.demand))

    def excess(self, names: Collection[str], column: Column) -> Any:
        """For each candidate, 0 if it keeps the rule, and else roughly how far it is from that."""
        import numpy as np

        excess = _least_excess(self.demand, names, column)
        if not self.premise:
            return excess
        applies = _least_excess(self.premise, names, column) == 0
        return np.where(applies, excess, 0)


def parse_rules(texts: str | Iterable[str]) -> tuple[Rule, ...]:
    return tuple(map(Rule.parse, [texts] if isinstance(texts, str) else texts))


def values_of(text: str, names: Collection[str], column: Column) -> Any:
    """The values of the column that `text` names, or of its arithmetic on columns."""
    name = find(names, text)
    return evaluate(text, names, column) if name is None else column(name)


def _alternatives(text: str) -> Alternatives:
    alternatives = []
    for alternative in _split(text, "or"):
        conditions = []
        for comparison in _split(alternative, "and"):
            conditions += _conditions(comparison)
        alternatives.append(tuple(conditions))
    return tuple(alternatives)


def _split(text: str, word: str) -> list[str]:
    """Split at a word, unless that is part of a name or value: `colour = black and white`."""
    parts = re.split(rf"\s+{word}\s+", text, flags=re.IGNORECASE)
    return parts if all(len(split_at_signs(part)) > 1 for part in parts) else [text]


def _conditions(text: str) -> list[Condition]:
    """The conditions in one comparison. That of two columns is a condition on their difference."""
    parts = split_at_signs(text)
    terms = parts[::2]
    signs = parts[1::2]
    unknowns = [term for term in terms if term and not numbers.readings(term)]
    if len(unknowns) < 2 or not all(terms) or not all(sign[0] in "<>" for sign in signs):
        return [Condition.parse(text)]
    pairs = zip(terms, signs, terms[1:], strict=False)
    return [Condition.parse(f"({left}) - ({right}) {sign} 0") for left, sign, right in pairs]


def _least_excess(alternatives: Alternatives, names: Collection[str], column: Column) -> Any:
    """For each candidate, the summed excess of the alternative that it comes closest to."""
    import numpy as np

    sums = []
    for conditions in alternatives:
        sums.append(sum(_excess(condition, names, column) for condition in conditions))
    return np.minimum.reduce(np.broadcast_arrays(*sums))


def _excess(condition: Condition, names: Collection[str], column: Column) -> Any:
    """How far each candidate is from meeting a condition; 1 for a wrong word or an empty cell."""
    import numpy as np

    values = values_of(condition.name, names, column)
    if values.dtype == object:
        cells = values.tolist()
        other = None if condition.word in cells else find(names, condition.word or "")
        if other is not None and column(other).dtype == object:
            return _word_excess(condition, cells, others=column(other).tolist())
        is_broken = {cell: not condition.holds(cell) for cell in set(cells)}
        return np.fromiter(map(is_broken.__getitem__, cells), float, len(cells))
    if condition.word is None:
        excess = np.maximum(condition.low - values, values - condition.high).clip(min=0)
        return np.nan_to_num(excess, nan=1.0)
    try:
        distance = abs(evaluate(f"({condition.name}) - ({condition.word})", names, column))
    except InputError as error:
        raise InputError(f"in {condition.text!r}, give a number or a column ({error})") from error
    if condition.is_negated:
        return (distance == 0).astype(float)
    return np.nan_to_num(distance, nan=1)


def _word_excess(condition: Condition, cells: list[Any], others: list[Any]) -> Any:
    """The excess of a condition between two columns of words, as in `solvent != cosolvent`."""
    import numpy as np

    pairs = list(zip(cells, others, strict=True))
    is_broken = {
        (cell, other): not replace(condition, word=str(other or "")).holds(cell)
        for cell, other in set(pairs)
    }
    return np.fromiter(map(is_broken.__getitem__, pairs), float, len(pairs))
