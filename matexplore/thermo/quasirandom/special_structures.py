"""Special quasirandom structures (Zunger et al. 1990): small cells that pass for random alloys."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.supercells import Repeats, compact_supercells, given_supercell
from matexplore.thermo.engine.sites import Labels, Sites
from matexplore.thermo.quasirandom.cluster_counts import anneal_counts, counting_tables
from matexplore.thermo.quasirandom.occupancies import lattice_to_fill, slot_counts
from matexplore.thermo.sampling.order import Shell, shells_of

MAX_SITES = 10_000
MAX_SHELLS = 12
_CELLS_TRIED = 24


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


class _Attempt(NamedTuple):
    """The best ordering that annealing found in one cell."""

    loss: float
    sites: Sites
    labels: Labels
    deviations: Floats  # (bins,): of those that count towards the loss
    bin_shells: Integers  # (bins,): the shell of each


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
    shells = _shells(lattice, order=2, count=pairs) + _shells(lattice, order=3, count=triplets)

    annealed = partial(_annealed, shells=shells, counts=counts, rng=rng)
    steps_each = max(steps // len(shapes), 1)
    attempts = [annealed(Sites(lattice, shape), steps_each) for shape in shapes]
    if len(shapes) > 1:  # the most promising shape gets a run of the full length too
        attempts.append(annealed(_best(attempts).sites, steps))
    best = _best(attempts)
    return Quasirandom(ordering=best.sites.ordering(best.labels), table=_table(best, shells))


def _shells(lattice: ParentLattice, order: int, count: int) -> list[Shell]:
    """The first `count` shells of clusters, by geometry alone."""
    if count == 0:
        return []
    # With two species a site has one site function, so each cluster is listed once.
    binary_species = tuple(names[:2] for names in lattice.species)
    geometry = ParentLattice(
        lattice.cell, lattice.positions, binary_species, lattice.rotations, lattice.translations
    )
    return shells_of(geometry, order, count)


def _annealed(
    sites: Sites, steps: int, shells: list[Shell], counts: Integers, rng: np.random.Generator
) -> _Attempt:
    tables, bin_shells = counting_tables(sites, shells, counts)
    labels = sites.shuffled(counts, rng)
    loss, counted = anneal_counts(tables, labels, steps=steps, seed=rng.integers(1 << 62))
    is_used = tables.weights > 0
    return _Attempt(
        loss=loss,
        sites=sites,
        labels=labels,
        deviations=counted[is_used] / tables.expected[is_used] - 1,
        bin_shells=bin_shells[is_used],
    )


def _best(attempts: list[_Attempt]) -> _Attempt:
    """The first of those with the least loss, but for rounding."""
    return min(attempts, key=lambda attempt: round(attempt.loss, 9))


def _table(attempt: _Attempt, shells: list[Shell]) -> pd.DataFrame:
    rows = []
    for number, shell in enumerate(shells):
        sizes = abs(attempt.deviations[attempt.bin_shells == number].round(12))
        order = shell.members.shape[1]
        rows.append((order, shell.radius, sizes.max(initial=0), sizes.sum()))
    return pd.DataFrame(
        rows, columns=["order", "distance", "largest_deviation", "summed_deviation"]
    )
