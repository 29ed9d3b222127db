"""What a crystal is without the network: its composition, after Ward et al. 2016, and volume."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import torch
from pymatgen.core import Element
from torch import Tensor

from matexplore.features.cgcnn.batch import GraphBatch, sums
from matexplore.features.cgcnn.element_table import ATOMIC_NUMBERS, property_values

_PROPERTIES = (
    "X",
    "ionization_energy",
    "electron_affinity",
    "atomic_radius",
    "molar_volume",
    "atomic_mass",
    "melting_point",
    "mendeleev_no",
    "group",
)
_STATISTICS = ("mean", "spread", "min", "max")
_BLOCKS = "spdf"

COMPOSITION_NAMES = [
    *(f"{statistic}_{name}" for statistic in _STATISTICS for name in _PROPERTIES),
    *(f"share_{block}_block" for block in _BLOCKS),
]
NAMES = [*COMPOSITION_NAMES, "log_volume_per_atom"]


def describe(batch: GraphBatch, volumes: Tensor) -> Tensor:
    """(graphs, len(NAMES)), in float64, with the cells' volumes: (graphs,) in Å^3."""
    count = len(volumes)
    owner = batch.batch[batch.occupant_index]
    amount = (batch.occupancy * batch.multiplicity[batch.occupant_index]).double()
    composition = _composition(owner, batch.atomic_number, amount, count)
    volume_per_atom = volumes / sums(amount, owner, count)
    return torch.column_stack([composition, volume_per_atom.log()])


def describe_amounts(formulas: Sequence[Mapping[int, float]]) -> Tensor:
    """(formulas, len(COMPOSITION_NAMES)), from the amount of each atomic number."""
    entries = []
    for row, amounts in enumerate(formulas):
        entries += [(row, z, amount) for z, amount in amounts.items()]
    owner, number, amount = torch.tensor(entries, dtype=torch.float64, device="cpu").T
    return _composition(owner.long(), number.long(), amount, len(formulas))


def _composition(owner: Tensor, atomic_number: Tensor, amount: Tensor, count: int) -> Tensor:
    """(count, len(COMPOSITION_NAMES)). Each tensor is (occupants,); `owner` is the row of each.

    The spread is the mean distance from the mean.
    """
    share = (amount / sums(amount, owner, count)[owner])[:, None]
    values, blocks = (table.to(owner.device)[atomic_number] for table in _tables())
    mean = sums(share * values, owner, count)
    places = owner[:, None].expand_as(values)
    spread = sums(share * (values - mean[owner]).abs(), owner, count)
    lowest = mean.scatter_reduce(0, places, values, "amin", include_self=False)
    highest = mean.scatter_reduce(0, places, values, "amax", include_self=False)
    block_shares = sums(share * blocks, owner, count)
    return torch.column_stack([mean, spread, lowest, highest, block_shares])


@cache
def _tables() -> tuple[Tensor, Tensor]:
    """Properties and one-hot blocks, by atomic number. A missing value is the median."""
    values = np.array([property_values(name) for name in _PROPERTIES]).T
    values = np.where(np.isnan(values), np.nanmedian(values, axis=0), values)
    blocks = np.equal.outer([Element.from_Z(z).block for z in ATOMIC_NUMBERS], list(_BLOCKS))
    row_zero = ((1, 0), (0, 0))
    return torch.from_numpy(np.pad(values, row_zero)), torch.from_numpy(np.pad(blocks, row_zero))
