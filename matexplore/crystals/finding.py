"""Finding structure files in folders and archives, and the ids that their names give."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, Any

from matexplore.errors import InputError, one_line

MAX_BYTES = 2 << 30
FORMATS = {
    ".cif": "cif",
    ".extxyz": "extxyz",
    ".xyz": "extxyz",
    ".vasp": "poscar",
    ".poscar": "poscar",
    ".contcar": "poscar",
    ".json": "json",
    ".db": "ase",
}
EXPECTED = f"expected {', '.join(FORMATS)}, POSCAR or CONTCAR, compressed or not"
_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ARCHIVES = (".zip", ".tar", ".tgz")
_FIXED_NAMES = ("POSCAR", "CONTCAR")


@dataclass(frozen=True)
class StructureFile:
    """`name` is the id that its name gives. A member of an archive carries its `content`."""

    path: Path
    name: str
    content: bytes | None = None

    @cached_property
    def format(self) -> str | None:
        return _format(self.path)

    def read(self) -> bytes:
        with self.path.open("rb") if self.content is None else io.BytesIO(self.content) as stream:
            decompress = _COMPRESSIONS.get(self.path.suffix.lower())
            return _bounded(decompress(stream) if decompress else stream, MAX_BYTES)


def find(root: Path) -> list[StructureFile]:
    """The file `root`, or the structure files in that folder or archive, sorted by path."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder; check the path")
    contents: dict[PurePath, bytes] = {}
    if root.is_dir():
        wanted = _select(path.relative_to(root) for path in _walk(root, {root.resolve()}))
    elif without_compression(root).suffix.lower() in _ARCHIVES:
        contents = _unpack(root)
        wanted = _select(contents)
    else:
        return [StructureFile(root, _name(root, Path()))]
    if not wanted:
        raise InputError(f"{root}: holds no structure files; {EXPECTED}")
    return [StructureFile(root / p, _name(root / p, root), contents.get(p)) for p in wanted]


def without_compression(path: PurePath) -> PurePath:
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
    # A finished VASP run holds its input beside its result.
    relaxed = {path.parent for path in found if without_compression(path).name == "CONTCAR"}
    return [p for p in found if without_compression(p).name != "POSCAR" or p.parent not in relaxed]


def _is_structure(path: PurePath) -> bool:
    hidden = any(part.startswith(".") for part in path.parts)
    # atom_init.json is the element table of a CGCNN-style folder.
    return bool(_format(path)) and not hidden and path.name != "atom_init.json"


def _format(path: PurePath) -> str | None:
    plain = without_compression(path)
    fixed = any(name in plain.name.upper() for name in _FIXED_NAMES)
    return FORMATS.get(plain.suffix.lower(), "poscar" if fixed else None)


def _name(path: Path, root: Path) -> str:
    plain = without_compression(path)
    if plain.name.upper() in _FIXED_NAMES:
        folder = Path(os.path.relpath(path.parent, root))
        outside = not folder.parts or folder.parts[0] == ".."
        return path.resolve().parent.name if outside else folder.as_posix()
    return plain.stem if plain.suffix.lower() in FORMATS else plain.name


def _unpack(archive: Path) -> dict[PurePath, bytes]:
    """The structure files in an archive. They go to memory, and never to the disk."""
    contents, room = {}, MAX_BYTES
    try:
        for name, stream in _members(archive):
            contents[name] = _bounded(stream, room)
            room -= len(contents[name])
    except Exception as error:  # each decompressor has its own errors
        raise InputError(
            f"{archive}: cannot be read as an archive ({one_line(error)}); unpack it first"
        ) from error
    return contents


def _members(archive: Path) -> Iterator[tuple[PurePath, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if _is_structure(name := PurePath(info.filename.lstrip("/"))) and not info.is_dir():
                    yield name, zipped.open(info)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            name = PurePath(member.name.lstrip("/"))
            if _is_structure(name) and (stream := tarred.extractfile(member)):
                yield name, stream


def _bounded(stream: IO[bytes], room: int) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(1 << 16):
        content.write(piece)
        if content.tell() > room:
            raise ValueError(f"it holds more than {MAX_BYTES >> 30} GiB; split it")
    return content.getvalue()
