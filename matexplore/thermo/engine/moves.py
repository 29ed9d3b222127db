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

# The columns of `Moves.changes`. Each NEW column comes right after its OLD one.
OLD_SLOT = 0
NEW_SLOT = 1
OLD_LABEL = 2
NEW_LABEL = 3
FORWARD_OFFSET = 4  # plus the old slot's count: the sites that this change can choose from
REVERSE_OFFSET = 5  # plus the new slot's count: the sites that its reverse can choose from
_COLUMNS = 6

_MOST_CHANGES = 12  # in one move
_MOST_TRIED = 300_000  # combinations of flips, for moves of one size
_ROUNDING = 1e-7

Change = tuple[int, int]  # from a slot, to a slot


class Moves(NamedTuple):
    """The table of moves that the kernels draw from."""

    sizes: Integers  # (moves,): the number of sites that each changes
    changes: Integers  # (moves, most changes, columns): a row for each of those sites
    net: Integers  # (moves, slots): what each adds to the counts

    @property
    def are_flips(self) -> bool:
        """Whether every move changes a single site."""
        return bool((self.sizes == 1).all())

    @property
    def are_swaps(self) -> bool:
        """Whether every move leaves the counts as they are."""
        return not self.net.any()


def moves_keeping(sites: Sites, kept: Floats, with_swaps: bool = False) -> Moves:
    """The smallest moves that reach all counts of species with the same kept @ counts.

    kept: (sums, species). Where single flips do, swaps are added only `with_swaps`.
    """
    mobile_slots = np.flatnonzero(~sites.is_frozen_slot).tolist()
    flips = [
        (old, new)
        for old, new in permutations(mobile_slots, 2)
        if sites.sublattices[old] == sites.sublattices[new]
    ]
    moves = _composition_moves(sites, flips, kept)
    allowed_flips = sum(len(move) == 1 for move in moves)
    if with_swaps or allowed_flips < len(flips):
        slot_pairs = combinations(range(len(sites.sublattices)), 2)
        moves += [[(a, b), (b, a)] for a, b in slot_pairs if (a, b) in flips]
    return _tabulated(sites, moves)


def _composition_moves(sites: Sites, flips: list[Change], kept: Floats) -> list[list[Change]]:
    """Combine ever more flips, until the moves span every change of counts that keeps the sums."""
    flip_nets = np.array([_net_change(sites, [flip]) for flip in flips])
    flip_effects = flip_nets @ (kept @ sites.species).T  # on each of the sums
    free_directions = np.linalg.matrix_rank(flip_nets)
    if len(kept):
        free_directions -= np.linalg.matrix_rank(flip_effects, _ROUNDING)
    if free_directions == 0:
        return []

    by_net: dict[tuple[int, ...], list[Change]] = {}
    for size in range(1, _MOST_CHANGES + 1):
        if comb(len(flips) + size - 1, size) > _MOST_TRIED:
            break
        candidates = np.array(list(combinations_with_replacement(range(len(flips)), size)))
        keeps_sums = (abs(flip_effects[candidates].sum(1)) < _ROUNDING).all(1)
        for numbers in candidates[keeps_sums]:
            net = flip_nets[numbers].sum(0)
            nothing_cancels = abs(net).sum() == 2 * size
            if nothing_cancels and tuple(net) not in by_net:
                move = [flips[number] for number in numbers]
                by_net[tuple(net)] = move
                by_net[tuple(-net)] = [(new, old) for old, new in move]
        if by_net and np.linalg.matrix_rank(list(by_net)) == free_directions:
            return list(by_net.values())
    raise InputError(
        "no small move keeps this model's charge or composition; fix every --concentration"
    )


def _net_change(sites: Sites, move: list[Change]) -> Integers:
    """(slots,): what the move adds to the counts."""
    net = np.zeros(len(sites.sublattices), int)
    for old, new in move:
        net[old] -= 1
        net[new] += 1
    return net


def _tabulated(sites: Sites, moves: list[list[Change]]) -> Moves:
    sizes = np.array([len(move) for move in moves])
    nets = np.array([_net_change(sites, move) for move in moves])
    slots = np.arange(len(sites.sublattices))
    slot_labels = slots - np.searchsorted(sites.sublattices, sites.sublattices)
    changes = np.zeros((len(moves), sizes.max(), _COLUMNS), int)
    for number, move in enumerate(moves):
        old_slots, new_slots = zip(*move, strict=True)
        for n, (old, new) in enumerate(move):
            row = changes[number, n]
            row[OLD_SLOT] = old
            row[NEW_SLOT] = new
            row[OLD_LABEL] = slot_labels[old]
            row[NEW_LABEL] = slot_labels[new]
            row[FORWARD_OFFSET] = -old_slots[:n].count(old)
            row[REVERSE_OFFSET] = nets[number, new] - new_slots[:n].count(new)
    return Moves(sizes=sizes, changes=changes, net=nets)
