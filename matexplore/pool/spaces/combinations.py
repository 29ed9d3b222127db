"""Listing combinations of settings and ways to share out a mixture, once they are counted."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.pool.filters import Texts
from matexplore.pool.pool import MAX_CANDIDATES
from matexplore.pool.rules import Rule, parse_rules
from matexplore.progress import track

MAX_TRIED = 1_000_000_000  # combinations against rules, which takes about a minute

_FEWER = "take larger steps or fewer values, or give init a search space"
_CHUNK = 1 << 16  # combinations, whose columns stay in the cache


def crossed(
    base: pd.DataFrame, levels: Mapping[str, Sequence[Any]], where: Texts = ()
) -> pd.DataFrame:
    """Each row of `base` with every combination of `levels`, as far as they keep the rules.

    A row's `id` is its number among all combinations. Only those that are kept are held in memory.
    """
    rules = parse_rules(where)
    shape = len(base), *map(len, levels.values())
    total = math.prod(shape)
    check_count(total, MAX_TRIED if rules else MAX_CANDIDATES)
    check_count(max(shape))
    # Each column's values, and the axis along which they run.
    columns = {str(name): (cells.to_numpy(), 0) for name, cells in base.items()}
    for axis, (name, values) in enumerate(levels.items(), start=1):
        columns[name] = pd.Series(list(values)).to_numpy(), axis

    def column(name: str, numbers: NDArray[np.int64]) -> NDArray[Any]:
        """A column's values in the combinations with these numbers, from 0."""
        values, axis = columns[name]
        stride = math.prod(shape[axis + 1 :])
        return np.asarray(values[numbers // stride % shape[axis]])

    def keeping(rule: Rule, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        def cells(name: str) -> NDArray[Any]:
            values = numbers + 1 if name == "id" else column(name, numbers)
            return values if values.dtype == object else values.astype(float)

        is_kept = rule.excess(["id", *columns], cells) == 0
        return numbers[np.broadcast_to(is_kept, len(numbers))]

    kept = []
    count = 0
    starts: Iterable[int] = range(0, total, _CHUNK)
    if total > MAX_CANDIDATES:
        starts = track(starts, "Checking the rules")
    for start in starts:
        numbers = np.arange(start, min(start + _CHUNK, total))
        for rule in rules:
            numbers = keeping(rule, numbers)
        kept.append(numbers)
        count += len(numbers)
        if count > MAX_CANDIDATES:
            raise InputError(f"more than {MAX_CANDIDATES:,} candidates keep the rules; {_FEWER}")
    if not count:
        raise InputError("no candidate keeps the rules; loosen them")
    numbers = np.concatenate(kept)
    table = {"id": numbers + 1, **{name: column(name, numbers) for name in columns}}
    return pd.DataFrame(table, copy=False)


def ways_to_share(
    total: int, ranges: Sequence[tuple[int, int]], at_most: int | None
) -> NDArray[np.int32]:
    """(ways, parts): whole numbers within `ranges` that add up to `total`, in rising order.

    No more than `at_most` of them are above zero.
    """
    most = min(at_most or len(ranges), len(ranges), total)
    ways = _count_ways(total, ranges, most)
    count = int(ways[0][most, total])
    if not count:
        raise InputError("no mixture has shares within those limits; widen them, or lower the step")
    check_count(count)

    # Each row grows by one part at a time, into as many rows as that part has possible shares.
    rows = np.zeros((1, 0), dtype=np.int32)
    for (low, high), later in zip(ranges, ways[1:], strict=True):
        left = total - rows.sum(1)
        free = most - (rows > 0).sum(1)
        # Rows that agree in both of those have the same options.
        states, state_of_row = np.unique(free * (total + 1) + left, return_inverse=True)
        options = []
        for state in states.tolist():
            free_parts, rest = divmod(state, total + 1)
            options.append(_shares(low, high, free=free_parts, left=rest, later=later))
        sizes = np.array(list(map(len, options)))[state_of_row]
        shares = np.concatenate([options[state] for state in state_of_row.tolist()])
        rows = np.column_stack([rows.repeat(sizes, axis=0), shares])
    return rows


def check_count(count: int, most: int = MAX_CANDIDATES) -> None:
    if count > most:
        shown = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
        raise InputError(f"that space has {shown} candidates, and the limit is {most:,}; {_FEWER}")


def _count_ways(total: int, ranges: Sequence[tuple[int, int]], most: int) -> list[NDArray[Any]]:
    """ways[n][k, s]: the number of ways to the sum s, with at most k of the parts from the n-th on.

    The counts are Python's integers, which cannot overflow.
    """
    sums = np.arange(total + 1)
    ways = [np.tile(sums == 0, (most + 1, 1)).astype(object)]
    for low, high in reversed(ranges):
        later = ways[0]
        here = np.zeros(later.shape, dtype=object)
        if low == 0:  # the part may be absent
            here += later
        least = max(low, 1)
        if least <= high:  # or present, and then the later parts make s - high to s - least
            below = np.pad(later.cumsum(1), ((0, 0), (1, 0)))  # the ways to any sum below s
            here[1:] += below[:-1, (sums - least + 1).clip(0)] - below[:-1, (sums - high).clip(0)]
        ways.insert(0, here)
    return ways


def _shares(low: int, high: int, free: int, left: int, later: NDArray[Any]) -> NDArray[np.int32]:
    """The shares of one part after which the `later` ones can make up what is `left`.

    `free` more parts may be above zero, and `later` is as in `_count_ways`.
    """
    shares = np.arange(low, min(high, left if free else 0) + 1, dtype=np.int32)
    free_after = np.where(shares > 0, free - 1, free)
    return np.asarray(shares[later[free_after, left - shares] > 0])
