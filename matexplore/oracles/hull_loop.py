"""From a lattice to its confirmed hull: choose, relax, map, fit and repeat."""

import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from matexplore.crystals.write import write_structures
from matexplore.devices import Device
from matexplore.errors import InputError, one_line
from matexplore.expansion import (
    ClusterExpansion,
    MappingLimits,
    Ordering,
    ParentLattice,
    enumerate_orderings,
    map_structure,
)
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice.compositions import shares
from matexplore.expansion.lattice.region import Concentrations
from matexplore.expansion.next_structures import MAX_CANDIDATES, pick_for_error, pick_for_hull
from matexplore.files import Kind, PathLike, replacing
from matexplore.oracles.task import Relaxed, Task
from matexplore.parallel import as_finished

log = logging.getLogger(__name__)

_FORMAT = 1
_FIRST, _FEWEST, _BATCH = 10, 24, 4  # structures
_SMALLEST = 30  # cells that are computed unasked, being cheap and often ground states
_UNLIKELY = 0.01
_RUN = Kind("a computed structure", lambda path: False)


class HullRun(NamedTuple):
    """What `find_hull` left. `orderings` are the candidates, for `ground_states`."""

    model: ClusterExpansion
    is_confirmed: bool
    orderings: list[Ordering]


def find_hull(
    lattice: ParentLattice,
    oracle: Any,
    folder: PathLike,
    structures: int = 100,
    *,
    max_cells: int | None = None,
    concentrations: Concentrations | None = None,
    aim: str = "hull",
    limits: MappingLimits | None = None,
    ewald: bool = False,
    prior: ClusterExpansion | None = None,
    jobs: int = 1,
    seed: int = 0,
    device: Device = None,
) -> HullRun:
    """Compute up to so many `structures` with `oracle`, a `Calculator` or a `Program`.

    The candidates are the orderings of up to `max_cells`, by default of up to eight mixing sites.
    With the `aim` "hull" the loop ends once no other has a chance of 1% of being a ground state;
    with "error" it spends the budget on lowering the model's error. `folder` gets each result as
    it comes, and `model.json`. The same call goes on from there, also with a larger budget.
    """
    if aim not in ("hull", "error") or structures < 4 or jobs < 1:
        raise InputError("the aim is hull or error, with at least 4 structures and 1 job")
    stream = enumerate_orderings(
        lattice,
        max_cells or max(8 // lattice.active, 2),
        concentrations=concentrations,
        device=device,
    )
    orderings = [o for o in islice(stream, MAX_CANDIDATES + 1) if o.formula()]
    if not 2 < len(orderings) <= MAX_CANDIDATES:
        raise InputError(f"there must be 3 to {MAX_CANDIDATES:,} candidates; change --max-cells")
    folder, x, names = (
        _claimed(Path(folder), lattice, oracle),
        shares(orderings),
        [o.name() for o in orderings],
    )
    # The corners of the compositions come first, each in its smallest cell, and then small cells.
    corners = above_hull(x, np.zeros((len(x), 1)) - np.square(x).sum(1, keepdims=True))[:, 0] == 0
    firsts = np.flatnonzero(corners)[np.unique(x[corners].round(9), axis=0, return_index=True)[1]]
    queue = list(dict.fromkeys([*firsts.tolist(), *range(len(x))]))[
        : max(_FIRST, len(firsts) + 4, min(structures // 4, _SMALLEST))
    ]
    fit = partial(
        ClusterExpansion.fit,
        folder / "runs",
        lattice,
        "energy",
        per_cell=True,
        mixing=True,
        limits=limits,
        ewald=ewald,
        prior=prior,
        seed=seed,
        device=device,
    )

    def picks(model: ClusterExpansion, free: list[int], count: int) -> list[int]:
        X = model.space.correlations([orderings[row] for row in free], device=device).cpu()
        if aim == "error" or len(done) < _FEWEST // 2:
            return [free[row] for row in pick_for_error(model.result, X, count)[0]]
        known, generator = (
            model.fitted_to(),
            torch.Generator().manual_seed((seed + len(done)) % 2**64),
        )
        rows, chances = pick_for_hull(
            model.result, X, x[free], (known.shares, known.values), count, generator
        )
        return (
            [] if len(done) >= _FEWEST and max(chances) < _UNLIKELY else [free[row] for row in rows]
        )

    def tasks(rows: list[int]) -> Iterator[tuple[str, Callable[[], Relaxed]]]:
        for row in rows:
            yield (
                names[row],
                partial(oracle.relax, Task(names[row], "energy", orderings[row].to_structure())),
            )

    while True:
        done = {
            path.stem for kind in ("runs", "failed") for path in (folder / kind).glob("[!.]*.*")
        }
        free, left = (
            [row for row, name in enumerate(names) if name not in done],
            structures - len(done),
        )
        if not (queue := [row for row in queue if names[row] not in done][: max(left, 0)]):
            if not any((folder / "runs").iterdir()):
                raise InputError(
                    f"every run failed; see {folder / 'failed'}, and empty it to try again"
                )
            count, model = max(_BATCH, jobs, len(done) // 12), fit(folds=0)
            if free and left > 0:
                queue = picks(model, free, count)
            if (
                not queue
            ):  # the error bars that end the loop are first tested on held-out structures
                model = fit(keep_ground_states=aim == "hull")
                queue = picks(model, free, count) if free else []
            model.save(folder / "model.json")
            if not queue or left <= 0:
                return HullRun(model, not free or (aim == "hull" and not queue), orderings)
        for name, result in as_finished(tasks(queue := queue[:left]), jobs):
            _record(folder, lattice, orderings[names.index(name)], result, limits)
        log.info("%d of at most %d structures are computed", len(done) + len(queue), structures)


def _claimed(folder: Path, lattice: ParentLattice, oracle: Any) -> Path:
    """Energies of two methods or lattices must not meet in one folder."""
    method = getattr(oracle, "command", None) or getattr(oracle, "name", None)
    about = {
        "format_version": _FORMAT,
        "species": lattice.species,
        "cell": lattice.cell.round(4).tolist(),
        "positions": lattice.positions.round(4).tolist(),
        "oracle": method
        if isinstance(method, str | list | tuple)
        else type(method or oracle).__name__,
    }
    text, file = json.dumps(about, indent=1), folder / "run.json"
    if file.is_file() and file.read_bytes() != text.encode():
        raise InputError(f"{folder}: holds the run of another lattice or oracle; name a new folder")
    if not file.is_file() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists, and holds no run; name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(file) as scratch:
        scratch.write_text(text)
    for name in "runs", "failed":
        (folder / name).mkdir(exist_ok=True)
    return folder


def _record(
    folder: Path,
    lattice: ParentLattice,
    ordering: Ordering,
    result: Relaxed | Exception,
    limits: MappingLimits | None,
) -> None:
    """A structure that has relaxed off the lattice is kept among the failures, with its energy."""
    from pymatgen.io.ase import AseAtomsAdaptor

    name, kind = ordering.name(), "runs"
    if isinstance(result, Exception):
        log.warning("%s failed: %s", name, one_line(result))
        with replacing(folder / "failed" / f"{name}.txt") as scratch:
            scratch.write_text(f"{result}\n", encoding="utf-8")
        return
    ideal = ordering.to_structure()
    structure = ideal if result.structure is None else result.structure
    if structure.atomic_numbers == ideal.atomic_numbers:  # a program's files lack the charges
        structure = type(ideal)(structure.lattice, ideal.species, structure.frac_coords)
    try:
        map_structure(lattice, structure, name, limits)
    except InputError as error:
        log.warning("left out: %s", error)
        kind = "failed"
    atoms = AseAtomsAdaptor.get_atoms(structure, msonable=False)
    atoms.info = {"id": name, "energy": result.energy}
    write_structures([atoms], folder / kind / f"{name}.extxyz", _RUN, False)
