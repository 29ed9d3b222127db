"""The parent lattice: a primitive cell, the species that each site may hold, and its symmetry.

A site of the crystal is four integers: its cell's three coordinates, and its number in the cell.
`CELL` and `SITE_IN_CELL` index them. A site's label is the place of its species among those that
it may hold.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import spglib
from ase.geometry import minkowski_reduce
from numpy.typing import ArrayLike, NDArray

from matexplore.crystals.formats.parent_lattice import read_sites
from matexplore.crystals.species import VACANCY, parse_species, species_name
from matexplore.errors import InputError
from matexplore.files import PathLike

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

CELL = slice(3)
SITE_IN_CELL = 3

KINDS = ("bcc", "fcc", "sc", "hcp", "diamond")
MAX_SITES = 1000
MAX_SPECIES = 32
_SYMMETRY_TOLERANCE = 4e-3  # of the cube root of a site's volume: about 0.01 Å
_OCCUPANCY_DIGITS = 4  # sites that agree in so many are alike
_SAME_SITE = 10  # sites coincide if they are closer than this many symmetry tolerances
# A gap that is wider than both of these holds no bond.
_VACUUM_IN_SPACINGS = 2.5
_VACUUM_IN_ANGSTROMS = 7


@dataclass(frozen=True, eq=False, repr=False)
class ParentLattice:
    """The lattice of an alloy: a primitive cell, and the species that each site may hold.

    Make one with `named`, `read` or `of`. The active sites, which have a choice, come first.

    cell: (3, 3), a vector in each row, in Å; positions: (sites, 3), fractional
    rotations: (operations, 3, 3) and translations: (operations, 3) act on fractional columns.

    If its file states occupancies, `occupied` is the lattice with those: its `occupancies` give the
    share of each of a site's `species`, and sites that differ in them are not equivalent. An
    expansion ignores that, and a quasirandom structure follows it.
    """

    cell: Floats
    positions: Floats
    species: tuple[tuple[str, ...], ...]
    rotations: Integers
    translations: Floats
    occupancies: tuple[tuple[float, ...], ...] | None = None
    occupied: "ParentLattice | None" = None

    @classmethod
    def named(cls, kind: str, a: float, species: Sequence[str], c: float | None = None) -> Self:
        """A "bcc", "fcc", "sc", "hcp" or "diamond" lattice, with `species` mixing on every site.

        `a` is the conventional cell's edge in Å. Only hcp has `c`, which is ideal if None.
        """
        if kind not in KINDS:
            raise InputError(f"there is no lattice {kind!r}; use {', '.join(KINDS)} or a file")
        if c is not None and kind != "hcp":
            raise InputError(f"{kind} has no constant c; leave it out")
        if not all(0 < length < np.inf for length in (a, a if c is None else c)):
            raise InputError("the lattice constants must be positive lengths in Å")
        from ase.build import bulk  # which takes long to load

        atoms = bulk("X", kind, a=a, c=c)
        return cls.of(atoms.cell.array, atoms.get_scaled_positions(), [species] * len(atoms))

    @classmethod
    def read(cls, path: PathLike, species: Sequence[str] | None = None) -> Self:
        """From an ATAT `lat.in`, a CASM `prim.json`, or a structure file with partial occupancies.

        If the file holds a pure element, `species` says what mixes on its sites.
        """
        sites = read_sites(path)
        try:
            if species and len({name for names in sites.species for name in names}) > 1:
                raise InputError(
                    "holds several species, so --species cannot say which sites mix; "
                    "give partial occupancies or a lat.in alone"
                )
            if species:
                return cls.of(sites.cell, sites.positions, [species] * len(sites.species))
            lattice = cls.of(sites.cell, sites.positions, sites.species)
            if not sites.occupancies:
                return lattice
            occupied = cls.of(sites.cell, sites.positions, sites.species, sites.occupancies)
            return replace(lattice, occupied=occupied)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def of(
        cls,
        cell: ArrayLike,
        positions: ArrayLike,
        species: Sequence[Sequence[str]],
        occupancies: Sequence[Sequence[float]] | None = None,
    ) -> Self:
        """From any cell, with fractional positions. It is reduced to a primitive one.

        `occupancies`, which are for quasirandom structures, give the share of each of `species`.
        """
        cell = np.array(cell, dtype=float)
        positions = np.array(positions, dtype=float)
        _check_geometry(cell, positions, site_count=len(species))

        contents = _site_contents(species, occupancies)
        # The kinds of site that have a choice of species come first.
        kinds = sorted(dict.fromkeys(contents), key=lambda kind: len(kind.species) == 1)
        if not kinds or len(kinds[0].species) == 1:
            raise InputError(
                "no site has a choice of species; give --species for a pure element, "
                "and for a compound partial occupancies or a lat.in"
            )

        kind_of_site = np.array([kinds.index(content) for content in contents])
        (cell, positions, kind_of_site), symmetry = _primitive_cell(cell, positions, kind_of_site)
        order = np.argsort(kind_of_site, kind="stable")
        sites = [kinds[number] for number in kind_of_site[order]]
        return cls(
            cell=cell,
            positions=positions[order],
            species=tuple(site.species for site in sites),
            rotations=symmetry["rotations"].astype(np.int64),
            translations=symmetry["translations"],
            occupancies=None if occupancies is None else tuple(site.occupancies for site in sites),
        )

    @cached_property
    def active(self) -> int:
        """The number of active sites in a cell."""
        return sum(len(names) > 1 for names in self.species)

    @cached_property
    def spacing(self) -> float:
        """The least distance between two sites."""
        reduced = minkowski_reduce(self.cell)[0]
        gaps = (self.positions[:, None] - self.positions) @ self.cell @ np.linalg.inv(reduced)
        least = np.inf
        for shift in integer_box([1, 1, 1]):
            distances = np.linalg.norm((gaps - gaps.round() + shift) @ reduced, axis=-1)
            least = min(least, distances[distances > 0].min(initial=np.inf))
        return float(least)

    @cached_property
    def vacuum(self) -> Integers | None:
        """(3,): the lattice vector that crosses the empty space around a slab, if it is one."""
        reduced, change = minkowski_reduce(self.cell)
        normal = np.linalg.inv(reduced)[:, 2]
        levels = np.sort(self.positions @ self.cell @ normal % 1)
        gap = np.diff(levels, append=levels[0] + 1).max() / np.linalg.norm(normal)
        is_slab = gap > _VACUUM_IN_SPACINGS * self.spacing and gap > _VACUUM_IN_ANGSTROMS
        return change[2] if is_slab else None

    @cached_property
    def charges(self) -> Floats | None:
        """(sites, most choices): each label's charge; None unless every element states one."""
        charges = np.zeros((len(self.species), max(map(len, self.species))))
        for site, names in enumerate(self.species):
            for label, species in enumerate(map(parse_species, names)):
                if species.charge is not None:
                    charges[site, label] = species.charge
                elif species.element != VACANCY:
                    return None
        return charges

    def cartesian(self, sites: Integers) -> Floats:
        """(..., 3): the positions in Å of sites: (..., 4)."""
        return (sites[..., CELL] + self.positions[sites[..., SITE_IN_CELL]]) @ self.cell

    def images(self, sites: Integers) -> Integers:
        """(operations, ..., 4): where each symmetry operation takes sites: (..., 4)."""
        moved = self.images_in_cell[:, sites[..., SITE_IN_CELL]]
        rotated = sites[..., CELL].reshape(-1, 3) @ self.rotations.transpose(0, 2, 1)
        moved[..., CELL] += rotated.reshape(len(moved), *sites.shape[:-1], 3)
        return moved

    def cells_within(self, reach: float) -> Integers:
        """(cells, 3): a box that holds every lattice vector up to this length."""
        reduced, change = minkowski_reduce(self.cell)
        steps = np.ceil(reach * np.linalg.norm(np.linalg.inv(reduced), axis=0)).astype(int)
        return integer_box(steps) @ change

    def __repr__(self) -> str:
        sites = " ".join(f"({','.join(names)})" for names in self.species)
        return f"ParentLattice({sites}, {len(self.rotations)} symmetry operations)"

    @cached_property
    def images_in_cell(self) -> Integers:
        """(operations, sites, 4): the images of the sites of cell 0."""
        images = []
        for rotation, translation in zip(self.rotations, self.translations, strict=True):
            gaps = (self.positions @ rotation.T + translation)[:, None] - self.positions
            nearest_site = np.linalg.norm((gaps - gaps.round()) @ self.cell, axis=-1).argmin(1)
            cells = gaps[np.arange(len(nearest_site)), nearest_site].round()
            images.append(np.c_[cells, nearest_site])
        return np.array(images, dtype=np.int64)


def integer_box(half_widths: ArrayLike) -> Integers:
    """(points, 3): every integer vector from -half_widths to half_widths, which is (3,)."""
    steps = np.asarray(half_widths)
    return np.indices(2 * steps + 1).reshape(3, -1).T - steps


class _SiteContent(NamedTuple):
    """What a site may hold. `occupancies` is empty if none are given."""

    species: tuple[str, ...]
    occupancies: tuple[float, ...]


def _check_geometry(cell: Floats, positions: Floats, site_count: int) -> None:
    if cell.shape != (3, 3) or positions.shape != (site_count, 3):
        raise InputError("a lattice needs three cell vectors, and species for each position")
    if not (np.isfinite(positions).all() and 0 < abs(np.linalg.det(cell)) < np.inf):
        raise InputError("the lattice's cell has no volume, or a number is not finite")
    if site_count > MAX_SITES:
        raise InputError(f"a lattice's cell has at most {MAX_SITES:,} sites")


def _site_contents(
    species: Sequence[Sequence[str]], occupancies: Sequence[Sequence[float]] | None
) -> list[_SiteContent]:
    """Each site's content. Sites with the same choice of species list those in the same order."""
    as_given = [_checked_species(names) for names in species]
    first_order: dict[frozenset[str], tuple[str, ...]] = {}
    ordered = [first_order.setdefault(frozenset(names), names) for names in as_given]
    if occupancies is None:
        return [_SiteContent(names, ()) for names in ordered]
    contents = []
    for given, shares, names in zip(as_given, occupancies, ordered, strict=True):
        share_of = dict(zip(given, shares, strict=True))
        rounded = tuple(round(float(share_of[name]), _OCCUPANCY_DIGITS) for name in names)
        contents.append(_SiteContent(names, rounded))
    return contents


def _primitive_cell(cell: Floats, positions: Floats, kinds: Integers) -> tuple[Any, Any]:
    """spglib's (cell, positions, kinds) of the primitive cell, and its symmetry operations.

    A cell that is already primitive is kept as it is.
    """
    tolerance = _SYMMETRY_TOLERANCE * np.cbrt(abs(np.linalg.det(cell)) / len(positions))
    gaps = positions[:, None] - positions
    distances = np.linalg.norm((gaps - gaps.round()) @ cell, axis=-1)
    if (distances < _SAME_SITE * tolerance).sum() > len(positions):
        raise InputError("two sites of the lattice coincide; list their species as one")
    crystal = cell, positions, kinds
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # it will raise, not return None
        primitive = spglib.standardize_cell(
            crystal, to_primitive=True, no_idealize=True, symprec=tolerance
        )
        if primitive is not None and len(primitive[1]) < len(positions):
            crystal = primitive
        symmetry = spglib.get_symmetry(crystal, symprec=tolerance)
    if symmetry is None:
        raise InputError("the lattice's symmetry cannot be found; give it with more digits")
    return crystal, symmetry


def _checked_species(names: Sequence[str]) -> tuple[str, ...]:
    """One site's species in their usual spelling, from a list or from text such as "Ag,Pd"."""
    if isinstance(names, str):
        names = names.split(",")
    choice = tuple(map(species_name, names))
    has_repeats = len(set(choice)) < len(choice)
    if has_repeats or not 0 < len(choice) <= MAX_SPECIES:
        raise InputError(f"a site needs 1 to {MAX_SPECIES} different species, not {list(choice)}")
    return choice
