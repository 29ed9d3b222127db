"""The values that a model is to learn: reading them by id, and pairing them with structures."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from matexplore.crystals.read import K
from matexplore.errors import InputError
from matexplore.schema.naming import id_columns
from matexplore.schema.results import sheet_of
from matexplore.tables.grammar import finite
from matexplore.tables.names import find, listed, paired
from matexplore.tables.read import TableSource, read_table
from matexplore.tables.results import UNNAMED

log = logging.getLogger(__name__)

_MOST_LISTED = 20  # ids in a message

Labels: TypeAlias = "TableSource | Mapping[str, float] | None"
"""A table or a mapping of values by id; None to take them from the structures' own files."""


def read_labels(source: TableSource, name: str | None) -> tuple[str, dict[str, float]]:
    """The property's name, and one value for each id."""
    table = read_table(source)
    labels = {}
    naming = id_columns(table, taken=paired([name or UNNAMED], table.columns).values())
    if not naming and table.path is None:
        raise InputError(f"{table.origin}: has no ids; call a column 'id', or name the index")
    id_column = naming[0] if naming else next(iter(table.columns))
    sheet = sheet_of(table, id_column, name, apart=naming)
    for row in sheet.measurements:
        if not row.id:
            raise InputError(f"{row.origin}: has no id; add one or delete it")
        if row.bound:
            raise InputError(f"{row.origin}: a label cannot be a bound; give a number, or no value")
        if row.value is None:
            log.warning("%s: passed over, as it says %s", row.origin, row.status)
        elif row.id in labels:
            raise InputError(f"{row.origin}: the id {row.id!r} occurs twice; keep one label")
        else:
            labels[row.id] = row.value
    if not labels:
        raise InputError(f"{table.origin}: holds no value; fill it in first")
    return sheet.name or UNNAMED, labels


def own_value(properties: Mapping[str, Any], label: str) -> Any:
    """What a structure's file holds under `label`; None if that is nothing, or NaN."""
    value = properties.get(find(properties, label) or label)
    return None if isinstance(value, float) and math.isnan(value) else value


def labelled(
    structures: Iterable[tuple[str, K]], label: str, labels: Labels
) -> Iterator[tuple[str, K, float]]:
    """Each id, structure and value of `label`. Those without one are counted in a warning."""
    if labels is not None and not isinstance(labels, Mapping):
        _, labels = read_labels(labels, label)
    used = set()
    unlabelled = []
    keys = set[str]()
    for name, structure in structures:
        value = own_value(structure.properties, label) if labels is None else labels.get(name)
        if value is None:
            unlabelled.append(name)
            keys.update(structure.properties)
            continue
        used.add(name)
        yield name, structure, finite(value, f"the {label} of {name!r}")
    if labels and not used:
        raise InputError(
            f"no {label} belongs to a structure: the labels' ids are like {next(iter(labels))!r}, "
            f"the structures' like {unlabelled[0]!r}; make them agree"
        )
    if not used:
        raise InputError(
            f"no structure has a label {label!r} (their files hold {sorted(keys) or 'none'}); "
            f"check the name, or give --labels a table by id (the first id is {unlabelled[0]!r})"
        )
    if unlabelled:
        names = listed(unlabelled[:_MOST_LISTED])
        if len(unlabelled) > _MOST_LISTED:
            names += ", ..."
        log.warning(
            "of those read, %d have no %r and are left out: %s", len(unlabelled), label, names
        )
    if unused := [name for name in labels or () if name not in used]:
        log.warning("%d labels belong to no structure, first %r", len(unused), unused[0])
