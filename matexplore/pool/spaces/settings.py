"""Tables of candidates: every combination of some settings, mixtures, and families of formulas."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from matexplore.errors import InputError
from matexplore.pool.pool import MAX_CANDIDATES
from matexplore.pool.spaces.patterns import DIGITS, Pattern
from matexplore.tables import grammar

log = logging.getLogger(__name__)

Levels = Mapping[str, str | Iterable[Any]]
"""By setting: its values, or a text such as "300:900:50" or "water,DMF"."""

_MOST_FORMULAS, _MOST_STEPS = 1_000_000, 10_000


def grid(settings: Levels) -> pd.DataFrame:
    """Every combination of the settings' values, with an `id`."""
    if not settings:
        raise InputError("a grid needs settings, as in T=300:900:50 or solvent=water,DMF")
    return _numbered(_crossed(pd.DataFrame(index=[0]), _levels(settings, 1)))


def mixture(
    parts: Sequence[str] | Mapping[str, tuple[float, float]],
    step: float | str,
    settings: Levels | None = None,
) -> pd.DataFrame:
    """Every mixture whose shares are multiples of `step` and add up to 1, at all of `settings`.

    `parts` names the ingredients, or gives each its least and greatest share.
    """
    ends = dict(parts) if isinstance(parts, Mapping) else dict.fromkeys(parts, (0.0, 1.0))
    steps = 1 / size if 0 < (size := grammar.fraction(step, "the step")) <= 1 else Fraction(0)
    if len(ends) < max(len(parts), 2) or not 0 < steps <= _MOST_STEPS or steps.denominator != 1:
        raise InputError(
            "a mixture needs two or more different parts, and a step that divides 1, such as "
            "0.1 or 1/3"
        )
    total = int(steps)
    ranges = [
        (max(math.ceil(a * total - 1e-9), 0), min(math.floor(b * total + 1e-9), total))
        for a, b in ends.values()
    ]
    ways = [1] + [0] * total  # of reaching each sum with the parts so far
    for low, high in ranges:
        below = [0, *accumulate(ways)]
        ways = [
            max(below[max(n - low + 1, 0)] - below[max(n - high, 0)], 0) for n in range(total + 1)
        ]
    if not ways[total]:
        raise InputError("no mixture has shares within those limits; widen them, or lower the step")
    levels, rows = _levels(settings or {}, ways[total], ends), np.zeros((1, 0), dtype=np.int32)
    for done, (low, high) in enumerate(ranges, start=1):
        left = total - rows.sum(1)
        least = np.maximum(low, left - sum(most for _, most in ranges[done:]))
        counts = np.minimum(high, left - sum(fewest for fewest, _ in ranges[done:])) - least + 1
        shares = np.arange(counts.sum()) + (least - counts.cumsum() + counts).repeat(counts)
        rows = np.column_stack([rows.repeat(counts, axis=0), shares])
    return _numbered(_crossed(pd.DataFrame(rows / total, columns=list(ends)), levels))


def formulas(
    template: str,
    step: float | str = 0.1,
    ranges: Levels | None = None,
    settings: Levels | None = None,
) -> pd.DataFrame:
    """A line or plane of formulas, such as "In(x)Ga(1-x)N" or "Li(3x)La(2/3-x)TiO3".

    An amount in brackets is linear in one-letter variables. Each runs from 0 to 1 by `step`, unless
    `ranges` gives its values. Points with a negative amount are left out.
    """
    pattern = Pattern(template)
    names = pattern.variables
    if not names or not set(ranges or {}) <= set(names):
        raise InputError(
            f"{template!r} lacks its variables; write each amount in brackets, as in In(x)Ga(1-x)N"
        )
    if (size := grammar.fraction(step, "the step")) <= 0:
        raise InputError(f"the step is {step}; give one above 0, such as 0.1 or 1/3")
    whole_range = grammar.Steps(first=Fraction(0), last=Fraction(1), step=size)
    given = {**dict.fromkeys(names, whole_range), **(ranges or {})}
    numbers = {n: grammar.scan(v, n) if isinstance(v, str) else v for n, v in given.items()}
    own = _levels(numbers, 1, most=_MOST_FORMULAS)
    if any(isinstance(value, str) for values in own.values() for value in values):
        raise InputError("the variables of a formula take numbers, as in x=0:0.3:0.05")
    table = _crossed(pd.DataFrame(index=[0]), own)
    factors = np.array([[amount.get(name, 0) for amount in pattern.amounts] for name in names])
    constants = np.array([amount.get("", 0) for amount in pattern.amounts])
    sizes = (constants + table.to_numpy(float) @ factors).round(DIGITS)
    rows = np.flatnonzero((sizes >= 0).all(1))
    if len(rows) < len(table):
        log.info("left out %d points with a negative amount", len(table) - len(rows))
    levels = _levels(settings or {}, len(rows), [*names, "formula"])
    table = table.take(rows)
    table.insert(0, "formula", list(map(pattern.filled, sizes[rows].tolist())))
    table = table.drop_duplicates("formula").query("formula != ''")
    if table.empty:
        raise InputError(f"{template!r} gives no formula whose amounts are 0 or more; check it")
    return _numbered(_crossed(table, levels)) if levels else table.reset_index(drop=True)


def check_count(count: int, most: int = MAX_CANDIDATES) -> None:
    if count > most:
        shown = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
        raise InputError(
            f"that space has {shown} candidates, and the limit is {most:,}; take larger steps "
            "or fewer values"
        )


def _levels(
    settings: Levels, times: int, taken: Iterable[str] = (), most: int = MAX_CANDIDATES
) -> dict[str, list[Any]]:
    """Each one's values, unless so many `times` all their combinations are too many."""
    for name in {"id", "", *taken}.intersection(settings):
        raise InputError(f"{name!r} cannot name a setting here; call it otherwise")
    found = {name: _values(name, given) for name, given in settings.items()}
    check_count(times * math.prod(map(len, found.values())), most)
    if not all(map(len, found.values())):
        raise InputError("a setting has no values; give it some")
    return {name: list(dict.fromkeys(values)) for name, values in found.items()}


def _values(name: str, given: str | Iterable[Any]) -> Sequence[Any]:
    if isinstance(given, str):
        return grammar.levels(given, name)
    return given if isinstance(given, Sequence) else list(given)


def _crossed(table: pd.DataFrame, levels: Mapping[str, list[Any]]) -> pd.DataFrame:
    for name, values in levels.items():
        table = table.merge(pd.DataFrame({name: values}), how="cross")
    return table


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    table.insert(0, "id", np.arange(1, len(table) + 1))
    return table
