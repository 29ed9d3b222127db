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
        root = Path() if self.path == self.root else self.root
        return _id_from_name(self.path, root)

    @cached_property
    def format(self) -> str | None:
        """The name of its format, by its file name; None if that is unknown."""
        if known := _format(self.path):
            return known
        # In a folder only vasprun.xml is looked for; a file that the user names may be Al.xml.
        return "vasprun" if _plain_name(self.path).endswith(".XML") else None

    def read(self) -> bytes:
        """The file's content, decompressed."""
        return self._read(self.path)

    def companions(self) -> dict[str, bytes]:
        """By name, the content of the files that belong with it, as an ATAT run's `energy` does."""
        if self.format != "atat":
            return {}
        paths = [self.path.with_name(name) for name in _ATAT_COMPANIONS]
        return {path.name: self._read(path) for path in paths if self._exists(path)}

    def _exists(self, path: Path) -> bool:
        return path.is_file() if self.archive is None else path in self.archive

    def _read(self, path: Path) -> bytes:
        decompress = _COMPRESSIONS.get(path.suffix.lower())
        stream = path.open("rb") if self.archive is None else io.BytesIO(self.archive[path])
        with stream:
            return _read_at_most(decompress(stream) if decompress else stream, MAX_BYTES)


def find(root: Path) -> list[StructureFile]:
    """The file `root`, or the structure files in that folder or archive, sorted by path."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder; check the path")
    archive = None
    if root.is_dir():
        paths = [path.relative_to(root) for path in _walk(root, {root.resolve()})]
    elif without_compression(root).suffix.lower() in _ARCHIVES:
        archive, paths = _unpack(root)
    else:
        return [StructureFile(root, root)]
    wanted = _select(paths)
    others = [without_compression(path) for path in set(paths) if _format(path) is None]
    runs = {path.parent for path in wanted if _plain_name(path) in _FIXED_NAMES}
    skipped_note = passed_over(others, runs)
    if not wanted:
        detail = f" ({skipped_note})" if skipped_note else ""
        raise InputError(f"{root}: holds no structure files{detail}; {EXPECTED}")
    if skipped_note:
        log.warning("%s: %s", root, skipped_note)
    return [StructureFile(root / path, root, archive) for path in wanted]


def names_from_paths(files: Sequence[StructureFile]) -> list[str]:
    """Ids for files of one name: their paths below their roots, or else from where they part."""
    places = []
    names = []
    for file in files:
        is_run = _plain_name(file.path) in _FIXED_NAMES
        place = file.path.parent if is_run else file.path.with_name(file.name)
        places.append(Path(os.path.normpath(place.absolute())).parts)
        if is_run or file.path == file.root:
            names.append(file.name)
        else:
            names.append(place.relative_to(file.root).as_posix())
    if len(set(names)) == len(set(places)):
        return names
    shared_levels = 0
    for folders in zip(*(place[:-1] for place in places), strict=False):
        if len(set(folders)) > 1:
            break
        shared_levels += 1
    return [PurePath(*place[shared_levels:]).as_posix() for place in places]


def without_compression(path: PurePath) -> PurePath:
    """The path without a final .gz, .bz2 or .xz."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def _walk(folder: Path, entered: set[Path]) -> Iterator[Path]:
    """All files below `folder`. A link to a folder is followed unless that holds, or lies in,
    one that has been `entered`.
    """
    for path in sorted(folder.rglob("*")):
        if not path.is_dir():
            yield path
        elif path.is_symlink():
            target = path.resolve()
            if not any(target.is_relative_to(p) or p.is_relative_to(target) for p in entered):
                entered.add(target)
                yield from _walk(path, entered)


def _select(paths: Iterable[PurePath]) -> list[PurePath]:
    """The structure files among these, sorted, without the other copies in a run's folder."""
    structure_files = sorted(filter(_is_structure, paths))
    ranks = {name: rank for rank, name in enumerate(_FIXED_NAMES)}
    best_rank: dict[PurePath, int] = {}  # by folder
    for path in structure_files:
        if (rank := ranks.get(_plain_name(path))) is not None:
            best_rank[path.parent] = min(rank, best_rank.get(path.parent, rank))

    def is_copy(path: PurePath) -> bool:
        if path.parent not in best_rank:
            return False
        name = _plain_name(path)
        if name in ranks:
            return ranks[name] > best_rank[path.parent]
        # ATAT also leaves such files as POSCAR.static.
        is_atat_run = best_rank[path.parent] == ranks["STR.OUT"]
        return is_atat_run and name.startswith(("POSCAR.", "CONTCAR."))

    return [path for path in structure_files if not is_copy(path)]


def _plain_name(path: PurePath) -> str:
    """The file's name in upper case, without the suffix of any compression."""
    return without_compression(path).name.upper()


def _is_structure(path: PurePath) -> bool:
    return bool(_format(path)) and not is_unrelated(path)


def _format(path: PurePath) -> str | None:
    name = _plain_name(path)
    suffix = without_compression(path).suffix.lower()
    if suffix in FORMATS:
        return FORMATS[suffix]
    if "POSCAR" in name or "CONTCAR" in name:
        return "poscar"
    return _FIXED_NAMES.get(name)


def _id_from_name(path: Path, root: Path) -> str:
    """The file's name without its suffix; for a fixed name such as POSCAR, its folder's."""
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
    bytes_left = MAX_BYTES
    try:
        for name, stream in _members(archive):
            names.append(Path(name))
            if stream:
                content = _read_at_most(stream, bytes_left)
                contents[archive / name] = content
                bytes_left -= len(content)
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


def _read_at_most(stream: IO[bytes], max_bytes: int) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(1 << 16):
        content.write(piece)
        if content.tell() > max_bytes:
            raise ValueError(f"it holds more than {MAX_BYTES >> 30} GiB; split it")
    return content.getvalue()
