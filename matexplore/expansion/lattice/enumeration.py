"""Derivative structures (Hart and Forcade 2008, 2009): every distinct ordering up to a size."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from matexplore.crystals.species import VACANCY, species_name
from matexplore.devices import Device, chunk_entries, resolve_device, upload
from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Integers, ParentLattice
from matexplore.expansion.lattice.supercells import (
    Supercell,
    count_supercells,
    distinct_supercells,
    sites_of,
)

MAX_STRUCTURES = 5_000_000
_MAX_LABELINGS = 1 << 24  # of one cell size; they are held at once
_MAX_CODE = 1 << 53  # a labeling is compared as one number, which float64 must hold exactly

Concentrations = Mapping[str, tuple[float, float]]


def enumerate_orderings(
    lattice: ParentLattice,
    max_cells: int,
    *,
    min_cells: int = 1,
    concentrations: Concentrations | None = None,
    device: Device = None,
) -> Iterator[Ordering]:
    """Each ordering whose smallest repeat is of this many primitive cells, once, smallest first.

    `concentrations` maps a species to its lowest and highest share of the active sites that
    can hold it. Orderings that differ by exchanging species are different. A slab repeats only
    within its plane.
    """
    if not 1 <= min_cells <= max_cells:
        raise InputError(f"there are no cell sizes from {min_cells} to {max_cells}; start from 1")
    limits = concentrations or {}
    sizes, expected, work = [], 0, 0.0
    for size in range(min_cells, max_cells + 1):
        # Checked on the exponent, since the power itself could be enormous.
        bits = size * sum(math.log2(len(names)) for names in lattice.species)
        if bits > math.log2(_MAX_CODE):
            raise InputError(
                f"a supercell of {size} cells has 2^{bits:.0f} labelings, and the limit is 2^53; "
                "lower --max-cells"
            )
        sizes.append(_Labelings.of(lattice, size, limits))
        count = sizes[-1].count()
        shapes = count_supercells(size) if lattice.vacuum is None else 2 * size
        expected += count * shapes // (size * len(lattice.rotations))
        work += 3e-9 * count * shapes * size / len(lattice.rotations) ** 0.5
        if expected > MAX_STRUCTURES or count > _MAX_LABELINGS:
            raise InputError(
                f"up to {size} cells there are already about {expected:,} structures, from "
                f"{count:,} labelings a supercell (the limits are {MAX_STRUCTURES:,} and "
                f"{_MAX_LABELINGS:,}); lower --max-cells, or limit a concentration"
            )
    where = resolve_device(device, work)
    return (ordering for labelings in sizes for ordering in _orderings(lattice, labelings, where))


def count_bounds(
    lattice: ParentLattice, size: int, limits: Concentrations
) -> dict[str, tuple[int, int]]:
    """The least and the most sites of `size` cells that each limited species may hold."""
    sites, bounds = lattice.species[: lattice.active] * size, {}
    for name, (low, high) in _checked(lattice, limits).items():
        room = sum(name in names for names in sites)
        # A third may be typed as 0.333 or 0.3334.
        slack = min(1e-3 * room, 0.499)
        bounds[name] = math.ceil(low * room - slack), math.floor(high * room + slack)
    if all(VACANCY in names for names in lattice.species):  # nothing at all is no structure
        low, high = bounds.get(VACANCY, (0, len(sites)))
        bounds[VACANCY] = low, min(high, len(sites) - 1)
    return bounds


@dataclass(frozen=True)
class _Labelings:
    """The ways to fill the active sites of `size` cells, with counts of atoms within `bounds`."""

    size: int
    sites: tuple[tuple[str, ...], ...]
    bounds: dict[str, tuple[int, int]]

    @classmethod
    def of(cls, lattice: ParentLattice, size: int, limits: Concentrations) -> Self:
        return cls(
            size, lattice.species[: lattice.active] * size, count_bounds(lattice, size, limits)
        )

    def count(self) -> int:
        ways = Counter({(0,) * len(self.bounds): 1})
        for _, gains, low, high in self._steps():
            before, ways = ways, Counter()
            for held, number in before.items():
                for after in held + gains:
                    if (low <= after).all() and (after <= high).all():
                        ways[tuple(after)] += number
        return ways.total()

    def build(self) -> Tensor:
        """(labelings, sites), in lexical order."""
        labels, held = np.empty((1, 0), np.uint8), np.zeros((1, len(self.bounds)), np.int8)
        for choices, gains, low, high in self._steps():
            after = held[:, None] + gains
            row, label = ((low <= after) & (after <= high)).all(-1).nonzero()
            labels, held = np.c_[labels[row], choices[label]], after[row, label]
        return torch.from_numpy(labels)

    def _steps(self) -> Iterator[tuple[np.ndarray, ...]]:
        """For each site: its labels, what each adds to the counts, and where those may stand."""
        low, high = np.array(list(self.bounds.values())).reshape(-1, 2).T
        for done, names in enumerate(self.sites, start=1):
            gains = np.array([[name == other for other in self.bounds] for name in names], np.int8)
            to_come = [sum(name in later for later in self.sites[done:]) for name in self.bounds]
            yield np.arange(len(names), dtype=np.uint8), gains, low - to_come, high


def _orderings(
    lattice: ParentLattice, labelings: _Labelings, device: torch.device
) -> Iterator[Ordering]:
    candidates = labelings.build().to(device)
    radices = [len(names) for names in labelings.sites]
    place_values = np.array([math.prod(radices[site + 1 :]) for site in range(len(radices))], float)
    for supercell, operations in distinct_supercells(lattice, labelings.size):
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
            lowest = (codes[:, :1] < codes[:, 1:]).all(1)
            chunk, code = chunk[lowest], codes[lowest, :1]
            for part in turned.split(4 * supercell.size, dim=1):
                lowest = (code <= chunk.double() @ part).all(1)
                # Thinning out saves a CPU work, but would make a GPU wait.
                if chunk.is_cuda:
                    code = code.masked_fill(~lowest[:, None], torch.inf)
                else:
                    chunk, code = chunk[lowest], code[lowest]
            chunk = chunk[code[:, 0].isfinite()]
            yield from (Ordering(lattice, supercell, labels) for labels in chunk.cpu().numpy())


def _permutations(supercell: Supercell, images: Integers) -> Integers:
    """(operations * cells, sites): images: (operations, sites, 4), followed by each shift."""
    cells = supercell.number(images[:, None, :, :3] + supercell.cells[:, None])
    sites = images.shape[1]
    return (cells * (sites // supercell.size) + images[:, None, :, 3]).reshape(-1, sites)


def _checked(lattice: ParentLattice, concentrations: Concentrations) -> Concentrations:
    limits = {species_name(name): limit for name, limit in concentrations.items()}
    for name, (low, high) in limits.items():
        if not any(name in names for names in lattice.species[: lattice.active]):
            raise InputError(f"{name} is not among the species that mix; leave out its limit")
        if not 0 <= low <= high <= 1:
            raise InputError(f"the concentration of {name} needs limits from 0 to 1, lower first")
    return limits
