"""The ground states of a section: small ones by enumeration, and larger ones by annealing."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.lattice.canonical import canonical, primitive
from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.supercells import Supercell, turned
from matexplore.expansion.model import ClusterExpansion
from matexplore.thermo.engine.annealing import anneal
from matexplore.thermo.engine.batch import batch_of
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.free_energies.lower_hull import LowerHull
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
    """x: (d,), and the `energy` of one mixing site, which no free energy there exceeds.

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
    """`eci` gives a mixing site's energy. An annealed ordering counts if it is lower by `depth`."""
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
        slopes = np.tile(rng.permutation(hull.slopes), (_TRIES, 1))[:_MOST_CHAINS]
        system = System.of(model.space, eci, sites)
        starts = np.array([sites.shuffled(counts, rng) for _ in slopes])
        chains = batch_of(system, section.moves, starts, rng=rng)
        labels = anneal(chains, _SWEEPS, mus=section.potentials(slopes))[0]
        found = [sites.ordering(own) for own in labels]
        found_x = section.x(shares(found))
        found_energies = system.energies(labels) / len(sites)
        (lower,) = (found_energies < hull.at(found_x) - depth).nonzero()
        orderings += [primitive(found[row]) for row in lower]
        x = np.vstack([x, found_x[lower]])
        energies = np.append(energies, found_energies[lower])

    states = []
    for row in sorted(_corners(x, energies, orderings), key=lambda row: x[row].tolist()):
        ordering = orderings[row]
        if ordering in alloys:
            occupations = random_occupations(section, section.corners[alloys.index(ordering)])
            states.append(GroundState(occupations, x=x[row], energy=float(energies[row])))
            continue
        ordering = ordering if section.unit.frozen else canonical(ordering)
        occupations = Occupations.of(ordering)
        states.append(GroundState(occupations, x[row], float(energies[row]), ordering))
    return states


def random_occupations(section: Section, slots: Floats) -> Occupations:
    """The disordered phase with these shares of the mixing sites, slots: (slots,)."""
    unit = section.unit
    labels = max(map(len, unit.choices))
    by_sublattice = np.zeros((len(unit.choices), labels))
    for sublattice, row in enumerate(by_sublattice):
        own = slots[unit.sublattices == sublattice]
        row[: len(own)] = own / own.sum()
    mobile = by_sublattice[unit.sublattices[unit.first_slots]]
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
            axes |= np.ptp(members[..., :3], axis=1).any(0)
    if space.ewald or not axes.any():
        return np.ones(3, bool) if space.lattice.vacuum is None else space.lattice.vacuum == 0
    return axes


def _random_alloy(section: Section, corner: Floats, rng: np.random.Generator) -> Ordering:
    """In the smallest cell that has this composition."""
    unit = section.unit
    counts = np.outer(range(1, 10_000), corner * len(unit))
    repeats = int(abs(counts - counts.round()).max(1).round(6).argmin()) + 1
    along = np.argmin(abs(section.lattice.vacuum)) if section.lattice.vacuum is not None else 0
    matrix = unit.cell.matrix
    matrix[along] *= repeats
    sites = Sites(section.lattice, Supercell.of(matrix.tolist()), unit.frozen)
    return sites.ordering(sites.shuffled(counts[repeats - 1].round().astype(int), rng))


def _annealed_cells(section: Section, axes: np.ndarray) -> list[Supercell]:
    """Smallest first. n repeats along each axis hold every ordering of that period."""
    lattice, unit = section.lattice, section.unit
    repeats = range(1, _REPEATS.stop) if unit.frozen else _REPEATS
    shapes = (np.where(axes, n, 1) for n in product(repeats, repeat=3) if len(set(n)) < 3)
    cells = {Supercell.of((shape[:, None] * unit.cell.matrix).tolist()) for shape in shapes}
    if axes.all() and not unit.frozen:
        cells = {min(turned(lattice, cell)) for cell in cells}
    most = max(_ANNEALED_SITES, len(unit))
    fitting = (cell for cell in cells if cell.size * lattice.active <= most)
    return sorted(fitting, key=lambda cell: (cell.size, cell))


def _corners(x: Floats, energies: Floats, orderings: list[Ordering]) -> list[int]:
    """The hull's vertices. Of orderings that are equally low, the smallest and first is taken."""
    design = np.c_[x, np.ones(len(x))]
    rest = energies - design @ np.linalg.lstsq(design, energies, rcond=None)[0]
    margin = _FLAT * np.ptp(rest) + 1e-9 * abs(energies).max() or 1.0
    sizes = [ordering.supercell.size for ordering in orderings]
    ranks = np.argsort(np.argsort(sizes, kind="stable")) / len(sizes)
    # A slight dome lifts the points that lie in a facet off it.
    tilted = rest + margin * (ranks - 10 * np.square(x).sum(1)) / 10
    levels = (rest / margin * 100).round()
    order = np.lexsort((ranks, levels))
    lowest = order[np.unique(x[order].round(9), axis=0, return_index=True)[1]]
    return sorted(lowest[LowerHull.of(x[lowest], tilted[lowest]).corners].tolist())
