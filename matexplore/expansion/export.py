"""An expansion as the files that ATAT's Monte Carlo programs read."""

from collections.abc import Iterable
from itertools import chain, compress

import numpy as np

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.ground_state_search import ground_states
from matexplore.expansion.lattice.enumeration import enumerate_orderings
from matexplore.expansion.lattice.ordering import Ordering, labels_of_all_sites
from matexplore.expansion.lattice.parent import SITE_IN_CELL, Floats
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
    lattice = model.space.lattice
    if model.space.ewald:
        raise InputError("ATAT's files cannot hold an Ewald term; use `ce mc`, or fit without it")
    clusters, ecis = _clusters_and_ecis(model, values_per_cell=model.per_cell(per))
    stable = _stable_orderings(model, max_cells, device)
    choices = [",".join(names) for names in lattice.species]
    return {
        "lat.in": _AXES + _rows(lattice.cell) + _rows(lattice.positions @ lattice.cell, choices),
        "clusters.out": clusters,
        "eci.out": ecis,
        "gs_str.out": "".join(map(_structure_text, stable)),
    }


def _stable_orderings(model: ClusterExpansion, max_cells: int, device: Device) -> list[Ordering]:
    """The ground states as emc2 wants them: by mean spin, and only those on the ECIs' own hull."""
    lattice = model.space.lattice
    orderings = enumerate_orderings(lattice, max_cells, neutral=model.is_neutral, device=device)
    selection = ground_states(model, orderings, least_probability=np.inf, draws=1, device=device)
    stable = compress(selection.orderings, selection.table["above_hull"] == 0)
    return sorted(stable, key=lambda ordering: ordering.labels.mean())


def _clusters_and_ecis(model: ClusterExpansion, values_per_cell: int) -> tuple[str, str]:
    """The text of `clusters.out` and `eci.out`, for the constant, points and chosen clusters."""
    space = model.space
    lattice = space.lattice
    chosen = set(model.result.support.tolist())
    ecis = model.result.eci.tolist()
    cluster_texts = []
    eci_lines = []
    for column, cluster in enumerate(chain.from_iterable(space.blocks)):
        order = len(cluster)
        if order >= 2 and column not in chosen:
            continue
        multiplicity = int(orbits.multiplicities(lattice, cluster[None])[0]) if order > 0 else 1
        # ATAT marks a site with its number of species less two, and the number of its function.
        marks = [
            f"{len(lattice.species[site]) - 2} {function}"
            for site, function in cluster[:, [SITE_IN_CELL, orbits.FUNCTION]]
        ]
        head = f"{multiplicity}\n{space.diameters[column]:.6f}\n{order}\n"
        cluster_texts.append(head + _rows(lattice.cartesian(cluster), marks) + "\n")
        eci_lines.append(f"{values_per_cell * ecis[column] / multiplicity:.12g}\n")
    return "".join(cluster_texts), "".join(eci_lines)


def _structure_text(ordering: Ordering) -> str:
    """The ordering as one block of a `str.out`."""
    lattice = ordering.lattice
    sites = sites_of(ordering.supercell, len(lattice.species))
    labels = labels_of_all_sites(ordering).ravel()
    names = [
        lattice.species[site][label]
        for site, label in zip(sites[:, SITE_IN_CELL], labels, strict=True)
    ]
    vectors = ordering.supercell.matrix @ lattice.cell
    return _AXES + _rows(vectors) + _rows(lattice.cartesian(sites), names) + "end\n\n"


def _rows(points: Floats, labels: Iterable[str] = ("", "", "")) -> str:
    """A line for each point, with its coordinates and any label."""
    lines = []
    for (x, y, z), label in zip(points, labels, strict=True):
        lines.append(f"{x:.8f} {y:.8f} {z:.8f} {label}".rstrip() + "\n")
    return "".join(lines)
