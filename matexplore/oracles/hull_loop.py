"""From a lattice to its confirmed hull: choose, relax, map, fit and repeat."""

import json
import logging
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
from matexplore.files import PathLike, replacing
from matexplore.oracles.task import Relaxed, Task
from matexplore.outputs import XYZ_SUFFIXES, Kind, check_folder
from matexplore.parallel import as_finished

log = logging.getLogger(__name__)

_FORMAT = 1
_FIRST, _FEWEST, _BATCH = 10, 24, 4  # structures
_SMALLEST = 30  # cells that are computed unasked, being cheap and often ground states
_UNLIKELY = 0.01
_RUN = Kind("a computed structure", XYZ_SUFFIXES, is_kept=True)


class HullRun(NamedTuple):
    """What `find_hull` left. `orderings` are the candidates, for `ground_states`."""

    model: ClusterExpansion
    is_confirmed: bool
    orderings: list[Ordering]


def find_hull(
    lattice: ParentLattice,
    oracle: Any,
    folder: PathLike,
    structures: int = 120,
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
    most = max_cells or max(8 // lattice.active, 2)
    stream = enumerate_orderings(lattice, most, concentrations=concentrations, device=device)
    orderings = [o for o in islice(stream, MAX_CANDIDATES + 1) if o.formula()]
    if not 2 < len(orderings) <= MAX_CANDIDATES:
        raise InputError(f"there must be 3 to {MAX_CANDIDATES:,} candidates; change --max-cells")
    folder, named = _claimed(Path(folder), lattice, oracle), {o.name(): o for o in orderings}
    options: dict[str, Any] = {"per_cell": True, "mixing": True, "limits": limits, "ewald": ewald}
    options |= {"prior": prior, "seed": seed, "device": device}
    fit = partial(ClusterExpansion.fit, folder / "runs", lattice, "energy", **options)

    def compute(wanted: list[Ordering]) -> set[str]:
        """Those that are new, as far as the budget goes. Returns the names of all that are done."""
        done = {p.stem for kind in ("runs", "failed") for p in (folder / kind).glob("[!.]*.*")}
        new = [o for o in wanted if o.name() not in done][: max(structures - len(done), 0)]
        tasks = (Task(o.name(), "energy", o.to_structure()) for o in new)
        for name, result in as_finished(((t.id, partial(oracle.relax, t)) for t in tasks), jobs):
            _record(folder, lattice, named[name], result, limits)
            done.add(name)
        if not any((folder / "runs").iterdir()):
            raise InputError(
                f"every run failed; see {folder / 'failed'}, and empty it to try again"
            )
        log.info("%d of at most %d structures are computed", len(done), structures)
        return done

    queue = _first(orderings, structures)
    while True:
        done = compute(queue)
        free = [ordering for name, ordering in named.items() if name not in done]
        picks = partial(_picks, free, len(done), aim, jobs, seed, device)
        is_spent = len(done) >= structures
        if is_spent or not (queue := picks(model := fit(folds=0))):
            # The error bars that end the loop are first tested on held-out structures.
            queue = picks(model := fit(keep_ground_states=aim == "hull"))
        model.save(folder / "model.json")
        if is_spent or not queue:
            return HullRun(model, not queue, orderings)


def _first(orderings: list[Ordering], budget: int) -> list[Ordering]:
    """The corners of the compositions, each in its smallest cell, and then small cells."""
    x = shares(orderings)
    is_corner = above_hull(x, -np.square(x).sum(1, keepdims=True))[:, 0] == 0
    distinct = np.unique(x[is_corner].round(9), axis=0, return_index=True)[1]
    corners = np.flatnonzero(is_corner)[distinct].tolist()
    count = max(_FIRST, len(corners) + 4, min(budget // 4, _SMALLEST))
    return [orderings[row] for row in islice(dict.fromkeys([*corners, *range(len(x))]), count)]


def _picks(
    free: list[Ordering],
    done: int,
    aim: str,
    jobs: int,
    seed: int,
    device: Device,
    model: ClusterExpansion,
) -> list[Ordering]:
    """The next batch, after so many are `done`. It is empty once the hull is confirmed."""
    if not free:
        return []
    X, count = model.space.correlations(free, device=device).cpu(), max(_BATCH, jobs, done // 12)
    if aim == "error" or done < _FEWEST // 2:
        return [free[row] for row in pick_for_error(model.result, X, count)[0]]
    known, generator = model.fitted_to(), torch.Generator().manual_seed((seed + done) % 2**64)
    rows, chances = pick_for_hull(
        model.result, X, shares(free), (known.shares, known.values), count, generator
    )
    return [] if done >= _FEWEST and max(chances) < _UNLIKELY else [free[row] for row in rows]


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
    check_folder(folder)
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
