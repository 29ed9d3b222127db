"""What a pool holds of crystals: learned features, a prediction, descriptors and stored values."""

from collections.abc import Iterator
from typing import Any

from matexplore.crystals.entries import ID_KEYS
from matexplore.crystals.reading import Structures
from matexplore.devices import Device
from matexplore.features import descriptors
from matexplore.features.base import DESCRIPTORS, ESTIMATES, FEATURES, Block, Cell, as_cell
from matexplore.features.cache import Crystal
from matexplore.features.describing import iter_crystals
from matexplore.features.extractor import Extractor
from matexplore.features.featurizing import Embedding, projection_bytes
from matexplore.features.pca import Projection


def embedded(
    structures: Structures, extractor: Extractor, onto: Projection | int, device: Device
) -> dict[str, Any]:
    """The arguments of `Pool`. `onto` is a projection, or the number of components to fit."""
    formulas: list[str] = []
    rows: list[dict[str, Cell]] = []

    def noted() -> Iterator[tuple[str, Crystal]]:
        for name, crystal in iter_crystals(structures, extractor.network.graph):
            formulas.append(crystal.formula)
            rows.append({key: as_cell(value) for key, value in crystal.properties.items()})
            yield name, crystal

    embedding = Embedding.of(noted(), extractor, device)
    projection = onto if isinstance(onto, Projection) else Projection.fit(embedding.hidden, onto)
    keys = dict.fromkeys(k for row in rows for k in row if row[k] is not None)
    predicted = Block.of(embedding.predictions[:, None]).values
    return {
        "ids": embedding.ids,
        "features": {
            FEATURES: Block.of(embedding.table(projection)),
            ESTIMATES: Block([f"predicted_{extractor.label.name}"], predicted),
            DESCRIPTORS: Block(descriptors.NAMES, embedding.descriptors.numpy()),
        },
        "formulas": formulas,
        "columns": {key: [row.get(key) for row in rows] for key in keys if key not in ID_KEYS},
        "featurizer": {
            "model": extractor.to_bytes(),
            "projection": projection_bytes(projection, extractor),
        },
    }
