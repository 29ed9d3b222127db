"""The inner loop of Metropolis Monte Carlo. One body is compiled for the CPU and for CUDA.

A move is accepted with the chance min(1, exp(log_odds)), where

    log_odds = ln(ways to make it / ways to undo it) + beta (mu @ dN - dE) - pin d(off pattern).

`energy.py` explains the tables from which dE comes. Indices are cast to `U`, an unsigned integer,
since numba checks each signed index for whether it counts from the end.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from matexplore.thermo.engine.compiled import cached
from matexplore.thermo.engine.moves import (
    FORWARD_OFFSET,
    NEW_LABEL,
    NEW_SLOT,
    OLD_LABEL,
    OLD_SLOT,
    REVERSE_OFFSET,
)
from matexplore.thermo.engine.series import ENERGY, FIRST_COUNT, OFF_PATTERN

U = np.uint64
SPLITMIX_STEP = U(0x9E3779B97F4A7C15)
BINS = 256  # of the uniform number, whose logarithm is worked out only if its bin does not decide
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "_nrt": False,
}


class ChainState(NamedTuple):
    """All that changes as the chains run. A spin's number is site * labels + label."""

    labels: Any  # (replicas, sites)
    spins: Any  # (replicas, spins): 1 where the spin is negative, and else 0
    fields: Any  # (replicas, spins): the sum of each one's constant and linear terms
    holders: Any  # (replicas, slots, any): the sites in each slot
    counts: Any  # (replicas, slots): how many those are
    energies: Any  # (replicas,)
    off_pattern: Any  # (replicas,): the number of sites that differ from the pattern
    seeds: Any  # (replicas,): the state of SplitMix64
    words: Any  # scratch: the signs of a site's higher terms, one bit each
    codes: Any  # scratch: for each four near spins, their row in `Tables.sign_rows`
    picked: Any  # scratch: the sites of the move that is being tried


class Ensemble(NamedTuple):
    """A replica's weight is exp(-beta (energy - mu @ counts) - pin * sites off the pattern)."""

    betas: Any  # (replicas,)
    mus: Any  # (replicas, slots)
    pins: Any  # (replicas,)
    pattern: Any  # (replicas, sites)
    target: Any  # (1,) or empty: if there is one, the distance from it stands for the energy
    limits: Any  # (any, slots): limits @ counts stays at most 0
    logs: Any  # ln(n) for the whole numbers n, up to BINS and to the number of sites


@register_jitable
def splitmix(seed: Any) -> Any:
    """The 64 random bits that SplitMix64 gives in this state."""
    seed = (seed ^ (seed >> U(30))) * U(0xBF58476D1CE4E5B9)
    seed = (seed ^ (seed >> U(27))) * U(0x94D049BB133111EB)
    return seed ^ (seed >> U(31))


@register_jitable
def _bits_set(word: Any) -> Any:
    """The number of ones in a word, in a form that the compiler knows for a population count."""
    word = word - ((word >> U(1)) & U(0x5555555555555555))
    word = (word & U(0x3333333333333333)) + ((word >> U(2)) & U(0x3333333333333333))
    return (((word + (word >> U(4))) & U(0x0F0F0F0F0F0F0F0F)) * U(0x0101010101010101)) >> U(56)


def metropolis_loop(width: int, total: Callable[[Any], Any], wait: Callable[[], None]) -> Any:
    """Build the loop for teams of `width` threads, each of which works on one replica.

    All of a team draw the same moves, and share the sums over neighbours and words. `total` adds a
    number up over the team, and `wait` returns once all have come so far. Only lane 0 writes.

    The tables, such as `near` and `sign_rows`, are explained in `energy.py`. The arrays of the
    state, such as `words` and `codes`, are explained in `ChainState`.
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
        """Make `steps` trials of replica r before each of its rows in `series`."""
        levels, partner_counts, partners, weights, near, sign_rows, word_starts, word_gains = tables
        sizes, changes, nets = moves
        (
            labels,
            spins,
            fields,
            holders,
            counts,
            energies,
            off_pattern,
            seeds,
            words,
            codes,
            picked,
        ) = state
        betas, mus, pins, pattern, target, limits, logs = ensemble
        r = U(r)
        lane = U(lane if width > 1 else 0)
        stride = U(width)
        seed = seeds[r]
        energy = energies[r]
        beta = betas[r]
        pin = pins[r]
        label_count = U(levels.shape[1])
        active = U(levels.shape[0])
        groups = U(near.shape[1] // 4)  # none if the model has no terms beyond pairs
        sites_off = off_pattern[r]
        for sample in range(series.shape[1]):
            for _ in range(steps):
                # 1. Draw a move from the low 24 bits. The high 40 will decide on it.
                seed += SPLITMIX_STEP
                bits = splitmix(seed)
                move = ((bits & U(0xFFFFFF)) * U(sizes.shape[0])) >> U(24)
                size = U(sizes[move])
                energy_change = 0.0
                chemical_work = 0.0
                off_change = 0

                # 2. The ways to make this move, over those to undo it; none if it breaks a limit.
                log_odds = math.log(BINS)  # since the uniform number will run from 0 to BINS
                for n in range(size):
                    old_slot = U(changes[move, n, OLD_SLOT])
                    new_slot = U(changes[move, n, NEW_SLOT])
                    forward_ways = counts[r, old_slot] + changes[move, n, FORWARD_OFFSET]
                    log_odds += logs[U(max(forward_ways, 0))]
                    reverse_ways = counts[r, new_slot] + changes[move, n, REVERSE_OFFSET]
                    log_odds -= logs[U(max(reverse_ways, 1))]
                    chemical_work += mus[r, new_slot] - mus[r, old_slot]
                for limit in range(limits.shape[0]):
                    excess = 0.0
                    for s in range(counts.shape[1]):
                        excess += limits[limit, s] * (counts[r, s] + nets[move, s])
                    log_odds = log_odds if excess <= 1e-6 else -math.inf
                if log_odds == -math.inf:
                    continue

                # 3. Draw the sites one by one, and add up the change of energy.
                for n in range(size):
                    old_slot = U(changes[move, n, OLD_SLOT])
                    old = U(changes[move, n, OLD_LABEL])
                    new = U(changes[move, n, NEW_LABEL])
                    seed += SPLITMIX_STEP
                    count = U(counts[r, old_slot])
                    place = ((splitmix(seed) >> U(32)) * count) >> U(32)
                    site = U(holders[r, old_slot, place])
                    basis = site % active if active > 1 else U(0)
                    first_spin = site * label_count
                    energy_change += fields[r, first_spin + new] - fields[r, first_spin + old]

                    # Pairs with the move's earlier sites, whose changes the fields do not know yet.
                    lane_sum = 0.0
                    for m in range(n):
                        other_spins = U(picked[r, m]) * label_count
                        left = np.uint32(other_spins + U(changes[move, m, OLD_LABEL]))
                        came = np.uint32(other_spins + U(changes[move, m, NEW_LABEL]))
                        is_near = False
                        for j in range(lane, U(partners.shape[1]), stride):
                            is_near |= (partners[site, j] == came) | (partners[site, j] == left)
                        for j in range(lane, U(partner_counts[basis] if is_near else 0), stride):
                            if partners[site, j] == came or partners[site, j] == left:
                                pair = 2 * (weights[basis, new, j] - weights[basis, old, j])
                                lane_sum += pair if partners[site, j] == left else -pair

                    # Higher terms: XOR their signs together, and count the negative ones.
                    for g in range(lane, groups, stride):
                        code = U(16) * g
                        for k in range(4):
                            code += U(spins[r, near[site, U(4) * g + U(k)]]) << U(k)
                        codes[r, g] = code
                    wait()
                    for is_new in range(2 if groups else 0):
                        label = new if is_new else old
                        first = U(word_starts[basis, label]) + lane
                        last = U(word_starts[basis, label + U(1)])
                        for w in range(first, last, stride):
                            words[r, w] = 0
                        for g in range(U(0), groups if last > first else U(0), U(4)):
                            a = codes[r, g]
                            b = codes[r, g + U(1)]
                            c = codes[r, g + U(2)]
                            d = codes[r, g + U(3)]
                            for w in range(first, last, stride):
                                ab = sign_rows[basis, a, w] ^ sign_rows[basis, b, w]
                                words[r, w] ^= ab ^ sign_rows[basis, c, w] ^ sign_rows[basis, d, w]
                        higher = 0.0
                        for w in range(first, last, stride):
                            higher += word_gains[basis, w] * np.int64(_bits_set(words[r, w]))
                        lane_sum += higher if is_new else -higher
                    energy_change += total(lane_sum)
                    off_change += int(pattern[r, site] == old) - int(pattern[r, site] == new)

                    # Take the site out of its slot, so that it is not drawn twice.
                    if lane == 0:
                        holders[r, old_slot, place] = holders[r, old_slot, count - U(1)]
                        counts[r, old_slot] = count - U(1)
                        picked[r, n] = site
                        for k in range(label_count if groups else U(0)):
                            spins[r, site * label_count + k] = new == k
                    wait()

                # 4. Decide. The top 8 bits are the bin of the uniform number.
                cost = energy_change
                if target.shape[0]:
                    cost = abs(energy + energy_change - target[0]) - abs(energy - target[0])
                log_odds += beta * (chemical_work - cost) - pin * off_change
                bin_low = logs[bits >> U(56)]
                bin_high = logs[(bits >> U(56)) + U(1)]
                log_uniform = bin_high
                if abs(2 * log_odds - bin_low - bin_high) <= bin_high - bin_low:  # inside the bin
                    log_uniform = math.log((np.int64(bits >> U(24)) + 0.5) * 2.0**-40 * BINS)
                to_new = U(0)  # takes an OLD column of `changes` to its NEW one, if it is 1
                if log_uniform < log_odds:
                    energy = energy + energy_change
                    sites_off = sites_off + off_change
                    to_new = U(1)
                    for n in range(size):
                        site = U(picked[r, n])
                        old = U(changes[move, n, OLD_LABEL])
                        new = U(changes[move, n, NEW_LABEL])
                        basis = site % active if active > 1 else U(0)
                        for j in range(lane, U(partner_counts[basis]), stride):
                            pair = 2 * (weights[basis, new, j] - weights[basis, old, j])
                            fields[r, partners[site, j]] -= pair
                        wait()

                # 5. Put the sites into their new slots, or back into their old ones.
                for n in range(size if lane == 0 else U(0)):
                    site = U(picked[r, n])
                    slot = U(changes[move, n, U(OLD_SLOT) + to_new])
                    label = U(changes[move, n, U(OLD_LABEL) + to_new])
                    labels[r, site] = label
                    holders[r, slot, U(counts[r, slot])] = site
                    counts[r, slot] += 1
                    for k in range(label_count if groups else U(0)):
                        spins[r, site * label_count + k] = label == k
                wait()
            if lane == 0:
                series[r, sample, ENERGY] = energy
                series[r, sample, OFF_PATTERN] = sites_off
                for s in range(counts.shape[1]):
                    series[r, sample, FIRST_COUNT + s] = counts[r, s]
        wait()
        seeds[r] = seed
        energies[r] = energy
        off_pattern[r] = sites_off

    return advance


_advance_on_one_thread = metropolis_loop(
    width=1, total=register_jitable(lambda part: part), wait=register_jitable(lambda: None)
)


@cached
@numba.njit
def fields_of(tables: Any, spins: Any) -> Any:
    """(replicas, spins): each spin's field, worked out from scratch."""
    fields = np.empty(spins.shape)
    active, label_count = tables.levels.shape
    for r in range(len(spins)):
        for spin in range(spins.shape[1]):
            site, label = divmod(spin, label_count)
            basis = site % active
            field = 0.0
            weights = tables.weights[basis, label]
            for j in range(tables.partner_counts[basis]):
                field += weights[j] * (1 - 2 * int(spins[r, tables.partners[site, j]]))
            fields[r, spin] = tables.levels[basis, label] + field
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
    """Advance the replicas from `first` up to `last`, one after another."""
    lane = 0
    for r in range(first, last):
        _advance_on_one_thread(r, lane, tables, moves, ensemble, state, series, steps)
