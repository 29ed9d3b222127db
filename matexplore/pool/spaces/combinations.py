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
        values, axis = columns[name]
        return np.asarray(values[numbers // math.prod(shape[axis + 1 :]) % shape[axis]])

    def keeping(rule: Rule, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        def cells(name: str) -> NDArray[Any]:
            values = numbers + 1 if name == "id" else column(name, numbers)
            return values if values.dtype == object else values.astype(float)

        return numbers[np.broadcast_to(rule.excess(["id", *columns], cells) == 0, len(numbers))]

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
        if (count := count + len(numbers)) > MAX_CANDIDATES:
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
    # ways[n][k, s]: the number of ways to the sum s, with at most k of the parts from the n-th on.
    ways = [np.tile(np.arange(total + 1) == 0, (most + 1, 1)).astype(object)]
    sums = np.arange(total + 1)
    for low, high in reversed(ranges):
        below = np.pad(ways[0].cumsum(1), ((0, 0), (1, 0)))
        here = ways[0] * (low == 0)
        if (least := max(low, 1)) <= high:
            here[1:] += below[:-1, (sums - least + 1).clip(0)] - below[:-1, (sums - high).clip(0)]
        ways.insert(0, here)
    if not ways[0][most, total]:
        raise InputError("no mixture has shares within those limits; widen them, or lower the step")
    check_count(int(ways[0][most, total]))
    rows = np.zeros((1, 0), dtype=np.int32)
    for (low, high), later in zip(ranges, ways[1:], strict=True):
        left = total - rows.sum(1)
        free = most - (rows > 0).sum(1)
        states, owners = np.unique(free * (total + 1) + left, return_inverse=True)
        pairs = (divmod(state, total + 1) for state in states.tolist())
        options = [_shares(low, high, places, rest, later) for places, rest in pairs]
        sizes = np.array(list(map(len, options)))[owners]
        shares = np.concatenate([options[owner] for owner in owners.tolist()])
        rows = np.column_stack([rows.repeat(sizes, axis=0), shares])
    return rows


def check_count(count: int, most: int = MAX_CANDIDATES) -> None:
    if count > most:
        shown = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
        raise InputError(f"that space has {shown} candidates, and the limit is {most:,}; {_FEWER}")


def _shares(low: int, high: int, free: int, left: int, later: NDArray[Any]) -> NDArray[np.int32]:
    """Those of one part after which the `later` ones can make up what is `left`."""
    shares = np.arange(low, min(high, left if free else 0) + 1, dtype=np.int32)
    return np.asarray(shares[later[free - (shares > 0), left - shares] > 0])
