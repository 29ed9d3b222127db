"""A user's own program as an oracle."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matexplore.errors import InputError, OracleError
from matexplore.files import PathLike
from matexplore.oracles import processes
from matexplore.oracles.task import Relaxed
from matexplore.tables.grammar import finite
from matexplore.tables.names import find

_RELAXED = ("CONTCAR", "relaxed.extxyz", "relaxed.cif", "relaxed.json")
_TAIL = 1 << 16  # bytes


@dataclass(frozen=True)
class Program:
    """An oracle that runs `command` with three more arguments: a file, the id and the property.

    Each run gets a new folder inside `folder`. That holds `candidate.json`, with the id, properties
    and settings, and any structure as `POSCAR`; the file is the latter if there is one. No shell is
    involved. The last line that the program prints is its result: what `record` takes, or a JSON
    object by property. A run that fails, or outlasts `timeout` seconds, is a failed run.
    """

    command: str | Sequence[str]
    folder: PathLike = "runs"
    timeout: float | None = None

    def __post_init__(self) -> None:
        processes.check_timeout(self.timeout)
        try:
            words = shlex.split(self.command) if isinstance(self.command, str) else [*self.command]
        except ValueError as error:
            raise InputError(f"the command {self.command!r} has an unclosed quote") from error
        if not words or not shutil.which(words[0]):
            raise InputError(
                f"{self.command!r} is no program that can be run; give its path, as in "
                "./measure.sh, "
                "and make it executable, or begin with its interpreter"
            )
        object.__setattr__(self, "command", tuple(map(str, words)))

    def __call__(self, candidate: Any) -> Any:
        return self._run(candidate)[0]

    def relax(self, candidate: Any) -> Relaxed:
        """The result is the cell's total energy. The program may leave a CONTCAR in its folder."""
        from matexplore.crystals.read import iter_structures

        answer, folder = self._run(candidate)
        energy = answer.get(find(answer, "energy")) if isinstance(answer, dict) else answer
        files = [folder / name for name in _RELAXED if (folder / name).is_file()]
        relaxed = next(iter_structures(files[0], on_lattice=True))[1] if files else None
        return Relaxed(finite(energy, "the program's energy"), relaxed)

    def _run(self, candidate: Any) -> tuple[Any, Path]:
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w.]+", "-", candidate.id).strip("-.")[:60]
        folder = Path(tempfile.mkdtemp(prefix=f"{stem}-", dir=self.folder)).absolute()
        about = {"id": candidate.id, "property": candidate.property, "wanted": candidate.wanted}
        file = folder / "candidate.json"
        file.write_text(json.dumps(about | {"settings": dict(candidate.settings)}, indent=2))
        if candidate.structure is not None:
            from matexplore.crystals.write import structure_text

            name, text = structure_text(candidate.structure)
            (file := folder / name).write_text(text)
        output, errors = folder / "output.txt", folder / "errors.txt"
        with output.open("wb") as out, errors.open("wb") as err:
            arguments = [*self.command, str(file), candidate.id, candidate.property]
            process = processes.start(arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
            with processes.limited(process, self.timeout):
                status = process.wait()
            processes.end(process)
        if status or not (line := _last_line(output)):
            cause = f"ended with the status {status}" if status else "printed no result"
            said = f" ({last[:200]})" if (last := _last_line(errors)) else ""
            raise OracleError(f"the program {cause}{said}; see {errors}")
        return json.loads(line) if line.startswith("{") else line, folder


def _last_line(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL, 0))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
