"""Reading structures: each gets an id, and those that cannot be used are named and left out.

Files are cut into parts that can be parsed, and cached, one without the others.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, groupby, islice, pairwise, tee
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pymatgen.core import DummySpecies, Structure

from matexplore.crystals.cell import Cell
from matexplore.crystals.find import EXPECTED, StructureFile, find, names_from_paths
from matexplore.crystals.formats.entry import ID_KEYS, Entry, attempt, check_sites, refusal
from matexplore.crystals.formats.parse import parse
from matexplore.errors import InputError
from matexplore.files import PathLike

log = logging.getLogger(__name__)

Structures = PathLike | Iterable[PathLike] | Mapping[str, Structure]
"""A file or folder, several of them, or structures already read, by id."""

FRAMES_PER_PART = 64
_FRAME_START = re.compile(rb"^[ \t]*\d+[ \t]*\r?\n", re.MULTILINE)
MIN_VOLUME_PER_SITE = 0.5  # Å^3; diamond has 5.7
_MIN_VOLUME_AT_ANY_SCALE = 1e-6


class HasProperties(Protocol):
    """Whatever carries the values from its file, among which may be its id."""

    @property
    def properties(self) -> Mapping[str, Any]: ...


K = TypeVar("K", bound=HasProperties)


@dataclass(frozen=True)
class FilePart:
    """A file, or some of its frames, and the `companions` by name that its format reads too.

    `fault` says why the file could not be read, if so.
    """

    content: bytes = b""
    form: str = ""
    companions: Mapping[str, bytes] = field(default_factory=dict)
    fault: str = ""

    def entries(self, convert: Callable[[Cell], K]) -> Iterator[Entry[K]]:
        """What `convert` makes of each cell in it, or why that one is left out."""
        if self.fault:
            yield Entry(None, self.fault)
            return
        try:
            parsed = parse(self.content, self.form, self.companions)
            yield from (converted(entry, convert) for entry in parsed)
        except Exception as error:  # parsers raise errors of every kind
            yield refusal(error)


def parts_of(file: StructureFile) -> Iterator[FilePart]:
    """Cut a file into at least one part: an extended XYZ file by frames, any other not at all."""
    try:
        if (form := file.format) is None:
            raise ValueError(f"it is not a known structure format; {EXPECTED}")
        content = file.read()
        companions = file.companions()
    except Exception as error:  # decompressors raise errors of every kind
        yield FilePart(fault=refusal(error).note)
        return
    cuts = []
    if form == "extxyz":
        first_frames_of_parts = islice(_FRAME_START.finditer(content), 0, None, FRAMES_PER_PART)
        cuts = [match.start() for match in first_frames_of_parts][1:]
    for start, end in pairwise([0, *cuts, len(content)]):
        yield FilePart(content[start:end], form, companions)


def converted(entry: Entry[Cell], convert: Callable[[Cell], K]) -> Entry[K]:
    """The entry with `convert` applied to its cell; an error becomes its note."""
    if (cell := entry.value) is None:
        return Entry(None, entry.note, entry.number)
    result = attempt(lambda: Entry(convert(cell), entry.note))
    return replace(result, number=entry.number)


Reader = Callable[[Iterator[FilePart]], Iterator[Iterator[Entry[K]]]]
"""From parts of files to the converted entries of each, in order."""


def read_structures(source: Structures, *, strict: bool = False) -> dict[str, Structure]:
    """Read crystal structures, and return them by id in the order of the input.

    `source` is a structure file, a folder or an archive of them, a list of those, or a mapping
    from ids to pymatgen Structures. An id is the one that the file states, or else its name.
    What cannot be read is named in a warning and left out; with `strict` it is an error.
    """
    return dict(iter_structures(source, strict=strict))


def iter_structures(
    source: Structures, *, on_lattice: bool = False, strict: bool = False
) -> Iterator[tuple[str, Structure]]:
    """Like `read_structures`, but yield `(id, structure)` one at a time, to save memory.

    Structures `on_lattice` may have any scale, and mark vacant sites with X.
    """
    return iter_converted(source, lambda cell: checked(cell, on_lattice).structure(), strict=strict)


def iter_converted(
    source: Structures,
    convert: Callable[[Cell], K],
    read: Reader[K] | None = None,
    *,
    strict: bool = False,
) -> Iterator[tuple[str, K]]:
    """Yield each id with what `convert` makes of its cell, or leave it out if that raises."""
    origins: dict[str, str] = {}
    faults: list[str] = []
    reported_count = 0
    for default_id, origin, entry in _entries(source, convert, read):
        if entry.value is None:
            faults.append(f"{origin}: {entry.note}")
            if strict:
                raise InputError(faults[0])
        else:
            stated_id = "" if isinstance(source, Mapping) else _stated_id(entry.value)
            name = stated_id or default_id
            if name in origins:
                raise InputError(
                    f"{origin}: the id {name!r} is already used by {origins[name]}; rename one"
                )
            origins[name] = origin
            if entry.note:
                log.warning("%s: %s", origin, entry.note)
            yield name, entry.value
        # A lone bad input is to give one error, and no warning before it.
        if origins or len(faults) > 1:
            for fault in faults[reported_count:]:
                log.warning("left out %s", fault)
            reported_count = len(faults)
    if not origins and not faults:
        raise InputError("no structures were given")
    if not origins:
        others = f" (nor can the other {len(faults) - 1:,} be used)" if len(faults) > 1 else ""
        raise InputError(faults[0] + others)
    if faults:
        log.warning("read %s structures; left out %s", f"{len(origins):,}", f"{len(faults):,}")


def listed(source: Structures) -> Structures:
    """`source` in a form that can be gone through twice, as the result of a glob cannot."""
    return source if isinstance(source, Mapping) else roots(source)


def roots(source: Structures) -> list[Path]:
    """The files and folders that `source` names."""
    if isinstance(source, Mapping):
        return []
    if isinstance(source, str | os.PathLike):
        return [Path(source)]
    return [Path(path) for path in source]


def checked(cell: Cell, on_lattice: bool = False) -> Cell:
    """The cell itself; raises ValueError if it cannot be a crystal."""
    check_sites(len(cell))
    min_volume = _MIN_VOLUME_AT_ANY_SCALE if on_lattice else MIN_VOLUME_PER_SITE
    if not cell.volume / len(cell) >= min_volume:  # which NaN fails too
        raise ValueError(
            f"{len(cell)} sites do not fit in {cell.volume:.3g} Å^3; "
            "check that the cell is three-dimensional and in Å"
        )
    if not abs(cell.coordinates).max() < float("inf"):
        raise ValueError("a coordinate is not a finite number; mend the file")
    for species in chain.from_iterable(cell.contents):
        if isinstance(species, DummySpecies) and not (on_lattice and species.symbol == "X"):
            raise ValueError(f"{species.symbol!r} is not an element; mend the file")
    return cell


def _stated_id(value: HasProperties) -> str:
    """The id that a structure's file states for it; empty if none."""
    for key in ID_KEYS:
        if (name := value.properties.get(key)) is not None:
            return str(name).strip()
    return ""


def _entries(
    source: Structures, convert: Callable[[Cell], K], read: Reader[K] | None
) -> Iterator[tuple[str, str, Entry[K]]]:
    """For each entry: the id that its place gives, that place in words, and the entry."""
    if isinstance(source, Mapping):
        for name, structure in source.items():
            cell_entry = attempt(lambda given: Entry(Cell.of(given)), structure)
            yield str(name), f"structure {name!r}", converted(cell_entry, convert)
        return
    files = [file for root in roots(source) for file in find(root)]
    name_of = _namer(files)
    for number, entries in _entries_by_file(files, convert, read):
        for suffix, entry in _with_suffixes(entries):
            needs_name = entry.value is not None and not _stated_id(entry.value)
            name = name_of(number) if needs_name else ""
            yield name + suffix, f"{files[number].path}{suffix}", entry


def _entries_by_file(
    files: list[StructureFile], convert: Callable[[Cell], K], read: Reader[K] | None
) -> Iterator[tuple[int, Iterator[Entry[K]]]]:
    """Each file's number and entries. The parts of all files go through `read` as one stream."""
    numbered_parts = (
        (number, part) for number, file in enumerate(files) for part in parts_of(file)
    )
    for_parts, for_numbers = tee(numbered_parts)
    parts = (part for _, part in for_parts)
    numbers = (number for number, _ in for_numbers)
    results = read(parts) if read else (part.entries(convert) for part in parts)
    for number, group in groupby(zip(numbers, results, strict=True), key=itemgetter(0)):
        yield number, chain.from_iterable(entries for _, entries in group)


def _with_suffixes(entries: Iterator[Entry[K]]) -> Iterator[tuple[str, Entry[K]]]:
    """Each entry of a file, with the suffix, such as ":3", that tells it from the others."""
    first_two = list(islice(entries, 2)) or [Entry(None, "it holds no structure")]
    for position, entry in enumerate(chain(first_two, entries)):
        number = position if entry.number is None else entry.number
        needs_suffix = len(first_two) > 1 or number != 0
        suffix = f":{number}" if needs_suffix else ""
        yield suffix, entry


def _namer(files: list[StructureFile]) -> Callable[[int], str]:
    """From a file's place in `files` to its name, or its path if that name would be used twice."""
    namesakes: dict[str, list[int]] = {}
    for number, file in enumerate(files):
        namesakes.setdefault(file.name, []).append(number)

    @cache
    def renamed(name: str) -> dict[int, str]:
        """New names for those files of this name whose ids would clash: a with a, a:0 with a:0."""
        id_forms = {number: _is_numbered(files[number]) for number in namesakes[name]}
        uses = Counter(id_forms.values())
        clashing = [n for n, form in id_forms.items() if form is not None and uses[form] > 1]
        new_names = names_from_paths([files[number] for number in clashing])
        return dict(zip(clashing, new_names, strict=True))

    def name_of(number: int) -> str:
        name = files[number].name
        return renamed(name).get(number, name) if len(namesakes[name]) > 1 else name

    return name_of


def _is_numbered(file: StructureFile) -> bool | None:
    """Whether the ids that a file's name gives carry a number; None if its name gives no id."""
    entries = chain.from_iterable(part.entries(lambda cell: cell) for part in parts_of(file))
    for suffix, entry in _with_suffixes(entries):
        if entry.value and not _stated_id(entry.value):
            return suffix != ""
    return None
