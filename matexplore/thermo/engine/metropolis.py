"""The inner loop of Metropolis Monte Carlo. One body is compiled for the CPU and for CUDA."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from matexplore.thermo.engine.compiled import cached

U = np.uint64
GOLDEN = U(0x9E3779B97F4A7C15)  # SplitMix64's step
BINS = 256  # of the uniform number, whose logarithm is worked out only if its bin does not decide
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "_nrt": False,
}


class State(NamedTuple):
    """Each array's first axis is by replica.

    `spins`, which are 1 for negative and else 0, and `fields` are by site * labels + label.
    `holders` lists the sites of each slot. `off` counts the sites that differ from the pattern.
    `words`, `codes` and `picked` are scratch.
    """

    labels: Any
    spins: Any
    fields: Any
    holders: Any
    counts: Any
    energies: Any
    off: Any
    seeds: Any
    words: Any
    codes: Any
    picked: Any


class Ensemble(NamedTuple):
    """A replica's weight is exp(-beta (energy - mu @ counts) - pin * sites off the pattern).

    betas, pins: (replicas,); mus: (replicas, slots); pattern: (replicas, sites)
    With a target: (1,), the distance from it stands for the energy. limits @ counts stays at most
    0, for limits: (any, slots). `logs` has those of the whole numbers, up to BINS and to the sites.
    """

    betas: Any
    mus: Any
    pins: Any
    pattern: Any
    target: Any
    limits: Any
    logs: Any


@register_jitable
def scrambled(seed: Any) -> Any:
    """The output of SplitMix64 in this state."""
    seed = (seed ^ (seed >> U(30))) * U(0xBF58476D1CE4E5B9)
    seed = (seed ^ (seed >> U(27))) * U(0x94D049BB133111EB)
    return seed ^ (seed >> U(31))


@register_jitable
def _bits_set(word: Any) -> Any:
    """The compiler knows this for a population count."""
    word = word - ((word >> U(1)) & U(0x5555555555555555))
    word = (word & U(0x3333333333333333)) + ((word >> U(2)) & U(0x3333333333333333))
    return (((word + (word >> U(4))) & U(0x0F0F0F0F0F0F0F0F)) * U(0x0101010101010101)) >> U(56)


def sampler(width: int, total: Callable[[Any], Any], wait: Callable[[], None]) -> Any:
    """The loop, for teams of `width` threads that each work on one replica.

    All of a team draw the same moves, and share the sums over neighbours and words. `total` adds a
    number up over the team, and `wait` returns once all have come so far. Only lane 0 writes.
    """

    # It is one function, since handing arrays to others would cost more than a simple model's step.
    @register_jitable(**_OPTIONS)
    def advance(
        r: Any,
        lane: Any,
        tables: Any,
        moves: Any,
        ensemble: Any,
        state: Any,
        series: Any,
        steps: int,
    ) -> None:
        """For replica r, `steps` trials before each row of series: (replicas, samples, 2 + slots),
        which gets the energy, the sites off the pattern and the counts.
        """
        levels, reach, partners, weights, near, rows, ends, worth = tables
        sizes, changes, nets = moves
        labels, spins, fields, holders, counts, energies, off, seeds, words, codes, picked = state
        betas, mus, pins, pattern, target, limits, logs = ensemble
        r = U(r)
        lane = U(lane if width > 1 else 0)
        stride = U(width)
        seed = seeds[r]
        energy = energies[r]
        beta = betas[r]
        pin = pins[r]
        kinds = U(levels.shape[1])
        active = U(levels.shape[0])
        groups = U(near.shape[1] // 4)
        astray = off[r]
        for sample in range(series.shape[1]):
            for _ in range(steps):
                seed += GOLDEN
                luck = scrambled(seed)
                move = ((luck & U(0xFFFFFF)) * U(sizes.shape[0])) >> U(24)
                size = U(sizes[move])
                change = 0.0
                work = 0.0
                strays = 0
                odds = math.log(BINS)
                for n in range(size):  # the ways to make this move, over those to undo it
                    source = U(changes[move, n, 0])
                    goal = U(changes[move, n, 1])
                    odds += logs[U(max(counts[r, source] + changes[move, n, 4], 0))]
                    odds -= logs[U(max(counts[r, goal] + changes[move, n, 5], 1))]
                    work += mus[r, goal] - mus[r, source]
                for limit in range(limits.shape[0]):
                    excess = 0.0
                    for s in range(counts.shape[1]):
                        excess += limits[limit, s] * (counts[r, s] + nets[move, s])
                    odds = odds if excess <= 1e-6 else -math.inf
                if odds == -math.inf:
                    continue
                for n in range(size):
                    source = U(changes[move, n, 0])
                    old = U(changes[move, n, 2])
                    new = U(changes[move, n, 3])
                    seed += GOLDEN
                    count = U(counts[r, source])
                    place = ((scrambled(seed) >> U(32)) * count) >> U(32)
                    site = U(holders[r, source, place])
                    basis = site % active if active > 1 else U(0)
                    own = site * kinds
                    change += fields[r, own + new] - fields[r, own + old]
                    part = 0.0
                    for m in range(n):  # the fields do not know yet of this move's other changes
                        other = U(picked[r, m]) * kinds
                        gone = np.uint32(other + U(changes[move, m, 2]))
                        come = np.uint32(other + U(changes[move, m, 3]))
                        is_near = False
                        for j in range(lane, U(partners.shape[1]), stride):
                            is_near |= (partners[site, j] == come) | (partners[site, j] == gone)
                        for j in range(lane, U(reach[basis] if is_near else 0), stride):
                            if partners[site, j] == come or partners[site, j] == gone:
                                pair = 2 * (weights[basis, new, j] - weights[basis, old, j])
                                part += pair if partners[site, j] == gone else -pair
                    for g in range(lane, groups, stride):
                        code = U(16) * g
                        for k in range(4):
                            code += U(spins[r, near[site, U(4) * g + U(k)]]) << U(k)
                        codes[r, g] = code
                    wait()
                    for is_new in range(2 if groups else 0):
                        label = new if is_new else old
                        first = U(ends[basis, label]) + lane
                        last = U(ends[basis, label + U(1)])
                        for w in range(first, last, stride):
                            words[r, w] = 0
                        for g in range(U(0), groups if last > first else U(0), U(4)):
                            a = codes[r, g]
                            b = codes[r, g + U(1)]
                            c = codes[r, g + U(2)]
                            d = codes[r, g + U(3)]
                            for w in range(first, last, stride):
                                half = rows[basis, a, w] ^ rows[basis, b, w]
                                words[r, w] ^= half ^ rows[basis, c, w] ^ rows[basis, d, w]
                        higher = 0.0
                        for w in range(first, last, stride):
                            higher += worth[basis, w] * np.int64(_bits_set(words[r, w]))
                        part += higher if is_new else -higher
                    change += total(part)
                    strays += int(pattern[r, site] == old) - int(pattern[r, site] == new)
                    if lane == 0:
                        holders[r, source, place] = holders[r, source, count - U(1)]
                        counts[r, source] = count - U(1)
                        picked[r, n] = site
                        for k in range(kinds if groups else U(0)):
                            spins[r, site * kinds + k] = new == k
                    wait()

                cost = change
                if target.shape[0]:
                    cost = abs(energy + change - target[0]) - abs(energy - target[0])
                odds += beta * (work - cost) - pin * strays
                low = logs[luck >> U(56)]
                bar = logs[(luck >> U(56)) + U(1)]
                side = U(0)
                if abs(2 * odds - low - bar) <= bar - low:  # inside the bin, in a single test
                    bar = math.log((np.int64(luck >> U(24)) + 0.5) * 2.0**-40 * BINS)
                if bar < odds:
                    energy = energy + change
                    astray = astray + strays
                    side = U(1)
                    for n in range(size):
                        site = U(picked[r, n])
                        old = U(changes[move, n, 2])
                        new = U(changes[move, n, 3])
                        basis = site % active if active > 1 else U(0)
                        for j in range(lane, U(reach[basis]), stride):
                            pair = 2 * (weights[basis, new, j] - weights[basis, old, j])
                            fields[r, partners[site, j]] -= pair
                        wait()
                for n in range(size if lane == 0 else U(0)):
                    site = U(picked[r, n])
                    slot = U(changes[move, n, side])
                    labels[r, site] = label = U(changes[move, n, U(2) + side])
                    holders[r, slot, U(counts[r, slot])] = site
                    counts[r, slot] += 1
                    for k in range(kinds if groups else U(0)):
                        spins[r, site * kinds + k] = label == k
                wait()
            if lane == 0:
                series[r, sample, 0], series[r, sample, 1] = energy, astray
                for s in range(counts.shape[1]):
                    series[r, sample, 2 + s] = counts[r, s]
        wait()
        seeds[r] = seed
        energies[r] = energy
        off[r] = astray

    return advance


_alone = sampler(1, register_jitable(lambda part: part), register_jitable(lambda: None))


@cached
@numba.njit
def fields_of(tables: Any, spins: Any) -> Any:
    """Both are (replicas, sites * labels)."""
    fields = np.empty(spins.shape)
    (active, kinds) = tables.levels.shape
    for r in range(len(spins)):
        for own in range(spins.shape[1]):
            site, label = divmod(own, kinds)
            field = 0.0
            weights = tables.weights[site % active, label]
            for j in range(tables.reach[site % active]):
                field += weights[j] * (1 - 2 * int(spins[r, tables.partners[site, j]]))
            fields[r, own] = tables.levels[site % active, label] + field
    return fields


@cached
@numba.njit(nogil=True)
def on_cpu(
    first: int,
    last: int,
    tables: Any,
    moves: Any,
    ensemble: Any,
    state: Any,
    series: Any,
    steps: int,
) -> None:
    for r in range(first, last):
        _alone(r, 0, tables, moves, ensemble, state, series, steps)
