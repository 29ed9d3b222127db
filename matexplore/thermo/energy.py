"""An expansion as tables from which the change of energy at one site is quick to work out.

A site with M species has M - 1 spins: spin k is -1 if it holds label k + 1, and else +1. The energy
of each label is a polynomial in the spins around it. Its linear terms are summed one by one. Each
higher term is one bit, set if the product is negative. The bits of all terms are an XOR of table
rows, one for every four spins, and terms with the same coefficient are counted a word at a time.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.ewald import charges_of, potentials
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.sites import Sites

_MOST_BYTES = 1 << 30
_NEGLIGIBLE = 1e-9  # of the largest term

Terms = tuple[Integers, Floats]  # the spins (terms, most factors), -1 for none; (terms, labels)


class Tables(NamedTuple):
    """The first axis is by site in the primitive cell, but in `partners` and `near` by site.

    levels: (.., labels); partners: (sites, any) and weights: (.., labels, any) are the linear
    terms. near: (sites, 4 groups) are the spins of the others, and rows: (.., 16 groups, words)
    their bits. A label's words are those from ends: (.., labels + 1), and each bit set adds worth:
    (.., words).
    """

    levels: Floats
    partners: np.ndarray
    weights: np.ndarray
    near: np.ndarray
    rows: np.ndarray
    ends: Integers
    worth: Floats


def tables_of(space: ClusterSpace, eci: Floats, sites: Sites) -> Tables:
    """For the energy of the whole cell, where `eci` gives that of one mixing site."""
    active, labels = sites.lattice.active, max(map(len, sites.choices))
    members = []
    for order, block in enumerate(space.blocks[1:], start=1):
        own = eci[space.orders == order]
        if (used := abs(own) > _NEGLIGIBLE * abs(eci[space.orders > 0]).max()).any():
            images, owners = orbits.members(sites.lattice, block[used])
            members.append((images, (active * own[used] / np.bincount(owners))[owners]))
    ewald = float(eci[-1]) if space.ewald else 0.0
    parts = [_split(_merged(list(_terms(sites, s, members, ewald)), labels)) for s in range(active)]
    levels, pairs, weights, near, bits, ends, worth = zip(*parts, strict=True)
    spins = len(sites) * (labels - 1)
    size = sum(max(map(len, lists)) for lists in (pairs, near)) * len(sites) * 4
    if size + active * max(map(len, near)) * max(map(len, worth)) * 32 > _MOST_BYTES:
        raise InputError(
            f"{len(sites):,} sites are too many for a model of this range; use a smaller cell"
        )
    kind = np.uint16 if spins < 1 << 16 else np.uint32
    return Tables(
        np.array(levels),
        _around(sites, _stacked(pairs), labels - 1).astype(kind),
        _stacked(weights).astype(np.float32),
        _around(sites, _stacked(near), labels - 1).astype(kind),
        _stacked([_rows(own) for own in bits]),
        np.array(ends),
        _stacked(worth),
    )


def _terms(
    sites: Sites, site: int, members: list[tuple[Integers, Floats]], ewald: float
) -> Iterator[Terms]:
    """All that hold this site of cell 0. A term's coefficients are by that site's label."""
    lattice, labels = sites.lattice, max(map(len, sites.choices))
    functions = np.zeros((lattice.active, labels - 1, labels))
    for basis, names in enumerate(lattice.species[: lattice.active]):
        # A label that the site lacks repeats the first, and so needs no spin.
        functions[basis, : len(names) - 1] = site_functions(len(names)).T[
            :, np.arange(labels) * (np.arange(labels) < len(names))
        ]
    for images, weights in members:
        member, place = (images[..., 3] == site).nonzero()
        order = (place[:, None] + np.arange(images.shape[1])) % images.shape[1]
        own = images[member[:, None], order]  # with this site first
        numbers = sites.cell.number(own[..., :3] - own[:, :1, :3]) * lattice.active + own[..., 3]
        values = functions[own[..., 3], own[..., 4]]
        # In a small cell a cluster can hold this site twice, and is then found twice.
        shares = weights[member] / (numbers == site).sum(1)
        for first, second in zip(*np.triu_indices(numbers.shape[1], 1), strict=True):
            is_same = numbers[:, first] == numbers[:, second]
            values[is_same, first] *= values[is_same, second]
            values[is_same, second] = 1
        yield from _in_spins(numbers[:, 1:], values[:, 1:], shares[:, None] * values[:, 0])
    if ewald:
        charges, table = charges_of(lattice), ewald * potentials(lattice, sites.cell)[site]
        valid = np.arange(labels) < np.array(list(map(len, lattice.species)))[:, None]
        charges = np.where(valid, charges, charges[:, :1])
        others = np.delete(np.arange(len(sites)), site)
        fixed = (table[:, lattice.active :] @ charges[lattice.active :, 0]).sum()
        yield (
            np.empty((1, 0), int),
            (charges[site] * (fixed + table[0, site] * charges[site] / 2))[None],
        )
        strengths = table[:, : lattice.active].ravel()[others, None] * charges[site]
        yield from _in_spins(others[:, None], charges[others % lattice.active, None], strengths)


def _in_spins(numbers: Integers, values: Floats, own: Floats) -> Iterator[Terms]:
    """Products of functions, values: (terms, factors, labels), of the sites numbers: (terms,
    factors).
    """
    labels, factors = own.shape[1], numbers.shape[1]
    slopes = (values[..., :1] - values[..., 1:]) / 2
    parts = np.concatenate([values[..., :1] - slopes.sum(-1, keepdims=True), slopes], axis=-1)
    for way in map(np.array, product(range(labels), repeat=factors)):
        size = parts[:, range(factors), way.astype(int)].prod(1)
        spins = np.where(way > 0, numbers * (labels - 1) + way - 1, -1).astype(int)
        yield spins[abs(size) > 1e-12], (size[:, None] * own)[abs(size) > 1e-12]


def _merged(terms: list[Terms], labels: int) -> Terms:
    """Each product once, with its coefficients relative to label 0."""
    width = max([2, *(spins.shape[1] for spins, _ in terms)])
    padded = [np.pad(s, [(0, 0), (0, width - s.shape[1])], constant_values=-1) for s, _ in terms]
    spins = -np.sort(-np.vstack([np.full((1, width), -1), *padded]))
    values = np.vstack([np.zeros((1, labels)), *(values for _, values in terms)])
    keys = np.ascontiguousarray(spins + 1, ">u4").view(f"V{4 * width}")[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    sums = np.column_stack([np.bincount(inverse, column) for column in (values - values[:, :1]).T])
    return spins[first], np.where(abs(sums) > _NEGLIGIBLE * abs(sums).max(), sums, 0)


def _split(terms: Terms) -> tuple[np.ndarray, ...]:
    """One site's part of each of the tables. In place of `rows`, each near spin's own bits."""
    spins, values = terms
    orders, is_used = (spins >= 0).sum(1), values.any(1)
    levels, is_pair = values[orders == 0].sum(0), (orders == 1) & is_used
    higher, strengths = spins[(orders > 1) & is_used], values[(orders > 1) & is_used]
    near, ends, worth = np.unique(higher[higher >= 0]), [0], list[float]()
    placed: list[tuple[Integers, Integers]] = []
    for column in strengths.T:
        (rows,) = column.nonzero()
        rounded = (column[rows] / abs(column).max(initial=1e-300)).round(11)
        _, first, kinds, counts = np.unique(
            rounded, return_index=True, return_inverse=True, return_counts=True
        )
        words, order = -(-counts // 64), kinds.argsort(kind="stable")
        starts = 64 * (ends[-1] + words.cumsum() - words) - (counts.cumsum() - counts)
        placed.append((rows[order], np.arange(len(rows)) + starts[kinds[order]]))
        worth += (-2 * column[rows[first]]).repeat(words).tolist()
        ends.append(ends[-1] + int(words.sum()))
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


def _stacked(arrays: "list[np.ndarray] | tuple[np.ndarray, ...]") -> np.ndarray:
    """Padded with zeros to one shape."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return np.array([np.pad(a, [(0, more) for more in shape - a.shape]) for a in arrays])


def _around(sites: Sites, spins: Integers, each: int) -> Integers:
    """(sites, any): the spins (active, any) around the sites of cell 0, moved to every cell."""
    cells, in_cell = sites.cell.cells, sites.lattice.active * each
    homes, which = np.unique(spins // in_cell, return_inverse=True)
    parts = np.array_split(cells, len(cells) * len(homes) // (1 << 20) + 1)
    moved = np.vstack(
        [sites.cell.number(part[:, None] + cells[homes]).astype(np.int32) for part in parts]
    )
    found = moved[:, which.reshape(spins.shape)] * in_cell + (spins % in_cell).astype(np.int32)
    return np.asarray(found.reshape(len(sites), spins.shape[1]))
