"""The structures that an expansion is fitted to, as orderings with values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pymatgen.core import Structure

from matexplore.crystals.read import Structures, iter_structures
from matexplore.errors import InputError
from matexplore.expansion.inversion.options import check_size
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.canonical import canonical, key
from matexplore.expansion.lattice.mapping import placed
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers, ParentLattice
from matexplore.expansion.lattice.placing import MappingLimits, Placement
from matexplore.expansion.references import References, mixing_values
from matexplore.progress import track
from matexplore.schema.labels import Labels, labelled, own_value, read_labels
from matexplore.tables.grammar import finite
from matexplore.tables.read import is_table, read_table

COLUMNS = ("value", "displacement", "strain", "held_out", "held_out_sd")
# If most structures are off the lattice, the lattice is wrong, and the rest fit it by chance.
_LEAST_MAPPED_SHARE = 0.499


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
        with_values = labelled(iter_structures(structures, on_lattice=True), name, labels)
        mapped = placed(
            lattice, track(with_values, "Mapping"), min_share=_LEAST_MAPPED_SHARE, limits=limits
        )
        rows = []
        weight_by_id = {}
        for (id_, structure, value), placement in mapped:
            rows.append((id_, value, placement))
            check_size("sparse", "evidence", structures=len(rows), clusters=1)
            if weights is not None:
                weight_by_id[id_] = _weight_of(id_, structure, weights)
        examples = cls.of(
            rows,
            per_cell=per_cell,
            mixing=mixing or bool(references),
            references=references,
            limits=limits,
        )
        if not weight_by_id:
            return examples
        return replace(examples, table=examples.table.assign(weight=pd.Series(weight_by_id)))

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
        columns = {
            "value": values,
            "displacement": [placement.displacement for placement in placements],
            "strain": [placement.strain for placement in placements],
            "held_out": np.nan,
            "held_out_sd": np.nan,
        }
        table = pd.DataFrame(columns, index=pd.Index(ids, name="id"))
        if not mixing:
            return cls(orderings, table)
        values, chosen = mixing_values(
            orderings, table, named=references, limits=limits or MappingLimits()
        )
        return cls(orderings, table.assign(value=values), references=chosen)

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
        if "weight" in self.table:
            return self.table["weight"].to_numpy()
        return np.ones(len(self.table))

    @property
    def values(self) -> Floats:
        """(structures,): the values to fit."""
        return self.table["value"].to_numpy(copy=True)

    @property
    def shares(self) -> Floats:
        """(structures, species): each mixing species' share of the mixing sites."""
        return compositions.shares(self.orderings)


def _weight_of(id_: str, structure: Structure, weights: str | Mapping[str, float]) -> float:
    """A structure's weight: its property of the name `weights`, or its entry in that mapping."""
    if isinstance(weights, str):
        stated = own_value(structure.properties, weights)
    else:
        stated = weights.get(id_)
    if stated is not None and (weight := finite(stated, f"the weight of {id_!r}")) > 0:
        return weight
    raise InputError(f"{id_!r} needs a positive weight; give it one, or leave it out")
