"""From structure files to all that features and training need of each crystal."""

from collections.abc import Iterator
from functools import partial
from numbers import Real

import numpy as np

from matexplore.crystals.cells import Cell
from matexplore.crystals.reading import Structures, checked, iter_converted
from matexplore.features.cache import Crystal, GraphCache
from matexplore.features.graph import GraphSettings, graph_arrays
from matexplore.features.merging import merge_equivalent
from matexplore.progress import track


def iter_crystals(structures: Structures, settings: GraphSettings) -> Iterator[tuple[str, Crystal]]:
    """Each id and crystal, from the cache where its file has been read before."""
    describe = partial(_describe, settings=settings)
    cache = GraphCache.open(str(settings))
    recall = cache.recall if cache else None
    try:
        yield from track(iter_converted(structures, describe, recall), "Reading")
    finally:
        if cache:
            cache.prune()


def _describe(cell: Cell, settings: GraphSettings) -> Crystal:
    graph = merge_equivalent(graph_arrays(checked(cell), settings))
    properties = {
        str(key): value.item() if isinstance(value, np.generic) else value
        for key, value in cell.properties.items()
        if isinstance(value, str | Real)
    }
    return Crystal(cell.reduced_formula(), cell.volume, properties, graph)
