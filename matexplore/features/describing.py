"""From structure files to all that features and training need of each crystal."""

from collections.abc import Iterator
from functools import partial
from numbers import Real

import numpy as np
from pymatgen.core import Structure

from matexplore.crystals.formulas import reduced_formula
from matexplore.crystals.reading import Structures, checked, iter_converted
from matexplore.features.cache import Crystal, GraphCache
from matexplore.features.graph import GraphSettings, graph_arrays
from matexplore.features.merging import merge_equivalent
from matexplore.progress import track


def iter_crystals(
    structures: Structures, settings: GraphSettings, *, merged: bool = False
) -> Iterator[tuple[str, Crystal]]:
    """Each id and crystal, from the cache where its file has been read before."""
    describe = partial(_describe, settings=settings, merged=merged)
    cache = GraphCache.open(f"{settings} {merged}")
    recall = cache.recall if cache else None
    try:
        yield from track(iter_converted(structures, describe, recall), "Reading")
    finally:
        if cache:
            cache.prune()


def _describe(structure: Structure, settings: GraphSettings, merged: bool) -> Crystal:
    graph = graph_arrays(checked(structure), settings)
    properties = {
        str(key): value.item() if isinstance(value, np.generic) else value
        for key, value in structure.properties.items()
        if isinstance(value, str | Real)
    }
    graph = merge_equivalent(graph) if merged else graph
    return Crystal(reduced_formula(structure), structure.volume, properties, graph)
