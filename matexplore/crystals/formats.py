"""One parser for each structure format: text in, structures out, the cell as written."""

import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from pymatgen.core import Composition, Element, Lattice, Structure

ID_KEYS = ("material_id", "id", "tag")

Parser = Callable[[str], Iterator[Structure]]

_XYZ_PAIR = re.compile(r"""([^\s=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S+))""")


def parse_cif(text: str) -> Iterator[Structure]:
    from pymatgen.io.cif import CifParser

    with warnings.catch_warnings():
        # pymatgen remarks on every rounded coordinate; what it cannot read, it raises.
        warnings.simplefilter("ignore")
        parser = CifParser.from_str(text)
        structures = parser.parse_structures(primitive=False, on_error="ignore")
    blocks = sum("_atom_site_fract_x" in block for block in parser.as_dict().values())
    if len(structures) < blocks:
        raise ValueError(f"only {len(structures)} of its {blocks} data blocks can be read")
    yield from structures


def parse_poscar(text: str) -> Iterator[Structure]:
    from pymatgen.io.vasp.inputs import Poscar

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        poscar = Poscar.from_str(text, read_velocities=False)
        if not poscar.true_names:
            # VASP 4 has no species line, and pymatgen then invents H, He, ... Writers of
            # that format list the species in the comment line.
            names = poscar.comment.split()
            if len(names) != len(poscar.natoms) or not all(map(Element.is_valid_symbol, names)):
                raise ValueError("it names no elements; add a species line above the atom counts")
            poscar = Poscar.from_str(text, default_names=names, read_velocities=False)
    yield poscar.structure


def parse_extxyz(text: str) -> Iterator[Structure]:
    from ase.io.extxyz import read_extxyz

    frames = io.StringIO(text.strip() + "\n")
    for atoms in read_extxyz(frames, index=slice(None), properties_parser=_xyz_header):
        if atoms.cell.rank < 3:
            raise ValueError('a frame has no unit cell; add Lattice="..." to its second line')
        symbols = atoms.get_chemical_symbols()
        # Sites that share one Composition are built several times faster.
        occupants = {symbol: Composition({symbol: 1}) for symbol in set(symbols)}
        # ASE moves keys such as `energy` out of `info` and into a calculator.
        results = atoms.calc.results if atoms.calc else {}
        yield Structure(
            Lattice(atoms.cell.array),
            [occupants[symbol] for symbol in symbols],
            atoms.get_scaled_positions(wrap=False),
            properties={**atoms.info, **results},
        )
    # ASE takes a blank line for the end of the file.
    if re.search(r"\n\s*\n\s*\d+\s*\n.*Lattice", text.strip()):
        raise ValueError("it has a blank line between frames; remove the blank lines")


def _xyz_header(line: str) -> dict[str, Any]:
    from ase.io.extxyz import key_val_str_to_dict

    header: dict[str, Any] = key_val_str_to_dict(line)
    # ASE would turn the ids 007, 1e3 and F into 7, 1000.0 and False.
    for key, *spellings in _XYZ_PAIR.findall(line):
        if key in ID_KEYS:
            header[key] = "".join(spellings)
    return header


def parse_json(text: str) -> Iterator[Structure]:
    content = json.loads(text)
    for entry in content if isinstance(content, list) else [content]:
        if not isinstance(entry, dict) or not {"lattice", "sites"} <= entry.keys():
            raise ValueError("it is not a pymatgen Structure or a list of them")
        # Structure.from_dict would import any class that a site's properties name.
        sites = [{"species": site["species"], "abc": site["abc"]} for site in entry["sites"]]
        structure = Structure.from_dict({"lattice": entry["lattice"], "sites": sites})
        structure.properties = dict(entry.get("properties") or {})
        structure.properties.update({key: entry[key] for key in ID_KEYS if key in entry})
        yield structure


BY_SUFFIX: dict[str, Parser] = {
    ".cif": parse_cif,
    ".extxyz": parse_extxyz,
    ".xyz": parse_extxyz,
    ".vasp": parse_poscar,
    ".poscar": parse_poscar,
    ".contcar": parse_poscar,
    ".json": parse_json,
}
