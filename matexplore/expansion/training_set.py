"""The structures that an expansion is fitted to, as orderings with values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from matexplore.crystals.labels import Labels, labelled
from matexplore.crystals.read import Structures, iter_structures
from matexplore.expansion.inversion.options import check_size
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.mapping import placed
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.progress import track

COLUMNS = ("value", "displacement", "strain", "held_out", "held_out_sd")


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The structures that an expansion is fitted to, mapped onto its lattice.

    `table` has a row for each of `orderings`, by id: its `value`; the largest `displacement` in Å
    and `strain` of its relaxation; and its cross-validated prediction, `held_out` and
    `held_out_sd`. What is unknown is NaN.
    """

    orderings: list[Ordering]
    table: pd.DataFrame

    @classmethod
    def read(
        cls,
        structures: Structures,
        lattice: ParentLattice,
        name: str,
        labels: Labels = None,
        *,
        per_cell: bool = False,
        mixing: bool = False,
    ) -> Self:
        """Map structures onto `lattice`, each with its value of the property `name`.

        `labels`, `per_cell` and `mixing` are as in `ClusterExpansion.fit`. A structure that has no
        value or is off the lattice is named in a warning and left out.
        """
        rows, orderings = {}, []
        found = track(
            labelled(iter_structures(structures, on_lattice=True), name, labels), "Mapping"
        )
        # If most are off the lattice, the lattice is wrong, and the rest fit it by chance.
        for (key, _, value), placement in placed(lattice, found, least=0.499):
            rows[key] = value, placement.displacement, placement.strain, np.nan, np.nan
            orderings.append(placement.ordering)
            check_size("sparse", "evidence", len(rows), 1)
        table = pd.DataFrame(rows.values(), pd.Index(list(rows), name="id"), list(COLUMNS))
        values = table["value"].to_numpy()
        compositions.check_extent(orderings, values, per_cell)
        if per_cell:
            values = values / [len(ordering.labels) for ordering in orderings]
        if mixing:
            values = compositions.mixing_values(orderings, values)
        return cls(orderings, table.assign(value=values))

    @property
    def values(self) -> Floats:
        """(structures,): the values to fit."""
        return self.table["value"].to_numpy(copy=True)

    @property
    def shares(self) -> Floats:
        """(structures, species): each mixing species' share of the mixing sites."""
        return compositions.shares(self.orderings)
