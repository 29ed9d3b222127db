"""Special quasirandom structures (Zunger et al. 1990): small cells that pass for random alloys."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Repeats, compact_supercells, given_supercell
from matexplore.thermo.engine.compiled import cached
from matexplore.thermo.engine.metropolis import GOLDEN, scrambled
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.quasirandom.occupancies import lattice_to_fill, slot_counts
from matexplore.thermo.sampling.order import instances, shell_radii

MAX_SITES = 10_000
MAX_SHELLS = 12
_CELLS_TRIED = 24
_TRIPLET_WEIGHT = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class Quasirandom:
    """What `sqs` made. `table` has a row for each shell of pairs and of triplets.

    A deviation is the count of some species on a shell's clusters over the random alloy's, less 1.
    For unlike pairs that is minus the Warren-Cowley parameter.
    """

    ordering: Ordering
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.ordering.formula()}\n{self.table}"


class _Counting(NamedTuple):
    """A cluster's code says its shell and its sites' labels, and `bins` where each code counts.

    The clusters at a site are `which` from its entry in `starts`, and its label is worth `worth`
    in their codes. Each bin has its `expected` count and its `weight`.
    """

    offsets: Integers
    starts: np.ndarray
    which: np.ndarray
    worth: np.ndarray
    bins: np.ndarray
    expected: Floats
    weights: Floats


def sqs(
    lattice: ParentLattice,
    concentrations: Mapping[str, Any] | None = None,
    *,
    supercell: Repeats | None = None,
    cells: int | None = None,
    pairs: int = 4,
    triplets: int = 1,
    steps: int = 2_000_000,
    seed: int = 0,
) -> Quasirandom:
    """The ordering nearest to random in so many shells of `pairs` and of `triplets`.

    Give a `supercell`, or a number of primitive `cells`, whose most compact shapes are tried.
    Annealing swaps atoms `steps` times to lower the sum of the deviations' sizes.

    If the lattice's file states occupancies, each site keeps its own, and the primitive cell is
    that of the partly ordered crystal. `concentrations` are then needed only for another alloy.
    """
    concentrations = concentrations or {}
    lattice = lattice_to_fill(lattice, concentrations)
    if (supercell is None) == (cells is None):
        raise InputError("give either --supercell or --cells")
    if not (1 <= pairs <= MAX_SHELLS and 0 <= triplets <= MAX_SHELLS // 2 and steps > 0):
        raise InputError(
            f"give 1 to {MAX_SHELLS} shells of pairs, up to {MAX_SHELLS // 2} of triplets, and "
            "some steps"
        )
    if supercell is not None:
        shapes = [given_supercell(lattice, supercell, MAX_SITES)]
    elif cells and 0 < cells * lattice.active <= MAX_SITES:
        shapes = compact_supercells(lattice, cells, _CELLS_TRIED)
    else:
        raise InputError(f"--cells is for 1 to {MAX_SITES:,} mixing sites")
    rng = np.random.default_rng(seed % 2**64)
    counts = slot_counts(Sites(lattice, shapes[0]), concentrations)
    shells = _shells(lattice, 2, pairs) + _shells(lattice, 3, triplets)

    def annealed(sites: Sites, length: int) -> tuple[float, Sites, Labels, Floats, Integers]:
        counting, owners = _counting(sites, shells, counts)
        labels = sites.shuffled(counts, rng)
        order = sites.first_slots.argsort(kind="stable")
        spans = np.array(
            [
                np.searchsorted(sites.first_slots[order], sites.first_slots, side)
                for side in ("left", "right")
            ]
        )
        loss, seen = _anneal(counting, labels, order, spans, length, rng.integers(1 << 62))
        is_used = counting.weights > 0
        return loss, sites, labels, seen[is_used] / counting.expected[is_used] - 1, owners[is_used]

    tried = [annealed(Sites(lattice, shape), max(steps // len(shapes), 1)) for shape in shapes]
    if len(shapes) > 1:
        tried.append(annealed(min(tried, key=lambda one: round(one[0], 9))[1], steps))
    _, sites, labels, deviations, owners = min(tried, key=lambda one: round(one[0], 9))
    rows = [
        (members.shape[1], radius, abs(own).max(initial=0), abs(own).sum())
        for number, (radius, members) in enumerate(shells)
        for own in [deviations[owners == number].round(12)]
    ]
    return Quasirandom(
        sites.ordering(labels),
        pd.DataFrame(rows, columns=["order", "distance", "largest_deviation", "summed_deviation"]),
    )


def _shells(lattice: ParentLattice, order: int, count: int) -> list[tuple[float, Integers]]:
    """Each one's longest edge, and its members (any, order, 5)."""
    if not count:
        return []
    geometry = ParentLattice(
        lattice.cell,
        lattice.positions,
        tuple(names[:2] for names in lattice.species),
        lattice.rotations,
        lattice.translations,
    )
    radii = shell_radii(geometry, order, count)
    members = orbits.members(geometry, orbits.orbits_of_order(geometry, order, radii[-1] + 1e-3))[0]
    lengths = orbits.edges(geometry, members)[:, -1]
    return [(float(radius), members[abs(lengths - radius) < 2e-4]) for radius in radii]


def _counting(
    sites: Sites, shells: list[tuple[float, Integers]], counts: Integers
) -> tuple[_Counting, Integers]:
    """Also each bin's shell. A bin is a set of slots, in any order."""
    sizes = np.bincount(sites.sublattices)[sites.sublattices]
    shares = counts / np.bincount(sites.sublattices, counts)[sites.sublattices]
    numbers: dict[tuple[int, ...], int] = {}
    bins = list[int]()
    expected = list[float]()
    offsets = list[int]()
    entries = []
    for shell, (_, members) in enumerate(shells):
        kinds, which = np.unique(sites.first_slots[members[..., 3]], axis=0, return_inverse=True)
        for number, firsts in enumerate(kinds):
            own = instances(sites, members[which.ravel() == number]).reshape(-1, len(firsts))
            worth = np.cumprod([1, *sizes[firsts][:0:-1]])[::-1]
            entries.append(
                np.stack(
                    np.broadcast_arrays(own, len(offsets) + np.arange(len(own))[:, None], worth)
                ).reshape(3, -1)
            )
            offsets += [len(bins)] * len(own)
            for slots in product(*(range(first, first + sizes[first]) for first in firsts)):
                bins.append(numbers.setdefault((shell, *sorted(slots)), len(numbers)))
                expected += [0.0] * (len(numbers) - len(expected))
                expected[bins[-1]] += len(own) * shares[list(slots)].prod()
    site, which, worth = (table := np.hstack(entries))[:, table[0].argsort(kind="stable")]
    # The like pairs follow from the unlike. Triplets come in more kinds, and matter less.
    kept = np.array([_TRIPLET_WEIGHT if len(key) > 3 else key[1] != key[2] for key in numbers])
    random = np.array(expected)
    weights = np.where(random > 0, kept / random.clip(min=1e-12), 0)
    starts = np.searchsorted(site, np.arange(len(sites) + 1)).astype(np.uint64)
    whole = (
        np.array(offsets),
        starts,
        which.astype(np.uint32),
        worth.astype(np.int32),
        np.array(bins, np.uint32),
    )
    return _Counting(*whole, random, weights), np.array([key[0] for key in numbers])


@cached
@numba.njit(nogil=True, fastmath={"reassoc", "contract"})
def _anneal(
    counting: Any, best: Any, order: Any, spans: Any, steps: int, seed: int
) -> tuple[float, Floats]:
    """Leaves the best labels in `best`, and returns their loss and their bins' counts."""
    offsets, starts, which, worth, bins, expected, weights = counting
    labels = best.astype(np.int32)
    codes = offsets.astype(np.int32)
    seen = np.zeros(len(expected))
    for site in range(len(labels)):
        for entry in range(starts[site], starts[site + 1]):
            codes[which[entry]] += worth[entry] * labels[site]
    for code in codes:
        seen[bins[code]] += 1
    loss = least = (weights * np.abs(seen - expected)).sum()
    trial = seen.copy()
    kept = seen.copy()
    state = np.uint64(seed)
    # The loss moves in steps of about a bin's weight, which sets the temperatures.
    heat = 2.0 * weights.sum() / max(np.count_nonzero(weights), 1) * np.sqrt(len(weights) / 10)
    cooling = 0.06 ** (1 / steps)
    for _ in range(steps):
        state += GOLDEN
        luck = np.int64(scrambled(state) >> np.uint64(1))
        heat *= cooling
        one = (luck & 0x1FFFFF) * len(labels) >> 21
        other = order[
            spans[0, one] + ((luck >> 21 & 0x1FFFFF) * (spans[1, one] - spans[0, one]) >> 21)
        ]
        if least < 1e-9:
            break
        change = int(labels[other] - labels[one])
        if change == 0:
            continue
        for place, by in ((one, change), (other, -change)):
            for entry in range(starts[place], starts[place + 1]):
                trial[bins[np.uint32(codes[which[entry]])]] -= 1
                codes[which[entry]] += worth[entry] * by
                trial[bins[np.uint32(codes[which[entry]])]] += 1
        new = 0.0
        for n in range(len(trial)):
            new += weights[n] * abs(trial[n] - expected[n])
        is_taken = new <= loss or (luck >> 42) * 2.0**-21 < np.exp((loss - new) / heat)
        for n in range(len(trial)):
            seen[n] = trial[n] = trial[n] if is_taken else seen[n]
        if is_taken:
            labels[one], labels[other] = labels[other], labels[one]
            loss = new
            if loss < least - 1e-12:
                best[:], kept[:] = labels, seen
                least = loss
        else:
            for place, by in ((one, change), (other, -change)):
                for entry in range(starts[place], starts[place + 1]):
                    codes[which[entry]] -= worth[entry] * by
    return least, kept
