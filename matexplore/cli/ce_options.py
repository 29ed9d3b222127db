"""The arguments that say which lattice, clusters and orderings a `ce` command works on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from matexplore.cli.numeric import count_option, number_option
from matexplore.cli.options import pairs
from matexplore.crystals.species import species_name
from matexplore.errors import InputError
from matexplore.tables import grammar

if TYPE_CHECKING:
    from matexplore.expansion import ClusterSpace, ParentLattice

_LATTICES = (
    "bcc, fcc, sc, hcp, diamond; a lat.in or prim.json; or a structure with partial occupancies."
)

Lattice = Annotated[str, Option(help=_LATTICES)]
OwnLattice = Annotated[str | None, Option(help=f"{_LATTICES} By default the folder's lat.in.")]
EdgeA = Annotated[float | None, number_option("--a", help="The conventional cell's edge in Å.")]
EdgeC = Annotated[float | None, number_option("--c", help="For hcp; else the ideal value.")]
Species = Annotated[str | None, Option(help="What mixes on the sites, as in Ag,Pd or O,Vac.")]
Cutoffs = Annotated[
    str | None, Option(help="Largest site distances in Å for pairs, triplets, ...: 8,5.5")
]
Smallest = Annotated[
    str | None, Option(help="In place of --cutoffs: how many pairs, triplets, ...: 27,58")
]
MaxCells = Annotated[int, count_option(help="The largest size, in primitive cells.")]
Concentrations = Annotated[
    list[str] | None,
    Option(
        "--concentration",
        metavar="SPECIES=LOW:HIGH",
        help="A limit, as in Co=0:0.25 or Co=1/3 (repeatable).",
    ),
]
_SUPERCELL = "Repeats of the primitive cell, as in 4,4,4; or a matrix's nine entries."
Supercell = Annotated[str, Option(help=_SUPERCELL)]
OptionalSupercell = Annotated[str | None, Option(help=_SUPERCELL)]
Extrapolate = Annotated[
    bool, Option("--extrapolate", help="Go beyond the compositions that were fitted.")
]
Per = Annotated[str | None, Option(help="What values fitted as given are for: atom, site or cell.")]
Voltage = Annotated[
    str | None,
    Option(
        metavar="ION=ENERGY",
        help="Give voltages against this metal, whose energy is in eV an atom: Li=-1.9",
    ),
]
MaxStrain = Annotated[
    float | None, number_option(help="Leave out a structure strained more; else 0.2.")
]
MaxDisplacement = Annotated[
    float | None, number_option(help="Or with an atom further from its site, in Å.")
]
Ewald = Annotated[bool, Option("--ewald", help="Fit the ions' electrostatic energy too.")]
Prior = Annotated[
    Path | None, Option(help="An expansion of a cheaper method's values, to build on.")
]
Model = Annotated[Path, Argument(help="A file from `ce fit`.")]
Picked = Annotated[
    Path | None,
    Option("--output", "-o", help="A table, an .extxyz file, or a folder for ID/POSCAR files."),
]


def parent(lattice: str, a: float | None, c: float | None, species: str | None) -> ParentLattice:
    """Return the parent lattice that --lattice names: a kind such as fcc, or a file."""
    from matexplore.expansion.lattice.parent import KINDS, ParentLattice

    names = grammar.words(species) if species else None
    if lattice.lower() in KINDS:
        if a is None or names is None:
            raise InputError(f"the lattice {lattice} needs --a and --species")
        return ParentLattice.named(lattice.lower(), a, names, c)
    if not Path(lattice).exists():
        raise InputError(f"{lattice}: no such file or lattice; use a file or {', '.join(KINDS)}")
    if a is not None or c is not None:
        raise InputError(f"{lattice}: gives its own cell; leave out --a and --c")
    return ParentLattice.read(lattice, names)


def named_or_own(lattice: str | None, structures: list[Path]) -> str:
    """Return --lattice, or else the lat.in of the first folder of structures that has one."""
    in_folders = (str(path / "lat.in") for path in structures if (path / "lat.in").is_file())
    if chosen := lattice or next(in_folders, None):
        return chosen
    raise InputError("give --lattice, or an unpacked ATAT folder that holds a lat.in")


def space(lattice: ParentLattice, cutoffs: str | None, smallest: str | None) -> ClusterSpace | None:
    """Return the clusters that --cutoffs or --smallest chooses, or None if neither is given."""
    from matexplore.expansion import ClusterSpace

    if cutoffs and smallest:
        raise InputError("choose the clusters with either --cutoffs or --smallest")
    if not (limits := cutoffs or smallest):
        return None
    numbers = grammar.number_list(limits, "a cluster limit")
    if cutoffs:
        return ClusterSpace.within(lattice, numbers)
    if any(number % 1 for number in numbers):
        raise InputError("--smallest takes numbers of clusters; for distances use --cutoffs")
    return ClusterSpace.smallest(lattice, list(map(int, numbers)))


def limits(concentrations: list[str] | None) -> dict[str, tuple[float, float]]:
    """Read --concentration as the lowest and highest share of each species."""
    by_species = {}
    for text in concentrations or []:
        ((name, ends),) = pairs([text], example="Co=0:0.25 or Co=1/3").items()
        by_species[species_name(name)] = grammar.shares(ends, f"the share of {name}")
    if len(by_species) < len(concentrations or []):
        raise InputError("a species has two --concentration limits; give it one")
    return by_species


def repeats(text: str) -> list[int] | list[list[int]]:
    """Read --supercell as repeats such as 4,4,4 or 4x4x4, or as a 3 x 3 matrix."""
    parts = grammar.words(text.lower().replace("x", " "))
    numbers = [grammar.whole(part, "a repeat of the supercell") for part in parts]
    if len(numbers) == 9:
        return [numbers[:3], numbers[3:6], numbers[6:]]
    return numbers


def metal(text: str | None) -> tuple[str, float] | None:
    """Read --voltage as the ion, and the energy of its metal."""
    if not text:
        return None
    ((name, energy),) = pairs([text], example="Li=-1.9").items()
    return name, grammar.finite(energy, f"the energy of {name}")
