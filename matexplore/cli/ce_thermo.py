"""The `ce` commands for finite temperatures and random alloys."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

import matexplore.expansion
import matexplore.thermo
from matexplore.cli import ce_options, options
from matexplore.cli.printing import print_table, records
from matexplore.errors import InputError
from matexplore.files import check_output, check_outputs, write_bytes
from matexplore.parallel import workers
from matexplore.tables.ranges import listed_values
from matexplore.tables.write import table_kind, write_table

log = logging.getLogger(__name__)

_STATES = table_kind(
    "a table of states",
    "temperature",
    r"mu_.+|energy.*|heat_capacity.*|susceptibility.*|order.*|alpha\d.*|discarded_sweeps|equilibrated|[A-Z][\w+.-]*",
)
_TABLES = {
    "boundaries": table_kind(
        "a table of boundaries",
        "temperature,x_low,x_high",
        r"x_.+_sd|phase_(low|high)|kind|mu.*|latent_heat",
    ),
    "points": table_kind("a table of points", "kind,phase,temperature,temperature_sd,x"),
    "isotherms": table_kind(
        "a table of isotherms", "temperature,x,mu", r"voltage|mu_convention|[A-Z][\w+.-]*"
    ),
}

Temperatures = Annotated[str, Option(help="In K: a list as in 300,400, or FIRST:LAST:STEP.")]
EnergyUnit = Annotated[str, Option(help="Of the model: eV, meV, Ry, mRy, Ha, kJ/mol, J/mol or K.")]
Fixed = Annotated[
    list[str] | None,
    Option(
        "--concentration", metavar="SPECIES=SHARE", help="As in Au=0.25 or Au=1/3 (repeatable)."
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
    sweeps: Annotated[
        int, Option(help="Trials for each site, in each of a state's two chains.")
    ] = 2000,
    output: options.Output = None,
    snapshots: Annotated[
        Path | None, Option(help="An .extxyz file for each state's last configuration.")
    ] = None,
    energy_unit: EnergyUnit = "eV",
    per: ce_options.Per = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Sample thermal averages at a fixed composition, or at fixed chemical potentials."""
    from matexplore.expansion.picked_structures import orderings_kind, write_orderings

    expansion = matexplore.expansion.ClusterExpansion.load(model)
    lattice = expansion.space.lattice
    check_outputs([(output, _STATES), (snapshots, orderings_kind(lattice))], [model], force)
    if snapshots and snapshots.suffix.lower() not in (".extxyz", ".xyz"):
        raise InputError(f"{snapshots}: snapshots are written as extended XYZ; name it *.extxyz")
    potentials = {
        name: listed_values(text, f"mu of {name}")
        for name, text in options.pairs(mu, "Au=0.1").items()
    }
    with workers(scheduler=scheduler):
        found = matexplore.thermo.monte_carlo(
            expansion,
            ce_options.repeats(supercell),
            listed_values(temperatures, "the temperatures"),
            concentrations=ce_options.limits(concentration) or None,
            mu=potentials or None,
            sweeps=sweeps,
            energy_unit=energy_unit,
            per=per,
            seed=seed,
            device=device,
        )
    if output:
        write_table(found.table, output, _STATES, force)
    if snapshots:
        mus = found.table.filter(regex="^mu_(?!convention)")
        names = (
            f"state{n + 1}_{t:g}K" + "".join(f"_{k}_{mu:g}" for k, mu in mus.iloc[n].items() if mu)
            for n, t in enumerate(found.table["temperature"])
        )
        write_orderings(lattice, zip(names, found.snapshots, strict=True), snapshots, True)
    hidden = r"_sd$|^alpha[^1]|^(?:discarded_sweeps|energy_unit|mu_convention)$"
    print_table(records(found.table.loc[:, ~found.table.columns.str.contains(hidden)]))
    print(f"\nEnergies in {energy_unit}, heat capacities in k and shares are for one mixing site.")
    if potentials:
        print(f"mu: {found.table['mu_convention'].iloc[0]}.")


def phase_diagram(
    model: ce_options.Model,
    temperatures: Temperatures,
    output: Annotated[Path, Option("--output", "-o", help="The folder for the page and tables.")],
    sites: Annotated[
        int | None, Option(help="About how many mixing sites each cell has; else 2,000 or 7,000.")
    ] = None,
    sweeps: Annotated[
        int | None, Option(help="Trials for each site at each chemical potential; else 150 to 500.")
    ] = None,
    max_cells: Annotated[
        int | None, Option(help="Of the orderings searched for ground states.")
    ] = None,
    voltage: ce_options.Voltage = None,
    energy_unit: EnergyUnit = "eV",
    per: ce_options.Per = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Work out a binary's phase diagram. If it is interrupted, the same command goes on."""
    from matexplore.report.diagram_page import diagram_page
    from matexplore.report.pages import PAGE

    expansion, page = matexplore.expansion.ClusterExpansion.load(model), output / "diagram.html"
    if output.is_dir():
        check_outputs(
            [(page, PAGE), *((output / f"{n}.csv", kind) for n, kind in _TABLES.items())],
            [model],
            force,
        )
    elif output.exists() or not output.absolute().parent.is_dir():
        raise InputError(f"{output}: cannot be made a folder; give one, or a new name in one")
    with workers(scheduler=scheduler):
        found = matexplore.thermo.phase_diagram(
            expansion,
            listed_values(temperatures, "the temperatures"),
            sites=sites,
            sweeps=sweeps,
            max_cells=max_cells,
            metal=ce_options.metal(voltage),
            energy_unit=energy_unit,
            per=per,
            seed=seed,
            device=device,
        )
    output.mkdir(exist_ok=True)
    for name, kind in _TABLES.items():
        table = getattr(found, name)
        stated = table.assign(mu_convention=found.mu_convention) if "mu" in table else table
        write_table(stated, output / f"{name}.csv", kind, force)
    write_bytes(page, diagram_page(found).encode(), PAGE, force)
    shown = found.boundaries[["temperature", "x_low", "x_high", "phase_low", "phase_high", "kind"]]
    for table in filter(len, (shown.round(3), found.points)):
        print_table(records(table))
        print()
    if not len(shown):
        print("There is one phase throughout.")
    print(f"x is the share of {found.species} on the sites that can hold it.")
    if (shown["kind"] == "unresolved").any():
        print("More --sweeps or --sites may settle the unresolved stretches.")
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
        Option(help="In place of --supercell: the best shape of so many primitive cells."),
    ] = None,
    a: ce_options.EdgeA = None,
    c: ce_options.EdgeC = None,
    species: ce_options.Species = None,
    pairs: Annotated[int, Option(help="Shells of pairs to match.")] = 4,
    triplets: Annotated[int, Option(help="Shells of triplets to match.")] = 1,
    steps: Annotated[int, Option(help="Swaps to try.")] = 2_000_000,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Make a special quasirandom structure, and print how far each shell is from random."""
    from matexplore.expansion.picked_structures import orderings_kind, poscar_of, write_orderings

    parent = ce_options.parent(lattice, a, c, species)
    check_output(output, orderings_kind(parent), [lattice], force)
    found = matexplore.thermo.sqs(
        parent,
        ce_options.limits(concentration),
        supercell=None if supercell is None else ce_options.repeats(supercell),
        cells=cells,
        pairs=pairs,
        triplets=triplets,
        steps=steps,
        seed=seed,
    )
    if output.name == "POSCAR" or output.suffix.lower() == ".vasp":
        write_bytes(output, poscar_of(found.ordering).encode(), orderings_kind(parent), force)
    else:
        write_orderings(parent, [(found.ordering.formula(), found.ordering)], output, True)
    print_table(records(found.table.rename(columns={"distance": "distance/Å"})))
    log.info("wrote %s in %s", found.ordering.formula(), output)
