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
    inputs = [model, frozen[1]] if frozen else [model]
    check_outputs([(output, _STATES), (snapshots, ORDERINGS)], inputs, force)
    expansion = matexplore.expansion.ClusterExpansion.load(model)
    potentials = {
        name: scan(text, f"mu of {name}") for name, text in options.pairs(mu, "Au=0.1").items()
    }
    with workers(jobs=jobs, scheduler=scheduler):
        found = matexplore.thermo.monte_carlo(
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
        write_table(found.table, output, _STATES, force)
    if snapshots:
        mus = found.table.filter(regex="^mu_(?!convention)")
        names = (
            f"state{n + 1}_{t:g}K" + "".join(f"_{k}_{mu:g}" for k, mu in mus.iloc[n].items() if mu)
            for n, t in enumerate(found.table["temperature"])
        )
        write_orderings(zip(names, found.snapshots, strict=True), snapshots, force)
    _print_states(found.table)
    print(f"\nEnergies in {energy_unit}, heat capacities in k and shares are for one mixing site.")
    if len(transitions := found.transitions):
        print("\nTransitions in this cell. A small cell shifts them, so try a larger one too.")
        print_table(records(transitions))
    if potentials:
        print(f"mu: {found.table['mu_convention'].iloc[0]}.")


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
        found = matexplore.thermo.phase_diagram(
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
        table = getattr(found, name)
        has_mu = table.columns.str.match("mu($|_)").any()
        stated = table.assign(mu_convention=found.mu_convention) if has_mu else table
        write_table(stated, output / f"{name}.csv", kind, force)
    write_bytes(page, diagram_page(found).encode(), PAGE, force)
    if found.is_ternary:
        _print_ternary(found)
    else:
        _print_binary(found)
    if concentration or ratio:
        print("Each phase keeps the fixed shares, so no tie line leaves this cut.")
    if (found.boundaries["kind"] == "unresolved").any():
        print("More --sweeps or --sites may settle the unresolved stretches.")
    if count := found.boundaries["beyond_fit"].sum():
        log.warning(
            "%d boundaries lead out of the fitted compositions, and so rest on extrapolation; "
            "they are marked beyond_fit, and structures from out there would settle them",
            count,
        )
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

    parent = ce_options.parent(lattice, a, c, species)
    is_poscar = output.name == "POSCAR" or output.suffix.lower() in POSCAR.suffixes
    check_output(output, POSCAR if is_poscar else ORDERINGS, [lattice], force)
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
    if is_poscar:
        write_bytes(output, poscar_of(found.ordering).encode(), POSCAR, force)
    else:
        write_orderings([(found.ordering.formula(), found.ordering)], output, force)
    print_table(records(found.table.rename(columns={"distance": "distance/Å"})))
    log.info("wrote %s in %s", found.ordering.formula(), output)


def _print_states(table: pd.DataFrame) -> None:
    """Of the short-range order, only each pair's nearest shell that can hold it."""
    alphas = table.filter(regex=r"^alpha\d+_.*(?<!_sd)$").dropna(axis=1, how="all")
    nearest = {name.partition("_")[2]: name for name in alphas.columns[::-1]}
    hidden = r"_sd$|^alpha|^(?:discarded_sweeps|energy_unit|mu_convention)$"
    is_shown = ~table.columns.str.contains(hidden) | table.columns.isin(nearest.values())
    print_table(records(table.loc[:, is_shown]))


def _print_one_phase(found: matexplore.thermo.PhaseDiagram) -> None:
    for name, rows in found.fields.groupby("phase"):
        temperatures = rows["temperature"].unique()
        is_always = len(temperatures) == found.fields["temperature"].nunique()
        where = "throughout" if is_always else f"at {', '.join(f'{t:g}' for t in temperatures)} K"
        print(f"There is one phase {where}: {name}.")


def _print_binary(found: matexplore.thermo.PhaseDiagram) -> None:
    shown = found.boundaries[["temperature", "x_low", "x_high", "phase_low", "phase_high", "kind"]]
    if (is_beyond := found.boundaries["beyond_fit"]).any():
        shown = shown.assign(beyond_fit=is_beyond)
    points = found.points[["kind", "phase", "temperature", "temperature_sd", "x"]]
    for table in filter(len, (shown.round(3), points)):
        print_table(records(table))
        print()
    if not len(shown):
        _print_one_phase(found)
    print(f"x is the share of {found.species} on the sites that can hold it.")


def _print_ternary(found: matexplore.thermo.PhaseDiagram) -> None:
    """How many rows each set of phases has, since a section has hundreds."""
    table = found.boundaries
    if table.empty:
        _print_one_phase(found)
        return
    phases = table.filter(like="phase_").apply(lambda row: " + ".join(row.dropna()), axis=1)
    counts = table.assign(phases=phases).groupby(["temperature", "kind", "phases"]).size()
    print_table(records(counts.reset_index(name="rows")))


def _ratios(texts: list[str] | None) -> dict[tuple[str, str], float]:
    found = {}
    for names, parts in options.pairs(texts, "Ni:Mn=3:1").items():
        first, _, second = names.partition(":")
        numbers = [finite(part, f"the ratio {names}") for part in parts.split(":")]
        if not second or len(numbers) > 2 or min(numbers) <= 0:
            raise InputError("a ratio is of two species and above zero, as in Ni:Mn=3:1")
        found[first.strip(), second.strip()] = numbers[0] / [*numbers, 1][1]
    return found


def _frozen(text: str | None) -> tuple[str, Path] | None:
    for name, file in options.pairs([text] if text else None, "Mn=POSCAR").items():
        return name, Path(file).expanduser()
    return None


def _temperatures(text: str) -> Sequence[float]:
    if "/" in text:  # a fraction is no way to write one
        raise InputError(f"for the temperatures, {text!r} is no list; write it as 300,400")
    return scan(text, "the temperatures")
