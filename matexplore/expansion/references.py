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
_DOUBTFUL_DISPLACEMENT = 0.18


class References(NamedTuple):
    """plane: (species,), such that shares @ plane is what has been taken off each value."""

    orderings: list[Ordering]
    plane: Floats


def subtracted(
    orderings: Sequence[Ordering], table: pd.DataFrame, named: Sequence[str], limits: MappingLimits
) -> tuple[Floats, References]:
    """The mixing values. `table` has each one's value, displacement and strain by id.

    The references are those `named`, by id or formula; or else the lowest structures of the end
    members, or if those are lacking, of the corners of the compositions.
    """
    lattice = orderings[0].lattice
    values = table["value"].to_numpy()
    ids = list(table.index)
    x = shares(orderings)
    members = end_members(lattice)
    if empty := [member for member in members if not member.formula()]:  # no atoms, no energy
        orderings = [*orderings, *empty]
        values = np.append(values, 0)
        x = np.vstack([x, shares(empty)])

    def lowest(is_one: np.ndarray) -> int:
        return int(np.where(is_one, values, np.inf).argmin())

    copies = [
        np.array([(o.labels.reshape(-1, len(m.labels)) == m.labels).all() for o in orderings])
        for m in members
    ]
    if named:
        rows = [lowest(_is_named(name, orderings, ids)) for name in named]
    elif all(map(np.any, copies)):
        rows = list(map(lowest, copies))
    else:
        rows = [lowest(np.isclose(x, x[row], rtol=0, atol=1e-12).all(1)) for row in _corners(x)]
        names = " and ".join(orderings[row].formula() or "the empty lattice" for row in rows)
        log.warning(
            "not all end members are among the structures, so the zero of the values is at %s",
            names,
        )
    if (
        not np.linalg.matrix_rank(x[rows], 1e-9)
        == len(rows)
        == (needed := np.linalg.matrix_rank(x, 1e-9))
    ):
        raise InputError(f"these structures need {needed} references, of independent compositions")
    for row in (row for row in rows if row < len(table) and ids[row] not in named):
        moved, strain = table.iloc[row][["displacement", "strain"]]
        if (strain > _DOUBTFUL_STRAIN and not limits.strain) or (
            moved > _DOUBTFUL_DISPLACEMENT * lattice.spacing and not limits.displacement
        ):
            raise InputError(
                f"{ids[row]!r} would be a zero of the mixing values, but may be another "
                f"crystal (strain {strain:.2f}, displacement {moved:.2f} Å); leave it out with "
                "--max-strain or --max-displacement, or keep it by giving --reference its id"
            )
    weights = x @ (inverse := np.linalg.pinv(x[rows]))
    weights = np.where(abs(weights - weights.round()) < 1e-12, weights.round(), weights)
    mixing = (values - weights @ values[rows])[: len(table)]
    return mixing, References([orderings[row] for row in rows], inverse @ values[rows])


def _is_named(name: str, orderings: Sequence[Ordering], ids: list[str]) -> np.ndarray:
    if name in ids:
        return np.arange(len(orderings)) == ids.index(name)
    wanted = formula_key(name, True)
    if not any(found := [formula_key(o.formula(), True) == wanted for o in orderings]):
        raise InputError(f"the reference {name!r} is neither the id nor the formula of a structure")
    return np.array(found)


def _corners(x: Floats) -> list[int]:
    """Rows that span all of x. Each lies furthest from the span of those before it."""
    rows = []
    rest = x - x[int(np.square(x - x.mean(0)).sum(1).argmax())]
    rows.append(int(np.square(rest).sum(1).argmin()))
    while (lengths := np.linalg.norm(rest, axis=1)).max() > 1e-9:
        rows.append(int(lengths.argmax()))
        rest = rest - np.outer(rest @ (axis := rest[rows[-1]] / lengths.max()), axis)
    return rows
