"""Tables from which one chain quickly works out the change of energy at a site.

The sum of a label's linear terms is its *field*, which the chain keeps up to date. Each higher term
is one bit, set if the product is negative. The bits of all terms are an XOR of table rows, one for
every four spins, and terms with the same coefficient are counted a word at a time.
"""

from typing import NamedTuple

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.engine.terms import Terms, around, equal_runs, stacked

_MOST_BYTES = 1 << 30


class Tables(NamedTuple):
    """The first axis is by site in the primitive cell, but in `partners` and `near` by site.

    levels: (.., labels) are the constant terms. The linear ones are the first `reach`: (..,) of
    partners: (sites, any), with weights: (.., labels,
    any). near: (sites, 4 groups) are the spins of the others, and rows: (.., 16 groups, words)
    their bits. A label's words are those from ends: (.., labels + 1), and each bit set adds worth:
    (.., words).
    """

    levels: Floats
    reach: Integers
    partners: np.ndarray
    weights: Floats
    near: np.ndarray
    rows: np.ndarray
    ends: Integers
    worth: Floats


def tables_of(terms: list[Terms], sites: Sites) -> Tables:
    levels, pairs, weights, near, bits, ends, worth = zip(*map(_split, terms), strict=True)
    size = sum(max(map(len, lists)) for lists in (pairs, near)) * len(sites) * 4
    if size + len(terms) * max(map(len, near)) * max(map(len, worth)) * 32 > _MOST_BYTES:
        raise InputError(
            f"{len(sites):,} sites are too many for a model of this range; use a smaller cell"
        )
    linear = stacked(pairs)
    linear = np.pad(
        linear, [(0, 0), (0, -linear.shape[1] % 16)]
    )  # whole vectors are searched faster
    return Tables(
        np.array(levels),
        np.array(list(map(len, pairs))),
        around(sites, linear),
        stacked(weights),
        around(sites, stacked(near)),
        stacked([_rows(own) for own in bits]),
        np.array(ends),
        stacked(worth),
    )


def _split(terms: Terms) -> tuple[np.ndarray, ...]:
    """One site's part of each of the tables. In place of `rows`, each near spin's own bits."""
    spins, values = terms
    orders = (spins >= 0).sum(1)
    is_used = values.any(1)
    levels = values[orders == 0].sum(0)
    is_pair = (orders == 1) & is_used
    higher = spins[(orders > 1) & is_used]
    strengths = values[(orders > 1) & is_used]
    near = np.unique(higher[higher >= 0])
    ends = [0]
    worth = list[float]()
    placed: list[tuple[Integers, Integers]] = []
    for column in strengths.T:
        rows, lengths, coefficients = equal_runs(column, 64)
        starts = 64 * (ends[-1] + np.arange(len(lengths))) - (lengths.cumsum() - lengths)
        placed.append((rows, np.arange(len(rows)) + starts.repeat(lengths)))
        worth += (-2 * coefficients).tolist()
        ends.append(ends[-1] + len(lengths))
    bits = np.zeros((-(-len(near) // 16) * 16 + 1, ends[-1]), np.uint64)
    for rows, places in placed:
        holders = np.where(higher[rows] >= 0, np.searchsorted(near, higher[rows]), -1)
        masks = np.uint64(1) << (places % 64).astype(np.uint64)
        np.bitwise_or.at(bits, (holders, (places // 64)[:, None]), masks[:, None])
    near = np.pad(near, (0, len(bits) - 1 - len(near)))
    pairs = spins[is_pair, 0], values[is_pair].T
    return levels + strengths.sum(0), *pairs, near, bits[:-1], np.array(ends), np.array(worth)


def _rows(bits: np.ndarray) -> np.ndarray:
    """(16 groups, words): for each four of bits: (spins, words), the XOR of every subset."""
    groups = bits.reshape(len(bits) // 4, 4, bits.shape[1])
    rows = np.zeros((len(groups), 16, bits.shape[1]), np.uint64)
    for spin in range(4):
        rows[:, 1 << spin : 2 << spin] = rows[:, : 1 << spin] ^ groups[:, spin, None]
    return rows.reshape(16 * len(groups), bits.shape[1])
