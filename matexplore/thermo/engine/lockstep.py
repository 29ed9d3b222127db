"""Chains that all try the same sites, so that one SIMD instruction serves many of them.

Each has its own temperature, chemical potentials and random numbers for acceptance. Given the
sites, the chains are independent and each keeps its distribution, so their averages are
uncorrelated. The moves are flips or swaps, with no limits on the composition. The sites are taken
in turn, so that a chain forgets its past in half the sweeps that random sites would need.

Among the flips there are a few hops, which are swaps of neighbours. In a cold, crowded phase an
atom can then move aside, where by flips it would first have to leave.
"""

import logging
import math
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numpy.typing import ArrayLike

from matexplore.errors import one_line
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.chains import System, in_threads
from matexplore.thermo.engine.compiled import cached
from matexplore.thermo.engine.metropolis import GOLDEN, U, scrambled
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.engine.terms import Terms, around, equal_runs, stacked
from matexplore.thermo.engine.vectors import (
    LANES,
    aligned,
    filled,
    if_positive,
    load,
    store,
    viewed,
    widened,
)

log = logging.getLogger(__name__)

_FEWEST_LANES = 24  # that make a useful trial in a step; fewer are quicker one by one
_MOST_IN_RUN = 255  # terms, which a byte counts
_HOP_EVERY = 8  # steps; a hop takes as long as two flips
_SKIP_EVERY = 8  # sites, on average; else flips that cost nothing would go round in a cycle
_HALF_ROOT = 0x3F3504F3  # the bits of sqrt(1/2)


class _Tables(NamedTuple):
    """The first axis is by site in the primitive cell, but in `near` and `fellows` by site.

    near: (sites, any) has site * labels + label for each spin that matters. factors: (.., terms)
    each point into that, or just past its end for none. Run n has the terms from runs[.., n], and
    each negative one adds worth[.., n] to levels: (.., labels). A label's runs are those from ends:
    (.., labels + 1). sublattices: (.., 3) has the first slot, the number of labels and that of
    sites, which are in fellows: (active, any). `mobile` lists the sites that are not frozen, and
    `neighbours` is as in `Sites`.
    """

    levels: np.ndarray
    near: np.ndarray
    factors: tuple[np.ndarray, ...]
    runs: np.ndarray
    worth: np.ndarray
    ends: np.ndarray
    sublattices: np.ndarray
    fellows: np.ndarray
    mobile: np.ndarray
    neighbours: np.ndarray


_TABLES: WeakKeyDictionary[System, _Tables] = WeakKeyDictionary()


def pays(sites: Sites, moves: Moves, counts: Integers, chains: int) -> bool:
    """Whether `Lockstep` can make these moves from counts: (slots,), and is then the quicker."""
    if (moves.sizes == 1).all():
        return chains >= _FEWEST_LANES
    return not moves.net.any() and min(chains, 2 * LANES) * _unlike(sites, counts) >= _FEWEST_LANES


@cache
def _warn_once(cause: str) -> None:
    log.warning("the vector kernel does not compile (%s), so the chains run one by one", cause)


def _unlike(sites: Sites, counts: Integers) -> float:
    """The chance that two sites of a sublattice differ, so that swapping them is a trial."""
    room = np.bincount(sites.sublattices, counts)[sites.sublattices]
    unlike = counts * (1 - counts / room)
    return float(unlike[~sites.is_frozen_slot].sum() / (~sites.is_frozen).sum())


class Lockstep:
    """Like `Chains`, for moves of which `pays` holds. The seed `shared` chooses the sites."""

    def __init__(
        self, system: System, moves: Moves, labels: Labels, seeds: ArrayLike, shared: int
    ) -> None:
        self.system = system
        self._sites = sites = system.sites
        self._count = len(labels)
        if system not in _TABLES:
            _TABLES[system] = _tables(system.terms, sites)
        self._tables = _TABLES[system]
        self._swaps = not moves.net.any()
        counts = np.bincount(sites.first_slots + labels[0], minlength=len(sites.sublattices))
        self._useful = _unlike(sites, counts) if self._swaps else 1.0
        held = labels[..., None] == np.arange(self._tables.levels.shape[1])
        luck = [np.random.SeedSequence(seed).generate_state(4) for seed in np.ravel(seeds).tolist()]
        self._pattern = self._in_lanes(held.reshape(len(labels), -1).view(np.uint8))
        self.restore(
            {
                "held": self._pattern,
                "luck": self._in_lanes(np.array(luck)),
                "energies": self._in_lanes(system.energies(labels)[:, None]),
                "shared": np.full((-(-len(labels) // LANES), 1), shared, np.uint64),
            }
        )

    def compiles(self) -> bool:
        """Whether this numba and this processor can run the kernel, which uses LLVM's vectors."""
        try:
            self.run(samples=0, betas=0)
        except Exception as error:  # LLVM's errors have no common class
            _warn_once(one_line(error)[:100])
            return False
        return True

    def run(
        self,
        samples: int,
        betas: ArrayLike,
        mus: ArrayLike = 0,
        pins: ArrayLike = 0,
        steps: int | None = None,
    ) -> Floats:
        """As `Chains.run`. Swaps of equal sites do not count among the steps, and the sites off the
        pattern are counted only if there are pins.
        """
        sites = self._sites
        count = self._count
        tables = self._tables
        betas = self._in_lanes(np.broadcast_to(betas, count).astype(np.float32)[:, None])
        pattern = self._pattern if np.any(pins) else self._pattern[:, :0]
        pins = self._in_lanes(np.broadcast_to(pins, count).astype(np.float32)[:, None])
        mus = np.broadcast_to(mus, (count, len(sites.species))) @ sites.species
        mus = self._in_lanes(mus.astype(np.float32))
        series = np.zeros((len(betas), samples, 2 + len(sites.sublattices), LANES))
        steps = math.ceil((steps or len(sites)) / self._useful)
        state = self._state.values()

        def advance(first: int, last: int) -> None:
            rows = tables.near.shape[1] + 1 + 2 * tables.levels.shape[1]
            for n in range(first, last):
                given = *(own[n] for own in state), pattern[n], pins[n], betas[n], mus[n], series[n]
                _advance(
                    tables, self._swaps, *given, aligned(np.zeros((rows, LANES), np.uint8)), steps
                )

        in_threads(advance, len(series), samples * steps * tables.factors[0].shape[1])
        by_chain = np.moveaxis(series, -1, 1).reshape(len(series) * LANES, *series.shape[1:3])
        return sites.by_species(by_chain[:count])

    @property
    def labels(self) -> Labels:
        """(replicas, sites)"""
        held = self._state["held"].reshape(len(self._state["held"]), len(self._sites), -1, LANES)
        labels = sum(np.uint8(label) * held[:, :, label] for label in range(1, held.shape[2]))
        return np.swapaxes(labels, 1, 2).reshape(-1, len(self._sites))[: self._count]

    def saved(self) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, array in self._state.items()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._state = {n: aligned(saved[n]) for n in ("held", "luck", "energies", "shared")}

    def _in_lanes(self, rows: np.ndarray) -> np.ndarray:
        """(blocks, any, LANES) from (replicas, any). Spare lanes repeat the last replica."""
        whole = np.pad(rows, [(0, -self._count % LANES), (0, 0)], mode="edge")
        return aligned(whole.reshape(-1, LANES, rows.shape[1]).swapaxes(1, 2))


def _tables(terms: list[Terms], sites: Sites) -> _Tables:
    levels, near, factors, runs, worth, ends = (list[Any]() for _ in range(6))
    for spins, values in terms:
        is_term = (spins >= 0).any(1) & values.any(1)
        levels.append(values.sum(0))
        spins = spins[is_term]
        values = values[is_term]
        near.append(np.unique(spins[spins >= 0]))
        by_label = [equal_runs(column, _MOST_IN_RUN) for column in values.T]
        rows, sizes, strengths = map(np.concatenate, zip(*by_label, strict=True))
        factors.append(np.where(spins >= 0, np.searchsorted(near[-1], spins) + 1, 0)[rows])
        runs.append(np.append(0, sizes.cumsum()))
        worth.append(-2 * strengths)
        ends.append(np.cumsum([0, *(len(own) for _, own, _ in by_label)]))
    places = stacked(factors).astype(np.uint32)
    first = sites.first_slots[: sites.lattice.active]
    fellows = [np.flatnonzero(sites.first_slots == slot) for slot in first]
    kinds = map(len, sites.lattice.species)
    return _Tables(
        np.array(levels, np.float32),
        around(sites, stacked(near)),
        tuple(places[..., n].copy() for n in range(max(int(places.any((0, 1)).sum()), 1))),
        stacked(runs).astype(np.uint32),
        stacked(worth).astype(np.float32),
        np.array(ends, np.uint32),
        np.array(list(zip(first, kinds, map(len, fellows), strict=False)), np.uint64),
        stacked(fellows).astype(np.uint32),
        np.flatnonzero(~sites.is_frozen).astype(np.uint32),
        sites.neighbours.astype(np.uint32),
    )


@numba.njit(inline="always")
def _log_uniform(luck: Any) -> Any:
    """The logarithms of the next numbers of xoshiro128+, to the precision of float32."""
    a = load(luck, 0)
    b = load(luck, 1)
    c = load(luck, 2)
    d = load(luck, 3)
    bits = viewed(widened(((a + d) >> 1) + 1, np.float32), np.uint32)
    c = c ^ a
    d = d ^ b
    for row, word in enumerate((a ^ d, b ^ c, c ^ (b << 9), (d << 11) ^ (d >> 21))):
        store(luck, row, word)
    power = (bits - _HALF_ROOT) >> 23
    rest = viewed(bits - (power << 23), np.float32)
    z = (rest - 1) / (rest + 1)
    series = z * (z * z * (z * z * (z * z * (2 / 7) + 2 / 5) + 2 / 3) + 2)
    return (widened(power, np.float32) - 31) * math.log(2) + series


@cached
@numba.njit(nogil=True, error_model="numpy")
def _advance(
    tables: Any,
    only_swaps: bool,
    held: Any,
    luck: Any,
    energies: Any,
    shared: Any,
    pattern: Any,
    pins: Any,
    betas: Any,
    mus: Any,
    series: Any,
    local: Any,
    steps: int,
) -> None:
    """For one block of lanes. held: (sites * labels, LANES) is 1 where a site has a label, and
    `pattern` is the same or empty.

    A flip turns a site's rows round, and a swap exchanges them with another's. `local` is scratch.
    """
    levels, near, factors, runs, worth, ends, sublattices, fellows, mobile, neighbours = tables
    (active, kinds) = (U(levels.shape[0]), U(levels.shape[1]))
    size = U(near.shape[0])
    seed = shared[0]
    energy = load(energies, 0)
    zero = filled(np.float32(0))
    before = U(near.shape[1] + 1)
    for sample in range(len(series)):
        seed += GOLDEN
        cursor = scrambled(seed) % U(len(mobile))
        for step in range(steps):
            seed += GOLDEN
            one, other = divmod(scrambled(seed), U(1 << 32))
            cursor += U(2 if one % U(_SKIP_EVERY) == 0 else 1)
            if cursor >= len(mobile):
                cursor %= U(len(mobile))
            first = U(mobile[cursor])
            own = first % active if active > 1 else U(0)
            slot = sublattices[own, 0]
            labels = sublattices[own, 1]
            room = sublattices[own, 2]
            is_hop = not only_swaps and step % _HOP_EVERY == _HOP_EVERY - 1
            if is_hop:
                second = U(neighbours[first, (other * U(neighbours.shape[1])) >> U(32)])
            else:
                second = U(fellows[own, (other * room) >> U(32)])
            picked = first, second
            swaps = only_swaps or is_hop
            count = U(2 if swaps else 1)
            turn = U(1) + ((other * (labels - U(1))) >> U(32))
            for n in range(count):
                for label in range(labels):
                    store(local, before + n * kinds + label, load(held, picked[n] * kinds + label))

            change = zero
            work = zero
            pinned = zero
            for n in range(count):
                site = picked[n]
                basis = site % active if active > 1 else U(0)
                for j in range(U(near.shape[1])):
                    store(local, j + U(1), load(held, near[site, j]))
                for label in range(labels):
                    turned = label + turn if label + turn < labels else label + turn - labels
                    source = (U(1) - n) * kinds + label if swaps else turned
                    new = load(local, before + source)
                    row = site * kinds + label
                    gain = widened(new, np.float32) - widened(load(held, row), np.float32)
                    store(held, row, new)
                    field = filled(levels[basis, label])
                    for run in range(U(ends[basis, label]), U(ends[basis, label + U(1)])):
                        negative = filled(np.uint8(0))
                        for term in range(U(runs[basis, run]), U(runs[basis, run + U(1)])):
                            sign = filled(np.uint8(0))
                            for factor in factors:
                                sign ^= load(local, factor[basis, term])
                            negative += sign
                        field += widened(negative, np.float32) * worth[basis, run]
                    change += gain * field
                    work += gain * load(mus, slot + label)
                    if len(pattern):
                        pinned += gain * widened(load(pattern, row), np.float32)

            margin = (work - change) * load(betas, 0) + pinned * load(pins, 0) - _log_uniform(luck)
            energy += widened(if_positive(margin, change, zero), np.float64)
            for n in range(count):
                for label in range(labels):
                    row = picked[n] * kinds + label
                    old = load(local, before + n * kinds + label)
                    store(held, row, if_positive(margin, load(held, row), old))
        found = series[sample]
        store(found, 0, energy)
        differences = zero
        for place in range(len(pattern)):
            differences += widened(load(held, place) ^ load(pattern, place), np.float32)
        store(found, 1, widened(differences / 2, np.float64))
        for offset in range(active):
            for label in range(sublattices[offset, 1]):
                column = U(2) + sublattices[offset, 0] + label
                total = zero
                for place in range(offset, size, active):
                    total += widened(load(held, place * kinds + label), np.float32)
                store(found, column, load(found, column) + widened(total, np.float64))
    shared[0] = seed
    store(energies, 0, energy)
