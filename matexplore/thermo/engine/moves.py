"""The trial moves: flips, swaps, and exchanges that keep the charge or another sum.

A move turns one site of each of some slots into another slot. The sites are drawn from those that
the slots hold, without replacement, and the move's reverse is as likely to be tried. The ratio of
the two proposals then follows from the slots' counts alone.
"""

from itertools import combinations, combinations_with_replacement, permutations
from math import comb
from typing import NamedTuple

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.sites import Sites

_MOST_CHANGES = 12
_MOST_TRIED = 300_000

Change = tuple[int, int]  # from a slot, to a slot


class Moves(NamedTuple):
    """sizes: (moves,), their numbers of changes; net: (moves, slots), what each adds to the counts.

    changes: (moves, most changes, 6) has the old and the new slot, and their labels. The last two,
    added to those slots' counts, give the sites that this change and its reverse can choose from.
    """

    sizes: Integers
    changes: Integers
    net: Integers


def moves_keeping(sites: Sites, kept: Floats, with_swaps: bool = False) -> Moves:
    """The smallest moves that reach all counts of species with the same kept @ counts.

    kept: (sums, species). Where single flips do, swaps are added only `with_swaps`.
    """
    slots = range(len(sites.sublattices))
    mobile = np.flatnonzero(~sites.is_frozen_slot).tolist()
    flips = [
        (a, b) for a, b in permutations(mobile, 2) if sites.sublattices[a] == sites.sublattices[b]
    ]
    steps = np.array(
        [np.eye(len(slots), dtype=int)[b] - np.eye(len(slots), dtype=int)[a] for a, b in flips]
    )
    effects = steps @ (kept @ sites.species).T
    wanted = np.linalg.matrix_rank(steps) - (
        np.linalg.matrix_rank(effects, 1e-7) if len(kept) else 0
    )
    found: dict[tuple[int, ...], list[Change]] = {}
    for size in range(1, _MOST_CHANGES + 2):
        if not wanted or (found and np.linalg.matrix_rank(list(found)) == wanted):
            break
        if size > _MOST_CHANGES or comb(len(flips) + size - 1, size) > _MOST_TRIED:
            raise InputError(
                "no small move keeps this model's charge or composition; fix every --concentration"
            )
        ways = np.array(list(combinations_with_replacement(range(len(flips)), size)))
        for way in ways[(abs(effects[ways].sum(1)) < 1e-7).all(1)]:
            net = steps[way].sum(0)
            if abs(net).sum() == 2 * size and tuple(net) not in found:
                found[tuple(net)] = [flips[number] for number in way]
                found[tuple(-net)] = [flips[number][::-1] for number in way]
    moves = list(found.values())
    if with_swaps or sum(len(move) == 1 for move in moves) < len(flips):
        moves += [[(a, b), (b, a)] for a, b in combinations(slots, 2) if (a, b) in flips]
    sizes = np.array(list(map(len, moves)))
    changes = np.zeros((len(moves), sizes.max(), 6), int)
    nets = np.array([sum(steps[flips.index(change)] for change in move) for move in moves])
    labels = slots - np.searchsorted(sites.sublattices, sites.sublattices)
    for row, move in enumerate(moves):
        olds, news = zip(*move, strict=True)
        for n, (old, new) in enumerate(move):
            spare = -olds[:n].count(old), nets[row, new] - news[:n].count(new)
            changes[row, n] = old, new, labels[old], labels[new], *spare
    return Moves(sizes, changes, nets)
