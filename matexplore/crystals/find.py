"""Finding structure files in folders and archives, and the ids that their names give."""

import bz2
import gzip
import io
import logging
import lzma
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePath
from typing import IO, Any

from matexplore.crystals.skipped_files import is_unrelated, passed_over
from matexplore.errors import InputError, one_line

log = logging.getLogger(__name__)

MAX_BYTES = 2 << 30
FORMATS = {
    ".cif": "cif",
    ".mcif": "cif",
    ".extxyz": "extxyz",
    ".xyz": "extxyz",
    ".vasp": "poscar",
    ".poscar": "poscar",
    ".contcar": "poscar",
    ".xsf": "xsf",
    ".json": "json",
    ".db": "ase",
}
EXPECTED = f"expected {', '.join(FORMATS)}, POSCAR, CONTCAR, vasprun.xml or str.out"
_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ARCHIVES = (".zip", ".tar", ".tgz")
# A run's folder holds its structure several times, and the first of these is read.
_FIXED_NAMES = {
    "STR.OUT": "atat",
    "VASPRUN.XML": "vasprun",
    "CONTCAR": "poscar",
    "POSCAR": "poscar",
}
_ATAT_COMPANIONS = ("energy", "error", "str_relax.out")


@dataclass(frozen=True)
class StructureFile:
    """`root` is what the user named. If the file lies in an `archive`, that holds its bytes."""

    path: Path
    root: Path
    archive: Mapping[Path, bytes] | None = None

    @cached_property
    def name(self) -> str:
        """The id that its name gives."""
        return _name(self.path, Path() if self.path == self.root else self.root)

    @cached_property
    def format(self) -> str | None:
        """The name of its format, by its file name; None if that is unknown."""
        # In a folder only vasprun.xml is looked for; a file that the user names may be Al.xml.
        return _format(self.path) or (
            "vasprun" if _plain_name(self.path).endswith(".XML") else None
        )

    def read(self) -> bytes:
        """The file's content, decompressed."""
        return self._read(self.path)

    def companions(self) -> dict[str, bytes]:
        """By name, the content of the files that belong with it, as an ATAT run's `energy` does."""
        if self.format != "atat":
            return {}
        near = (self.path.with_name(name) for name in _ATAT_COMPANIONS)
        exists = Path.is_file if self.archive is None else self.archive.__contains__
        return {path.name: self._read(path) for path in near if exists(path)}

    def _read(self, path: Path) -> bytes:
        with path.open("rb") if self.archive is None else io.BytesIO(self.archive[path]) as stream:
            decompress = _COMPRESSIONS.get(path.suffix.lower())
            return _bounded(decompress(stream) if decompress else stream, MAX_BYTES)


def find(root: Path) -> list[StructureFile]:
    """The file `root`, or the structure files in that folder or archive, sorted by path."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder; check the path")
    archive = None
    if root.is_dir():
        held = [path.relative_to(root) for path in _walk(root, {root.resolve()})]
    elif without_compression(root).suffix.lower() in _ARCHIVES:
        archive, held = _unpack(root)
    else:
        return [StructureFile(root, root)]
    wanted = _select(held)
    others = [without_compression(p) for p in set(held).difference(wanted) if not _format(p)]
    runs = {path.parent for path in wanted if _plain_name(path) in _FIXED_NAMES}
    passed = passed_over(others, runs)
    if not wanted:
        raise InputError(f"{root}: holds no structure files{passed and f' ({passed})'}; {EXPECTED}")
    if passed:
        log.warning("%s: %s", root, passed)
    return [StructureFile(root / path, root, archive) for path in wanted]


def names_from_paths(files: Sequence[StructureFile]) -> list[str]:
    """Ids for files of one name: their paths below their roots, or else from where they part."""
    places = []
    names = []
    for file in files:
        is_run = _plain_name(file.path) in _FIXED_NAMES
        place = file.path.parent if is_run else file.path.with_name(file.name)
        places.append(Path(os.path.normpath(place.absolute())).parts)
        is_named = is_run or file.path == file.root
        names.append(file.name if is_named else place.relative_to(file.root).as_posix())
    if len(set(names)) == len(set(places)):
        return names
    folders = zip(*(place[:-1] for place in places), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    return [PurePath(*place[shared:]).as_posix() for place in places]


def without_compression(path: PurePath) -> PurePath:
    """The path without a final .gz, .bz2 or .xz."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def _walk(folder: Path, entered: set[Path]) -> Iterator[Path]:
    """All files below `folder`. A link is followed unless it leads to or from ground covered."""
    for path in sorted(folder.rglob("*")):
        if not path.is_dir():
            yield path
        elif path.is_symlink():
            target = path.resolve()
            if not any(target.is_relative_to(p) or p.is_relative_to(target) for p in entered):
                entered.add(target)
                yield from _walk(path, entered)


def _select(paths: Iterable[PurePath]) -> list[PurePath]:
    found = sorted(filter(_is_structure, paths))
    ranks = {name: rank for rank, name in enumerate(_FIXED_NAMES)}
    best: dict[PurePath, int] = {}
    for path in found:
        if (rank := ranks.get(_plain_name(path))) is not None:
            best[path.parent] = min(rank, best.get(path.parent, rank))

    def is_copy(path: PurePath) -> bool:
        if (first := best.get(path.parent)) is None:
            return False
        # ATAT also leaves such files as POSCAR.static.
        is_step = first == 0 and _plain_name(path).startswith(("POSCAR.", "CONTCAR."))
        return is_step or ranks.get(_plain_name(path), first) > first

    return [path for path in found if not is_copy(path)]


def _plain_name(path: PurePath) -> str:
    return without_compression(path).name.upper()


def _is_structure(path: PurePath) -> bool:
    return bool(_format(path)) and not is_unrelated(path)


def _format(path: PurePath) -> str | None:
    name = _plain_name(path)
    suffix = without_compression(path).suffix.lower()
    guess = "poscar" if "POSCAR" in name or "CONTCAR" in name else _FIXED_NAMES.get(name)
    return FORMATS.get(suffix, guess)


def _name(path: Path, root: Path) -> str:
    plain = without_compression(path)
    if plain.name.upper() in _FIXED_NAMES:
        folder = Path(os.path.relpath(path.parent, root))
        outside = not folder.parts or folder.parts[0] == ".."
        return path.resolve().parent.name if outside else folder.as_posix()
    return plain.stem if plain.suffix.lower() in (*FORMATS, ".xml") else plain.name


def _unpack(archive: Path) -> tuple[dict[Path, bytes], list[Path]]:
    """An archive's structure files, which go to memory and never to the disk; and all its names."""
    contents = {}
    names = []
    room = MAX_BYTES
    try:
        for name, stream in _members(archive):
            names.append(Path(name))
            if stream:
                contents[archive / name] = content = _bounded(stream, room)
                room -= len(content)
    except Exception as error:  # each decompressor has its own errors
        raise InputError(
            f"{archive}: cannot be read as an archive ({one_line(error)}); unpack it first"
        ) from error
    return contents, list(dict.fromkeys(names))


def _members(archive: Path) -> Iterator[tuple[PurePath, IO[bytes] | None]]:
    """Each file's name, with its stream if it is wanted."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    name = PurePath(info.filename.lstrip("/"))
                    yield name, zipped.open(info) if _is_wanted(name) else None
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            name = PurePath(member.name.lstrip("/"))
            if not _is_wanted(name):
                if member.isfile():
                    yield name, None
            elif stream := tarred.extractfile(member):
                yield name, stream


def _is_wanted(path: PurePath) -> bool:
    return _is_structure(path) or path.name in _ATAT_COMPANIONS


def _bounded(stream: IO[bytes], room: int) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(1 << 16):
        content.write(piece)
        if content.tell() > room:
            raise ValueError(f"it holds more than {MAX_BYTES >> 30} GiB; split it")
    return content.getvalue()
