"""Derivative structures (Hart and Forcade 2008, 2009): every distinct ordering up to a size."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from matexplore.crystals.species import VACANCY
from matexplore.devices import Device, chunk_entries, resolve_device, upload
from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import CELL, SITE_IN_CELL, Floats, Integers, ParentLattice
from matexplore.expansion.lattice.region import TYPED, Concentrations, checked_limits
from matexplore.expansion.lattice.supercells import (
    Repeats,
    Supercell,
    count_supercells,
    distinct_supercells,
    given_supercell,
    sites_of,
    stabilizer,
)

log = logging.getLogger(__name__)

MAX_STRUCTURES = 5_000_000
_MAX_LABELINGS = 1 << 24  # of one cell size; they are held at once
_SHORT_LABELING = 64  # sites; of longer labelings proportionally fewer may be held
_SECONDS_A_LABELED_CELL = 3e-9  # roughly, on one CPU core, for a lattice without symmetry
_CHUNK_ENTRIES = 1 << 20  # on a CPU
_MAX_SITES = 512  # of a given supercell
_MAX_CODE = 1 << 53  # a labeling is compared as one number, which float64 must hold exactly
_CHARGE_UNITS = 600  # in one electron's, so that halves, thirds and the like are whole


def enumerate_orderings(
    lattice: ParentLattice,
    max_cells: int | None = None,
    *,
    min_cells: int = 1,
    supercell: Repeats | None = None,
    concentrations: Concentrations | None = None,
    neutral: bool = True,
    device: Device = None,
) -> Iterator[Ordering]:
    """Each ordering whose smallest repeat is of this many primitive cells, once, smallest first.

    With a `supercell` instead, three repeats or an integer matrix, each distinct ordering of that.
    `concentrations` maps a species to its lowest and highest share of the active sites that
    can hold it. If every element has a charge, only `neutral` cells are listed, if there are any.
    Orderings that differ by exchanging species are different. A slab repeats only within its plane.
    """
    if (max_cells is None) == (supercell is None):
        raise InputError("give either --max-cells or --supercell")
    given = None if supercell is None else given_supercell(lattice, supercell, _MAX_SITES)
    first, last = (given.size, given.size) if given else (min_cells, max_cells or 0)
    if not 1 <= first <= last:
        raise InputError(f"there are no cell sizes from {first} to {last}; start from 1")
    sizes = range(first, last + 1)
    limits = concentrations or {}
    by_size, seconds = _plan(lattice, sizes, limits, neutral=neutral, given=given)
    if neutral and lattice.charges is not None and seconds == 0:
        log.warning("no ordering of this size is neutral, so charged ones are listed")
        by_size, seconds = _plan(lattice, sizes, limits, neutral=False, given=given)
    target_device = resolve_device(device, seconds)
    return (
        ordering
        for labelings in by_size
        for ordering in _orderings(lattice, labelings, given, target_device)
    )


def _plan(
    lattice: ParentLattice,
    sizes: range,
    limits: Concentrations,
    *,
    neutral: bool,
    given: Supercell | None,
) -> tuple[list["_Labelings"], float]:
    """The labelings of each size, not yet built, and about the CPU seconds to sift them all.

    Raises InputError if they are too many.
    """
    operation_count = len(lattice.rotations)
    by_size = []
    expected = 0
    seconds = 0.0
    for size in sizes:
        # Checked on the exponent, since the power itself could be enormous.
        bits = size * sum(math.log2(len(names)) for names in lattice.species)
        if bits > math.log2(_MAX_CODE) and not given:
            raise InputError(
                f"a supercell of {size} cells has 2^{bits:.0f} labelings, and the limit is 2^53; "
                "lower --max-cells"
            )
        labelings = _Labelings.of(lattice, size, limits, neutral=neutral)
        by_size.append(labelings)
        count = labelings.count()
        shapes = 1 if given else _estimated_shapes(lattice, size)
        expected += count * shapes // (size * operation_count)
        seconds += _SECONDS_A_LABELED_CELL * count * shapes * size / operation_count**0.5
        max_count = _MAX_LABELINGS * min(_SHORT_LABELING / len(labelings.increments), 1)
        if expected > MAX_STRUCTURES or count > max_count:
            raise InputError(
                f"up to {size} cells there are already about {expected:,} structures, from "
                f"{count:,} labelings a supercell (the limits are {MAX_STRUCTURES:,} and "
                f"{_MAX_LABELINGS:,}); ask for smaller cells, or limit a concentration"
            )
    return by_size, seconds


def _estimated_shapes(lattice: ParentLattice, size: int) -> int:
    """The number of supercells of this size; for a slab, roughly those within its plane."""
    return count_supercells(size) if lattice.vacuum is None else 2 * size


def count_bounds(
    lattice: ParentLattice, size: int, limits: Concentrations
) -> dict[str, tuple[int, int]]:
    """The least and the most sites of `size` cells that each limited species may hold."""
    sites = lattice.species[: lattice.active] * size
    bounds = {}
    for name, (low, high) in checked_limits(lattice, limits).items():
        available = sum(name in names for names in sites)
        slack = min(TYPED * available, 0.499)  # never as much as half a site
        bounds[name] = math.ceil(low * available - slack), math.floor(high * available + slack)
    if all(VACANCY in names for names in lattice.species):  # nothing at all is no structure
        low, high = bounds.get(VACANCY, (0, len(sites)))
        bounds[VACANCY] = low, min(high, len(sites) - 1)
    return bounds


@dataclass(frozen=True)
class _Labelings:
    """The ways to fill the active sites of `size` cells, such that some sums stay within bounds.

    The sums are the counts of the limited species, and the charge.

    increments: for each site (labels, sums), what each label adds to them; low, high: (sums,)
    """

    size: int
    increments: list[Integers]
    low: Integers
    high: Integers

    @classmethod
    def of(cls, lattice: ParentLattice, size: int, limits: Concentrations, neutral: bool) -> Self:
        counted = count_bounds(lattice, size, limits)
        bounds = list(counted.values())
        increments = []
        for names in lattice.species[: lattice.active]:
            is_counted = [[name == other for other in counted] for name in names]
            increments.append(np.array(is_counted, int))
        if neutral and lattice.charges is not None:
            charges = (lattice.charges * _CHARGE_UNITS).round().astype(int)
            for site, counts in enumerate(increments):
                increments[site] = np.c_[counts, charges[site, : len(counts)]]
            fixed_charge = size * int(charges[lattice.active :, 0].sum())
            bounds.append((-fixed_charge, -fixed_charge))
        low, high = np.array(bounds, int).reshape(-1, 2).T
        return cls(size=size, increments=increments * size, low=low, high=high)

    def count(self) -> int:
        """Their number, by dynamic programming over the sites, without building them."""
        ways_by_sums = Counter({(0,) * len(self.low): 1})
        for increments, low, high in self._steps():
            previous = ways_by_sums
            ways_by_sums = Counter()
            for sums, ways in previous.items():
                for new_sums in sums + increments:
                    if (low <= new_sums).all() and (new_sums <= high).all():
                        ways_by_sums[tuple(new_sums)] += ways
        return ways_by_sums.total()

    def build(self) -> Tensor:
        """(labelings, sites): all of them, in lexical order."""
        labelings = np.empty((1, 0), np.uint8)
        sums = np.zeros((1, len(self.low)), np.int32)
        for increments, low, high in self._steps():
            new_sums = sums[:, None] + increments
            rows, labels = ((low <= new_sums) & (new_sums <= high)).all(-1).nonzero()
            labelings = np.c_[labelings[rows], labels.astype(np.uint8)]
            sums = new_sums[rows, labels]
        return torch.from_numpy(labelings)

    def _steps(self) -> Iterator[tuple[np.ndarray, Integers, Integers]]:
        """Each site's increments, and the lowest and highest sums up to that site from which the
        later sites can still reach the bounds.
        """
        least_to_come = sum(increments.min(0) for increments in self.increments)
        most_to_come = sum(increments.max(0) for increments in self.increments)
        for increments in self.increments:
            least_to_come = least_to_come - increments.min(0)
            most_to_come = most_to_come - increments.max(0)
            yield increments.astype(np.int32), self.low - most_to_come, self.high - least_to_come


def _orderings(
    lattice: ParentLattice, labelings: _Labelings, given: Supercell | None, device: torch.device
) -> Iterator[Ordering]:
    """Yield one of each set of equivalent labelings, in the `given` or each distinct supercell."""
    candidates = labelings.build().to(device)
    place_values = _place_values(radices=[len(site) for site in labelings.increments])
    supercells: Iterable[tuple[Supercell, list[int]]]
    if given:
        supercells = [(given, stabilizer(lattice, given))]
    else:
        supercells = distinct_supercells(lattice, labelings.size)
    for supercell, operations in supercells:
        sites = sites_of(supercell, lattice.active)
        translations = _permutations(supercell, sites[None])
        symmetries = _permutations(supercell, lattice.images(sites)[operations])
        # A labeling's product with one of these columns is the code of one of its images.
        translated = upload(place_values[translations].T, device)
        transformed = upload(place_values[symmetries].T, device)
        for chunk in candidates.split(chunk_entries(device, _CHUNK_ENTRIES) // len(place_values)):
            lowest = _lowest_of_equivalents(
                chunk, translated, transformed, keep_superperiodic=given is not None
            )
            yield from (Ordering(lattice, supercell, labels) for labels in lowest.cpu().numpy())


def _place_values(radices: list[int]) -> Floats:
    """(sites,): weights whose product with a labeling is its code, one number to compare it by."""
    if math.prod(radices) <= _MAX_CODE:
        return np.array([math.prod(radices[site + 1 :]) for site in range(len(radices))], float)
    # Any numbers will do that give the images of a labeling different sums.
    rng = np.random.default_rng(0)
    return rng.integers(_MAX_CODE // sum(radices), size=len(radices)).astype(float)


def _lowest_of_equivalents(
    labelings: Tensor, translated: Tensor, transformed: Tensor, *, keep_superperiodic: bool
) -> Tensor:
    """The rows of labelings: (any, sites) whose code is the lowest among those of their images.

    translated: (sites, cells), the place values under each translation, the identity first
    transformed: (sites, operations * cells), those under each symmetry operation
    A superperiodic labeling, which a translation leaves unchanged, has a smaller cell too.
    """
    translated_codes = labelings.double() @ translated
    codes = translated_codes[:, :1]
    if keep_superperiodic:
        is_lowest = (codes <= translated_codes[:, 1:]).all(1)
    else:
        is_lowest = (codes < translated_codes[:, 1:]).all(1)
    labelings = labelings[is_lowest]
    codes = codes[is_lowest]
    cell_count = translated.shape[1]
    for four_operations in transformed.split(4 * cell_count, dim=1):
        is_lowest = (codes <= labelings.double() @ four_operations).all(1)
        # Thinning out saves a CPU work, but would make a GPU wait.
        if labelings.is_cuda:
            codes = codes.masked_fill(~is_lowest[:, None], torch.inf)
        else:
            labelings = labelings[is_lowest]
            codes = codes[is_lowest]
    return labelings[codes[:, 0].isfinite()]


def _permutations(supercell: Supercell, images: Integers) -> Integers:
    """(operations * cells, sites): where each operation, followed by each shift, takes each site.

    images: (operations, sites, 4), the sites' images under the operations alone
    """
    site_count = images.shape[1]
    sites_per_cell = site_count // supercell.size
    cells = supercell.number(images[:, None, :, CELL] + supercell.cells[:, None])
    return (cells * sites_per_cell + images[:, None, :, SITE_IN_CELL]).reshape(-1, site_count)
