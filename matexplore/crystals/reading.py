"""Finding structure files, and giving each structure in them an id."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from monty.io import zopen
from pymatgen.core import DummySpecies, Structure

from matexplore.crystals.formats import BY_SUFFIX, ID_KEYS, Parser, parse_poscar
from matexplore.errors import InputError, one_line
from matexplore.files import PathLike

Structures = PathLike | Iterable[PathLike] | Mapping[str, Structure]
"""A file or folder, several of them, or structures already read, by id."""

MAX_SITES = 20_000
MIN_VOLUME_PER_SITE = 0.5  # Å^3; diamond has 5.7
_COMPRESSIONS = (".gz", ".bz2", ".xz")
_FIXED_NAMES = ("POSCAR", "CONTCAR")


def read_structures(source: Structures) -> dict[str, Structure]:
    """Map each id to its structure, in the order of the input."""
    return dict(iter_structures(source))


def iter_structures(
    source: Structures, *, on_lattice: bool = False
) -> Iterator[tuple[str, Structure]]:
    """Yield `(id, structure)` one at a time, so that large sets need not fit in memory.

    Structures `on_lattice` may have any scale, and mark vacant sites with X.
    """
    origins: dict[str, str] = {}
    for name, structure, origin in _entries(source):
        if name in origins:
            raise InputError(
                f"{origin}: the id {name!r} is already used by {origins[name]}; rename one of them"
            )
        origins[name] = origin
        _check(structure, origin, on_lattice)
        yield name, structure
    if not origins:
        raise InputError("no structures were given")


def reduced_formula(structure: Structure) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pymatgen sorts by electronegativity, which He lacks
        return str(structure.composition.element_composition.reduced_formula)


def _entries(source: Structures) -> Iterator[tuple[str, Structure, str]]:
    if isinstance(source, Mapping):
        for name, structure in source.items():
            yield str(name), structure, f"structure {name!r}"
        return
    for root in [source] if isinstance(source, str | os.PathLike) else source:
        for path, name in _files(Path(root)):
            structures = _parse(path)
            first = list(islice(structures, 2))
            if not first:
                raise InputError(f"{path}: holds no structure; remove or replace the file")
            several = len(first) > 1
            for number, structure in enumerate(chain(first, structures)):
                keyed = (structure.properties.get(key) for key in ID_KEYS)
                own = next((str(value).strip() for value in keyed if value is not None), "")
                position = f":{number}" if several else ""
                yield own or name + position, structure, f"{path}{position}"


def _files(root: Path) -> list[tuple[Path, str]]:
    """Each structure file at or under `root`, with the id that its name gives."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder; check the path")
    if not root.is_dir():
        return [(root, _name(root, Path()))]
    paths = sorted(
        path
        for path in root.rglob("*")
        if path.is_file()
        and _parser(path)
        and path.name != "atom_init.json"  # the element table of a CGCNN-style folder
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    )
    # A finished VASP run holds its input beside its result.
    relaxed = {path.parent for path in paths if without_compression(path).name == "CONTCAR"}
    paths = [
        p for p in paths if not (without_compression(p).name == "POSCAR" and p.parent in relaxed)
    ]
    if not paths:
        raise InputError(f"{root}: holds no structure files; {_expected()}")
    return [(path, _name(path, root)) for path in paths]


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def _name(path: Path, root: Path) -> str:
    plain = without_compression(path)
    if plain.name.upper() in _FIXED_NAMES:
        folder = Path(os.path.relpath(path.parent, root))
        outside = not folder.parts or folder.parts[0] == ".."
        return path.resolve().parent.name if outside else folder.as_posix()
    return plain.stem if plain.suffix.lower() in BY_SUFFIX else plain.name


def _parser(path: Path) -> Parser | None:
    plain = without_compression(path)
    if plain.suffix.lower() in BY_SUFFIX:
        return BY_SUFFIX[plain.suffix.lower()]
    return parse_poscar if any(name in plain.name.upper() for name in _FIXED_NAMES) else None


def _expected() -> str:
    return f"expected {', '.join(BY_SUFFIX)}, POSCAR or CONTCAR, compressed or not"


def _parse(path: Path) -> Iterator[Structure]:
    parser = _parser(path)
    if parser is None:
        raise InputError(f"{path}: is not a known structure format; {_expected()}")
    try:
        # Bytes outside UTF-8 occur only in titles and author names, which are not used.
        with zopen(path, mode="rt", encoding="utf-8-sig", errors="replace") as stream:
            text = str(stream.read())
        yield from parser(text)
    except Exception as error:  # the parsers raise anything from KeyError to AssertionError
        raise InputError(
            f"{path}: cannot be read as a structure ({one_line(error)}); mend or remove the file"
        ) from error


def _check(structure: Structure, origin: str, on_lattice: bool) -> None:
    if not 0 < len(structure) <= MAX_SITES:
        raise InputError(f"{origin}: has {len(structure)} sites; the range is 1 to {MAX_SITES:,}")
    if not structure.volume / len(structure) >= (1e-6 if on_lattice else MIN_VOLUME_PER_SITE):
        raise InputError(
            f"{origin}: {len(structure)} sites do not fit in {structure.volume:.3g} Å^3; "
            "check that the cell is three-dimensional and in Å"
        )
    if not abs(structure.frac_coords).max() < float("inf"):
        raise InputError(f"{origin}: a coordinate is not a finite number; mend the file")
    for species in structure.composition:
        if isinstance(species, DummySpecies) and not (on_lattice and species.symbol == "X"):
            raise InputError(f"{origin}: {species.symbol!r} is not an element; mend the file")
