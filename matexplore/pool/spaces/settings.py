"""Tables of candidates: every combination of some settings, mixtures, and families of formulas."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from matexplore.errors import InputError
from matexplore.pool.filters import Texts
from matexplore.pool.spaces.combinations import check_count, crossed, ways_to_share
from matexplore.pool.spaces.patterns import DIGITS, Pattern
from matexplore.tables import grammar

log = logging.getLogger(__name__)

Levels = Mapping[str, str | Iterable[Any]]
"""By setting: its values, or a text such as "300:900:50" or "water,DMF"."""

_MOST_FORMULAS = 1_000_000
_MOST_STEPS = 10_000
_ROUNDING = 1e-9  # of a step: the error that is forgiven in a share


def grid(settings: Levels, where: Texts = ()) -> pd.DataFrame:
    """Every combination of the settings' values that keeps the rules in `where`, with an `id`."""
    if not settings:
        raise InputError("a grid needs settings, as in T=300:900:50 or solvent=water,DMF")
    return crossed(pd.DataFrame(index=[0]), _levels(settings), where)


def mixture(
    parts: Sequence[str] | Mapping[str, tuple[float, float]],
    step: float | str,
    settings: Levels | None = None,
    *,
    at_most: int | None = None,
    where: Texts = (),
) -> pd.DataFrame:
    """Every mixture whose shares are multiples of `step` and add up to 1, at all of `settings`.

    `parts` names the ingredients, or gives each its least and greatest share. No mixture has more
    than `at_most` of them, and all keep the rules in `where`.
    """
    ends = dict(parts) if isinstance(parts, Mapping) else dict.fromkeys(parts, (0.0, 1.0))
    size = grammar.fraction(step, "the step")
    steps = 1 / size if 0 < size <= 1 else Fraction(0)
    are_valid_parts = len(parts) >= 2 and len(ends) == len(parts)
    is_valid_step = 0 < steps <= _MOST_STEPS and steps.denominator == 1
    if not (are_valid_parts and is_valid_step):
        raise InputError(
            "a mixture needs two or more different parts, and a step that divides 1, such as "
            "0.1 or 1/3"
        )
    if at_most is not None and at_most < 1:
        raise InputError(f"a mixture has at least one ingredient, not at most {at_most}")
    total = int(steps)
    ranges = []
    for low, high in ends.values():
        fewest = math.ceil(low * total - _ROUNDING)
        most = math.floor(high * total + _ROUNDING)
        ranges.append((max(fewest, 0), min(most, total)))
    counts = ways_to_share(total, ranges, at_most)
    table = pd.DataFrame(counts / total, columns=list(ends))
    return crossed(table, _levels(settings or {}, taken=ends), where)


def formulas(
    template: str,
    step: float | str = 0.1,
    ranges: Levels | None = None,
    settings: Levels | None = None,
    *,
    where: Texts = (),
) -> pd.DataFrame:
    """A line or plane of formulas, such as "In(x)Ga(1-x)N" or "Li(3x)La(2/3-x)TiO3".

    An amount in brackets is linear in one-letter variables. Each runs from 0 to 1 by `step`, unless
    `ranges` gives its values. Points with a negative amount are left out, as are those that break
    a rule in `where`.
    """
    pattern = Pattern(template)
    names = pattern.variables
    if not names or not set(ranges or {}) <= set(names):
        raise InputError(
            f"{template!r} lacks its variables; write each amount in brackets, as in In(x)Ga(1-x)N"
        )
    variables = _variable_levels(names, step, ranges or {})
    table = crossed(pd.DataFrame(index=[0]), variables).drop(columns="id")
    factors = np.array([[amount.get(name, 0) for amount in pattern.amounts] for name in names])
    constants = np.array([amount.get("", 0) for amount in pattern.amounts])
    sizes = (constants + table.to_numpy(float) @ factors).round(DIGITS)
    rows = np.flatnonzero((sizes >= 0).all(1))
    if len(rows) < len(table):
        log.info("left out %d points with a negative amount", len(table) - len(rows))
    levels = _levels(settings or {}, taken=[*names, "formula"])
    table = table.take(rows)
    table.insert(0, "formula", list(map(pattern.filled, sizes[rows].tolist())))
    table = table.drop_duplicates("formula").query("formula != ''")
    if table.empty:
        raise InputError(f"{template!r} gives no formula whose amounts are 0 or more; check it")
    table = crossed(table, levels, where)
    return table if levels else table.drop(columns="id")


def _variable_levels(
    names: Sequence[str], step: float | str, ranges: Levels
) -> dict[str, Sequence[Any]]:
    """The values of a formula's variables: those in `ranges`, or else 0 to 1 by `step`."""
    size = grammar.fraction(step, "the step")
    if size <= 0:
        raise InputError(f"the step is {step}; give one above 0, such as 0.1 or 1/3")
    whole_range = grammar.Steps(first=Fraction(0), last=Fraction(1), step=size)
    numbers = {}
    for name in names:
        given = ranges.get(name, whole_range)
        numbers[name] = grammar.scan(given, name) if isinstance(given, str) else given
    levels = _levels(numbers)
    check_count(math.prod(map(len, levels.values())), _MOST_FORMULAS)
    if any(isinstance(values[0], str) for values in levels.values()):
        raise InputError("the variables of a formula take numbers, as in x=0:0.3:0.05")
    return levels


def _levels(settings: Levels, taken: Iterable[str] = ()) -> dict[str, Sequence[Any]]:
    """Each setting's different values. Steps stay unlisted, since they may be too many."""
    if reserved := {"id", "", *taken}.intersection(settings):
        raise InputError(f"{reserved.pop()!r} cannot name a setting here; call it otherwise")
    levels: dict[str, Sequence[Any]] = {}
    for name, given in settings.items():
        values = grammar.levels(given, name) if isinstance(given, str) else given
        levels[name] = values if isinstance(values, grammar.Steps) else list(dict.fromkeys(values))
        if not levels[name]:
            raise InputError(f"the setting {name!r} has no values; give it some")
    return levels
