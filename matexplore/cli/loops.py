"""The `run` and `ce run` commands, and the options by which they name their oracle."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from matexplore.campaign.campaign import Campaign
from matexplore.cli import ce_options, options
from matexplore.cli.numeric import count_option, number_option
from matexplore.cli.printing import print_table, records
from matexplore.errors import InputError
from matexplore.parallel import threads_each, workers
from matexplore.tables.cells import MEASURED

if TYPE_CHECKING:
    from matexplore.expansion import ClusterExpansion
    from matexplore.oracles import Calculator, Program

CalculatorName = Annotated[str | None, Option("--calculator", help="emt, chgnet or sevennet.")]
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
AllowChanged = Annotated[
    bool,
    Option(
        "--allow-changed",
        help="Go on with a changed program or calculator, whose results are comparable.",
    ),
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
    competitors: Annotated[
        list[Path] | None,
        Option(metavar="STRUCTURES", help="The known compounds, for e_above_hull (repeatable)."),
    ] = None,
    references: Annotated[
        list[Path] | None,
        Option(metavar="STRUCTURES", help="Your own ground states of elements (repeatable)."),
    ] = None,
    timeout: Timeout = None,
    jobs: AtOnce = None,
    allow_changed: AllowChanged = False,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
) -> None:
    """Suggest, compute and record in a loop. If it is interrupted, the same command goes on."""
    campaign = Campaign.open(file, device=device)
    oracle = _named_oracle(
        calculator,
        command,
        folder=Path(f"{file}.runs"),
        timeout=timeout,
        device=device,
        local_jobs=None if scheduler else jobs,
        references=references,
    )
    with _exiting_on_signals(), workers(scheduler=scheduler):
        table = campaign.run(
            oracle,
            trials=trials,
            batch=batch,
            jobs=jobs,
            same=same,
            stop_at=stop_at,
            competitors=competitors or None,
            allow_changed=allow_changed,
        )
    if len(table):
        shown = table[["id", "property", "value", "status"]]
        unusual_status = shown["status"].replace(MEASURED, None)
        print_table(records(shown.assign(status=unusual_status)))
        print()
    if len(table) and table["value"].isna().all():
        raise InputError(f"every run failed; the last has the note: {table['note'].iloc[-1]}")
    campaign.chance_of_better()
    print(campaign)


def _named_oracle(
    calculator: str | None,
    command: str | None,
    *,
    folder: Path,
    timeout: float | None,
    device: str | None,
    local_jobs: int | None,
    references: list[Path] | None = None,
) -> Calculator | Program:
    from matexplore.oracles import Calculator, Program

    if (calculator is None) == (command is None):
        raise InputError("give either --calculator NAME or --command PROGRAM")
    if command is not None:
        if references:
            raise InputError("--references goes with --calculator")
        return Program(command, folder=folder, timeout=timeout)
    return Calculator(
        calculator,
        timeout=timeout,
        device=device,
        threads=threads_each(local_jobs) if local_jobs else None,
        references=references or None,
    )


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exit, so that the programs are ended first, as on Ctrl-C."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)  # Windows has no SIGHUP
                if number and signal.getsignal(number) == signal.SIG_DFL:  # and nohup ignores it
                    signal.signal(number, lambda caught, frame: sys.exit(128 + caught))
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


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
    allow_changed: AllowChanged = False,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
) -> None:
    """Choose, relax and fit until the hull is confirmed. The same command goes on after a kill."""
    from matexplore.expansion import ClusterExpansion, MappingLimits, ground_states
    from matexplore.oracles import find_hull

    oracle = _named_oracle(
        calculator,
        command,
        folder=output / "work",
        timeout=timeout,
        device=device,
        local_jobs=None if scheduler else jobs,
    )
    with _exiting_on_signals(), workers(scheduler=scheduler):
        model, is_confirmed, orderings = find_hull(
            ce_options.parent(lattice, a=a, c=c, species=species),
            oracle,
            output,
            structures,
            max_cells=max_cells,
            concentrations=ce_options.limits(concentration),
            aim=aim,
            limits=MappingLimits(max_strain, max_displacement),
            ewald=ewald,
            prior=ClusterExpansion.load(prior) if prior else None,
            jobs=jobs,
            allow_changed=allow_changed,
            seed=seed,
            device=device,
        )
    table = ground_states(model, orderings, least_probability=1, seed=seed, device=device).table
    print_table(records(table.drop(columns=["unit", "run", "above_hull"]).reset_index()))
    _print_outcome(
        model, output, is_confirmed=is_confirmed, orderings=len(orderings), budget=structures
    )


def _print_outcome(
    model: ClusterExpansion, output: Path, *, is_confirmed: bool, orderings: int, budget: int
) -> None:
    """Say whether `ce run` has confirmed the hull, what failed, and how good its model is."""
    from matexplore.oracles.hull_folder import HullFolder

    folder = HullFolder(output)
    crashed = len(folder.crashed())
    state = "The hull is confirmed" if is_confirmed else "The hull is not confirmed"
    spent = len(folder.computed()) + len(folder.off_lattice()) + crashed
    if spent >= budget and not is_confirmed:
        state = "The budget is spent, and the hull is not confirmed"
    sentences = [f"{state}, with {model.training.structures} of {orderings} orderings fitted."]
    if crashed:
        runs = "1 run" if crashed == 1 else f"{crashed} runs"
        sentences.append(f"{runs} failed (see {folder.failed}); the same command tries again.")
    if model.training.rmse is not None:
        sentences.append(f"The held-out RMSE is {model.training.rmse:.2g} eV {model.unit}.")
    print("\n" + " ".join(sentences))
