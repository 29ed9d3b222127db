"""Files that describe a parent lattice: which species each site may hold."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matexplore.crystals.formats.atat import parse_sites
from matexplore.crystals.formats.entry import SizeError
from matexplore.crystals.read import iter_structures
from matexplore.errors import InputError, one_line, unreadable
from matexplore.files import PathLike

VACANCY = "Vac"
_FULL = 0.99  # occupancies such as 0.333 three times are meant to fill their site


class Sites(NamedTuple):
    """cell: (3, 3), a vector in each row, in Å; positions: (sites, 3), fractional."""

    cell: NDArray[np.float64]
    positions: NDArray[np.float64]
    species: list[list[str]]


def read_sites(path: PathLike) -> Sites:
    """From an ATAT `lat.in`, or a structure whose sites are shared or partly empty."""
    if Path(path).suffix.lower() == ".in":
        try:
            return Sites(*parse_sites(Path(path).read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise unreadable(path, error) from error
        except SizeError as error:
            raise InputError(f"{path}: {error}") from error
        except (ValueError, IndexError, AssertionError) as error:
            raise InputError(
                f"{path}: is not an ATAT lattice ({one_line(error)}); it needs axes, "
                "three cell vectors, and sites such as '0 0 0 Ag,Pd'"
            ) from error
    (_, structure), *others = iter_structures(path, on_lattice=True, strict=True)
    if others:
        raise InputError(f"{path}: holds {len(others) + 1} structures; a lattice is one")
    species = [
        [*site.species.element_composition.as_dict(), *[VACANCY] * (site.species.num_atoms < _FULL)]
        for site in structure
    ]
    return Sites(structure.lattice.matrix, structure.frac_coords, species)
