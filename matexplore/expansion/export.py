"""An expansion as the files that ATAT's Monte Carlo programs read."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.ground_state_search import ground_states
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import sites_of
from matexplore.expansion.model import ClusterExpansion

_AXES = "1 0 0\n0 1 0\n0 0 1\n"  # so that every coordinate is in Å


def atat_files(
    model: ClusterExpansion, max_cells: int, per: str | None = None, *, device: Device = None
) -> dict[str, str]:
    """The text of `lat.in`, `clusters.out`, `eci.out` and `gs_str.out`.

    The ground states are sought among the fitted structures and all of up to `max_cells`.

    ATAT's energy of a primitive cell is the sum of multiplicity, ECI and correlation. `per` says
    what the model's values are for, where it does not know: an "atom", a "site" or a "cell".
    """
    space, lattice = model.space, model.space.lattice
    if space.ewald:
        raise InputError("ATAT's files cannot hold an Ewald term; use `ce mc`, or fit without it")
    scale = model.per_cell(per)
    chosen = set(model.result.support.tolist())
    orderings = enumerate_orderings(lattice, max_cells, neutral=model.is_neutral, device=device)
    found = ground_states(model, orderings, least_probability=np.inf, draws=1, device=device)
    # emc2 wants them by mean spin, and only those on the hull of the ECIs that it gets.
    stable = sorted(
        compress(found.orderings, found.table["above_hull"] == 0), key=lambda o: o.labels.mean()
    )
    clusters = []
    ecis = []
    everything = (cluster for block in space.blocks for cluster in block)
    for number, (cluster, eci) in enumerate(
        zip(everything, model.result.eci.tolist(), strict=True)
    ):
        if number in chosen or len(cluster) < 2:
            count = int(orbits.multiplicities(lattice, cluster[None])[0]) if len(cluster) else 1
            kinds = [f"{len(lattice.species[site]) - 2} {f}" for site, f in cluster[:, 3:]]
            head = f"{count}\n{space.diameters[number]:.6f}\n{len(cluster)}\n"
            clusters.append(head + _rows(lattice.cartesian(cluster), kinds) + "\n")
            ecis.append(f"{scale * eci / count:.12g}\n")
    choices = map(",".join, lattice.species)
    return {
        "lat.in": _AXES + _rows(lattice.cell) + _rows(lattice.positions @ lattice.cell, choices),
        "clusters.out": "".join(clusters),
        "eci.out": "".join(ecis),
        "gs_str.out": "".join(map(_structure, stable)),
    }


def _structure(ordering: Ordering) -> str:
    lattice, cell = ordering.lattice, ordering.supercell
    sites = sites_of(cell, len(lattice.species))
    labels = np.zeros((cell.size, len(lattice.species)), dtype=int)
    labels[:, : lattice.active] = ordering.labels.reshape(cell.size, -1)
    names = [
        lattice.species[site][label]
        for site, label in zip(sites[:, 3], labels.ravel(), strict=True)
    ]
    return (
        _AXES
        + _rows(cell.matrix @ lattice.cell)
        + _rows(lattice.cartesian(sites), names)
        + "end\n\n"
    )


def _rows(points: Floats, ends: Iterable[str] = ("", "", "")) -> str:
    lines = (
        " ".join([*(f"{x:.8f}" for x in point), end])
        for point, end in zip(points, ends, strict=True)
    )
    return "".join(f"{line.rstrip()}\n" for line in lines)
