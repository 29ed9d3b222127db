"""Bytes in, structures out, the cell as written. Each parser loads when it is first needed."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

from pymatgen.core import Structure

from matexplore.crystals.cell import Cell
from matexplore.crystals.formats.entry import ID_KEYS, Entry, attempt, check_sites


def parse(content: bytes, form: str, companions: Mapping[str, bytes]) -> Iterator[Entry[Cell]]:
    """One entry for each structure; raises if the file as a whole is not of this format."""
    if form == "ase":
        from matexplore.crystals.formats.ase import parse_database

        return parse_database(content)
    if form == "vasprun":
        from matexplore.crystals.formats.vasprun import parse_vasprun

        return iter([Entry(Cell.of(parse_vasprun(content)))])
    if form == "atat":
        from matexplore.crystals.formats.atat import parse_run

        return parse_run(content, companions)
    # Bytes outside UTF-8 occur only in titles and author names, which are not used.
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace").read()
    if not text.strip():
        raise ValueError("it is empty")
    if "\0" in text[:100]:
        raise ValueError("it is not UTF-8 text; save it in that encoding")
    if form == "cif":
        from matexplore.crystals.formats.cif.read import parse_cif

        return parse_cif(text)
    if form == "extxyz":
        from matexplore.crystals.formats.ase import parse_extxyz

        return parse_extxyz(text)
    if form == "poscar":
        from matexplore.crystals.formats.poscar import parse_poscar

        return iter([Entry(Cell.of(parse_poscar(text)))])
    if form == "xsf":
        from matexplore.crystals.formats.xsf import parse_xsf

        return parse_xsf(text)
    return _parse_json(text)


def _parse_json(text: str) -> Iterator[Entry[Cell]]:
    """The entries of an ASE database, a CASM calculation, or one or more pymatgen Structures."""
    if '"nextid"' in text:
        from matexplore.crystals.formats.ase import parse_json_database

        return parse_json_database(text)
    if text.count('"sites"') == 1 and (sites := text.count('"abc"')):
        check_sites(sites)  # a file of several structures is decoded, for the others' sake
    content = json.loads(text)
    from matexplore.crystals.formats import casm

    if casm.is_calculation(content):
        return iter([attempt(casm.parse_calculation, content)])
    if isinstance(content, dict) and not _structure_in(content):  # structures by id
        content = [
            {"id": name, **document}
            for name, document in content.items()
            if isinstance(document, dict)
        ]
    documents = content if isinstance(content, list) else [content]
    if not any(map(_structure_in, documents)):
        raise ValueError("it holds no pymatgen Structure and is no ASE database")
    return (attempt(_parse_document, document) for document in documents)


def _structure_in(document: Any) -> dict[str, Any] | None:
    """A Structure's dictionary: the document itself, or its "structure" as in the Materials
    Project. None if it is neither.
    """
    inner = document.get("structure", document) if isinstance(document, dict) else None
    return inner if isinstance(inner, dict) and {"lattice", "sites"} <= inner.keys() else None


def _parse_document(document: Any) -> Entry[Cell]:
    if (inner := _structure_in(document)) is None:
        raise ValueError("it is not a pymatgen Structure")
    check_sites(len(inner["sites"]))
    # Structure.from_dict would import any class that a site's properties name.
    sites = [{"species": site["species"], "abc": site["abc"]} for site in inner["sites"]]
    structure = Structure.from_dict({"lattice": inner["lattice"], "sites": sites})
    # A bare Structure may have an id. A document around one may have any plain values.
    keys = ID_KEYS if inner is document else [key for key in document if not key.startswith("@")]
    properties = dict(inner.get("properties") or {})
    for key in keys:
        if isinstance(document.get(key), str | int | float):
            properties[key] = document[key]
    structure.properties = properties
    return Entry(Cell.of(structure))
