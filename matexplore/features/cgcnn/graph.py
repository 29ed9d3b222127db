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
_REACH_GROWTH = 1.3  # of the sphere that is searched, while a site lacks neighbours
_MOST_SHARED = 1.05  # the sum of two sites' occupancies, up to which they may hold one atom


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
    """The graph of a cell, as arrays.

    A partly filled site counts for its occupancy: as a neighbour, and in the mean.
    """
    numbers, occupancies = _site_contents(cell)
    sites, slots = occupancies.nonzero()
    filled = occupancies.sum(1)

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
        atomic_number=numbers[sites, slots],
        occupancy=occupancies[sites, slots] / filled[sites],
        multiplicity=filled,
    )


def compact(**arrays: NDArray[Any]) -> Graph:
    """A graph of these arrays, in 32 bits."""
    return {k: v.astype(np.int32 if k in INDEX_KEYS else np.float32) for k, v in arrays.items()}


def _site_contents(cell: Cell) -> tuple[Floats, Floats]:
    """The atomic numbers and occupancies (sites, slots) of the species; 0 in an unused slot."""
    shape = len(cell.contents), max(map(len, cell.contents))
    numbers = np.zeros(shape)
    occupancies = np.zeros(shape)
    for kind, content in enumerate(cell.contents):
        for slot, (species, occupancy) in enumerate(content.items()):
            numbers[kind, slot] = species.Z
            occupancies[kind, slot] = occupancy
    return numbers[cell.kinds], occupancies[cell.kinds]


def _neighbor_list(
    cell: Cell, filled: Floats, settings: GraphSettings
) -> tuple[Indices, Indices, Floats, Floats]:
    """Centres, neighbours and distances, and each site's distance to its last neighbour."""
    from pymatgen.optimization.neighbors import find_points_in_spheres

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
        by_center_then_distance = center[pairs] * 2 * reach + distance[pairs]
        pairs = pairs[by_center_then_distance.argsort()]
        center = center[pairs]
        neighbor = neighbor[pairs]
        distance = distance[pairs]
        last = _last_distances(
            center, distance, filled[neighbor], sites=len(cell), settings=settings
        )
        if reach == settings.radius or last.max() + settings.tie_width < reach:
            return center, neighbor, distance, last
        reach *= _REACH_GROWTH


def _last_distances(
    center: Indices, distance: Floats, occupancy: Floats, sites: int, settings: GraphSettings
) -> Floats:
    """(sites,): the distance at which the occupancies of a site's neighbours add up to enough.

    It is twice the radius if they never do. The pairs are sorted by centre, then by distance.
    """
    totals = np.bincount(center, occupancy, minlength=sites)
    enough = settings.neighbors - 1e-6
    has_enough = totals >= enough
    before = (totals.cumsum() - totals)[has_enough]  # the sum over all earlier centres
    last = np.full(sites, 2 * settings.radius)
    last[has_enough] = distance[np.searchsorted(occupancy.cumsum(), before + enough)]
    return last


def _coexist(center: Indices, neighbor: Indices, distance: Floats, filled: Floats) -> NDArray[Any]:
    """False for a site paired with itself, or with another place of the same atom."""
    is_apart = distance > _SPLIT
    close_pairs = len(is_apart) - np.count_nonzero(is_apart)
    if close_pairs == len(filled):  # each site with itself, and no others
        return is_apart
    is_itself = (center == neighbor) & (distance < 1e-6)
    are_two_atoms = (filled[center] + filled[neighbor] > _MOST_SHARED) & ~is_itself
    overlapping = np.flatnonzero(are_two_atoms & (distance < _OVERLAP))
    if len(overlapping):
        pair = overlapping[0]
        raise ValueError(
            f"its sites {center[pair] + 1} and {neighbor[pair] + 1} are {distance[pair]:.2f} Å "
            "apart; remove one, or give their occupancies"
        )
    return are_two_atoms | is_apart


def _shell_weights(
    center: Indices, distance: Floats, occupancy: Floats, last: Floats, settings: GraphSettings
) -> Floats:
    """Weights that add up to `neighbors` on each site, shared evenly across a tied last shell.

    Keeping exactly twelve neighbours would let rounding and atom order pick among equals.
    """
    beyond = (distance - last[center]) / settings.tie_width
    certain = occupancy * (-beyond).clip(0, 1)
    contested = occupancy * (1 - beyond).clip(0, 1) - certain
    # The tied neighbours share the places that the certain ones leave.
    spare = settings.neighbors - np.bincount(center, certain)
    share = spare / np.bincount(center, contested).clip(min=1e-9)
    taper = ((settings.radius - distance) / settings.tie_width).clip(0, 1)
    return (certain + contested * share[center]) * taper
