"""From structure files to all that features and training need of each crystal."""

from collections.abc import Iterator
from functools import partial
from itertools import tee
from numbers import Real

import numpy as np

from matexplore.crystals.cell import Cell
from matexplore.crystals.formats.entry import Entry
from matexplore.crystals.read import FilePart, Structures, checked, iter_converted
from matexplore.features.cgcnn.cache import Crystal, GraphCache
from matexplore.features.cgcnn.equivalent_atoms import merge_equivalent
from matexplore.features.cgcnn.graph import GraphSettings, graph_arrays
from matexplore.parallel import spread
from matexplore.progress import track

_GROUP_BYTES = 1 << 17  # of files, for one job: about 64 structures
_LARGEST_JOB = 1 << 24  # a larger part is read here, so that its graphs need not be held at once


def iter_crystals(structures: Structures, settings: GraphSettings) -> Iterator[tuple[str, Crystal]]:
    """Yield each id with its `Crystal`: its graph, formula, cell and stored values.

    `structures` is what `read_structures` takes. To run a model, give its own settings,
    `extractor.network.graph`. A file that has been read before comes from the graph cache.
    """
    describe = partial(_describe, settings=settings)
    cache = GraphCache.open(str(settings))

    def is_job(part: FilePart) -> bool:
        return len(part.content) <= _LARGEST_JOB and not (cache and cache.holds(part))

    def job_of(group: list[FilePart]) -> list[FilePart | None]:
        """The parts for a worker, with None in place of any that is cached or too large."""
        return [part if is_job(part) else None for part in group]

    def read(parts: Iterator[FilePart]) -> Iterator[Iterator[Entry[Crystal]]]:
        groups_to_send, groups = tee(_grouped(parts))
        results = spread(partial(_describe_all, settings=settings), map(job_of, groups_to_send))
        for group, described in zip(groups, results, strict=True):
            for part, ready in zip(group, described, strict=True):
                fresh = part.entries(describe) if ready is None else iter(ready)
                yield cache.recall(part, fresh) if cache and not part.fault else fresh

    try:
        yield from track(iter_converted(structures, describe, read), "Reading")
    finally:
        if cache:
            cache.prune()


def _grouped(parts: Iterator[FilePart]) -> Iterator[list[FilePart]]:
    """Gather the parts into groups that are large enough to be worth a job."""
    group = []
    size = 0
    for part in parts:
        group.append(part)
        size += len(part.content)
        if size >= _GROUP_BYTES:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _describe_all(
    parts: list[FilePart | None], settings: GraphSettings
) -> list[list[Entry[Crystal]] | None]:
    describe = partial(_describe, settings=settings)
    return [list(part.entries(describe)) if part else None for part in parts]


def _describe(cell: Cell, settings: GraphSettings) -> Crystal:
    graph = merge_equivalent(graph_arrays(checked(cell), settings))
    properties = {
        str(key): value.item() if isinstance(value, np.generic) else value
        for key, value in cell.properties.items()
        if isinstance(value, str | Real)
    }
    return Crystal(
        formula=cell.reduced_formula(),
        volume=cell.volume,
        density=cell.density,
        atoms=float(sum(cell.amounts.values())),
        properties=properties,
        graph=graph,
        cell_json=cell.to_json(),
    )
