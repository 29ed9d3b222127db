"""VASP's POSCAR and CONTCAR, with the checks that pymatgen leaves out."""

import re
import warnings

import numpy as np
from pymatgen.core import Element, Lattice, Structure
from pymatgen.io.vasp.inputs import Poscar

from matexplore.crystals.formats.entry import MAX_SITES, check_sites
from matexplore.errors import one_line

_ROW = re.compile(r"\s*([-+]?[\d.]+([eE][-+]?\d+)?(\s+|$)){3}")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_HEADER_LINES = 30  # VASP wraps species and counts, each over at most ten lines


def parse_poscar(text: str) -> Structure:
    """The structure in the text of a POSCAR or CONTCAR."""
    most_lines = MAX_SITES + _HEADER_LINES
    comment, *lines = text.split("\n", maxsplit=most_lines)[:most_lines]
    lines = [_cleaned(line) for line in lines]
    _check_counts(lines[4:])  # after the scale and the three vectors
    stretch = None
    if lines and _ROW.match(lines[0]):  # a scale for each Cartesian axis
        stretch = np.array(lines[0].split()[:3], dtype=float)
        lines[0] = "1"
    text = "\n".join([comment.strip() or "untitled", *lines])
    poscar = _read(text)
    if not poscar.true_names:
        # VASP 4 has no species line, and pymatgen then invents H, He, ...
        poscar = _read(text, _names_in_comment(comment, poscar.natoms))
    structure = poscar.structure
    if stretch is not None:
        structure.lattice = Lattice(structure.lattice.matrix * stretch)
    return structure


def _cleaned(line: str) -> str:
    """The line without a comment, and with 1e0 for Fortran's 1D0."""
    before_comment = re.split("[!#]", line)[0]
    return _FORTRAN_EXPONENT.sub("e", before_comment.strip())


def _read(text: str, names: list[str] | None = None) -> Poscar:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return Poscar.from_str(text, default_names=names, read_velocities=False)
        except Exception as error:  # anything from IndexError to its own ParseError
            raise ValueError(f"it is cut short, or is no POSCAR ({one_line(error)})") from error


def _names_in_comment(comment: str, counts: list[int]) -> list[str]:
    """The species in a comment such as 'Zn S', or 'Zn2S2' if its amounts are the counts."""
    terms = re.findall(r"([A-Z][a-z]?)(\d*)", comment)
    names = [symbol for symbol, _ in terms]
    amounts = [int(n or 1) for _, n in terms]
    is_list = comment.split() == names and len(names) == len(counts)
    is_formula = "".join(comment.split()) == "".join(map("".join, terms)) and amounts == counts
    if not ((is_list or is_formula) and all(map(Element.is_valid_symbol, names))):
        raise ValueError("it names no elements; add a species line above the atom counts")
    return names


def _check_counts(lines: list[str]) -> None:
    """Check the lines after the lattice: species, counts, a mode or two, and coordinates."""
    try:
        counts_row = next(row for row, line in enumerate(lines) if not line[:1].isalpha())
        mode_row = next(row for row in range(counts_row, len(lines)) if lines[row][:1].isalpha())
        counts = [int(word) for word in " ".join(lines[counts_row:mode_row]).split()]
    except (StopIteration, ValueError):
        counts = []
    if not counts or min(counts) < 0:
        raise ValueError(
            "it is cut short, or is no POSCAR: the lattice must be followed by the species, "
            "their counts, and Direct or Cartesian"
        )
    sites = sum(counts)
    check_sites(sites)
    names = len(" ".join(lines[:counts_row]).split())
    if names > len(counts):
        raise ValueError(f"it names {names} species and counts {len(counts)}; mend those lines")
    has_selective_dynamics = lines[mode_row][:1].lower() == "s"
    mode_lines = 2 if has_selective_dynamics else 1
    row_after_atoms = mode_row + mode_lines + sites
    if row_after_atoms < len(lines) and _ROW.match(lines[row_after_atoms]):
        raise ValueError(f"it has more coordinates than its {sites} atoms; mend the counts")
