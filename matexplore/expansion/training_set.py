"""The structures that an expansion is fitted to, as orderings with values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from matexplore.crystals.read import Structures, iter_structures
from matexplore.errors import InputError
from matexplore.expansion.inversion.options import check_size
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.canonical import canonical, key
from matexplore.expansion.lattice.mapping import placed
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.placing import MappingLimits, Placement
from matexplore.expansion.references import References, subtracted
from matexplore.progress import track
from matexplore.schema.labels import Labels, labelled, own_value, read_labels
from matexplore.tables.grammar import finite
from matexplore.tables.read import is_table, read_table

COLUMNS = ("value", "displacement", "strain", "held_out", "held_out_sd")


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The structures that an expansion is fitted to, mapped onto its lattice.

    `table` has a row for each of `orderings`, by id: its `value`; the largest `displacement` in Å
    and `strain` of its relaxation; and its cross-validated prediction, `held_out` and
    `held_out_sd`. What is unknown is NaN. With weights there is a column `weight`. `references`
    are those of mixing values.
    """

    orderings: list[Ordering]
    table: pd.DataFrame
    references: References | None = None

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
        references: Sequence[str] = (),
        weights: str | Mapping[str, float] | None = None,
        limits: MappingLimits | None = None,
    ) -> Self:
        """Map structures onto `lattice`, each with its value of the property `name`.

        The options are as in `ClusterExpansion.fit`. A structure that has no
        value or is off the lattice is named in a warning and left out.
        """
        labels = read_table(labels) if is_table(labels) else labels
        if isinstance(weights, str) and is_table(labels) and read_table(labels).find(weights):
            weights = read_labels(labels, weights)[1]
        found = track(
            labelled(iter_structures(structures, on_lattice=True), name, labels), "Mapping"
        )
        rows = []
        own = dict[str, float]()
        # If most are off the lattice, the lattice is wrong, and the rest fit it by chance.
        for (id_, structure, value), placement in placed(lattice, found, 0.499, limits):
            rows.append((id_, value, placement))
            check_size("sparse", "evidence", len(rows), 1)
            if weights is not None:
                stated = (
                    own_value(structure.properties, weights)
                    if isinstance(weights, str)
                    else weights.get(id_)
                )
                if stated is None or not (weight := finite(stated, f"the weight of {id_!r}")) > 0:
                    raise InputError(
                        f"{id_!r} needs a positive weight; give it one, or leave it out"
                    )
                own[id_] = weight
        made = cls.of(rows, per_cell, mixing or bool(references), references, limits)
        return (
            cls(made.orderings, made.table.assign(weight=pd.Series(own)), made.references)
            if own
            else made
        )

    @classmethod
    def of(
        cls,
        rows: Iterable[tuple[str, float, Placement]],
        per_cell: bool,
        mixing: bool,
        references: Sequence[str] = (),
        limits: MappingLimits | None = None,
    ) -> Self:
        """From each structure's id, value and placement, for matexplore's own modules."""
        ids, given, placements = zip(*rows, strict=True)
        orderings = [placement.ordering for placement in placements]
        values = np.array(given)
        compositions.check_extent(orderings, values, per_cell)
        values = values / [len(ordering.labels) if per_cell else 1 for ordering in orderings]
        cells = (
            (v, p.displacement, p.strain, np.nan, np.nan)
            for v, p in zip(values, placements, strict=True)
        )
        table = pd.DataFrame(cells, pd.Index(ids, name="id"), list(COLUMNS))
        if not mixing:
            return cls(orderings, table)
        values, zeros = subtracted(orderings, table, references, limits or MappingLimits())
        return cls(orderings, table.assign(value=values), zeros)

    @cached_property
    def kinds(self) -> Integers:
        """(structures,): each one's row in `distinct`."""
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(key(o), len(numbers)) for o in self._canonical])

    @cached_property
    def distinct(self) -> Self:
        """Each ordering once, in its smallest cell, with the mean value of its repeats."""
        first = np.unique(self.kinds, return_index=True)[1]
        table = self.table.groupby(self.kinds).mean().set_axis(self.table.index[first])
        return type(self)([self._canonical[row] for row in first], table, self.references)

    @cached_property
    def _canonical(self) -> list[Ordering]:
        return list(map(canonical, self.orderings))

    @property
    def weights(self) -> Floats:
        """(structures,): 1 unless they were given."""
        return (
            self.table["weight"].to_numpy() if "weight" in self.table else np.ones(len(self.table))
        )

    @property
    def values(self) -> Floats:
        """(structures,): the values to fit."""
        return self.table["value"].to_numpy(copy=True)

    @property
    def shares(self) -> Floats:
        """(structures, species): each mixing species' share of the mixing sites."""
        return compositions.shares(self.orderings)
