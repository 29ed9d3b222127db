"""How a crystal's volume changes when other elements take its sites.

Each atom has a volume, which depends on the crystal's mean electronegativity: a metal shrinks as it
gives its electrons away. experiments/crystals/volumes.py fits the table to crystals relaxed by DFT.
"""

import csv
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from statistics import fmean
from typing import NamedTuple


class _Atom(NamedTuple):
    """Its volume in Å³ is exp(intercept + slope * mean electronegativity)."""

    electronegativity: float
    intercept: float
    slope: float


def volume_ratio(before: Sequence[str], after: Sequence[str]) -> float | None:
    """The new volume over the old, from each site's element. None if the table lacks one."""
    if not _atoms().keys() >= {*before, *after}:
        return None
    return _volume(after) / _volume(before)


def _volume(symbols: Sequence[str]) -> float:
    atoms = [_atoms()[symbol] for symbol in symbols]
    mean = fmean(atom.electronegativity for atom in atoms)
    return math.fsum(math.exp(atom.intercept + atom.slope * mean) for atom in atoms)


@cache
def _atoms() -> dict[str, _Atom]:
    text = files(__package__).joinpath("atomic_volumes.csv").read_text(encoding="utf-8")
    return {
        row["element"]: _Atom(*(float(row[name]) for name in _Atom._fields))
        for row in csv.DictReader(text.splitlines())
    }
