"""An ASE calculator as an oracle. A named one runs in a process of its own, which may crash."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matexplore.errors import InputError, OracleError
from matexplore.oracles import processes
from matexplore.oracles.task import Relaxed
from matexplore.tables.names import find

if TYPE_CHECKING:
    from pymatgen.core import Structure

    from matexplore.oracles.relaxation import Laboratory

PACKAGES = {"emt": "ase", "chgnet": "chgnet", "sevennet": "sevenn", "mace": "mace"}
PROPERTIES = ("formation_energy", "volume", "bulk_modulus", "energy")

_IDLE: dict[tuple[object, ...], list[subprocess.Popen[str]]] = defaultdict(list)
_ONE_AT_A_TIME = threading.Lock()  # an ASE calculator keeps the state of its latest atoms


@dataclass(frozen=True)
class Calculator:
    """An oracle that relaxes a candidate's cell and atoms, and computes the properties asked for.

    Those are `formation_energy` and `energy` in eV an atom, `volume` in Å^3 an atom, and
    `bulk_modulus` in GPa. `name` is "emt", "chgnet", "sevennet" or "mace", or an ASE calculator of
    your own. A named one is stopped after `timeout` seconds, and uses `threads` of the CPU or else
    the GPU `device`.
    """

    name: Any
    timeout: float | None = None
    device: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        processes.check_timeout(self.timeout)
        if hasattr(self.name, "get_potential_energy"):
            if self.timeout:
                raise InputError("only a named calculator can be stopped; leave out the timeout")
            return
        if (name := str(self.name).lower()) not in PACKAGES:
            raise InputError(f"there is no calculator {self.name!r}; use {', '.join(PACKAGES)}")
        if not find_spec(PACKAGES[name]):
            raise InputError(f"{name} is not installed: pip install 'matexplore[{name}]'")
        object.__setattr__(self, "name", name)

    def check(self, properties: Sequence[str], has_structures: bool) -> None:
        """Refuse a campaign for which every trial would fail."""
        if not has_structures:
            raise InputError("a calculator needs structures, and this campaign holds none")
        for name in (name for name in properties if not find(PROPERTIES, name)):
            raise InputError(
                f"a calculator gives {', '.join(PROPERTIES)}, and not {name!r}; name the goal's "
                "property, with: goal FILE --property NAME"
            )

    def __call__(self, candidate: Any) -> dict[str, float]:
        names = candidate.wanted or [candidate.property]
        known = {name: key for name in names if (key := find(PROPERTIES, name))}
        found = self._ask(candidate.structure, list(known.values()))
        return {name: found[key] for name, key in known.items()}

    def relax(self, candidate: Any) -> Relaxed:
        """The cell's total energy, and its relaxed structure."""
        from pymatgen.core import Structure

        found, given = self._ask(candidate.structure, []), candidate.structure
        relaxed = Structure(found["cell"], given.species, found["positions"])
        return Relaxed(found["energy"] * len(given), relaxed)

    def _ask(self, structure: Structure, wanted: list[str]) -> dict[str, Any]:
        if not structure.is_ordered:
            raise OracleError("a calculator cannot take a site that is partly occupied")
        cell, positions = structure.lattice.matrix.tolist(), structure.frac_coords.tolist()
        request = {
            "numbers": structure.atomic_numbers,
            "cell": cell,
            "positions": positions,
            "wanted": wanted,
        }
        if not isinstance(self.name, str):
            with _ONE_AT_A_TIME:
                return self._laboratory.answer(**request)
        idle, process = _IDLE[self.name, self.device, self.threads], None
        with suppress(IndexError):
            process = idle.pop()
        process, line = process or self._worker(), ""
        assert process.stdin and process.stdout
        with processes.limited(process, self.timeout), suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin, flush=True)
            line = process.stdout.readline()
        if not line:
            processes.end(process)
            raise OracleError(f"{self.name} crashed, perhaps short of memory")
        idle.append(process)
        if "error" in (found := json.loads(line)):
            raise OracleError(found["error"])
        return dict(found)

    @cached_property
    def _laboratory(self) -> Laboratory:
        from matexplore.oracles.relaxation import Laboratory

        return Laboratory(self.name)

    def _worker(self) -> subprocess.Popen[str]:
        # -P keeps the user's folder off the path, where a file could pass for a module.
        command = [
            sys.executable,
            "-P",
            "-m",
            "matexplore.oracles.worker",
            self.name,
            self.device or "cpu",
        ]
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        settings = {"PYTHONPATH": os.pathsep.join(paths)}
        settings |= {"OMP_NUM_THREADS": str(self.threads)} if self.threads else {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return processes.start(command, env=os.environ | settings, **pipes)
