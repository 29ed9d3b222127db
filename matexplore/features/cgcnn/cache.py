"""Graphs on disk, keyed by a file's content, the graph settings and the code that built them.

The crystals of each part of a structure file are kept `_CHUNK` at a time, in numbered safetensors
files; a shorter chunk is the last. Each is wrapped in gzip, whose checksum reveals any damage.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import count, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from matexplore.crystals.formats.entry import Entry
from matexplore.crystals.read import FRAMES_PER_PART, FilePart
from matexplore.features.cgcnn.graph import Graph
from matexplore.files import cache_folder

MAX_BYTES = 4 << 30
_CHUNK = FRAMES_PER_PART + 1  # so that most parts need one file
_GZIP = 16 + 9  # zlib's code for a gzip stream with the smallest window
# All that stands between a file's bytes and its `Crystal`.
_SOURCES = (
    "errors.py",
    "crystals/cell.py",
    "crystals/formulas.py",
    "crystals/read.py",
    "crystals/species.py",
    "crystals/formats/**/*.py",
    "features/cgcnn/cache.py",
    "features/cgcnn/equivalent_atoms.py",
    "features/cgcnn/graph.py",
    "features/cgcnn/read_graphs.py",
)
_LIBRARIES = ("ase", "gemmi", "pymatgen", "pymatgen-core")


@dataclass(frozen=True)
class Crystal:
    """What featurising and training need of one structure.

    formula: reduced; properties: the texts and numbers that its file gives
    volume: of the cell as written, in Å^3; density: in g/cm^3; atoms: in that cell, by occupancy
    graph: arrays by name, as `crystal_graph` describes, with equivalent atoms merged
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
    """`salt` stands for the code and the settings; `has_grown` says that a file was written."""

    folder: Path
    salt: bytes
    has_grown: bool = False

    @classmethod
    def open(cls, settings: str) -> Self | None:
        """The cache for these graph settings, or None if the user has turned it off."""
        folder = cache_folder("graphs")
        return cls(folder, _code_digest() + settings.encode()) if folder else None

    def holds(self, part: FilePart) -> bool:
        return os.access(self._path(self._key(part), 0), os.R_OK)

    def recall(self, part: FilePart, fresh: Iterator[Entry[Crystal]]) -> Iterator[Entry[Crystal]]:
        """The entries of a part from the cache, or else from `fresh`. A disk fault costs time."""
        key = self._key(part)
        done = 0
        with suppress(OSError, zlib.error):
            for number in count():
                path = self._path(key, number)
                with path.open("rb", buffering=0) as stream:
                    chunk = _unpacked(stream.readall())
                yield from chunk
                done += len(chunk)
                with suppress(OSError):
                    os.utime(path)  # marks it as used, for `prune`
                if len(chunk) < _CHUNK:
                    return
        # A chunk is missing or damaged. All are written anew, but none is yielded twice.
        yield from islice(self._stored(fresh, key), done, None)

    def prune(self) -> None:
        """Remove the files that were used longest ago, until the rest fit in `MAX_BYTES`."""
        if not self.has_grown:
            return
        with suppress(OSError):
            files = [(path.stat(), path) for path in self.folder.glob("*.graphs")]
            excess = sum(status.st_size for status, _ in files) - MAX_BYTES
            for status, path in sorted(files, key=lambda file: file[0].st_mtime):
                if excess <= 0:
                    break
                path.unlink()
                excess -= status.st_size

    def _key(self, part: FilePart) -> str:
        key = hashlib.sha256(self.salt + f"{part.form} {part.companions}".encode())
        key.update(part.content)
        return key.hexdigest()

    def _path(self, key: str, number: int) -> Path:
        return self.folder / f"{key}-{number}.graphs"

    def _stored(self, entries: Iterator[Entry[Crystal]], key: str) -> Iterator[Entry[Crystal]]:
        """Yield the entries, and write them to the cache as far as there is room."""
        room = MAX_BYTES // 2
        with suppress(OSError):
            for number in count():
                chunk = list(islice(entries, _CHUNK))
                yield from chunk
                self.has_grown = True
                # Written in place: a reader notices a file that is unfinished.
                room -= self._path(key, number).write_bytes(_packed(chunk))
                if len(chunk) < _CHUNK or room < 0:
                    break
        yield from entries


def _packed(entries: list[Entry[Crystal]]) -> bytes:
    """The graphs' arrays end to end; and as JSON all else, with the lengths of those arrays."""
    graphs = [entry.value.graph for entry in entries if entry.value]
    names = list(graphs[0]) if graphs else []
    arrays = {name: np.concatenate([graph[name] for graph in graphs], axis=-1) for name in names}
    rows = []
    for entry in entries:
        crystal = entry.value
        facts = None
        if crystal is not None:
            lengths = [crystal.graph[name].shape[-1] for name in names]
            facts = vars(crystal) | {"graph": lengths}
        rows.append([entry.note, entry.number, facts])
    text = json.dumps([names, rows]).encode()
    content = safetensors.numpy.save(arrays | {"entries": np.frombuffer(text, np.uint8)})
    wrapper = zlib.compressobj(level=0, wbits=_GZIP, memLevel=1)  # compressing would cost time
    return wrapper.compress(content) + wrapper.flush()


def _unpacked(content: bytes) -> list[Entry[Crystal]]:
    arrays = safetensors.numpy.load(zlib.decompress(content, _GZIP))
    entries = []
    names, rows = json.loads(arrays["entries"].tobytes().decode())
    starts = dict.fromkeys(names, 0)
    for note, number, facts in rows:
        crystal = None
        if facts is not None:
            graph = {}
            for name, length in zip(names, facts["graph"], strict=True):
                graph[name] = arrays[name][..., starts[name] : starts[name] + length]
                starts[name] += length
            facts["graph"] = graph
            crystal = Crystal(**facts)
        entries.append(Entry(crystal, note, number))
    return entries


def source_files() -> list[Path]:
    """The modules whose change makes the cached graphs stale."""
    package = Path(__file__).parents[2]
    return sorted(path for pattern in _SOURCES for path in package.glob(pattern))


@cache
def _code_digest() -> bytes:
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in source_files()))
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):  # pymatgen-core is a recent split
            digest.update(f"{library} {version(library)}".encode())
    return digest.digest()
