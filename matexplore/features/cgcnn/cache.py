"""Graphs on disk, keyed by a file's content, the graph settings and the code that built them.

Each part of a structure file has one cache file, written and read a crystal at a time. A record
is two lengths and a checksum, then JSON, then safetensors; an empty record ends the file.
"""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

import safetensors.numpy

from matexplore.crystals.formats.entry import Entry
from matexplore.crystals.read import Part
from matexplore.features.cgcnn.graph import Graph
from matexplore.files import cache_folder

MAX_BYTES = 4 << 30
_FRAME = struct.Struct("<III")


@dataclass(frozen=True)
class Crystal:
    """`properties` holds the texts and numbers that its file gives.

    volume: of the cell as written, in Å^3; density: in g/cm^3; atoms: in that cell, by occupancy
    cell_json: the cell as written, which `structure_from_json` turns into a Structure
    """

    formula: str
    volume: float
    density: float
    atoms: float
    properties: dict[str, Any]
    graph: Graph
    cell_json: str


@dataclass
class GraphCache:
    folder: Path
    salt: bytes
    has_grown: bool = False

    @classmethod
    def open(cls, settings: str) -> Self | None:
        """None if the user has turned the cache off."""
        folder = cache_folder("graphs")
        return cls(folder, _code_digest() + settings.encode()) if folder else None

    def holds(self, part: Part) -> bool:
        return os.access(self._path(part), os.R_OK)

    def recall(self, part: Part, fresh: Iterator[Entry[Crystal]]) -> Iterator[Entry[Crystal]]:
        """The entries of a part from the cache, or else from `fresh`. A disk fault costs time."""
        path, done = self._path(part), 0
        with suppress(OSError, ValueError, struct.error), path.open("rb") as stream:
            while entry := _read(stream):
                yield entry
                done += 1
            with suppress(OSError):
                os.utime(path)
            return
        yield from islice(self._stored(fresh, path), done, None)

    def prune(self) -> None:
        """Remove the files that were used longest ago, until the rest fit in `MAX_BYTES`."""
        with suppress(OSError):
            files = [(p.stat(), p) for p in self.folder.glob("*.graphs")] if self.has_grown else []
            excess = sum(status.st_size for status, _ in files) - MAX_BYTES
            for status, path in sorted(files, key=lambda file: file[0].st_mtime):
                if excess <= 0:
                    break
                path.unlink()
                excess -= status.st_size

    def _path(self, part: Part) -> Path:
        key = hashlib.sha256(self.salt + part.form.encode())
        key.update(part.content)
        return self.folder / f"{key.hexdigest()}.graphs"

    def _stored(self, entries: Iterator[Entry[Crystal]], path: Path) -> Iterator[Entry[Crystal]]:
        # Written in place: a reader notices a file that is unfinished.
        with suppress(OSError), path.open("wb") as stream:
            self.has_grown = True
            for entry in entries:
                yield entry
                stream.write(_record(entry))
                if stream.tell() > MAX_BYTES // 2:
                    break
            else:
                stream.write(_FRAME.pack(0, 0, 0))
        yield from entries


def _record(entry: Entry[Crystal]) -> bytes:
    crystal = entry.value or Crystal("", 0, 0, 0, {}, {}, "")
    facts = {name: value for name, value in vars(crystal).items() if name != "graph"}
    text = json.dumps([entry.note, entry.number, facts]).encode()
    body = text + safetensors.numpy.save(crystal.graph)
    return _FRAME.pack(len(text), len(body), zlib.crc32(body)) + body


def _read(stream: IO[bytes]) -> Entry[Crystal] | None:
    split, size, checksum = _FRAME.unpack(stream.read(_FRAME.size))
    if zlib.crc32(body := stream.read(size)) != checksum or (not size and stream.read(1)):
        raise ValueError("a damaged record")
    if not size:
        return None
    note, number, facts = json.loads(body[:split])
    graph = safetensors.numpy.load(body[split:])
    return Entry(Crystal(**facts, graph=graph) if graph else None, note, number)


@cache
def _code_digest() -> bytes:
    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *(here.parents[1] / "crystals").rglob("*.py")])
    libraries = " ".join(map(version, ("ase", "gemmi", "pymatgen"))).encode()
    return hashlib.sha256(libraries + b"".join(path.read_bytes() for path in sources)).digest()
