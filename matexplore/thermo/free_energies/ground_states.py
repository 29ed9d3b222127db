"""The ground states of a section: small ones by enumeration, and larger ones by annealing."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.lattice.canonical import canonical, primitive
from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.supercells import Supercell, turned
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.engine.annealing import anneal
from matexplore.thermo.engine.batch import batch_of
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.sites import CELL, Labels, Sites
from matexplore.thermo.free_energies.lower_hull import LowerHull, plane_and_residuals
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.symmetry import Occupations

_ANNEALED_SITES = 128
_REPEATS = range(2, 7)
_TRIES = 3  # of annealing, in each cell and at each facet of the hull
_MOST_CHAINS = 24  # in one cell; a hull with more facets gets fewer tries
_SWEEPS = 150
_FLAT = 1e-4  # of the energies' range: an ordering that gains less on its neighbours is no corner


@dataclass(frozen=True, eq=False)
class GroundState:
    """A corner of the hull at 0 K. No free energy at its x: (d,) exceeds a site's `energy`.

    At a corner of the section that no small ordering has, a random alloy stands in, which has no
    `ordering`.
    """

    occupations: Occupations
    x: Floats
    energy: float
    ordering: Ordering | None = None


def find_ground_states(
    model: ClusterExpansion,
    eci: Floats,
    section: Section,
    listed: list[Ordering],
    depth: float,
) -> list[GroundState]:
    """The corners of the hull of the `listed` orderings and of annealed ones, by rising x.

    `eci` gives a mixing site's energy. An annealed ordering counts if it is lower by `depth`.
    """
    rng = np.random.default_rng(0)
    alloys = [_random_alloy(section, corner, rng) for corner in section.corners]
    orderings = [*listed, *alloys]
    x = section.x(shares(orderings))
    energies = model.space.correlations(orderings, device="cpu").numpy() @ eci

    for cell in _annealed_cells(section, coupled_axes(model)):
        rows = _corners(x, energies, orderings)
        orderings = [orderings[row] for row in rows]
        x = x[rows]
        energies = energies[rows]
        hull = LowerHull.of(x, energies)
        sites = Sites(section.lattice, cell, section.unit.frozen)
        try:
            counts = sites.filling(section.region)
        except InputError:  # no neutral filling, say
            continue
        system = System.of(model.space, eci, sites)
        labels = _annealed(system, section, hull, counts=counts, rng=rng)
        annealed = [sites.ordering(row) for row in labels]
        annealed_x = section.x(shares(annealed))
        annealed_energies = system.energies(labels) / len(sites)
        lower = np.flatnonzero(annealed_energies < hull.at(annealed_x) - depth)
        orderings += [primitive(annealed[row]) for row in lower]
        x = np.vstack([x, annealed_x[lower]])
        energies = np.append(energies, annealed_energies[lower])

    states = []
    for row in sorted(_corners(x, energies, orderings), key=lambda row: x[row].tolist()):
        ordering = orderings[row]
        energy = float(energies[row])
        if ordering in alloys:
            occupations = random_occupations(section, section.corners[alloys.index(ordering)])
            states.append(GroundState(occupations, x=x[row], energy=energy))
            continue
        if not section.unit.frozen:
            ordering = canonical(ordering)
        states.append(
            GroundState(Occupations.of(ordering), x=x[row], energy=energy, ordering=ordering)
        )
    return states


def _annealed(
    system: System, section: Section, hull: LowerHull, counts: Integers, rng: np.random.Generator
) -> Labels:
    """(chains, sites): the best labels of chains that are annealed at the slopes of the facets."""
    slopes = np.tile(rng.permutation(hull.slopes), (_TRIES, 1))[:_MOST_CHAINS]
    starts = np.array([system.sites.shuffled(counts, rng) for _ in slopes])
    chains = batch_of(system, section.moves, starts, rng=rng)
    labels, _ = anneal(chains, _SWEEPS, mus=section.potentials(slopes))
    return labels


def random_occupations(section: Section, slots: Floats) -> Occupations:
    """The disordered phase with these shares of the mixing sites, slots: (slots,)."""
    unit = section.unit
    labels = unit.label_count
    by_sublattice = np.zeros((len(unit.choices), labels))
    for sublattice, row in enumerate(by_sublattice):
        slot_shares = slots[unit.sublattices == sublattice]
        row[: len(slot_shares)] = slot_shares / slot_shares.sum()
    mobile = by_sublattice[unit.site_sublattices]
    frozen = np.eye(labels)[unit.with_frozen(np.zeros(len(unit), np.uint8))]
    return Occupations.exact(unit, np.where(unit.is_frozen[:, None], frozen, mobile))


def coupled_axes(model: ClusterExpansion) -> np.ndarray:
    """(3,): whether any interaction reaches along each primitive vector."""
    space = model.space
    eci = abs(model.result.eci.numpy())
    axes = np.zeros(3, bool)
    for order, block in enumerate(space.blocks[2:], start=2):
        is_used = eci[space.orders == order] > 1e-5 * eci[space.orders > 1].max(initial=0)
        if is_used.any():
            members = orbits.members(space.lattice, block[is_used])[0]
            axes |= np.ptp(members[..., CELL], axis=1).any(0)
    if space.ewald or not axes.any():
        return np.ones(3, bool) if space.lattice.vacuum is None else space.lattice.vacuum == 0
    return axes


def _random_alloy(section: Section, corner: Floats, rng: np.random.Generator) -> Ordering:
    """A random filling of the smallest cell that has the shares corner: (slots,)."""
    unit = section.unit
    counts = np.outer(range(1, 10_000), corner * len(unit))  # by the number of repeats
    rounding_errors = abs(counts - counts.round()).max(1)
    repeats = int(rounding_errors.round(6).argmin()) + 1
    along = np.argmin(abs(section.lattice.vacuum)) if section.lattice.vacuum is not None else 0
    matrix = unit.cell.matrix
    matrix[along] *= repeats
    sites = Sites(section.lattice, Supercell.of(matrix.tolist()), unit.frozen)
    return sites.ordering(sites.shuffled(counts[repeats - 1].round().astype(int), rng))


def _annealed_cells(section: Section, axes: np.ndarray) -> list[Supercell]:
    """The cells to anneal in, smallest first.

    One of n repeats along each axis holds every ordering of that period.
    """
    lattice = section.lattice
    unit = section.unit
    repeats = range(1, _REPEATS.stop) if unit.frozen else _REPEATS
    shapes = (np.where(axes, n, 1) for n in product(repeats, repeat=3) if len(set(n)) < 3)
    cells = {Supercell.of((shape[:, None] * unit.cell.matrix).tolist()) for shape in shapes}
    if axes.all() and not unit.frozen:
        cells = {min(turned(lattice, cell)) for cell in cells}
    most = max(_ANNEALED_SITES, len(unit))
    fitting = (cell for cell in cells if cell.size * lattice.active <= most)
    return sorted(fitting, key=lambda cell: (cell.size, cell))


def _corners(x: Floats, energies: Floats, orderings: list[Ordering]) -> list[int]:
    """The rows of the hull's vertices. Of equally low orderings, the smallest and first wins."""
    _, residuals = plane_and_residuals(x, energies)
    margin = _FLAT * np.ptp(residuals) + 1e-9 * abs(energies).max()
    if margin == 0:
        margin = 1.0
    sizes = [ordering.supercell.size for ordering in orderings]
    ranks = np.argsort(np.argsort(sizes, kind="stable")) / len(sizes)
    rounded_energies = (residuals / margin * 100).round()
    best_first = np.lexsort((ranks, rounded_energies))
    _, first_at_each_x = np.unique(x[best_first].round(9), axis=0, return_index=True)
    lowest = best_first[first_at_each_x]
    # A slight dome lifts the points that lie in a facet off it.
    domed = residuals + margin * (ranks - 10 * np.square(x).sum(1)) / 10
    hull = LowerHull.of(x[lowest], domed[lowest])
    return sorted(lowest[hull.corners].tolist())
