"""ATAT's `lat.in` and `str.out`, and the files that a finished run leaves beside the latter."""

import logging
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np
from ase.geometry import cellpar_to_cell
from numpy.typing import NDArray
from pymatgen.core import Composition

from matexplore.crystals.cell import Cell, as_pymatgen
from matexplore.crystals.formats.entry import Entry, SizeError, attempt, check_sites
from matexplore.crystals.species import SPELLING, VACANCY, parse_species

log = logging.getLogger(__name__)

RELAXED = "relaxed_structure"  # the property that holds str_relax.out, or None
_LINE = re.compile(r"\S[^\r\n]*")
_END = re.compile(r"(?m)^[ \t]*end[ \t\r]*$")
# A label may also carry a suffix, as in Ag_T, and an occupancy, as in Ag=0.5.
_SPECIES = re.compile(rf"({SPELLING})[^,;/\s]*")
_OCCUPANCY = re.compile(r"=\s*(\d+/[1-9]\d*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?)(?=[,;/\s]|$)")


def parse_sites(text: str) -> tuple[NDArray[np.float64], NDArray[np.float64], list[list[str]]]:
    """The cell (3, 3) in Å, fractional positions (sites, 3), and the species on each site."""
    # The axes are a, b, c and three angles, or three vectors. All else is in units of them.
    first_line = _LINE.search(text)
    has_angles = first_line is not None and len(first_line[0].split()) == 6
    header_lines = 4 if has_angles else 6
    line_count = sum(1 for _ in _LINE.finditer(text))
    check_sites(max(1, line_count - header_lines))
    rows = [line.split() for line in _LINE.findall(text)]
    if has_angles:
        axes = cellpar_to_cell(np.array(rows[0], dtype=float))
        rows = rows[1:]
    else:
        axes = np.array(rows[:3], dtype=float)
        rows = rows[3:]
    vectors = np.array(rows[:3], dtype=float)
    sites = rows[3:]
    positions = np.array([words[:3] for words in sites], dtype=float) @ np.linalg.inv(vectors)
    return vectors @ axes, positions, [_species_on(words) for words in sites]


def _species_on(words: list[str]) -> list[str]:
    """The species that follow the three coordinates among the words of a site's line."""
    return [match[1] for match in _SPECIES.finditer(" ".join(words[3:]))]


def parse_occupancies(text: str, sites: int) -> list[list[float]] | None:
    """The share of each species on each site, as in Ag=0.75; None unless every choice has one."""
    occupancies = []
    for line in _LINE.findall(text)[-sites:]:
        shares = _OCCUPANCY.findall(line)
        choices = len(_species_on(line.split()))
        if choices > 1 and len(shares) != choices:
            if "=" in text:
                log.warning("the lattice's occupancies are passed over, as %r lacks some", line)
            return None
        occupancies.append([float(Fraction(share)) for share in shares] or [1.0])
    return occupancies


def parse_run(content: bytes, companions: Mapping[str, bytes]) -> Iterator[Entry[Cell]]:
    """The structures of a `str.out`. `companions` holds the run's other files by name."""
    if "error" in companions:
        raise ValueError("its folder holds an `error` file; mend the run, and remove that file")
    blocks = [block for block in _END.split(_decoded(content)) if block.strip()]
    files = {}
    if len(blocks) == 1:  # a list of structures is no run
        files = {name: _decoded(data) for name, data in companions.items()}
    for block in blocks:
        yield attempt(_parse_block, block, files)


def _decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def _parse_block(text: str, files: Mapping[str, str]) -> Entry[Cell]:
    """One structure, with the energy and the relaxed structure from its run's other `files`."""
    cell = _parse_cell(text)
    if energy := files.get("energy", "").strip():
        try:
            cell.properties["energy"] = float(energy.lower().replace("d", "e"))
        except ValueError:
            raise ValueError(f"its `energy` file holds {energy[:40]!r}, not one number") from None
    relaxed = attempt(lambda: Entry(_parse_cell(files["str_relax.out"]))).value
    cell.properties[RELAXED] = relaxed.structure() if relaxed else None
    if "str_relax.out" in files and not relaxed:
        return Entry(cell, note="its str_relax.out cannot be read; did the run finish?")
    return Entry(cell)


def _parse_cell(text: str) -> Cell:
    try:
        vectors, positions, species = parse_sites(text)
        names = [name for (name,) in species]
    except SizeError:
        raise
    except (ValueError, IndexError, AssertionError) as error:
        raise ValueError("it needs axes, three vectors, and lines such as '0 0 0 Ag'") from error
    return named_cell(vectors, positions, names)


def named_cell(
    vectors: NDArray[np.float64], positions: NDArray[np.float64], names: list[str]
) -> Cell:
    """A cell from each site's label, such as Ag, Mn3+ or Vac. Vacant sites are left out."""
    occupied = [row for row, name in enumerate(names) if parse_species(name).element != VACANCY]
    labels, kinds = np.unique([names[row] for row in occupied], return_inverse=True)
    contents = [Composition({as_pymatgen(parse_species(str(label))): 1}) for label in labels]
    return Cell(vectors, positions[occupied], kinds, contents)
