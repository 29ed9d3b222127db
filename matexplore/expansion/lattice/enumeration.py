"""Derivative structures (Hart and Forcade 2008, 2009): every distinct ordering up to a size."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from matexplore.crystals.species import VACANCY
from matexplore.devices import Device, chunk_entries, resolve_device, upload
from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Integers, ParentLattice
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
    sizes = list[_Labelings]()
    expected = 0
    work = 0.0
    for size in range(first, last + 1):
        # Checked on the exponent, since the power itself could be enormous.
        bits = size * sum(math.log2(len(names)) for names in lattice.species)
        if bits > math.log2(_MAX_CODE) and not given:
            raise InputError(
                f"a supercell of {size} cells has 2^{bits:.0f} labelings, and the limit is 2^53; "
                "lower --max-cells"
            )
        sizes.append(_Labelings.of(lattice, size, concentrations or {}, neutral))
        count = sizes[-1].count()
        shapes = 1 if given else count_supercells(size) if lattice.vacuum is None else 2 * size
        expected += count * shapes // (size * len(lattice.rotations))
        work += 3e-9 * count * shapes * size / len(lattice.rotations) ** 0.5
        if expected > MAX_STRUCTURES or count > _MAX_LABELINGS * min(64 / len(sizes[-1].sites), 1):
            raise InputError(
                f"up to {size} cells there are already about {expected:,} structures, from "
                f"{count:,} labelings a supercell (the limits are {MAX_STRUCTURES:,} and "
                f"{_MAX_LABELINGS:,}); ask for smaller cells, or limit a concentration"
            )
    if neutral and lattice.charges is not None and not work:
        log.warning("no ordering of this size is neutral, so charged ones are listed")
        options: dict[str, Any] = {
            "supercell": supercell,
            "concentrations": concentrations,
            "device": device,
        }
        return enumerate_orderings(
            lattice, max_cells, min_cells=min_cells, neutral=False, **options
        )
    where = resolve_device(device, work)
    return (o for labelings in sizes for o in _orderings(lattice, labelings, given, where))


def count_bounds(
    lattice: ParentLattice, size: int, limits: Concentrations
) -> dict[str, tuple[int, int]]:
    """The least and the most sites of `size` cells that each limited species may hold."""
    sites = lattice.species[: lattice.active] * size
    bounds = {}
    for name, (low, high) in checked_limits(lattice, limits).items():
        room = sum(name in names for names in sites)
        slack = min(TYPED * room, 0.499)
        bounds[name] = math.ceil(low * room - slack), math.floor(high * room + slack)
    if all(VACANCY in names for names in lattice.species):  # nothing at all is no structure
        low, high = bounds.get(VACANCY, (0, len(sites)))
        bounds[VACANCY] = low, min(high, len(sites) - 1)
    return bounds


@dataclass(frozen=True)
class _Labelings:
    """The ways to fill the active sites of `size` cells, such that some sums stay within bounds.

    The sums are counts of atoms and the charge. `sites` holds what each label adds to them:
    (labels, sums); low, high: (sums,).
    """

    size: int
    sites: list[Integers]
    low: Integers
    high: Integers

    @classmethod
    def of(cls, lattice: ParentLattice, size: int, limits: Concentrations, neutral: bool) -> Self:
        bounds = count_bounds(lattice, size, limits)
        choices = lattice.species[: lattice.active]
        ends = [*bounds.values()]
        sites = [np.array([[n == other for other in bounds] for n in c], int) for c in choices]
        if neutral and lattice.charges is not None:
            charges = (lattice.charges * _CHARGE_UNITS).round().astype(int)
            sites = [
                np.c_[gains, own[: len(gains)]] for gains, own in zip(sites, charges, strict=False)
            ]
            ends.append((wanted := -size * int(charges[lattice.active :, 0].sum()), wanted))
        return cls(size, sites * size, *np.array(ends, int).reshape(-1, 2).T)

    def count(self) -> int:
        ways = Counter({(0,) * len(self.low): 1})
        for _, gains, low, high in self._steps():
            before = ways
            ways = Counter()
            for held, number in before.items():
                for after in held + gains:
                    if (low <= after).all() and (after <= high).all():
                        ways[tuple(after)] += number
        return ways.total()

    def build(self) -> Tensor:
        """(labelings, sites), in lexical order."""
        labels = np.empty((1, 0), np.uint8)
        held = np.zeros((1, len(self.low)), np.int32)
        for choices, gains, low, high in self._steps():
            after = held[:, None] + gains
            row, label = ((low <= after) & (after <= high)).all(-1).nonzero()
            labels = np.c_[labels[row], choices[label]]
            held = after[row, label]
        return torch.from_numpy(labels)

    def _steps(self) -> Iterator[tuple[np.ndarray, ...]]:
        """For each site: its labels, what each adds to the counts, and where those may stand."""
        least, most = (sum(end(gains, 0) for gains in self.sites) for end in (np.min, np.max))
        for gains in self.sites:
            least, most = least - gains.min(0), most - gains.max(0)  # what is still to come
            labels = np.arange(len(gains), dtype=np.uint8)
            yield labels, gains.astype(np.int32), self.low - most, self.high - least


def _orderings(
    lattice: ParentLattice, labelings: _Labelings, given: Supercell | None, device: torch.device
) -> Iterator[Ordering]:
    candidates = labelings.build().to(device)
    radices = list(map(len, labelings.sites))
    if math.prod(radices) <= _MAX_CODE:
        place_values = np.array([math.prod(radices[n + 1 :]) for n in range(len(radices))], float)
    else:  # any numbers will do that give the images of a labeling different sums
        rng = np.random.default_rng(0)
        place_values = rng.integers(_MAX_CODE // sum(radices), size=len(radices)).astype(float)
    shapes = (
        [(given, stabilizer(lattice, given))]
        if given
        else distinct_supercells(lattice, labelings.size)
    )
    for supercell, operations in shapes:
        sites = sites_of(supercell, lattice.active)
        # A product with one of these columns is the number that spells a moved labeling.
        shifted, turned = (
            upload(place_values[_permutations(supercell, images)].T, device)
            for images in (sites[None], lattice.images(sites)[operations])
        )
        for chunk in candidates.split(chunk_entries(device, 1 << 20) // len(radices)):
            # Of equivalent labelings the lowest is kept. One that a shift leaves unchanged
            # repeats within the supercell, and was found at a smaller size.
            codes = chunk.double() @ shifted
            lowest = (codes[:, :1] < codes[:, 1:] + bool(given)).all(1)
            chunk = chunk[lowest]
            code = codes[lowest, :1]
            for part in turned.split(4 * supercell.size, dim=1):
                lowest = (code <= chunk.double() @ part).all(1)
                # Thinning out saves a CPU work, but would make a GPU wait.
                if chunk.is_cuda:
                    code = code.masked_fill(~lowest[:, None], torch.inf)
                else:
                    chunk = chunk[lowest]
                    code = code[lowest]
            chunk = chunk[code[:, 0].isfinite()]
            yield from (Ordering(lattice, supercell, labels) for labels in chunk.cpu().numpy())


def _permutations(supercell: Supercell, images: Integers) -> Integers:
    """(operations * cells, sites): images: (operations, sites, 4), followed by each shift."""
    cells = supercell.number(images[:, None, :, :3] + supercell.cells[:, None])
    sites = images.shape[1]
    return (cells * (sites // supercell.size) + images[:, None, :, 3]).reshape(-1, sites)
