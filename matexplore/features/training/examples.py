"""What a network is trained on: graphs of structures or of formulas, and their labels."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from matexplore.crystals.formulas import amounts_in, formula_key
from matexplore.crystals.read import Structures, roots
from matexplore.errors import InputError
from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.formula_graph import formula_graphs
from matexplore.features.cgcnn.graph import GraphSettings
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.table import formulas_in
from matexplore.features.training.loop import LabelledGraphs
from matexplore.messages import held_back
from matexplore.schema.labels import labelled, own_value, read_labels
from matexplore.schema.naming import id_columns
from matexplore.schema.results import value_columns
from matexplore.tables.grammar import finite
from matexplore.tables.read import CGCNN_LABELS, TableSource, read_table
from matexplore.tables.results import UNNAMED
from matexplore.tables.table import Table

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    """The labels' names, the graphs with a column for each, and every graph's formula."""

    names: list[str]
    labelled: LabelledGraphs
    formulas: list[str]


def from_structures(
    structures: Structures,
    names: Sequence[str],
    source: "TableSource | Mapping[str, float] | None",
    settings: GraphSettings | None,
) -> Examples:
    """A label comes from `source` if that has it, or else from the structures' files.

    Without `settings`, only the formulas are kept.
    """
    listings = [path for root in roots(structures) if (path := root / CGCNN_LABELS).is_file()]
    given: dict[str, Mapping[str, float]] = {}
    if isinstance(source, Mapping):
        given = {(names := names or [UNNAMED])[0]: source}
    elif source is not None:  # a table is refused before the slow step
        table = read_table(source)
        names = names or _label_columns(table)
        held = [name for name in names if table.find(name)] or names[:1]
        given = {name: _column(table, name, len(names) > 1) for name in held}
    elif not (names or listings):
        raise InputError(
            f"name the label with --label, or give an unpacked folder with {CGCNN_LABELS}"
        )
    # Training has no use for the cells, so their texts are not kept.
    every = iter_crystals(structures, settings or GraphSettings())
    crystals = [(name, replace(crystal, cell_json="")) for name, crystal in every]
    first = names[0] if names else None
    is_own = first and any(own_value(c.properties, first) is not None for _, c in crystals)
    if not given and listings and not is_own:
        log.info("taking the labels from %s", ", ".join(map(str, listings)))
        listed = dict(pair for path in listings for pair in read_labels(path, first)[1].items())
        given = {(names := names or [UNNAMED])[0]: listed}

    if len(names) == 1:  # then a structure without it is worth naming
        _, kept, known = zip(*labelled(crystals, names[0], given.get(names[0])), strict=True)
        values = torch.tensor(known, device="cpu")[:, None]
    else:
        rows = [
            [_value(n, given.get(n), name, c.properties) for n in names] for name, c in crystals
        ]
        values = torch.tensor(rows, device="cpu")
        for column in (~values.isfinite().any(0)).nonzero()[:, 0].tolist():
            raise InputError(
                f"no structure has a label {names[column]!r}; check --label and the ids"
            )
        if left := int((~(has_any := values.isfinite().any(1))).sum()):
            log.warning("of those read, %d have none of the labels and are left out", left)
        kept = tuple(c for (_, c), has in zip(crystals, has_any.tolist(), strict=True) if has)
        values = values[has_any]
    formulas = [crystal.formula for crystal in kept]
    if settings is None:
        return _by_formula(list(names), formulas, values)
    graphs = PackedGraphs.of(crystal.graph for crystal in kept)
    return Examples(list(names), LabelledGraphs(graphs, values), formulas)


def from_formulas(source: TableSource, names: Sequence[str]) -> Examples:
    """From one table, which holds the formulas and their labels."""
    table = read_table(source)
    column, _ = formulas_in(table)
    names = list(names or _label_columns(table))
    formulas = table.words(column)
    for name in (name for name in names if not table.find(name)):
        raise InputError(f"{table.origin}: has no column {name!r}; check --label")
    columns = [table.numbers(table.find(name) or name) for name in names]
    values = [[math.nan if value is None else value for value in cells] for cells in columns]
    return _by_formula(names, formulas, torch.tensor(values, device="cpu").T)


def _by_formula(names: list[str], formulas: list[str], values: torch.Tensor) -> Examples:
    """One example for each composition, with the median of its polymorphs' or repeats' labels."""
    import pandas as pd

    first: dict[Any, str] = {}
    spelt = [first.setdefault(formula_key(formula, True), formula) for formula in formulas]
    medians = pd.DataFrame(values.numpy()).groupby(spelt, sort=False).median().dropna(how="all")
    graphs = formula_graphs(list(map(amounts_in, medians.index)))
    labels = torch.tensor(medians.to_numpy(), dtype=torch.float32, device="cpu")
    return Examples(names, LabelledGraphs(graphs, labels), list(medians.index))


def _label_columns(table: Table) -> list[str]:
    ids = id_columns(table) or list(table.columns)[:1]
    found = [c for c in value_columns(table) if c not in ids and table.is_numeric(c)]
    return found if len(found) > 1 else [read_labels(table, None)[0]]


def _column(table: Table, name: str, may_have_gaps: bool) -> dict[str, float]:
    with held_back("tables", "schema", is_dropped=may_have_gaps):
        return read_labels(table, name)[1]


def _value(
    label: str, given: Mapping[str, float] | None, name: str, own: Mapping[str, Any]
) -> float:
    value = own_value(own, label) if given is None else given.get(name)
    return math.nan if value is None else finite(value, f"the {label} of {name!r}")
