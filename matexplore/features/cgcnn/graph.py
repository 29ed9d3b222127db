"""Periodic crystal graphs (Xie and Grossman 2018): sites are nodes, near neighbours are edges.

A graph is a `torch_geometric.data.Data`, or on its way from a file a dictionary of arrays, with

- `edge_index` (2, edges): the neighbour, then the centre; periodic images are separate edges
- `distance`, `edge_weight` (edges,)
- `occupant_index`, `atomic_number`, `occupancy` (occupants,): which node holds what, in
  shares that add up to one on each
- `multiplicity` (nodes,): how many atoms of the cell a node stands for, by occupancy
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pymatgen.core import Structure
    from torch_geometric.data import Data

    from matexplore.crystals.cell import Cell

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Graph = dict[str, NDArray[Any]]

INDEX_KEYS = ("edge_index", "occupant_index", "atomic_number")
_OVERLAP = 0.4  # Å; the bond in H2 is 0.74
_SPLIT = 0.9  # Å; nearer part-filled sites are two places of one atom
_MAX_CELL = 1000  # Å; the neighbour search needs memory for the whole volume


@dataclass(frozen=True)
class GraphSettings:
    """How a crystal becomes a graph. Lengths are in Å.

    neighbors, radius: each site is joined to this many nearest neighbours within this distance
    tie_width: neighbours this close in distance to the last one share its place
    gaussians, gaussian_width: the basis, spread from 0 to `radius`, in which a distance is expanded
    padded: a site that lacks neighbours gets itself from afar, as in the original CGCNN
    """

    neighbors: int = 12
    radius: float = 8.0
    tie_width: float = 0.01
    gaussians: int = 41
    gaussian_width: float = 0.2
    padded: bool = False


def crystal_graph(structure: Structure, settings: GraphSettings) -> Data:
    """The graph of `structure`, which varies continuously with its coordinates.

    It is a torch-geometric `Data` with `edge_index` (2, edges); `distance` and `edge_weight`
    (edges,); `occupant_index`, `atomic_number` and `occupancy` (occupants,), which say what each
    node holds; and `multiplicity` (nodes,), the atoms of the cell that each node stands for.
    """
    from torch_geometric.data import Data

    from matexplore.crystals.cell import Cell

    arrays = graph_arrays(Cell.of(structure), settings)
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
    indices = {key: tensors[key].long() for key in INDEX_KEYS}
    return Data(**tensors | indices, num_nodes=len(tensors["multiplicity"]))


def graph_arrays(cell: Cell, settings: GraphSettings) -> Graph:
    """A partly filled site counts for its occupancy: as a neighbour, and in the mean."""
    table = np.zeros((len(cell.contents), max(map(len, cell.contents)), 2))
    for kind, content in enumerate(cell.contents):
        table[kind, : len(content)] = [(species.Z, x) for species, x in content.items()] or 0
    held = table[cell.kinds]
    sites, place = held[..., 1].nonzero()
    (numbers, occupancies) = held[sites, place].T
    filled = held[..., 1].sum(1)

    center, neighbor, distance, last = _neighbor_list(cell, filled, settings)
    weight = _shell_weights(center, distance, filled[neighbor], last, settings)
    if settings.padded:
        short = np.flatnonzero(last > settings.radius)
        lacking = settings.neighbors - np.bincount(center, weight, len(filled))[short]
        center = np.append(center, short)
        neighbor = np.append(neighbor, short)
        distance = np.append(distance, np.full(len(short), settings.radius + 1))
        weight = np.append(weight, lacking)
    kept = weight > 0
    return compact(
        edge_index=np.stack([neighbor[kept], center[kept]]),
        distance=distance[kept],
        edge_weight=weight[kept],
        occupant_index=sites,
        atomic_number=numbers,
        occupancy=occupancies / filled[sites],
        multiplicity=filled,
    )


def compact(**arrays: NDArray[Any]) -> Graph:
    """A graph of these arrays, in 32 bits."""
    return {k: v.astype(np.int32 if k in INDEX_KEYS else np.float32) for k, v in arrays.items()}


def _neighbor_list(
    cell: Cell, filled: Floats, settings: GraphSettings
) -> tuple[Indices, Indices, Floats, Floats]:
    """Centres, neighbours and distances, and each site's distance to its last neighbour."""
    from pymatgen.optimization.neighbors import find_points_in_spheres

    sites = len(cell)
    vectors = np.array(cell.vectors)
    if abs(vectors).sum(0).prod() > _MAX_CELL**3:
        raise ValueError(f"its cell is over {_MAX_CELL:,} Å across; check that it is in Å")
    points = cell.coordinates % 1 @ vectors
    periodic = np.array(cell.original.pbc if cell.original else [1, 1, 1], dtype=np.int64)
    # The full radius holds ten times more pairs than are needed: begin with a small sphere.
    reach = (0.5 * settings.neighbors * cell.volume / filled.sum()) ** (1 / 3)
    while True:
        reach = min(reach, settings.radius)
        center, neighbor, _, distance = find_points_in_spheres(
            points, points, reach, periodic, vectors
        )
        pairs = np.flatnonzero(_coexist(center, neighbor, distance, filled))
        pairs = pairs[(center[pairs] * 2 * reach + distance[pairs]).argsort()]
        center = center[pairs]
        neighbor = neighbor[pairs]
        distance = distance[pairs]
        totals = np.bincount(center, filled[neighbor], minlength=sites)
        enough = settings.neighbors - 1e-6
        full = totals >= enough
        last = np.full(sites, 2 * settings.radius)
        before = (totals.cumsum() - totals)[full]
        last[full] = distance[np.searchsorted(filled[neighbor].cumsum(), before + enough)]
        if reach == settings.radius or last.max() + settings.tie_width < reach:
            return center, neighbor, distance, last
        reach *= 1.3


def _coexist(center: Indices, neighbor: Indices, distance: Floats, filled: Floats) -> NDArray[Any]:
    """False for a site paired with itself, or with another place of the same atom."""
    kept = distance > _SPLIT
    if len(kept) - np.count_nonzero(kept) == len(filled):
        return kept
    itself = (center == neighbor) & (distance < 1e-6)
    both = (filled[center] + filled[neighbor] > 1.05) & ~itself
    for pair in np.flatnonzero(both & (distance < _OVERLAP))[:1]:
        raise ValueError(
            f"its sites {center[pair] + 1} and {neighbor[pair] + 1} are {distance[pair]:.2f} Å "
            "apart; remove one, or give their occupancies"
        )
    return both | kept


def _shell_weights(
    center: Indices, distance: Floats, occupancy: Floats, last: Floats, settings: GraphSettings
) -> Floats:
    """Weights that add up to `neighbors` on each site, shared evenly across a tied last shell.

    Keeping exactly twelve neighbours would let rounding and atom order pick among equals.
    """
    beyond = (distance - last[center]) / settings.tie_width
    certain = occupancy * (-beyond).clip(0, 1)
    contested = occupancy * (1 - beyond).clip(0, 1) - certain
    spare = settings.neighbors - np.bincount(center, certain)
    share = spare / np.bincount(center, contested).clip(min=1e-9)
    taper = ((settings.radius - distance) / settings.tie_width).clip(0, 1)
    return (certain + contested * share[center]) * taper
