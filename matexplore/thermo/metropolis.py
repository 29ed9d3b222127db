"""The inner loop of Metropolis Monte Carlo. One body is compiled for the CPU and for CUDA."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

U = np.uint64
_FAST = {"reassoc", "contract", "nsz", "arcp"}


class State(NamedTuple):
    """Each array's first axis is by replica.

    `holders` lists the sites of each slot, and `places` where each site stands in its list.
    `tallies` counts the sites that differ from the pattern, and the moves accepted. `words`,
    `codes` and `picked` are scratch.
    """

    labels: Any
    spins: Any
    holders: Any
    places: Any
    counts: Any
    energies: Any
    tallies: Any
    seeds: Any
    words: Any
    codes: Any
    picked: Any


class Ensemble(NamedTuple):
    """A replica's weight is exp(-beta (energy - mu @ counts) - pin * sites off the pattern).

    betas, pins: (replicas,); mus: (replicas, slots); pattern, first_slots: (sites,)
    With a target: (1,), the distance from it stands for the energy. limits @ counts stays at most
    0, for limits: (any, slots).
    """

    betas: Any
    mus: Any
    pins: Any
    pattern: Any
    first_slots: Any
    target: Any
    limits: Any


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


@register_jitable(fastmath=_FAST, error_model="numpy", _nrt=False)
def advance(
    r: int, tables: Any, moves: Any, ensemble: Any, state: Any, series: Any, steps: int
) -> None:
    """For replica r, `steps` trials before each row of series: (replicas, samples, 2 + slots),
    which gets the energy, the sites off the pattern and the counts.

    It is one function, since handing arrays to others would cost more than a simple model's step.
    """
    levels, partners, weights, near, rows, ends, worth = tables
    sizes, olds, news, nets = moves
    labels, spins, holders, places, counts, energies, tallies, seeds, words, codes, picked = state
    betas, mus, pins, pattern, first_slots, target, limits = ensemble
    seed, energy, beta, pin = seeds[r], energies[r], betas[r], pins[r]
    each, active, groups = levels.shape[1] - 1, U(levels.shape[0]), near.shape[1] // 4
    astray, accepted = tallies[r, 0], tallies[r, 1]
    for sample in range(series.shape[1]):
        for _ in range(steps):
            seed += U(0x9E3779B97F4A7C15)
            luck = scrambled(seed)
            move = ((luck & U(0xFFFFFF)) * U(sizes.shape[0])) >> U(24)
            size, done, change, work, strays, odds = sizes[move], 0, 0.0, 0.0, 0, 1.0
            for limit in range(limits.shape[0]):
                total = 0.0
                for slot in range(counts.shape[1]):
                    total += limits[limit, slot] * (counts[r, slot] + nets[move, slot])
                odds = odds if total <= 1e-6 else 0.0
            while done < size and odds > 0:
                source, goal = U(olds[move, done]), U(news[move, done])
                seed += U(0x9E3779B97F4A7C15)
                site = U(
                    holders[r, source, ((scrambled(seed) >> U(32)) * U(counts[r, source])) >> U(32)]
                )
                old, new = source - U(first_slots[site]), goal - U(first_slots[site])
                if counts[r, source] == 0 or labels[r, site] != old:  # none, or one taken already
                    break
                odds *= counts[r, source] / max(counts[r, goal] + nets[move, goal], 1)
                basis = site % active if active > 1 else U(0)
                field = np.float32(0)
                for j in range(partners.shape[1]):
                    field += (weights[basis, new, j] - weights[basis, old, j]) * spins[
                        r, partners[site, j]
                    ]
                change += levels[basis, new] - levels[basis, old] + field
                for g in range(groups):
                    signs = spins[r, near[site, 4 * g]] + 2 * spins[r, near[site, 4 * g + 1]]
                    signs += (
                        4 * spins[r, near[site, 4 * g + 2]] + 8 * spins[r, near[site, 4 * g + 3]]
                    )
                    codes[r, g] = 16 * g + ((15 - int(signs)) >> 1)
                for side in range(2 if groups else 0):
                    label = new if side else old
                    first, last = U(ends[basis, label]), U(ends[basis, label + U(1)])
                    for w in range(first, last):
                        words[r, w] = 0
                    for g in range(0, groups if last > first else 0, 4):
                        a, b, c, d = codes[r, g], codes[r, g + 1], codes[r, g + 2], codes[r, g + 3]
                        for w in range(first, last):
                            words[r, w] ^= (
                                rows[basis, a, w]
                                ^ rows[basis, b, w]
                                ^ rows[basis, c, w]
                                ^ rows[basis, d, w]
                            )
                    total = 0.0
                    for w in range(first, last):
                        total += worth[basis, w] * np.int64(_bits_set(words[r, w]))
                    change += total if side else -total
                work += mus[r, goal] - mus[r, source]
                strays += int(pattern[site] == old) - int(pattern[site] == new)
                labels[r, site], picked[r, done] = new, site
                for k in range(each):
                    spins[r, site * U(each) + U(k)] = 1 - 2 * int(new == U(k + 1))
                done += 1

            cost = change
            if target.shape[0]:
                cost = abs(energy + change - target[0]) - abs(energy - target[0])
            chance = np.int64(luck >> U(24)) * 2.0**-40
            is_taken = done == size and chance < odds * math.exp(
                beta * (work - cost) - pin * strays
            )
            for n in range(done):
                site, source, goal = U(picked[r, n]), U(olds[move, n]), U(news[move, n])
                if is_taken:
                    counts[r, source] -= 1
                    moved, place = holders[r, source, U(counts[r, source])], places[r, site]
                    holders[r, source, place], places[r, moved] = moved, place
                    holders[r, goal, U(counts[r, goal])], places[r, site] = site, counts[r, goal]
                    counts[r, goal] += 1
                else:
                    labels[r, site] = old = source - U(first_slots[site])
                    for k in range(each):
                        spins[r, site * U(each) + U(k)] = 1 - 2 * int(old == U(k + 1))
            if is_taken:
                energy, astray, accepted = energy + change, astray + strays, accepted + 1
        series[r, sample, 0], series[r, sample, 1] = energy, astray
        for slot in range(counts.shape[1]):
            series[r, sample, 2 + slot] = counts[r, slot]
    seeds[r], energies[r], tallies[r, 0], tallies[r, 1] = seed, energy, astray, accepted


@numba.njit(cache=True, nogil=True)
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
        advance(r, tables, moves, ensemble, state, series, steps)
