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
from matexplore.thermo.engine.metropolis import SPLITMIX_STEP, U, splitmix
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.series import ENERGY, FIRST_COUNT, OFF_PATTERN
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.engine.terms import Terms, equal_runs, in_every_cell, stacked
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

# The columns of `_Tables.sublattices`.
_FIRST_SLOT = 0
_LABEL_COUNT = 1
_SITE_COUNT = 2


class _Tables(NamedTuple):
    """The terms of every site. `active` stands for the mixing sites of a primitive cell.

    A label's terms come in runs that share a coefficient, so that the negative ones can be counted.
    """

    levels: np.ndarray  # (active, labels): the energy if every term is positive
    near: np.ndarray  # (sites, any): the spins in the terms, as site * labels + label
    factors: tuple[np.ndarray, ...]  # each (active, terms): 1 + a place in `near`, or 0 for none
    term_starts: np.ndarray  # (active, runs + 1): where each run's terms begin
    run_gains: np.ndarray  # (active, runs): what each negative term adds to the energy
    run_starts: np.ndarray  # (active, labels + 1): where each label's runs begin
    sublattices: np.ndarray  # (active, columns): the sublattice that the site is on
    members: np.ndarray  # (active, any): the sites of that sublattice
    mobile: np.ndarray  # (any,): the sites that are not frozen
    neighbours: np.ndarray  # (sites, any): as in `Sites`


class _SiteTables(NamedTuple):
    """One site's part of `_Tables`, for the site in cell 0."""

    levels: Floats
    near: Integers
    factors: Integers  # (terms, most factors)
    term_starts: Integers
    run_gains: Floats
    run_starts: Integers


class _State(NamedTuple):
    """All that changes as the chains run. A block is LANES chains."""

    spins: np.ndarray  # (blocks, sites * labels, LANES): 1 where a site has a label
    generators: np.ndarray  # (blocks, 4, LANES): the state of each chain's xoshiro128+
    energies: np.ndarray  # (blocks, 1, LANES)
    site_seeds: np.ndarray  # (blocks, 1): the state of the SplitMix64 that chooses the sites


_TABLES: WeakKeyDictionary[System, _Tables] = WeakKeyDictionary()


def is_quicker(sites: Sites, moves: Moves, counts: Integers, chains: int) -> bool:
    """Whether `Lockstep` can make these moves from counts: (slots,), and beats `Chains` at it."""
    if moves.are_flips:
        return chains >= _FEWEST_LANES
    if moves.are_swaps:
        return min(chains, 2 * LANES) * _chance_of_unlike(sites, counts) >= _FEWEST_LANES
    return False


@cache
def _warn_once(cause: str) -> None:
    log.warning("the vector kernel does not compile (%s), so the chains run one by one", cause)


def _chance_of_unlike(sites: Sites, counts: Integers) -> float:
    """The chance that two sites of a sublattice differ, so that swapping them is a trial."""
    sublattice_sizes = np.bincount(sites.sublattices, counts)[sites.sublattices]
    unlike = counts * (1 - counts / sublattice_sizes)
    return float(unlike[~sites.is_frozen_slot].sum() / (~sites.is_frozen).sum())


class Lockstep:
    """Like `Chains`, for moves that are all flips or all swaps.

    The seed `shared` chooses the sites, and `seeds` each chain's numbers for acceptance.
    """

    def __init__(
        self, system: System, moves: Moves, labels: Labels, seeds: ArrayLike, shared: int
    ) -> None:
        sites = system.sites
        self.system = system
        self._sites = sites
        self._count = len(labels)
        if system not in _TABLES:
            _TABLES[system] = _tables(system.terms, sites)
        self._tables = _TABLES[system]
        self._only_swaps = moves.are_swaps
        self._trials_per_step = 1.0
        if self._only_swaps:
            self._trials_per_step = _chance_of_unlike(sites, sites.counts(labels[0]))
        self._pattern = self._in_lanes(sites.spins(labels))
        generators = [
            np.random.SeedSequence(seed).generate_state(4) for seed in np.ravel(seeds).tolist()
        ]
        self._state = _State(
            spins=aligned(self._pattern),
            generators=self._in_lanes(np.array(generators)),
            energies=self._in_lanes(system.energies(labels)[:, None]),
            site_seeds=aligned(np.full((len(self._pattern), 1), shared, np.uint64)),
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
        """Advance the chains and return their series, as `Chains.run` does.

        Swaps of equal sites do not count among the steps, and the sites off the pattern are counted
        only if there are pins.
        """
        sites = self._sites
        tables = self._tables
        state = self._state
        blocks = len(state.spins)
        lane_betas = self._one_per_lane(betas)
        lane_pins = self._one_per_lane(pins)
        slot_mus = np.broadcast_to(mus, (self._count, len(sites.species))) @ sites.species
        lane_mus = self._in_lanes(slot_mus.astype(np.float32))
        pattern = self._pattern if np.any(pins) else self._pattern[:, :0]
        columns = FIRST_COUNT + len(sites.sublattices)
        series = np.zeros((blocks, samples, columns, LANES))
        steps = math.ceil((steps or len(sites)) / self._trials_per_step)
        scratch_rows = 1 + tables.near.shape[1] + 2 * tables.levels.shape[1]

        def advance(first: int, last: int) -> None:
            for block in range(first, last):
                _advance(
                    tables=tables,
                    only_swaps=self._only_swaps,
                    spins=state.spins[block],
                    generators=state.generators[block],
                    energies=state.energies[block],
                    site_seed=state.site_seeds[block],
                    pattern=pattern[block],
                    pins=lane_pins[block],
                    betas=lane_betas[block],
                    mus=lane_mus[block],
                    series=series[block],
                    scratch=aligned(np.zeros((scratch_rows, LANES), np.uint8)),
                    steps=steps,
                )

        in_threads(advance, blocks, entries=samples * steps * tables.factors[0].shape[1])
        by_chain = np.moveaxis(series, -1, 1).reshape(blocks * LANES, samples, columns)
        return sites.by_species(by_chain[: self._count])

    @property
    def labels(self) -> Labels:
        """(replicas, sites): a copy of the present configurations."""
        size = len(self._sites)
        blocks = len(self._state.spins)
        spins = self._state.spins.reshape(blocks, size, -1, LANES)
        labels = sum(np.uint8(label) * spins[:, :, label] for label in range(1, spins.shape[2]))
        return np.swapaxes(labels, 1, 2).reshape(-1, size)[: self._count]

    def saved(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on exactly as these chains would."""
        return {name: array.copy() for name, array in self._state._asdict().items()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._state = _State(**{name: aligned(saved[name]) for name in _State._fields})

    def _one_per_lane(self, values: ArrayLike) -> np.ndarray:
        """(blocks, 1, LANES) in float32, from one value or one for each replica."""
        return self._in_lanes(np.broadcast_to(values, self._count).astype(np.float32)[:, None])

    def _in_lanes(self, rows: np.ndarray) -> np.ndarray:
        """(blocks, any, LANES) from (replicas, any). Spare lanes repeat the last replica."""
        whole = np.pad(rows, [(0, -self._count % LANES), (0, 0)], mode="edge")
        return aligned(whole.reshape(-1, LANES, rows.shape[1]).swapaxes(1, 2))


def _tables(terms: list[Terms], sites: Sites) -> _Tables:
    parts = [_site_tables(site_terms) for site_terms in terms]
    factors = stacked([part.factors for part in parts]).astype(np.uint32)
    factor_count = max(int(factors.any((0, 1)).sum()), 1)
    active = sites.lattice.active
    first_slots = sites.first_slots[:active]
    members = [np.flatnonzero(sites.first_slots == slot) for slot in first_slots]
    sublattices = np.empty((active, 3), np.uint64)
    sublattices[:, _FIRST_SLOT] = first_slots
    sublattices[:, _LABEL_COUNT] = [len(names) for names in sites.lattice.species[:active]]
    sublattices[:, _SITE_COUNT] = [len(numbers) for numbers in members]
    return _Tables(
        levels=np.array([part.levels for part in parts], np.float32),
        near=in_every_cell(sites, stacked([part.near for part in parts])),
        factors=tuple(factors[..., n].copy() for n in range(factor_count)),
        term_starts=stacked([part.term_starts for part in parts]).astype(np.uint32),
        run_gains=stacked([part.run_gains for part in parts]).astype(np.float32),
        run_starts=np.array([part.run_starts for part in parts], np.uint32),
        sublattices=sublattices,
        members=stacked(members).astype(np.uint32),
        mobile=np.flatnonzero(~sites.is_frozen).astype(np.uint32),
        neighbours=sites.neighbours.astype(np.uint32),
    )


def _site_tables(terms: Terms) -> _SiteTables:
    varies = (terms.spins >= 0).any(1) & terms.coefficients.any(1)
    spins = terms.spins[varies]
    near = np.unique(spins[spins >= 0])
    factors = np.where(spins >= 0, np.searchsorted(near, spins) + 1, 0)
    by_label = [equal_runs(column, most=_MOST_IN_RUN) for column in terms.coefficients[varies].T]
    rows = np.concatenate([runs.rows for runs in by_label])
    lengths = np.concatenate([runs.lengths for runs in by_label])
    return _SiteTables(
        levels=terms.coefficients.sum(0),
        near=near,
        factors=factors[rows],
        term_starts=np.append(0, lengths.cumsum()),
        run_gains=-2 * np.concatenate([runs.coefficients for runs in by_label]),
        run_starts=np.cumsum([0] + [len(runs.lengths) for runs in by_label]),
    )


@numba.njit(inline="always")
def _log_uniform(generators: Any) -> Any:
    """The logarithms of the next numbers of xoshiro128+, to the precision of float32.

    A number is split into m 2^power with m near 1, and ln m = 2 (z + z^3/3 + z^5/5 + z^7/7), where
    z = (m - 1) / (m + 1).
    """
    a = load(generators, 0)
    b = load(generators, 1)
    c = load(generators, 2)
    d = load(generators, 3)
    number = ((a + d) >> 1) + 1  # from 1 to 2^31
    bits = viewed(widened(number, np.float32), np.uint32)
    c = c ^ a
    d = d ^ b
    store(generators, 0, a ^ d)
    store(generators, 1, b ^ c)
    store(generators, 2, c ^ (b << 9))
    store(generators, 3, (d << 11) ^ (d >> 21))
    power = (bits - _HALF_ROOT) >> 23
    mantissa = viewed(bits - (power << 23), np.float32)
    z = (mantissa - 1) / (mantissa + 1)
    log_mantissa = z * (z * z * (z * z * (z * z * (2 / 7) + 2 / 5) + 2 / 3) + 2)
    return (widened(power, np.float32) - 31) * math.log(2) + log_mantissa


@cached
@numba.njit(nogil=True, error_model="numpy")
def _advance(
    tables: Any,
    only_swaps: bool,
    spins: Any,
    generators: Any,
    energies: Any,
    site_seed: Any,
    pattern: Any,
    pins: Any,
    betas: Any,
    mus: Any,
    series: Any,
    scratch: Any,
    steps: int,
) -> None:
    """Make `steps` trials in one block of lanes before each sample in `series`.

    `pattern` is like `spins`, or empty. A flip turns a site's rows of `spins` round, and a swap
    exchanges them with another's. `scratch` has a row of zeros, then the near spins of one site,
    and then the rows that the move's sites had before it.
    """
    (
        levels,
        near,
        factors,
        term_starts,
        run_gains,
        run_starts,
        sublattices,
        members,
        mobile,
        neighbours,
    ) = tables
    active = U(levels.shape[0])
    site_rows = U(levels.shape[1])
    seed = site_seed[0]
    energy = load(energies, 0)
    zero = filled(np.float32(0))
    backup = U(near.shape[1] + 1)  # the first row of `scratch` after the near spins
    for sample in range(len(series)):
        seed += SPLITMIX_STEP
        cursor = splitmix(seed) % U(len(mobile))
        for step in range(steps):
            # 1. Choose the next site, and a partner to swap with or a label to turn to.
            seed += SPLITMIX_STEP
            skip_bits, choice_bits = divmod(splitmix(seed), U(1 << 32))
            cursor += U(2 if skip_bits % U(_SKIP_EVERY) == 0 else 1)
            if cursor >= len(mobile):
                cursor %= U(len(mobile))
            first = U(mobile[cursor])
            first_basis = first % active if active > 1 else U(0)
            first_slot = sublattices[first_basis, _FIRST_SLOT]
            labels = sublattices[first_basis, _LABEL_COUNT]
            member_count = sublattices[first_basis, _SITE_COUNT]
            is_hop = not only_swaps and step % _HOP_EVERY == _HOP_EVERY - 1
            if is_hop:
                second = U(neighbours[first, (choice_bits * U(neighbours.shape[1])) >> U(32)])
            else:
                second = U(members[first_basis, (choice_bits * member_count) >> U(32)])
            picked = first, second
            is_swap = only_swaps or is_hop
            changed = U(2 if is_swap else 1)
            turn = U(1) + ((choice_bits * (labels - U(1))) >> U(32))
            for n in range(changed):
                for label in range(labels):
                    old = load(spins, picked[n] * site_rows + label)
                    store(scratch, backup + n * site_rows + label, old)

            # 2. Make the move in every lane, and add up what it changes.
            energy_change = zero
            chemical_work = zero
            pattern_gain = zero
            for n in range(changed):
                site = picked[n]
                basis = site % active if active > 1 else U(0)
                for j in range(U(near.shape[1])):
                    store(scratch, j + U(1), load(spins, near[site, j]))
                for label in range(labels):
                    turned = label + turn if label + turn < labels else label + turn - labels
                    source = (U(1) - n) * site_rows + label if is_swap else turned
                    new = load(scratch, backup + source)
                    row = site * site_rows + label
                    gain = widened(new, np.float32) - widened(load(spins, row), np.float32)
                    store(spins, row, new)
                    field = filled(levels[basis, label])
                    first_run = U(run_starts[basis, label])
                    for run in range(first_run, U(run_starts[basis, label + U(1)])):
                        negative = filled(np.uint8(0))
                        first_term = U(term_starts[basis, run])
                        for term in range(first_term, U(term_starts[basis, run + U(1)])):
                            sign = filled(np.uint8(0))
                            for factor in factors:
                                sign ^= load(scratch, factor[basis, term])
                            negative += sign
                        field += widened(negative, np.float32) * run_gains[basis, run]
                    energy_change += gain * field
                    chemical_work += gain * load(mus, first_slot + label)
                    if len(pattern):
                        pattern_gain += gain * widened(load(pattern, row), np.float32)

            # 3. Undo it in the lanes that refuse it.
            log_odds = (chemical_work - energy_change) * load(betas, 0)
            log_odds += pattern_gain * load(pins, 0)
            margin = log_odds - _log_uniform(generators)
            energy += widened(if_positive(margin, energy_change, zero), np.float64)
            for n in range(changed):
                for label in range(labels):
                    row = picked[n] * site_rows + label
                    old = load(scratch, backup + n * site_rows + label)
                    store(spins, row, if_positive(margin, load(spins, row), old))
        store(series[sample], ENERGY, energy)
        _count_off_pattern(series[sample], spins, pattern)
        _count_slots(series[sample], spins, sublattices, U(near.shape[0]), site_rows)
    site_seed[0] = seed
    store(energies, 0, energy)


@numba.njit(inline="always")
def _count_off_pattern(sample: Any, spins: Any, pattern: Any) -> None:
    """Write the number of sites off the pattern into sample: (columns, LANES)."""
    differences = filled(np.float32(0))
    for row in range(len(pattern)):
        differences += widened(load(spins, row) ^ load(pattern, row), np.float32)
    store(sample, OFF_PATTERN, widened(differences / 2, np.float64))  # a site differs in two rows


@numba.njit(inline="always")
def _count_slots(sample: Any, spins: Any, sublattices: Any, sites: Any, site_rows: Any) -> None:
    """Add each slot's count to sample: (columns, LANES)."""
    active = U(len(sublattices))
    for basis in range(active):
        for label in range(sublattices[basis, _LABEL_COUNT]):
            column = U(FIRST_COUNT) + sublattices[basis, _FIRST_SLOT] + label
            total = filled(np.float32(0))
            for site in range(basis, sites, active):
                total += widened(load(spins, site * site_rows + label), np.float32)
            store(sample, column, load(sample, column) + widened(total, np.float64))
