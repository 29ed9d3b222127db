"""Files that describe a parent lattice: which species each site may hold."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formats import casm
from matexplore.crystals.formats.atat import parse_occupancies, parse_sites
from matexplore.crystals.formats.entry import SizeError
from matexplore.crystals.read import iter_structures
from matexplore.crystals.species import VACANCY, species_of
from matexplore.errors import InputError, one_line, unreadable
from matexplore.files import PathLike

_FULL = 0.99  # occupancies such as 0.333 three times are meant to fill their site
_FULL_ALONE = 0.996  # for one species, which has no such rounding


class Sites(NamedTuple):
    """The sites of a parent lattice, as its file gives them.

    cell: (3, 3), a vector in each row, in Å; positions: (sites, 3), fractional
    `occupancies` has the share of each of a site's `species`, if the file states them.
    """

    cell: NDArray[np.float64]
    positions: NDArray[np.float64]
    species: list[list[str]]
    occupancies: list[list[float]] | None = None


def read_sites(path: PathLike) -> Sites:
    """Read an ATAT `lat.in`, a CASM `prim.json`, or a structure with partial occupancies."""
    if Path(path).suffix.lower() == ".in":
        return _atat_sites(path)
    if (prim := _casm_prim(path)) is not None:
        return _casm_sites(prim, path)
    return _structure_sites(path)


def _atat_sites(path: PathLike) -> Sites:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        cell, positions, species = parse_sites(text)
        return Sites(cell, positions, species, parse_occupancies(text, len(species)))
    except OSError as error:
        raise unreadable(path, error) from error
    except SizeError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, IndexError, AssertionError) as error:
        raise InputError(
            f"{path}: is not an ATAT lattice ({one_line(error)}); it needs axes, "
            "three cell vectors, and sites such as '0 0 0 Ag,Pd'"
        ) from error


def _casm_prim(path: PathLike) -> Any:
    """The file's JSON document if that is a CASM prim, and otherwise None."""
    if Path(path).suffix.lower() != ".json":
        return None
    try:
        content = Path(path).read_bytes()
        document = json.loads(content) if b'"basis"' in content else None
    except (OSError, ValueError, RecursionError):  # the reader of structures names the fault
        return None
    return document if casm.is_prim(document) else None


def _casm_sites(prim: dict[str, Any], path: PathLike) -> Sites:
    try:
        cell, positions, species = casm.prim_sites(prim)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: is not a CASM lattice ({one_line(error)}); each site of its basis needs "
            "a coordinate and occupants"
        ) from error
    return Sites(cell, positions, species)


def _structure_sites(path: PathLike) -> Sites:
    structures = [structure for _, structure in iter_structures(path, on_lattice=True, strict=True)]
    if len(structures) > 1:
        raise InputError(f"{path}: holds {len(structures)} structures; a lattice is one")
    (structure,) = structures
    contents = [_contents(site.species) for site in structure]
    return Sites(
        cell=structure.lattice.matrix,
        positions=structure.frac_coords,
        species=[list(shares) for shares in contents],
        occupancies=[list(shares.values()) for shares in contents],
    )


def _contents(composition: Any) -> dict[str, float]:
    """A site's share of each species, and of vacancies, from pymatgen's Composition."""
    shares: dict[str, float] = defaultdict(float)
    for species, share in composition.items():
        shares[str(species_of(species))] += share
    if composition.num_atoms < (_FULL if len(composition) > 1 else _FULL_ALONE):
        shares[VACANCY] += 1 - composition.num_atoms
    return shares
