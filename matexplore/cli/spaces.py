"""The `pool` commands, which write candidates that are not yet files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from matexplore.cli import options
from matexplore.cli.numeric import count_option
from matexplore.errors import InputError
from matexplore.outputs import XYZ_SUFFIXES, Kind, check_output
from matexplore.pool import spaces
from matexplore.tables.cells import is_number
from matexplore.tables.grammar import shares
from matexplore.tables.read import is_table
from matexplore.tables.write import write_table

if TYPE_CHECKING:
    import pandas as pd

_POOL = Kind("a pool of candidates", is_kept=True)
_CRYSTALS = Kind("a pool of crystals", XYZ_SUFFIXES, is_kept=True)

Table = Annotated[Path, Option("--output", "-o", help="The .csv, .tsv or .xlsx file to write.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--setting",
        metavar="NAME=VALUES",
        help="To try with each, as in T=300:900:50 (repeatable).",
    ),
]
Step = Annotated[str, Option(help="Between neighbouring shares, as in 0.05 or 1/8.")]


def grid(
    settings: Annotated[
        list[str], Argument(metavar="NAME=VALUES...", help="As in T=300:900:50 solvent=water,DMF.")
    ],
    output: Table,
    where: options.Where = None,
    force: options.Force = False,
) -> None:
    """Every combination of some settings."""
    _check(output, force)
    table = spaces.grid(options.pairs(settings, example="T=300:900:50"), where or ())
    _write(table, output, force)


def mixture(
    parts: Annotated[
        list[str], Argument(metavar="NAME[=LOW:HIGH]...", help="As in Fe Co Ni=0:0.3.")
    ],
    output: Table,
    step: Step = "0.1",
    at_most: Annotated[int | None, count_option(help="Ingredients in any one mixture.")] = None,
    settings: Settings = None,
    where: options.Where = None,
    force: options.Force = False,
) -> None:
    """Every mixture whose shares add up to 1."""
    _check(output, force)
    # A comma between digits is a decimal one, and any other stands between two parts.
    words = [word for part in parts for word in re.split(r"(?<!\d),|,(?!\d)", part) if word]
    with_shares = [word if "=" in word else f"{word}=0:1" for word in words]
    named = options.pairs(with_shares, example="Ni=0:0.3")
    for name in named:
        if is_number(name):
            raise InputError(f"{name!r} cannot name a part; write its shares as in Ni=0:0.3")
    ends = {name: shares(text, f"the share of {name}") for name, text in named.items()}
    others = options.pairs(settings, example="T=300:900:50")
    table = spaces.mixture(ends, step, others, at_most=at_most, where=where or ())
    _write(table, output, force)


def formulas(
    template: Annotated[str, Argument(help="In quotes, as in 'In(x)Ga(1-x)N'.")],
    output: Table,
    step: Step = "0.1",
    ranges: Annotated[
        list[str] | None,
        Option("--range", help="Of a variable, as in x=0:0.3:0.02; else 0 to 1 (repeatable)."),
    ] = None,
    settings: Settings = None,
    where: options.Where = None,
    force: options.Force = False,
) -> None:
    """A line or plane of formulas."""
    _check(output, force)
    variables = options.pairs(ranges, example="x=0:0.3:0.02")
    others = options.pairs(settings, example="T=300:900:50")
    table = spaces.formulas(template, step, variables, others, where=where or ())
    _write(table, output, force)


def substitute(
    prototypes: options.Structures,
    output: Annotated[Path, Option("--output", "-o", help="The .extxyz file to write.")],
    elements: Annotated[str | None, Option(help="That may go on any site, as in Cu,Ag,Au.")] = None,
    replace: Annotated[
        list[str] | None,
        Option(help="What may replace one element, as in Na=Li,K,Rb (repeatable)."),
    ] = None,
    unbalanced: Annotated[
        bool, Option("--unbalanced", help="Keep compounds whose charges cannot balance.")
    ] = False,
    force: options.Force = False,
) -> None:
    """Prototype crystals with other elements on their sites."""
    from ase import Atoms

    from matexplore.crystals.write import write_structures

    if bool(elements) == bool(replace):
        raise InputError(
            "give either --elements Cu,Ag,Au, or --replace Na=Li,K for each that varies"
        )
    check_output(output, _CRYSTALS, prototypes, force)
    choices = elements or options.pairs(replace, example="Na=Li,K")
    made = spaces.substitute(prototypes, choices, balanced=not unbalanced)
    frames = (
        Atoms(s.atomic_numbers, s.cart_coords, cell=s.lattice.matrix, pbc=True, info={"id": name})
        for name, s in made.items()
    )
    count = write_structures(frames, output, _CRYSTALS, force)
    print(f"wrote {count:,} candidates")


def _check(output: Path, force: bool) -> None:
    if not is_table(output):
        raise InputError(f"{output}: these candidates are a table; name it .csv, .tsv or .xlsx")
    check_output(output, _POOL, force=force)


def _write(table: pd.DataFrame, output: Path, force: bool) -> None:
    write_table(table, output, _POOL, force)
    print(f"wrote {len(table):,} candidates")
