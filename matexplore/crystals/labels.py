"""Pairing structures with the values that a model is to learn."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from matexplore.crystals.read import K
from matexplore.errors import InputError
from matexplore.tables.names import find
from matexplore.tables.read import TableSource
from matexplore.tables.results import finite, read_labels

log = logging.getLogger(__name__)

Labels: TypeAlias = "TableSource | Mapping[str, float] | None"
"""A table or a mapping of values by id; None to take them from the structures' own files."""


def own_value(properties: Mapping[str, Any], label: str) -> Any:
    """What a structure's file holds under `label`; None if that is nothing, or NaN."""
    value = properties.get(find(properties, label) or label)
    return None if isinstance(value, float) and math.isnan(value) else value


def labelled(
    structures: Iterable[tuple[str, K]], label: str, labels: Labels
) -> Iterator[tuple[str, K, float]]:
    """Each id, structure and value of `label`. Those without one are counted in a warning."""
    if labels is not None and not isinstance(labels, Mapping):
        labels = read_labels(labels, label)[1]
    found, unlabelled, keys = set(), [], set[str]()
    for name, structure in structures:
        value = own_value(structure.properties, label) if labels is None else labels.get(name)
        if value is None:
            unlabelled.append(name)
            keys.update(structure.properties)
            continue
        found.add(name)
        yield name, structure, finite(value, f"the {label} of {name!r}")
    if labels and not found:
        raise InputError(
            f"no {label} belongs to a structure: the labels' ids are like {next(iter(labels))!r}, "
            f"the structures' like {unlabelled[0]!r}; make them agree"
        )
    if not found:
        raise InputError(
            f"no structure has a label {label!r} (their files hold {sorted(keys) or 'none'}); "
            f"check the name, or give --labels a table by id (the first id is {unlabelled[0]!r})"
        )
    if unlabelled:
        names = ", ".join(map(repr, unlabelled[:20])) + ", ..." * (len(unlabelled) > 20)
        log.warning(
            "of those read, %d have no %r and are left out: %s", len(unlabelled), label, names
        )
    if strays := [name for name in labels or () if name not in found]:
        log.warning("%d labels belong to no structure, first %r", len(strays), strays[0])
