"""What a pool holds of crystals: learned features, a prediction, descriptors and stored values."""

from collections.abc import Iterator
from typing import Any

from matexplore.crystals.formats.entry import ID_KEYS
from matexplore.crystals.read import Structures
from matexplore.devices import Device
from matexplore.features import composition
from matexplore.features.base import DESCRIPTORS, ESTIMATES, FEATURES, Block, Datum, as_datum
from matexplore.features.cgcnn.cache import Crystal
from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.cgcnn.inference import Outputs, projection_bytes
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.pca import Projection
from matexplore.tables.names import column_key


def embedded(
    structures: Structures, extractor: Extractor, onto: Projection | int, device: Device
) -> dict[str, Any]:
    """The arguments of `Pool`. `onto` is a projection, or the number of components to fit."""
    formulas: list[str] = []
    rows: list[dict[str, Datum]] = []
    derived: dict[str, list[Datum]] = {"density": [], "volume": [], "n_atoms": []}

    def noted() -> Iterator[tuple[str, Crystal]]:
        for name, crystal in iter_crystals(structures, extractor.network.graph):
            formulas.append(crystal.formula)
            rows.append({key: as_datum(value) for key, value in crystal.properties.items()})
            derived["density"].append(crystal.density)
            # Rounded, so that a filter such as n_atoms <= 5 holds for occupancies that add up to 5.
            derived["volume"].append(round(crystal.volume, 9))
            derived["n_atoms"].append(round(crystal.atoms, 9))
            yield name, crystal

    embedding = Outputs.of(noted(), extractor, device)
    projection = onto if isinstance(onto, Projection) else Projection.fit(embedding.hidden, onto)
    keys = dict.fromkeys(k for row in rows for k in row if row[k] is not None)
    columns = {key: [row.get(key) for row in rows] for key in keys if key not in ID_KEYS}
    taken = set(map(column_key, columns))
    columns |= {key: cells for key, cells in derived.items() if column_key(key) not in taken}
    predicted = Block.of(embedding.predictions[:, None]).values
    return {
        "ids": embedding.ids,
        "features": {
            FEATURES: Block.of(embedding.table(projection)),
            ESTIMATES: Block([f"predicted_{extractor.label.name}"], predicted),
            DESCRIPTORS: Block(composition.NAMES, embedding.descriptors.numpy()),
        },
        "formulas": formulas,
        "columns": columns,
        "featurizer": {
            "model": extractor.to_bytes(),
            "projection": projection_bytes(projection, extractor),
        },
    }
