"""An expansion as the files that ATAT's Monte Carlo programs read."""

from collections.abc import Iterable

import numpy as np

from matexplore.crystals.species import VACANCY
from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.ground_state_search import ground_states
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import sites_of
from matexplore.expansion.model import ClusterExpansion

_AXES = "1 0 0\n0 1 0\n0 0 1\n"  # so that every coordinate is in Å


def atat_files(
    model: ClusterExpansion, max_cells: int, per: str | None = None, *, device: Device = None
) -> dict[str, str]:
    """The text of `lat.in`, `clusters.out`, `eci.out` and, to `max_cells`, `gs_str.out`.

    ATAT's energy of a primitive cell is the sum of multiplicity, ECI and correlation. `per` says
    what the model's values are for, where it does not know: an "atom", a "site" or a "cell".
    """
    space, lattice = model.space, model.space.lattice
    scale, chosen = _values_in_a_cell(model, per), set(model.result.support.tolist())
    orderings = enumerate_orderings(lattice, max_cells, device=device)
    stable = ground_states(model, orderings, least_probability=np.inf, draws=1, device=device)
    clusters, ecis = [], []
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
        "gs_str.out": "".join(map(_structure, stable.orderings)),
    }


def _values_in_a_cell(model: ClusterExpansion, per: str | None) -> int:
    lattice = model.space.lattice
    counts = {"atom": len(lattice.species), "site": lattice.active, "cell": 1}
    if model.training.per_cell:
        if per:
            raise InputError(f"the model's values are {model.unit}; leave out --per")
        return lattice.active
    if per is None and len(lattice.species) == 1 and compositions.site_unit(lattice) == "per atom":
        return 1
    if per == "atom" and any(VACANCY in names for names in lattice.species):
        raise InputError("with vacancies the number of atoms varies; fit totals, with --per-cell")
    if per not in counts:
        raise InputError(
            "say what the fitted values are for: --per atom, site (a mixing site) "
            "or cell (a primitive cell)"
        )
    return counts[per]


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
