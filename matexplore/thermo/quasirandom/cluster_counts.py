"""Counts of the species on a cell's pairs and triplets, and annealing of them toward random.

A cluster's *code* says which kind of cluster it is, and which labels its sites have. Each code
counts in one *bin*, which is a shell and a set of slots in any order. The loss is

    the sum over the bins of weight * |count - the random alloy's count|.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.compiled import cached
from matexplore.thermo.engine.metropolis import SPLITMIX_STEP, splitmix
from matexplore.thermo.engine.sites import BASIS, Sites
from matexplore.thermo.sampling.order import Shell, instances

_TRIPLET_WEIGHT = 0.25
_LAST_TEMPERATURE = 0.06  # over the first
_BITS = 21  # for each of a step's three random numbers: its two sites, and its acceptance
_MASK = (1 << _BITS) - 1

_Bin = tuple[int, tuple[int, ...]]  # a shell's number, and the sorted slots


class CountingTables(NamedTuple):
    """What annealing needs to keep the counts up to date. An *entry* is a site of a cluster."""

    first_codes: Integers  # (clusters,): each one's code if all its labels are 0
    entry_starts: np.ndarray  # (sites + 1,): where each site's entries begin
    clusters: np.ndarray  # (entries,)
    place_values: np.ndarray  # (entries,): the site's label times this is added to the code
    bins: np.ndarray  # (codes,)
    expected: Floats  # (bins,): the random alloy's count
    weights: Floats  # (bins,)
    by_sublattice: Integers  # (sites,): all sites, one sublattice after another
    sublattice_starts: Integers  # (sites,): where each one's sublattice begins in that
    sublattice_sizes: Integers  # (sites,)


def counting_tables(
    sites: Sites, shells: list[Shell], counts: Integers
) -> tuple[CountingTables, Integers]:
    """The tables for a cell with counts: (slots,), and the number of each bin's shell."""
    label_counts = np.bincount(sites.sublattices)[sites.sublattices]  # by slot
    slot_shares = counts / np.bincount(sites.sublattices, counts)[sites.sublattices]
    expected: dict[_Bin, float] = {}
    code_bins: list[_Bin] = []
    first_codes: list[int] = []
    entries = []
    for number, shell in enumerate(shells):
        # Clusters are of one kind if their sites are on the same sublattices.
        member_slots = sites.first_slots[shell.members[..., BASIS]]
        kinds, kind_of = np.unique(member_slots, axis=0, return_inverse=True)
        for kind, first_slots in enumerate(kinds):
            members = shell.members[kind_of.ravel() == kind]
            cluster_sites = instances(sites, members).reshape(-1, len(first_slots))
            radices = label_counts[first_slots]
            entries.append(_entries(cluster_sites, radices, first_cluster=len(first_codes)))
            first_codes += [len(code_bins)] * len(cluster_sites)
            for labels in np.ndindex(*radices):
                slots = first_slots + labels
                key = number, tuple(sorted(slots.tolist()))
                code_bins.append(key)
                random_count = len(cluster_sites) * slot_shares[slots].prod()
                expected[key] = expected.get(key, 0.0) + random_count

    all_entries = np.hstack(entries)
    entry_sites, clusters, place_values = all_entries[:, all_entries[0].argsort(kind="stable")]
    bin_numbers = {key: number for number, key in enumerate(expected)}
    random_counts = np.array(list(expected.values()))
    importances = np.array([_importance(slots) for _, slots in expected])
    sizes = np.bincount(sites.site_sublattices)
    tables = CountingTables(
        first_codes=np.array(first_codes),
        entry_starts=np.searchsorted(entry_sites, np.arange(len(sites) + 1)).astype(np.uint64),
        clusters=clusters.astype(np.uint32),
        place_values=place_values.astype(np.int32),
        bins=np.array([bin_numbers[key] for key in code_bins], np.uint32),
        expected=random_counts,
        weights=np.where(random_counts > 0, importances / random_counts.clip(min=1e-12), 0),
        by_sublattice=sites.site_sublattices.argsort(kind="stable"),
        sublattice_starts=(sizes.cumsum() - sizes)[sites.site_sublattices],
        sublattice_sizes=sizes[sites.site_sublattices],
    )
    return tables, np.array([shell_number for shell_number, _ in expected])


def _entries(cluster_sites: Integers, radices: Integers, first_cluster: int) -> Integers:
    """(3, entries): the site, cluster and place value of each of cluster_sites: (clusters, order).

    The labels are the digits of a code, the first site's the highest, in these `radices`.
    """
    place_values = [radices[place + 1 :].prod() for place in range(len(radices))]
    clusters = first_cluster + np.arange(len(cluster_sites))
    columns = np.broadcast_arrays(cluster_sites, clusters[:, None], place_values)
    return np.stack(columns).reshape(3, -1)


def _importance(slots: tuple[int, ...]) -> float:
    """The like pairs follow from the unlike. Triplets come in more kinds, and matter less."""
    if len(slots) > 2:
        return _TRIPLET_WEIGHT
    return 0.0 if slots[0] == slots[1] else 1.0


@cached
@numba.njit(nogil=True, fastmath={"reassoc", "contract"})
def anneal_counts(tables: Any, best: Any, steps: int, seed: int) -> tuple[float, Floats]:
    """Anneal by swaps from the labels in `best`, and leave the best ones there.

    Returns their loss, and their count in each bin.
    """
    entry_starts = tables.entry_starts
    clusters = tables.clusters
    place_values = tables.place_values
    bins = tables.bins
    expected = tables.expected
    weights = tables.weights
    labels = best.astype(np.int32)
    codes, counts = _counted(tables, labels)
    loss = (weights * np.abs(counts - expected)).sum()
    least_loss = loss
    trial_counts = counts.copy()
    best_counts = counts.copy()
    state = np.uint64(seed)
    # The loss moves in steps of about a bin's weight, which sets the temperatures.
    kt = 2.0 * weights.sum() / max(np.count_nonzero(weights), 1) * np.sqrt(len(weights) / 10)
    cooling = _LAST_TEMPERATURE ** (1 / steps)
    for _ in range(steps):
        if least_loss < 1e-9:
            break
        kt *= cooling
        state += SPLITMIX_STEP
        bits = np.int64(splitmix(state) >> np.uint64(1))
        one = ((bits & _MASK) * len(labels)) >> _BITS
        place = (((bits >> _BITS) & _MASK) * tables.sublattice_sizes[one]) >> _BITS
        other = tables.by_sublattice[tables.sublattice_starts[one] + place]
        difference = int(labels[other] - labels[one])
        if difference == 0:
            continue

        swap = (one, difference), (other, -difference)
        for site, change in swap:
            for entry in range(entry_starts[site], entry_starts[site + 1]):
                trial_counts[bins[np.uint32(codes[clusters[entry]])]] -= 1
                codes[clusters[entry]] += place_values[entry] * change
                trial_counts[bins[np.uint32(codes[clusters[entry]])]] += 1
        trial_loss = 0.0
        for n in range(len(trial_counts)):
            trial_loss += weights[n] * abs(trial_counts[n] - expected[n])

        uniform = (bits >> (2 * _BITS)) * 2.0**-_BITS
        if trial_loss <= loss or uniform < np.exp((loss - trial_loss) / kt):
            for n in range(len(counts)):
                counts[n] = trial_counts[n]
            labels[one], labels[other] = labels[other], labels[one]
            loss = trial_loss
            if loss < least_loss - 1e-12:
                best[:] = labels
                best_counts[:] = counts
                least_loss = loss
        else:
            for n in range(len(counts)):
                trial_counts[n] = counts[n]
            for site, change in swap:
                for entry in range(entry_starts[site], entry_starts[site + 1]):
                    codes[clusters[entry]] -= place_values[entry] * change
    return least_loss, best_counts


@numba.njit(inline="always")
def _counted(tables: Any, labels: Any) -> tuple[Any, Any]:
    """Each cluster's code and each bin's count, worked out from scratch."""
    codes = tables.first_codes.astype(np.int32)
    for site in range(len(labels)):
        for entry in range(tables.entry_starts[site], tables.entry_starts[site + 1]):
            codes[tables.clusters[entry]] += tables.place_values[entry] * labels[site]
    counts = np.zeros(len(tables.expected))
    for code in codes:
        counts[tables.bins[code]] += 1
    return codes, counts
