"""The `ce` commands."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import matexplore.expansion
from matexplore.cli import options
from matexplore.cli.printing import emit, print_rows, print_table
from matexplore.errors import InputError
from matexplore.expansion.inversion.options import METHODS, RULES, check_rule
from matexplore.files import check_output
from matexplore.measurements import finite
from matexplore.progress import track

if TYPE_CHECKING:
    from ase import Atoms

    from matexplore.expansion import ClusterExpansion, ParentLattice

log = logging.getLogger(__name__)

Lattice = Annotated[
    str,
    Option(help="bcc, fcc, sc, hcp, diamond; a lat.in; or a structure with partial occupancies."),
]
EdgeA = Annotated[float | None, Option("--a", help="The conventional cell's edge in Å.")]
EdgeC = Annotated[float | None, Option("--c", help="For hcp; else the ideal value.")]
Species = Annotated[str | None, Option(help="What mixes on the sites, as in Ag,Pd or O,Vac.")]


def enumerate_structures(
    lattice: Lattice,
    max_cells: Annotated[int, Option(help="The largest size, in primitive cells.")],
    output: Annotated[Path, Option("--output", "-o", help="The .extxyz file to write.")],
    a: EdgeA = None,
    c: EdgeC = None,
    species: Species = None,
    min_cells: int = 1,
    concentration: Annotated[
        list[str] | None,
        Option(metavar="SPECIES=LOW:HIGH", help="A limit, as in Co=0:0.25 (repeatable)."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Write every distinct ordering up to a size."""
    from matexplore.crystals.writing import write_structures

    check_output(output, inputs=[Path(lattice)])
    limits = dict(map(_limit, concentration or []))
    if len({name.lower() for name in limits}) < len(concentration or []):
        raise InputError("a species has two --concentration limits; give it one")
    parent = _lattice(lattice, a, c, species)
    orderings = matexplore.expansion.enumerate_orderings(
        parent,
        max_cells,
        min_cells=min_cells,
        concentrations=limits,
        device=device,
    )
    sizes = Counter[int]()

    def named() -> Iterator[Atoms]:
        for ordering in track(orderings, "Enumerating"):
            sizes[ordering.supercell.size] += 1
            atoms = ordering.to_atoms()
            atoms.info["id"] = f"{atoms.get_chemical_formula()}-{ordering.fingerprint()}"
            yield atoms
        if not sizes:
            raise InputError("no ordering meets the limits; widen them, or raise --max-cells")

    total = write_structures(named(), output)
    log.info("%s", parent)
    print_rows([("cells", "structures"), *sizes.items(), ("all", total)])


def fit(
    structures: options.Structures,
    lattice: Lattice,
    name: Annotated[
        str, Option("--property", help="The key in the files, or column of --labels; intensive.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The .json to write.")] = None,
    a: EdgeA = None,
    c: EdgeC = None,
    species: Species = None,
    cutoffs: Annotated[
        str | None, Option(help="Largest site distances in Å for pairs, triplets, ...: 8,5.5")
    ] = None,
    smallest: Annotated[
        str | None, Option(help="In place of --cutoffs: how many pairs, triplets, ...: 27,58")
    ] = None,
    labels: Annotated[Path | None, Option(help="A table of values by id.")] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = "bayes",
    select: Annotated[
        str | None, Option(help=f"Picks the number of terms: {', '.join(RULES)}.")
    ] = None,
    noise: Annotated[float | None, Option(help="The values' known standard deviation.")] = None,
    folds: Annotated[int, Option(help="Of the nested cross-validation; 0 for none.")] = 10,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Fit a cluster expansion, and measure its error."""
    check_rule(method, select, noise)
    if (cutoffs is None) == (smallest is None):
        raise InputError("choose the clusters with either --cutoffs or --smallest")
    if output:
        check_output(output, inputs=[*structures, labels, Path(lattice)])
    numbers = [finite(part, "a cluster limit") for part in f"{cutoffs or smallest}".split(",")]
    if smallest and any(number % 1 for number in numbers):
        raise InputError("--smallest takes numbers of clusters; for distances use --cutoffs")
    parent, spaces = _lattice(lattice, a, c, species), matexplore.expansion.ClusterSpace
    model = matexplore.expansion.ClusterExpansion.fit(
        structures,
        spaces.within(parent, numbers)
        if cutoffs
        else spaces.smallest(parent, [*map(int, numbers)]),
        name,
        labels=labels,
        method=method,
        select=select,
        noise=noise,
        folds=folds,
        seed=seed,
        device=device,
    )
    if output:
        model.save(output)
    _print_expansion(model)


def predict(
    model: Annotated[Path, Argument(help="A file from `ce fit`.")],
    structures: options.Structures,
    output: options.Output = None,
    device: options.Device = None,
) -> None:
    """Predict the fitted property, with an error bar."""
    if output:
        check_output(output, inputs=[*structures, model])
    expansion = matexplore.expansion.ClusterExpansion.load(model)
    emit(expansion.predict(structures, device=device).reset_index(), output)


def _lattice(lattice: str, a: float | None, c: float | None, species: str | None) -> ParentLattice:
    from matexplore.expansion.lattice import KINDS, ParentLattice

    names = species.replace(",", " ").split() if species else None
    if lattice.lower() in KINDS:
        if a is None or names is None:
            raise InputError(f"the lattice {lattice} needs --a and --species")
        return ParentLattice.named(lattice.lower(), a, names, c)
    if not Path(lattice).exists():
        raise InputError(f"{lattice}: no such file or lattice; use a file or {', '.join(KINDS)}")
    if a is not None or c is not None:
        raise InputError(f"{lattice}: gives its own cell; leave out --a and --c")
    return ParentLattice.read(lattice, names)


def _limit(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.partition("=")
    low, _, high = ends.partition(":")
    what = f"a limit in {text!r} (write it as in Co=0:0.25)"
    return name, (finite(low, what), finite(high or low, what))


def _print_expansion(model: ClusterExpansion) -> None:
    table, training = model.to_frame(), model.training
    binary = max(map(len, model.space.lattice.species)) == 2
    print_table(
        [
            {
                "cluster": cluster,
                "order": row["order"],
                "multiplicity": row["multiplicity"],
                "functions": None if binary else ",".join(map(str, row["functions"])),
                "eci": row["eci"],
                "sd": row["sd"],
                "edges/Å": " ".join(f"{edge:.2f}" for edge in row["edges"]),
                "note": _remark(row["determined"], row["aliases"]),
            }
            for cluster, row in table.iterrows()
        ]
    )
    rows: list[tuple[str, object]] = [
        ("symmetry operations", len(model.space.lattice.rotations)),
        ("property", training.property),
        ("structures", training.structures),
        ("method", training.method),
        ("clusters", f"{len(table)} of {len(model.space)}"),
        ("undetermined ECIs", " ".join(map(str, model.result.undetermined)) or "none"),
        ("noise estimate", model.result.noise),
    ]
    if training.rmse is not None:
        rows.append((f"nested {training.folds}-fold RMSE", training.rmse))
        rows.append(("held out, inside 90% intervals", f"{training.coverage:.0%}"))
    print()
    print_rows(rows)


def _remark(determined: bool, aliases: tuple[int, ...]) -> str | None:
    if aliases:
        return f"undetermined: fits as well as {', '.join(map(str, aliases))}"
    return None if determined else "undetermined"
