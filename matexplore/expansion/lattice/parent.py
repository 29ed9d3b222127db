"""The parent lattice: a primitive cell, the species that each site may hold, and its symmetry.

A site of the crystal is four integers: its cell's three coordinates, and its number in the cell.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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

KINDS = ("bcc", "fcc", "sc", "hcp", "diamond")
MAX_SITES = 1000
MAX_SPECIES = 32
_SYMMETRY_TOLERANCE = 4e-3  # of the cube root of a site's volume: about 0.01 Å
_OCCUPANCY_DIGITS = 4  # sites that agree in so many are alike
_VACUUM = 2.5  # a gap of this many site distances, and over 7 Å, holds no bond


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
            return replace(lattice, occupied=cls.of(*sites)) if sites.occupancies else lattice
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
        if cell.shape != (3, 3) or positions.shape != (len(species), 3):
            raise InputError("a lattice needs three cell vectors, and species for each position")
        if not (np.isfinite(positions).all() and 0 < abs(np.linalg.det(cell)) < np.inf):
            raise InputError("the lattice's cell has no volume, or a number is not finite")
        if len(species) > MAX_SITES:
            raise InputError(f"a lattice's cell has at most {MAX_SITES:,} sites")
        # Sites with the same choice of species must number those in the same order.
        choices: dict[frozenset[str], tuple[str, ...]] = {}
        listed = [choices.setdefault(frozenset(names), names) for names in map(_choice, species)]
        contents = list(zip(listed, _shares(species, occupancies, listed), strict=True))
        kinds = sorted(dict.fromkeys(contents), key=lambda kind: len(kind[0]) == 1)
        if not kinds or len(kinds[0][0]) == 1:
            raise InputError(
                "no site has a choice of species; give --species for a pure element, "
                "and for a compound partial occupancies or a lat.in"
            )

        tolerance = _SYMMETRY_TOLERANCE * np.cbrt(abs(np.linalg.det(cell)) / len(species))
        gaps = positions[:, None] - positions
        apart = np.linalg.norm((gaps - gaps.round()) @ cell, axis=-1)
        if (apart < 10 * tolerance).sum() > len(positions):
            raise InputError("two sites of the lattice coincide; list their species as one")
        crystal = cell, positions, np.array([kinds.index(content) for content in contents])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # it will raise, not return None
            primitive = spglib.standardize_cell(crystal, True, no_idealize=True, symprec=tolerance)
            smaller = primitive is not None and len(primitive[2]) < len(species)
            cell, positions, kind = primitive if smaller else crystal
            symmetry = spglib.get_symmetry((cell, positions, kind), symprec=tolerance)
        if symmetry is None:
            raise InputError("the lattice's symmetry cannot be found; give it with more digits")
        order = np.argsort(kind, kind="stable")
        names, shares = zip(*(kinds[number] for number in kind[order]), strict=True)
        return cls(
            cell=cell,
            positions=positions[order],
            species=names,
            rotations=symmetry["rotations"].astype(np.int64),
            translations=symmetry["translations"],
            occupancies=None if occupancies is None else shares,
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
        around = np.indices((3, 3, 3)).reshape(3, -1).T - 1
        lengths = (np.linalg.norm((gaps - gaps.round() + n) @ reduced, axis=-1) for n in around)
        return float(min(length[length > 0].min(initial=np.inf) for length in lengths))

    @cached_property
    def vacuum(self) -> Integers | None:
        """(3,): the lattice vector that crosses the empty space around a slab, if it is one."""
        reduced, change = minkowski_reduce(self.cell)
        normal = np.linalg.inv(reduced)[:, 2]
        levels = np.sort(self.positions @ self.cell @ normal % 1)
        gap = np.diff(levels, append=levels[0] + 1).max() / np.linalg.norm(normal)
        return change[2] if gap > _VACUUM * self.spacing and gap > 7 else None

    @cached_property
    def charges(self) -> Floats | None:
        """(sites, most choices): each label's charge; None unless every element states one."""
        sites = [list(map(parse_species, names)) for names in self.species]
        if any(held.charge is None and held.element != VACANCY for site in sites for held in site):
            return None
        most = max(map(len, sites))
        return np.array(
            [[s.charge or 0 for s in site] + [0] * (most - len(site)) for site in sites], float
        )

    def cartesian(self, sites: Integers) -> Floats:
        """(..., 3), from sites: (..., 4)."""
        return (sites[..., :3] + self.positions[sites[..., 3]]) @ self.cell

    def images(self, sites: Integers) -> Integers:
        """(operations, ..., 4): where each symmetry operation takes sites: (..., 4)."""
        moved = self.images_in_cell[:, sites[..., 3]]
        rotated = sites[..., :3].reshape(-1, 3) @ self.rotations.transpose(0, 2, 1)
        moved[..., :3] += rotated.reshape(len(moved), *sites.shape[:-1], 3)
        return moved

    def cells_within(self, reach: float) -> Integers:
        """(cells, 3): a box that holds every lattice vector up to this length."""
        reduced, change = minkowski_reduce(self.cell)
        steps = np.ceil(reach * np.linalg.norm(np.linalg.inv(reduced), axis=0)).astype(int)
        return (np.indices(2 * steps + 1).reshape(3, -1).T - steps) @ change

    def __repr__(self) -> str:
        sites = " ".join(f"({','.join(names)})" for names in self.species)
        return f"ParentLattice({sites}, {len(self.rotations)} symmetry operations)"

    @cached_property
    def images_in_cell(self) -> Integers:
        """(operations, sites, 4): the images of the sites of cell 0."""
        images = []
        for rotation, translation in zip(self.rotations, self.translations, strict=True):
            gaps = (self.positions @ rotation.T + translation)[:, None] - self.positions
            site = np.linalg.norm((gaps - gaps.round()) @ self.cell, axis=-1).argmin(1)
            images.append(np.c_[gaps[np.arange(len(site)), site].round(), site])
        return np.array(images, dtype=np.int64)


def _shares(
    species: Sequence[Sequence[str]],
    occupancies: Sequence[Sequence[float]] | None,
    listed: list[tuple[str, ...]],
) -> list[tuple[float, ...]]:
    """Each site's occupancies in the order of its `listed` species; none if none are given."""
    if occupancies is None:
        return [()] * len(listed)
    found = []
    for given, shares, names in zip(species, occupancies, listed, strict=True):
        by_name = dict(zip(_choice(given), shares, strict=True))
        found.append(tuple(round(float(by_name[name]), _OCCUPANCY_DIGITS) for name in names))
    return found


def _choice(names: Sequence[str]) -> tuple[str, ...]:
    choice = tuple(map(species_name, names.split(",") if isinstance(names, str) else names))
    if not 0 < len(set(choice)) == len(choice) <= MAX_SPECIES:
        raise InputError(f"a site needs 1 to {MAX_SPECIES} different species, not {list(choice)}")
    return choice
