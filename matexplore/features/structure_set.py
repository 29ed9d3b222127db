"""Structures as a featuriser gets them: read one at a time, while their ids and facts are noted."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

from pymatgen.core import Structure

from matexplore.crystals.cell import Cell
from matexplore.crystals.read import Structures, iter_structures, listed
from matexplore.features.cgcnn.cache import Crystal
from matexplore.features.cgcnn.graph import GraphSettings
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.progress import track


class Facts(NamedTuple):
    """What is noted of one structure. The fields are as in `Crystal`."""

    formula: str
    volume: float
    density: float
    atoms: float
    properties: dict[str, Any]
    cell_json: str


class StructureSet:
    """An iterable of pymatgen Structures. After a pass, `facts` holds those of each, by id."""

    def __init__(self, source: Structures) -> None:
        self.source = listed(source)
        self.facts: dict[str, Facts] = {}

    def __iter__(self) -> Iterator[Structure]:
        for name, structure in track(iter_structures(self.source), "Reading"):
            cell = Cell.of(structure)
            stated = {k: v for k, v in structure.properties.items() if isinstance(v, str | Real)}
            self.facts[name] = Facts(
                formula=cell.reduced_formula(),
                volume=cell.volume,
                density=cell.density,
                atoms=float(sum(cell.amounts.values())),
                properties=stated,
                cell_json=cell.to_json(),
            )
            yield structure

    def graphs(self, settings: GraphSettings) -> Iterator[tuple[str, Crystal]]:
        """The same pass as crystal graphs, which are built on every core and cached."""
        for name, crystal in iter_crystals(self.source, settings):
            self.facts[name] = Facts._make(getattr(crystal, field) for field in Facts._fields)
            yield name, crystal
