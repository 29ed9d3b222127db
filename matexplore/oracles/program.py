"""A user's own program as an oracle."""

from __future__ import annotations

import json
import logging
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matexplore.errors import InputError, OracleChangedError, OracleError, PartialAnswerError
from matexplore.files import PathLike, head
from matexplore.oracles.answers import read_answer, verdict
from matexplore.oracles.command import fingerprint_of, words_of
from matexplore.oracles.isolation import check_timeout, isolated, last_lines
from matexplore.oracles.task import Answer, BuiltInOracle, Relaxed, Task
from matexplore.tables.cells import outcome
from matexplore.tables.names import find

if TYPE_CHECKING:
    from pymatgen.core import Structure

log = logging.getLogger(__name__)

_RELAXED_FILES = ("CONTCAR", "relaxed.extxyz", "relaxed.cif", "relaxed.json")
_OUTPUT_FILE = "output.txt"
_ERRORS_FILE = "errors.txt"
_EQUAL_BY_CHANCE = range(-9, 11)  # two properties that share any other value are one and the same


@dataclass(frozen=True)
class Program(BuiltInOracle):
    """An oracle that runs `command` with three more arguments: a file, the id and the property.

    Each run starts in a new folder inside `folder`. That holds `candidate.json`, with the id,
    properties and settings, and any structure as `POSCAR`; the file is the latter if there is one.
    No shell is involved. The last line that the program prints is its answer: a number, a bound,
    "failed", "impossible", or a JSON object by property. It is run again for each wanted property
    that its answer lacks. A run that crashes, or outlasts `timeout` seconds, has failed.
    """

    command: str | Sequence[str]
    folder: PathLike = "runs"
    timeout: float | None = None

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        object.__setattr__(self, "command", words_of(self.command))
        object.__setattr__(self, "folder", Path(self.folder).absolute())

    @property
    def label(self) -> str:
        return shlex.join(self.command)

    def fingerprint(self) -> str:
        """Of the command's words, and of the contents of the programs and scripts among them."""
        return fingerprint_of(self.command)

    def compute(self, candidate: Any) -> Answer:
        task = Task.of(candidate)
        values, folder = self._run(task)
        if verdict(values) or outcome(_value_of(task.property, values)):
            return Answer(values)
        for name in task.wanted:
            if find(values, name) is None:
                values = self._run_for_another(replace(task, property=name), values) | values
        try:
            return Answer(values, structure=_relaxed_in(folder, task.structure))
        except InputError as error:
            log.warning("%r: its relaxed structure is not kept, since %s", task.id, error)
            return Answer(values)

    def relax(self, candidate: Any) -> Relaxed:
        """The answer is the cell's total energy. The program may leave a CONTCAR in its folder."""
        task = Task.of(candidate)
        values, folder = self._run(task)
        energy = None if verdict(values) else _value_of(task.property, values)
        if not isinstance(energy, float):
            raise OracleError(f"the program gave no energy, but {values}; see {folder}")
        return Relaxed(energy=energy, structure=_relaxed_in(folder, task.structure))

    def _run_for_another(self, task: Task, known: dict[str, Any]) -> dict[str, Any]:
        """Run the program again, for a property that the `known` values lack."""
        try:
            values, _ = self._run(task)
        except OracleError as error:
            raise PartialAnswerError(str(error), known, lacking=task.property) from None
        if ending := verdict(values):
            return {task.property: ending}
        value = _value_of(task.property, values)
        is_distinctive = isinstance(value, float) and value not in _EQUAL_BY_CHANCE
        if is_distinctive and len(values) == 1 and value in known.values():
            message = (
                f"the program gave {value:g} for {task.property!r} too; let it read the property "
                "from its last argument, or print a JSON object by property"
            )
            raise PartialAnswerError(message, known, lacking=task.property)
        return values

    def _run(self, task: Task) -> tuple[dict[str, Any], Path]:
        """Run the program once, and return its answer by property and the run's folder."""
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w.]+", "-", task.id).strip("-.")[:60]
        folder = Path(tempfile.mkdtemp(prefix=f"{stem}-", dir=self.folder))
        arguments = [*self.command, str(_write_input(task, folder)), task.id, task.property]
        environment = {**os.environ, "PWD": str(folder)}
        try:
            execute = partial(_execute, arguments, folder, environment)
            status = isolated(execute, timeout=self.timeout)
            printed = last_lines(folder / _OUTPUT_FILE)
            if status or not printed:
                messages = last_lines(folder / _ERRORS_FILE) or printed
                cause = f"it {_ending(status)}"
                raise OracleError(f"{cause} ({messages[-1][:300]})" if messages else cause)
            return read_answer(printed[-1], asked=task.property, wanted=task.wanted), folder
        except OracleError as error:
            raise OracleError(f"the program gave no result: {error}; see {folder}") from None


def check_not_edited(oracle: object, fingerprint: str) -> None:
    """Stop a loop whose program is no longer the one that it began with."""
    if isinstance(oracle, Program) and oracle.fingerprint() != fingerprint:
        raise OracleChangedError("this loop's results", earlier=oracle.label, now=oracle.label)


def _value_of(name: str, values: dict[str, Any]) -> Any:
    """The value of a property that the answer has, however it is spelt there."""
    return values[find(values, name) or ""]


def _write_input(task: Task, folder: Path) -> Path:
    """Write a run's input files, and return the one that the program is given."""
    description: dict[str, Any] = {
        "id": task.id,
        "property": task.property,
        "wanted": task.wanted or [task.property],
        "settings": dict(task.settings),
    }
    json_file = folder / "candidate.json"
    input_file = json_file
    if task.structure is not None:
        from matexplore.crystals.write import by_element, site_states, structure_text

        name, text = structure_text(task.structure)
        input_file = folder / name
        input_file.write_text(text, encoding="utf-8")
        if task.structure.is_ordered:
            description |= site_states(by_element(task.structure))
    json_file.write_text(json.dumps(description, indent=2), encoding="utf-8")
    return input_file


def _execute(arguments: list[str], folder: Path, environment: dict[str, str]) -> int:
    """Run the program in a worker, and return its exit status once nothing of it is left."""
    from matexplore.processes import end_family

    with (folder / _OUTPUT_FILE).open("wb") as output, (folder / _ERRORS_FILE).open("wb") as errors:
        status = subprocess.call(
            arguments,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            process_group=0 if os.name == "posix" else None,  # or its `kill 0` ends the worker
        )
    end_family(os.getpid())
    return status


def _ending(status: int) -> str:
    if status < 0:
        return f"ended with the status {status}, {signal.strsignal(-status)}"
    return f"ended with the status {status}" if status else "printed nothing"


def _relaxed_in(folder: Path, given: Structure | None) -> Structure | None:
    """The relaxed structure that the program left in its folder, if any.

    A file without spins and charges gets those of the `given` structure.
    """
    files = [folder / name for name in _RELAXED_FILES if head(folder / name, size=1)]
    if not files:
        return None
    from pymatgen.core import Structure

    from matexplore.crystals.read import iter_structures
    from matexplore.crystals.write import by_element, site_states

    *_, last_frame = iter_structures(files[0], on_lattice=True, strict=True)
    _, relaxed = last_frame
    if given is None or not (given.is_ordered and relaxed.is_ordered):
        return relaxed
    if sorted(relaxed.atomic_numbers) != sorted(given.atomic_numbers):
        raise OracleError(
            f"{files[0]} holds {relaxed.formula}, but the program was given {given.formula}; "
            "check that its potentials follow the order of the POSCAR"
        )
    if site_states(relaxed):
        return relaxed
    return Structure(relaxed.lattice, by_element(given).species, by_element(relaxed).frac_coords)
