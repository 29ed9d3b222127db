"""Files that describe a parent lattice: which species each site may hold."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.geometry import cellpar_to_cell
from numpy.typing import NDArray

from matexplore.crystals.reading import iter_structures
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
            return _parse_atat(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise unreadable(path, error) from error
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


def _parse_atat(text: str) -> Sites:
    rows = [line.split() for line in text.splitlines() if line.strip()]
    # The axes are a, b, c and three angles, or three vectors. All else is in units of them.
    if len(rows[0]) == 6:
        axes, rows = cellpar_to_cell(np.array(rows[0], dtype=float)), rows[1:]
    else:
        axes, rows = np.array(rows[:3], dtype=float), rows[3:]
    vectors = np.array(rows[:3], dtype=float)
    positions = np.array([row[:3] for row in rows[3:]], dtype=float) @ np.linalg.inv(vectors)
    # A label may carry a suffix, as in Ag_T, and an occupancy, as in Ag=0.5.
    labels = [re.sub(r"=[^,;\s]*", "", " ".join(row[3:])) for row in rows[3:]]
    species = [re.findall(r"([A-Za-z]+)[^,;\s]*", label) for label in labels]
    return Sites(vectors @ axes, positions, species)
