"""The `ce` commands for finite temperatures and random alloys."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import matexplore.expansion
import matexplore.thermo
from matexplore.cli import ce_options, options
from matexplore.cli.numeric import count_option
from matexplore.cli.printing import print_table, records
from matexplore.errors import InputError
from matexplore.outputs import Kind, check_folder, check_output, check_outputs, write_bytes
from matexplore.parallel import workers
from matexplore.tables.grammar import finite, scan
from matexplore.tables.write import write_table

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_STATES = Kind("a table of states")
_TABLES = {
    name: Kind(f"a table of {name.replace('_', ' ')}")
    for name in ("boundaries", "points", "isotherms", "free_energies")
}

Temperatures = Annotated[str, Option(help="In K: a list as in 300,400, or FIRST:LAST:STEP.")]
EnergyUnit = Annotated[str, Option(help="Of the model: eV, meV, Ry, mRy, Ha, kJ/mol, J/mol or K.")]
Cores = Annotated[int | None, count_option("--jobs", help="Cores to use; else all.")]
Fixed = Annotated[
    list[str] | None,
    Option(
        "--concentration", metavar="SPECIES=SHARE", help="As in Au=0.25 or Au=1/3 (repeatable)."
    ),
]
Ratio = Annotated[
    list[str] | None,
    Option(metavar="A:B=PARTS", help="Two species keep a ratio, as in Ni:Mn=3:1 (repeatable)."),
]
Freeze = Annotated[
    str | None,
    Option(
        metavar="SPECIES=FILE",
        help="The sites that can hold this species stay as in that structure, as in Mn=POSCAR.",
    ),
]


def monte_carlo(
    model: ce_options.Model,
    supercell: ce_options.Supercell,
    temperatures: Temperatures,
    concentration: Fixed = None,
    mu: Annotated[
        list[str] | None,
        Option(
            metavar="SPECIES=VALUES",
            help="Chemical potentials, as in Au=-0.1:0.1:0.02 (repeatable). Higher favours it.",
        ),
    ] = None,
    ratio: Ratio = None,
    freeze: Freeze = None,
    sweeps: Annotated[
        int, count_option(help="Trials for each site, in each of a state's two chains.")
    ] = 2000,
    free_energy: Annotated[
        bool, Option("--free-energy", help="Add free energies and entropies, which takes longer.")
    ] = False,
    output: options.Output = None,
    snapshots: Annotated[
        Path | None, Option(help="An .extxyz file for each state's last configuration.")
    ] = None,
    energy_unit: EnergyUnit = "eV",
    per: ce_options.Per = None,
    seed: options.Seed = 0,
    jobs: Cores = None,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Sample thermal averages at a fixed composition, or at fixed chemical potentials."""
    from matexplore.expansion.picked_structures import ORDERINGS, write_orderings

    frozen = _frozen(freeze)
    inputs = [model]
    if frozen:
        _, frozen_structure = frozen
        inputs.append(frozen_structure)
    check_outputs([(output, _STATES), (snapshots, ORDERINGS)], inputs, force)
    expansion = matexplore.expansion.ClusterExpansion.load(model)
    typed = options.pairs(mu, example="Au=0.1")
    potentials = {name: scan(text, f"mu of {name}") for name, text in typed.items()}
    with workers(jobs=jobs, scheduler=scheduler):
        averages = matexplore.thermo.monte_carlo(
            expansion,
            ce_options.repeats(supercell),
            _temperatures(temperatures),
            concentrations=ce_options.limits(concentration) or None,
            mu=potentials or None,
            ratios=_ratios(ratio),
            freeze=frozen,
            free_energy=free_energy,
            sweeps=sweeps,
            energy_unit=energy_unit,
            per=per,
            seed=seed,
            device=device,
        )
    if output:
        write_table(averages.table, output, _STATES, force)
    if snapshots:
        names = _snapshot_names(averages.table)
        write_orderings(zip(names, averages.snapshots, strict=True), snapshots, force)
    _print_states(averages.table)
    print(f"\nEnergies in {energy_unit}, heat capacities in k and shares are for one mixing site.")
    transitions = averages.transitions
    if len(transitions):
        print("\nTransitions in this cell. A small cell shifts them, so try a larger one too.")
        print_table(records(transitions))
    if potentials:
        print(f"mu: {averages.table['mu_convention'].iloc[0]}.")


def phase_diagram(
    model: ce_options.Model,
    temperatures: Temperatures,
    output: Annotated[Path, Option("--output", "-o", help="The folder for the page and tables.")],
    concentration: Fixed = None,
    ratio: Ratio = None,
    freeze: Freeze = None,
    sites: Annotated[
        int | None,
        count_option(help="About how many mixing sites the larger cells have; else up to 8,000."),
    ] = None,
    sweeps: Annotated[
        int | None,
        count_option(help="Trials for each site in the shortest runs; else 72 to 1,152."),
    ] = None,
    max_cells: Annotated[
        int | None, count_option(help="Of the orderings searched for ground states.")
    ] = None,
    voltage: ce_options.Voltage = None,
    energy_unit: EnergyUnit = "eV",
    per: ce_options.Per = None,
    seed: options.Seed = 0,
    jobs: Cores = None,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Work out a binary's phase diagram, or a ternary's isothermal sections."""
    from matexplore.report.diagram_page import diagram_page
    from matexplore.report.pages import PAGE

    expansion = matexplore.expansion.ClusterExpansion.load(model)
    page = output / "diagram.html"
    check_folder(output)
    if output.is_dir():
        tables = [(output / f"{name}.csv", kind) for name, kind in _TABLES.items()]
        check_outputs([(page, PAGE), *tables], [model], force)
    with workers(jobs=jobs, scheduler=scheduler):
        diagram = matexplore.thermo.phase_diagram(
            expansion,
            _temperatures(temperatures),
            concentrations=ce_options.limits(concentration),
            ratios=_ratios(ratio),
            freeze=_frozen(freeze),
            sites=sites,
            sweeps=sweeps,
            max_cells=max_cells,
            metal=ce_options.metal(voltage),
            energy_unit=energy_unit,
            per=per,
            seed=seed,
            device=device,
        )
    output.mkdir(parents=True, exist_ok=True)
    for name, kind in _TABLES.items():
        table = getattr(diagram, name)
        has_mu = table.columns.str.match("mu($|_)").any()
        stated = table.assign(mu_convention=diagram.mu_convention) if has_mu else table
        write_table(stated, output / f"{name}.csv", kind, force)
    write_bytes(page, diagram_page(diagram).encode(), PAGE, force)
    _print_diagram(diagram, is_cut=bool(concentration or ratio))
    if voltage:
        print(f"The voltages are on the page, and in {output / 'isotherms.csv'}.")
    log.info("wrote %s, and the tables beside it", page)


def sqs(
    lattice: ce_options.Lattice,
    output: Annotated[
        Path, Option("--output", "-o", help="An .extxyz file, POSCAR or a .vasp file.")
    ],
    concentration: Fixed = None,
    supercell: ce_options.OptionalSupercell = None,
    cells: Annotated[
        int | None,
        count_option(help="In place of --supercell: the best shape of so many primitive cells."),
    ] = None,
    a: ce_options.EdgeA = None,
    c: ce_options.EdgeC = None,
    species: ce_options.Species = None,
    pairs: Annotated[int, count_option(help="Shells of pairs to match.")] = 4,
    triplets: Annotated[int, count_option(help="Shells of triplets to match.")] = 1,
    steps: Annotated[int, count_option(help="Swaps to try.")] = 2_000_000,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Make a special quasirandom structure, and print how far each shell is from random."""
    from matexplore.expansion.picked_structures import ORDERINGS, POSCAR, poscar_of, write_orderings

    parent = ce_options.parent(lattice, a=a, c=c, species=species)
    is_poscar = output.name == "POSCAR" or output.suffix.lower() in POSCAR.suffixes
    check_output(output, POSCAR if is_poscar else ORDERINGS, [lattice], force)
    result = matexplore.thermo.sqs(
        parent,
        ce_options.limits(concentration),
        supercell=None if supercell is None else ce_options.repeats(supercell),
        cells=cells,
        pairs=pairs,
        triplets=triplets,
        steps=steps,
        seed=seed,
    )
    if is_poscar:
        write_bytes(output, poscar_of(result.ordering).encode(), POSCAR, force)
    else:
        write_orderings([(result.ordering.formula(), result.ordering)], output, force)
    print_table(records(result.table.rename(columns={"distance": "distance/Å"})))
    log.info("wrote %s in %s", result.ordering.formula(), output)


def _snapshot_names(states: pd.DataFrame) -> list[str]:
    """Return a name for each state, such as state1_300K_mu_Au_0.1."""
    potentials = states.filter(regex="^mu_(?!convention)")
    names = []
    for row, temperature in enumerate(states["temperature"]):
        name = f"state{row + 1}_{temperature:g}K"
        for column, mu in potentials.iloc[row].items():
            if mu:
                name += f"_{column}_{mu:g}"
        names.append(name)
    return names


def _print_states(table: pd.DataFrame) -> None:
    """Print the averages; of the short-range order, only each pair's nearest shell that has it."""
    alphas = table.filter(regex=r"^alpha\d+_.*(?<!_sd)$").dropna(axis=1, how="all")
    nearest: dict[str, str] = {}
    for column in alphas.columns:
        _, _, pair = column.partition("_")
        nearest.setdefault(pair, column)
    hidden = r"_sd$|^alpha|^(?:discarded_sweeps|energy_unit|mu_convention)$"
    is_shown = ~table.columns.str.contains(hidden) | table.columns.isin(nearest.values())
    print_table(records(table.loc[:, is_shown]))


def _print_diagram(diagram: matexplore.thermo.PhaseDiagram, *, is_cut: bool) -> None:
    """Print the boundaries and their caveats. A cut has some shares or ratios fixed."""
    if diagram.is_ternary:
        _print_ternary(diagram)
    else:
        _print_binary(diagram)
    if is_cut:
        print("Each phase keeps the fixed shares, so no tie line leaves this cut.")
    if (diagram.boundaries["kind"] == "unresolved").any():
        print("More --sweeps or --sites may settle the unresolved stretches.")
    if count := diagram.boundaries["beyond_fit"].sum():
        log.warning(
            "%d boundaries lead out of the fitted compositions, and so rest on extrapolation; "
            "they are marked beyond_fit, and structures from out there would settle them",
            count,
        )


def _print_one_phase(diagram: matexplore.thermo.PhaseDiagram) -> None:
    for name, rows in diagram.fields.groupby("phase"):
        temperatures = rows["temperature"].unique()
        is_always = len(temperatures) == diagram.fields["temperature"].nunique()
        where = "throughout" if is_always else f"at {', '.join(f'{t:g}' for t in temperatures)} K"
        print(f"There is one phase {where}: {name}.")


def _print_binary(diagram: matexplore.thermo.PhaseDiagram) -> None:
    shown = diagram.boundaries[
        ["temperature", "x_low", "x_high", "phase_low", "phase_high", "kind"]
    ]
    is_beyond = diagram.boundaries["beyond_fit"]
    if is_beyond.any():
        shown = shown.assign(beyond_fit=is_beyond)
    points = diagram.points[["kind", "phase", "temperature", "temperature_sd", "x"]]
    for table in (shown.round(3), points):
        if len(table):
            print_table(records(table))
            print()
    if not len(shown):
        _print_one_phase(diagram)
    print(f"x is the share of {diagram.species} on the sites that can hold it.")


def _print_ternary(diagram: matexplore.thermo.PhaseDiagram) -> None:
    """Print only how many rows each set of phases has, since a section has hundreds."""
    table = diagram.boundaries
    if table.empty:
        _print_one_phase(diagram)
        return
    phases = table.filter(like="phase_").apply(lambda row: " + ".join(row.dropna()), axis=1)
    counts = table.assign(phases=phases).groupby(["temperature", "kind", "phases"]).size()
    print_table(records(counts.reset_index(name="rows")))


def _ratios(texts: list[str] | None) -> dict[tuple[str, str], float]:
    """Read words such as Ni:Mn=3:1 or Ni:Mn=3 as the ratio of each pair of species."""
    ratios = {}
    for names, parts in options.pairs(texts, example="Ni:Mn=3:1").items():
        first, _, second = names.partition(":")
        numbers = [finite(part, f"the ratio {names}") for part in parts.split(":")]
        if not second or len(numbers) > 2 or min(numbers) <= 0:
            raise InputError("a ratio is of two species and above zero, as in Ni:Mn=3:1")
        denominator = numbers[1] if len(numbers) == 2 else 1
        ratios[first.strip(), second.strip()] = numbers[0] / denominator
    return ratios


def _frozen(text: str | None) -> tuple[str, Path] | None:
    """Read --freeze as a species and the file of a structure."""
    if not text:
        return None
    ((name, file),) = options.pairs([text], example="Mn=POSCAR").items()
    return name, Path(file).expanduser()


def _temperatures(text: str) -> Sequence[float]:
    if "/" in text:  # a fraction is no way to write one
        raise InputError(f"for the temperatures, {text!r} is no list; write it as 300,400")
    return scan(text, "the temperatures")
