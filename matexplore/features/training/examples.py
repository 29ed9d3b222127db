"""What a network is trained on: graphs of structures or of formulas, and their labels."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from matexplore.crystals.formulas import amounts_in, formula_key
from matexplore.crystals.read import Structures, roots
from matexplore.errors import InputError
from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.cache import Crystal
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

_ValuesByLabel = dict[str, Mapping[str, float]]  # and then by id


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
    """Read structures and their labels, which come from `source` or else from their files.

    Without `settings`, only the formulas are kept.
    """
    listings = [root / CGCNN_LABELS for root in roots(structures)]
    listings = [path for path in listings if path.is_file()]
    given: _ValuesByLabel = {}
    if source is not None:  # a table is refused before the slow step
        names, given = _given_labels(source, names)
    elif not (names or listings):
        raise InputError(
            f"name the label with --label, or give an unpacked folder with {CGCNN_LABELS}"
        )
    # Training has no use for the cells, so their texts are not kept.
    read = iter_crystals(structures, settings or GraphSettings())
    crystals = [(name, replace(crystal, cell_json="")) for name, crystal in read]

    main = names[0] if names else None
    if not given and listings and not _is_in_files(main, crystals):
        names = names or [UNNAMED]
        given = {names[0]: _listed_labels(listings, main)}

    if len(names) == 1:  # then a structure without it is worth naming
        triples = list(labelled(crystals, names[0], given.get(names[0])))
        kept = [crystal for _, crystal, _ in triples]
        values = torch.tensor([value for _, _, value in triples], device="cpu")[:, None]
    else:
        kept, values = _with_any_label(crystals, names, given)
    formulas = [crystal.formula for crystal in kept]
    if settings is None:
        return _by_formula(list(names), formulas, values)
    graphs = PackedGraphs.of(crystal.graph for crystal in kept)
    return Examples(list(names), LabelledGraphs(graphs, values), formulas)


def _given_labels(
    source: "TableSource | Mapping[str, float]", names: Sequence[str]
) -> tuple[Sequence[str], _ValuesByLabel]:
    """The labels' names, which a table supplies if there are none, and the values it holds."""
    if isinstance(source, Mapping):
        names = names or [UNNAMED]
        return names, {names[0]: source}
    table = read_table(source)
    names = names or _label_columns(table)
    in_table = [name for name in names if table.find(name)] or names[:1]
    return names, {name: _column(table, name, may_have_gaps=len(names) > 1) for name in in_table}


def _is_in_files(label: str | None, crystals: list[tuple[str, Crystal]]) -> bool:
    """Whether any structure's own file gives this label."""
    if not label:
        return False
    return any(own_value(crystal.properties, label) is not None for _, crystal in crystals)


def _listed_labels(listings: list[Path], label: str | None) -> dict[str, float]:
    """The values by id in the folders' tables of labels, as the original CGCNN keeps them."""
    log.info("taking the labels from %s", ", ".join(map(str, listings)))
    values: dict[str, float] = {}
    for path in listings:
        _, listed = read_labels(path, label)
        values |= listed
    return values


def _with_any_label(
    crystals: list[tuple[str, Crystal]], labels: Sequence[str], given: _ValuesByLabel
) -> tuple[list[Crystal], torch.Tensor]:
    """The crystals that have any of the labels, and their values: (crystals, labels)."""
    rows = []
    for name, crystal in crystals:
        rows.append([_value(label, given.get(label), name, crystal.properties) for label in labels])
    values = torch.tensor(rows, device="cpu")
    is_known = values.isfinite()
    for label, has_values in zip(labels, is_known.any(0).tolist(), strict=True):
        if not has_values:
            raise InputError(f"no structure has a label {label!r}; check --label and the ids")
    has_any = is_known.any(1)
    left_out = int((~has_any).sum())
    if left_out:
        log.warning("of those read, %d have none of the labels and are left out", left_out)
    kept = [crystal for (_, crystal), has in zip(crystals, has_any.tolist(), strict=True) if has]
    return kept, values[has_any]


def from_formulas(source: TableSource, names: Sequence[str]) -> Examples:
    """Read one table, which holds the formulas and their labels."""
    table = read_table(source)
    column, _ = formulas_in(table)
    names = list(names or _label_columns(table))
    formulas = table.words(column)
    for name in names:
        if not table.find(name):
            raise InputError(f"{table.origin}: has no column {name!r}; check --label")
    values = []
    for name in names:
        cells = table.numbers(table.find(name) or name)
        values.append([math.nan if cell is None else cell for cell in cells])
    return _by_formula(names, formulas, torch.tensor(values, device="cpu").T)


def _by_formula(names: list[str], formulas: list[str], values: torch.Tensor) -> Examples:
    """One example for each composition, with the median of its polymorphs' or repeats' labels."""
    import pandas as pd

    first_spelling: dict[Any, str] = {}
    spellings = [
        first_spelling.setdefault(formula_key(formula, True), formula) for formula in formulas
    ]
    groups = pd.DataFrame(values.numpy()).groupby(spellings, sort=False)
    medians = groups.median().dropna(how="all")
    graphs = formula_graphs(list(map(amounts_in, medians.index)))
    labels = torch.tensor(medians.to_numpy(), dtype=torch.float32, device="cpu")
    return Examples(names, LabelledGraphs(graphs, labels), list(medians.index))


def _label_columns(table: Table) -> list[str]:
    """All columns of numbers but the ids, if there are several; or else the table's one label."""
    ids = id_columns(table) or list(table.columns)[:1]
    numeric = [name for name in value_columns(table) if name not in ids and table.is_numeric(name)]
    if len(numeric) > 1:
        return numeric
    name, _ = read_labels(table, None)
    return [name]


def _column(table: Table, name: str, may_have_gaps: bool) -> dict[str, float]:
    with held_back("tables", "schema", is_dropped=may_have_gaps):
        _, values = read_labels(table, name)
    return values


def _value(
    label: str, given: Mapping[str, float] | None, name: str, properties: Mapping[str, Any]
) -> float:
    """The structure's label from `given` or, without that, from its file; NaN if it has none."""
    value = own_value(properties, label) if given is None else given.get(name)
    return math.nan if value is None else finite(value, f"the {label} of {name!r}")
