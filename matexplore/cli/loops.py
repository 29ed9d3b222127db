"""The `run` and `ce run` commands, and the options by which they name their oracle."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from matexplore.campaign.campaign import Campaign
from matexplore.cli import ce_options, options
from matexplore.cli.numeric import count_option, number_option
from matexplore.cli.printing import print_table, records
from matexplore.errors import InputError
from matexplore.parallel import cluster_size, workers
from matexplore.tables.cells import MEASURED

if TYPE_CHECKING:
    from matexplore.oracles import Calculator, Program

CalculatorName = Annotated[
    str | None, Option("--calculator", help="emt, chgnet, sevennet or mace.")
]
Command = Annotated[
    str | None,
    Option(
        metavar="PROGRAM",
        help="Your own. It gets a file, the id and the property, and prints the result.",
    ),
]
Timeout = Annotated[float | None, number_option(help="Seconds after which a run has failed.")]
AtOnce = Annotated[
    int | None,
    count_option("--jobs", help="Runs at a time: 1, or else as many as a cluster takes."),
]


def run(
    file: options.File,
    calculator: CalculatorName = None,
    command: Command = None,
    trials: Annotated[int, count_option(help="Measurements to make.")] = 30,
    batch: Annotated[int, count_option(help="Suggestions made at a time.")] = 1,
    same: options.Same = None,
    stop_at: Annotated[
        float | None,
        number_option(help="Stop once a better candidate is at most this likely, as in 0.1."),
    ] = None,
    timeout: Timeout = None,
    jobs: AtOnce = None,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
) -> None:
    """Suggest, compute and record in a loop. If it is interrupted, the same command goes on."""
    campaign = Campaign.open(file, device=device)
    with workers(scheduler=scheduler):
        jobs = cluster_size() or 1 if jobs is None else jobs
        oracle = named_oracle(calculator, command, Path(f"{file}.runs"), timeout, device, jobs)
        table = campaign.run(oracle, trials, batch, jobs=jobs, same=same, stop_at=stop_at)
    if len(table):
        shown = table[["id", "property", "value", "status"]]
        print_table(records(shown.assign(status=shown["status"].replace(MEASURED, None))))
        print()
    if len(table) and table["value"].isna().all():
        raise InputError(f"every run failed, the last since {table['note'].iloc[-1]}")
    campaign.chance_of_better()
    print(campaign)


def named_oracle(
    calculator: str | None,
    command: str | None,
    folder: Path,
    timeout: float | None,
    device: str | None,
    jobs: int,
) -> Calculator | Program:
    from matexplore.oracles import Calculator, Program

    if (calculator is None) == (command is None):
        raise InputError("give either --calculator NAME or --command PROGRAM")
    if command is not None:
        return Program(command, folder.absolute(), timeout)
    threads = max((os.cpu_count() or 1) // jobs, 1) if jobs > 1 else None
    return Calculator(calculator, timeout, device, threads)


def run_alloy(
    lattice: ce_options.Lattice,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for results and model.json.")
    ],
    a: ce_options.EdgeA = None,
    c: ce_options.EdgeC = None,
    species: ce_options.Species = None,
    calculator: CalculatorName = None,
    command: Command = None,
    structures: Annotated[int, count_option(help="The most to compute, in all.")] = 120,
    max_cells: Annotated[
        int | None, count_option(help="Of the candidates; else up to eight mixing sites.")
    ] = None,
    concentration: ce_options.Concentrations = None,
    aim: Annotated[
        str, Option(help="hull: stop once it is confirmed; error: lower the model's.")
    ] = "hull",
    max_strain: ce_options.MaxStrain = None,
    max_displacement: ce_options.MaxDisplacement = None,
    ewald: ce_options.Ewald = False,
    prior: ce_options.Prior = None,
    timeout: Timeout = None,
    jobs: AtOnce = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
) -> None:
    """Choose, relax and fit until the hull is confirmed. The same command goes on after a kill."""
    from matexplore.expansion import ClusterExpansion, MappingLimits, ground_states
    from matexplore.oracles import find_hull

    with workers(scheduler=scheduler):
        jobs = cluster_size() or 1 if jobs is None else jobs
        model, is_confirmed, orderings = find_hull(
            ce_options.parent(lattice, a, c, species),
            named_oracle(calculator, command, output / "work", timeout, device, jobs),
            output,
            structures,
            max_cells=max_cells,
            concentrations=ce_options.limits(concentration),
            aim=aim,
            limits=MappingLimits(max_strain, max_displacement),
            ewald=ewald,
            prior=ClusterExpansion.load(prior) if prior else None,
            jobs=jobs,
            seed=seed,
            device=device,
        )
    table = ground_states(model, orderings, least_probability=1, seed=seed, device=device).table
    print_table(records(table.drop(columns=["unit", "run", "above_hull"]).reset_index()))
    state = (
        "The hull is confirmed"
        if is_confirmed
        else "The budget is spent, and the hull is not confirmed"
    )
    error = (
        ""
        if model.training.rmse is None
        else f" The held-out RMSE is {model.training.rmse:.2g} eV {model.unit}."
    )
    print(
        f"\n{state}, with {model.training.structures} of {len(orderings)} orderings fitted.{error}"
    )
