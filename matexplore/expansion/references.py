"""The structures whose values are the zero of mixing energies."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from matexplore.crystals.formulas import formula_key
from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import end_members, shares
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.placing import MappingLimits

log = logging.getLogger(__name__)

# Beyond these an end member has probably become another crystal, such as another stacking.
_DOUBTFUL_STRAIN = 0.1
_DOUBTFUL_DISPLACEMENT = 0.18  # of the least distance between sites
_RANK_TOLERANCE = 1e-9


class References(NamedTuple):
    """The structures whose mixing values are zero.

    plane: (species,), such that shares @ plane is what has been taken off each value
    """

    orderings: list[Ordering]
    plane: Floats


def mixing_values(
    orderings: Sequence[Ordering], table: pd.DataFrame, named: Sequence[str], limits: MappingLimits
) -> tuple[Floats, References]:
    """The values less the plane through the references, and those references.

    `table` has each structure's value, displacement and strain by id. The references are those
    `named`, by id or formula; or else the lowest structures of the end members, or if those are
    lacking, of the corners of the compositions.
    """
    lattice = orderings[0].lattice
    values = table["value"].to_numpy()
    ids = list(table.index)
    members = end_members(lattice)
    if empty := [member for member in members if not member.formula()]:  # no atoms, no energy
        orderings = [*orderings, *empty]
        values = np.append(values, 0)
    x = shares(orderings)

    def lowest(is_eligible: np.ndarray) -> int:
        return int(np.where(is_eligible, values, np.inf).argmin())

    copies_of_members = [_repeats(member, orderings) for member in members]
    if named:
        rows = [lowest(_is_named(name, orderings, ids)) for name in named]
    elif all(is_copy.any() for is_copy in copies_of_members):
        rows = [lowest(is_copy) for is_copy in copies_of_members]
    else:
        rows = [lowest(np.isclose(x, x[row], rtol=0, atol=1e-12).all(1)) for row in _corners(x)]
        names = " and ".join(orderings[row].formula() or "the empty lattice" for row in rows)
        log.warning(
            "not all end members are among the structures, so the zero of the values is at %s",
            names,
        )

    needed = np.linalg.matrix_rank(x, _RANK_TOLERANCE)
    if len(rows) != needed or np.linalg.matrix_rank(x[rows], _RANK_TOLERANCE) != needed:
        raise InputError(f"these structures need {needed} references, of independent compositions")
    for row in rows:
        if row < len(table) and ids[row] not in named:
            _check_still_on_lattice(table.iloc[row], lattice.spacing, limits)

    inverse = np.linalg.pinv(x[rows])
    weights = x @ inverse
    # Whole weights are made exact, so that a reference's own mixing value is exactly zero.
    weights = np.where(abs(weights - weights.round()) < 1e-12, weights.round(), weights)
    mixing = (values - weights @ values[rows])[: len(table)]
    return mixing, References([orderings[row] for row in rows], plane=inverse @ values[rows])


def _repeats(member: Ordering, orderings: Sequence[Ordering]) -> np.ndarray:
    """(orderings,): whether each has the labels of this one-cell ordering in all its cells."""
    per_cell = len(member.labels)
    return np.array(
        [(ordering.labels.reshape(-1, per_cell) == member.labels).all() for ordering in orderings]
    )


def _check_still_on_lattice(row: pd.Series, spacing: float, limits: MappingLimits) -> None:
    """Refuse a reference that has relaxed far, unless the user has set a limit that allows it."""
    strain = row["strain"]
    displacement = row["displacement"]
    is_strained = limits.strain is None and strain > _DOUBTFUL_STRAIN
    is_displaced = limits.displacement is None and displacement > _DOUBTFUL_DISPLACEMENT * spacing
    if is_strained or is_displaced:
        raise InputError(
            f"{row.name!r} would be a zero of the mixing values, but may be another "
            f"crystal (strain {strain:.2f}, displacement {displacement:.2f} Å); leave it out with "
            "--max-strain or --max-displacement, or keep it by giving --reference its id"
        )


def _is_named(name: str, orderings: Sequence[Ordering], ids: list[str]) -> np.ndarray:
    """(orderings,): whether each has this id, or if none has, this formula."""
    if name in ids:
        return np.arange(len(orderings)) == ids.index(name)
    wanted = formula_key(name, is_scaled=True)
    matches = [formula_key(ordering.formula(), is_scaled=True) == wanted for ordering in orderings]
    if not any(matches):
        raise InputError(f"the reference {name!r} is neither the id nor the formula of a structure")
    return np.array(matches)


def _corners(x: Floats) -> list[int]:
    """Rows that span all of x. Each lies furthest from the span of those before it."""
    outermost = int(np.square(x - x.mean(0)).sum(1).argmax())
    remainders = x - x[outermost]
    rows = [int(np.square(remainders).sum(1).argmin())]
    while (lengths := np.linalg.norm(remainders, axis=1)).max() > _RANK_TOLERANCE:
        furthest = int(lengths.argmax())
        rows.append(furthest)
        axis = remainders[furthest] / lengths[furthest]
        remainders = remainders - np.outer(remainders @ axis, axis)
    return rows
