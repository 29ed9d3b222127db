"""The folder of `ce run`: whose it is, and its computed and failed structures."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from matexplore.crystals.read import iter_structures
from matexplore.crystals.write import as_atoms, write_structures
from matexplore.errors import InputError, OracleChangedError, cause_of
from matexplore.expansion import MappingLimits, Ordering, ParentLattice, map_structure
from matexplore.files import PathLike, replacing
from matexplore.oracles.runner import only_loop
from matexplore.oracles.task import BuiltInOracle, Relaxed
from matexplore.outputs import XYZ_SUFFIXES, Kind, check_folder

log = logging.getLogger(__name__)

_FORMAT = 2
_RUN = Kind("a computed structure", XYZ_SUFFIXES, is_kept=True)


class HullFolder:
    """The folder of one run. Each structure's file in it is named after its ordering."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.runs = self.path / "runs"
        self.failed = self.path / "failed"
        self.model = self.path / "model.json"

    def computed(self) -> set[str]:
        return _names(self.runs, ".extxyz")

    def off_lattice(self) -> set[str]:
        """The names of the orderings that relaxed too far to be fitted."""
        return _names(self.failed, ".extxyz")

    def crashed(self) -> set[str]:
        """The names of the orderings whose runs have given no result so far."""
        return _names(self.failed, ".txt") - self.computed() - self.off_lattice()

    @contextmanager
    def claimed(self, lattice: ParentLattice, oracle: Any, allow_changed: bool) -> Iterator[None]:
        """Lock the folder, and refuse it if it has the results of another lattice or method."""
        file = self.path / "run.json"
        is_used = self.path.is_file() or any(self.path.glob("[!.]*"))
        if is_used and not file.is_file():
            raise InputError(f"{self.path}: already exists, and holds no run; name a new folder")
        check_folder(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        with only_loop(self.path / ".lock", self.path):
            description = _description(lattice, oracle)
            if file.is_file():
                self._check_same(_read_description(file), description, oracle, allow_changed)
            with replacing(file) as scratch:
                scratch.write_text(json.dumps(description, indent=1), encoding="utf-8")
            self.runs.mkdir(exist_ok=True)
            self.failed.mkdir(exist_ok=True)
            yield

    def store(
        self, ordering: Ordering, result: Relaxed | Exception, limits: MappingLimits | None
    ) -> None:
        """Write a result. One that has left the lattice goes among the failures."""
        name = ordering.name()
        cause_file = self.failed / f"{name}.txt"
        if isinstance(result, Exception):
            log.warning("%s failed: %s", name, cause_of(result))
            with replacing(cause_file) as scratch:
                scratch.write_text(f"{cause_of(result)}\n", encoding="utf-8")
            return
        structure = ordering.to_structure() if result.structure is None else result.structure
        folder = self.runs
        try:
            map_structure(ordering.lattice, structure, name, limits)
        except InputError as error:
            log.warning("left out: %s", error)
            folder = self.failed
        atoms = as_atoms(structure)
        atoms.info = {"id": name, "energy": result.energy}
        write_structures([atoms], folder / f"{name}.extxyz", _RUN, force=False)
        cause_file.unlink(missing_ok=True)

    def readmit(self, lattice: ParentLattice, limits: MappingLimits | None) -> None:
        """Take in the structures that were left out under tighter limits than these."""
        for name in self.off_lattice():
            file = self.failed / f"{name}.extxyz"
            with suppress(InputError):
                ((_, structure),) = iter_structures(file, on_lattice=True, strict=True)
                map_structure(lattice, structure, name, limits)
                file.replace(self.runs / file.name)

    def _check_same(
        self, stored: dict[str, Any], current: dict[str, Any], oracle: Any, allow_changed: bool
    ) -> None:
        if any(stored.get(key) != current[key] for key in ("species", "cell", "positions")):
            raise InputError(f"{self.path}: holds the run of another lattice; name a new folder")
        if stored["format_version"] == 1:
            is_same = _is_named_by(stored["oracle"], oracle)
        else:
            is_same = stored["fingerprint"] == current["fingerprint"]
        if self.computed() and not (is_same or allow_changed):
            raise OracleChangedError(
                f"the energies in {self.path}", stored["oracle"], current["oracle"]
            )


def _names(folder: Path, suffix: str) -> set[str]:
    return {path.name.removesuffix(suffix) for path in folder.glob(f"[!.]*{suffix}")}


def _description(lattice: ParentLattice, oracle: Any) -> dict[str, Any]:
    is_built_in = isinstance(oracle, BuiltInOracle)
    return {
        "format_version": _FORMAT,
        "species": [list(choices) for choices in lattice.species],
        "cell": lattice.cell.round(4).tolist(),
        "positions": lattice.positions.round(4).tolist(),
        "oracle": oracle.label if is_built_in else type(oracle).__name__,
        "fingerprint": oracle.fingerprint() if is_built_in else type(oracle).__name__,
    }


def _read_description(file: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(file.read_bytes()))
        is_newer = stored["format_version"] > _FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file}: is not the record of a run; name a new folder") from None
    if is_newer:
        raise InputError(f"{file}: was written by a newer matexplore; upgrade to go on")
    return stored


def _is_named_by(stored: str | list[str], oracle: Any) -> bool:
    """Whether a record of version 1 means this oracle.

    That version held only a command's words as typed, a calculator's name, or a class's.
    """
    if isinstance(stored, list):
        words = getattr(oracle, "command", ())
        return [Path(word).name for word in stored] == [Path(word).name for word in words]
    method = getattr(oracle, "name", oracle)
    return stored == (method if isinstance(method, str) else type(method).__name__)
