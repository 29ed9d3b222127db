"""The `ce` commands that put a fitted expansion to use."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import matexplore.expansion
import matexplore.thermo
from matexplore.cli import ce_options, options
from matexplore.cli.numeric import count_option, number_option
from matexplore.cli.printing import print_json, print_table, records, to_the_mev
from matexplore.errors import InputError
from matexplore.outputs import write_new_files
from matexplore.progress import track

if TYPE_CHECKING:
    from matexplore.expansion import ClusterExpansion, Selection

log = logging.getLogger(__name__)


def ground_states(
    model: ce_options.Model,
    max_cells: ce_options.MaxCells,
    output: ce_options.Picked = None,
    within: Annotated[
        float, number_option(help="Also list those up to this far above the hull.")
    ] = 0,
    least_probability: Annotated[
        float, number_option(help="Leave out others that are less likely than this to be on it.")
    ] = 0.05,
    draws: Annotated[int, count_option(help="Of the ECIs, for the probabilities.")] = 200,
    concentration: ce_options.Concentrations = None,
    extrapolate: ce_options.Extrapolate = False,
    voltage: ce_options.Voltage = None,
    per: ce_options.Per = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Find the convex hull, and each structure's probability of being on it."""
    expansion = _load(model, output, force)
    limits = ce_options.limits(concentration)
    orderings = matexplore.expansion.enumerate_orderings(
        expansion.space.lattice,
        max_cells,
        concentrations=limits,
        neutral=expansion.is_neutral,
        device=device,
    )
    selection = matexplore.expansion.ground_states(
        expansion,
        track(orderings, "Searching"),
        within=within,
        least_probability=least_probability,
        draws=draws,
        concentrations=limits,
        extrapolate=extrapolate,
        metal=ce_options.metal(voltage),
        per=per,
        seed=seed,
        device=device,
    )
    _show(selection, output, json=json, force=force)


def design(
    model: ce_options.Model,
    supercell: ce_options.Supercell,
    target: options.TargetValue = None,
    maximize: options.MaximizeFlag = False,
    minimize: options.MinimizeFlag = False,
    count: options.Count = 5,
    concentration: ce_options.Concentrations = None,
    extrapolate: ce_options.Extrapolate = False,
    replicas: Annotated[int, count_option(help="Independent runs, annealed as one batch.")] = 64,
    sweeps: Annotated[int, count_option(help="Tries for each site.")] = 100,
    output: ce_options.Picked = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Anneal a large cell toward a value of the fitted property."""
    if [target is not None, maximize, minimize].count(True) != 1:
        raise InputError("give one goal: --target X, --maximize or --minimize")
    if target is None:
        target = math.inf if maximize else -math.inf
    selection = matexplore.thermo.design(
        _load(model, output, force),
        ce_options.repeats(supercell),
        target,
        count,
        concentrations=ce_options.limits(concentration),
        extrapolate=extrapolate,
        replicas=replicas,
        sweeps=sweeps,
        seed=seed,
        device=device,
    )
    _show(selection, output, json=json, force=force)


def suggest(
    model: ce_options.Model,
    candidates: Annotated[
        list[Path] | None, Argument(help="Structures to choose from, in place of --max-cells.")
    ] = None,
    max_cells: Annotated[
        int | None, count_option(help="Choose among all orderings up to this size.")
    ] = None,
    count: options.Count = 10,
    aim: Annotated[
        str, Option(help="error: lower the model's; hull: settle the ground states.")
    ] = "error",
    extrapolate: ce_options.Extrapolate = False,
    concentration: ce_options.Concentrations = None,
    output: ce_options.Picked = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Name the structures to compute next."""
    if bool(candidates) == (max_cells is not None) or (candidates and concentration):
        raise InputError("give either candidate structures, or --max-cells with its limits")
    expansion = _load(model, output, force, inputs=candidates or [])
    ids = None
    if max_cells is None:
        named = matexplore.expansion.read_orderings(
            expansion.space.lattice, candidates or [], expansion.training.limits
        )
        ids = list(named)
        orderings = iter(named.values())
    else:
        orderings = matexplore.expansion.enumerate_orderings(
            expansion.space.lattice,
            max_cells,
            concentrations=ce_options.limits(concentration),
            neutral=expansion.is_neutral,
            device=device,
        )
    selection = matexplore.expansion.suggest(
        expansion,
        orderings,
        count,
        aim=aim,
        ids=ids,
        extrapolate=extrapolate,
        seed=seed,
        device=device,
    )
    _show(selection, output, json=json, force=force)


def export(
    model: ce_options.Model,
    output: Annotated[Path, Option("--output", "-o", help="The folder for ATAT's files.")],
    per: ce_options.Per = None,
    max_cells: Annotated[int, count_option(help="Of further candidates for gs_str.out.")] = 2,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Write lat.in, clusters.out, eci.out and gs_str.out for ATAT's Monte Carlo programs."""
    from matexplore.expansion.export import atat_files

    expansion = matexplore.expansion.ClusterExpansion.load(model)
    files = atat_files(expansion, max_cells, per, device=device)
    write_new_files(output, files, force)
    log.info("wrote %s in %s", ", ".join(files), output)


def _load(
    model: Path, output: Path | None, force: bool, inputs: Sequence[Path] = ()
) -> ClusterExpansion:
    """Load the model, once it is sure that the output can be written."""
    from matexplore.expansion.picked_structures import check_selection_output

    if output:
        check_selection_output(output, [model, *inputs], force)
    return matexplore.expansion.ClusterExpansion.load(model)


def _show(selection: Selection, output: Path | None, json: bool, force: bool) -> None:
    if output:
        selection.write(output, force=force)
    rows = records(selection.table.reset_index())
    if json:
        print_json(rows)
    else:
        print_table([_rounded(row) for row in rows])


def _rounded(row: dict[str, object]) -> dict[str, object]:
    return {name: to_the_mev(cell) for name, cell in row.items()}
