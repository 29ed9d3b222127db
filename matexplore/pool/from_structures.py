"""Crystals as candidates: a featuriser's blocks, and what the structure files say."""

import copy
from collections.abc import Mapping
from typing import Any

from matexplore.crystals.cell import structure_from_json
from matexplore.crystals.formats.entry import ID_KEYS
from matexplore.crystals.read import Structures
from matexplore.devices import Device
from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.features.base import Datum, Featurizer, as_datum
from matexplore.features.cgcnn.featurizer import NetworkFeaturizer
from matexplore.features.embedding import Embedding
from matexplore.features.structure_set import StructureSet
from matexplore.pool.pool import OWN_LABEL, Pool
from matexplore.tables.names import column_key

_SAME = 1e-3  # of the features' spread; networks compute in float32


def first_candidates(source: Structures, featurizer: Featurizer) -> dict[str, Any]:
    """The arguments of `Pool`, with the featuriser fitted to these structures."""
    _check_featurizer(featurizer)
    structures = StructureSet(source)
    blocks = featurizer.fit_transform(_input_for(featurizer, structures))
    state = featurizer.state() if hasattr(featurizer, "state") else {}
    if not isinstance(featurizer, NetworkFeaturizer):
        state = {**state, OWN_LABEL: label_of(featurizer).encode()}
    return _parts(structures, blocks) | {"featurizer": state}


def more_candidates(
    pool: Pool, source: Structures, own: Any, samples: Mapping[int, str], device: Device
) -> Pool:
    """More structures, with the pool's features. `own` is the user's featuriser, if it has one.

    A label cannot prove that it is the same, so it must reproduce the rows of the `samples`.
    """
    label = pool.featurizer.get(OWN_LABEL, b"").decode()
    if label and own is None:
        raise InputError(
            f"this pool's features are from {label!r}, which only Python can supply; "
            "give it again with Campaign.open(FILE, featurizer=...)"
        )
    if label:
        _check_featurizer(own)
        featurizer = copy.copy(own)
    else:
        featurizer = NetworkFeaturizer(device=device)
    if hasattr(featurizer, "restore"):
        featurizer.restore(pool.featurizer)
    if label and samples and not _reproduces(featurizer, pool, samples):
        raise InputError(
            f"{label!r} no longer gives the pool's own structures the features that they have; "
            "use the same function and weights"
        )
    structures = StructureSet(source)
    blocks = featurizer.transform(_input_for(featurizer, structures))
    return Pool(**_parts(structures, blocks), featurizer=pool.featurizer)


def _reproduces(featurizer: Featurizer, pool: Pool, samples: Mapping[int, str]) -> bool:
    """Whether it gives the `samples`, structures as JSON by row, their features in the pool."""
    structures = {str(row): structure_from_json(text) for row, text in samples.items()}
    blocks = featurizer.transform(_input_for(featurizer, StructureSet(structures)))
    fresh = Pool(samples, blocks).features
    stored = pool.features
    if fresh.shape[1] != stored.shape[1]:
        return False
    allowed = _SAME * stored.std(0).max() + 1e-5 * abs(stored).max(0)
    return bool((abs(fresh - stored[list(samples)]) <= allowed).all())


def _check_featurizer(featurizer: object) -> None:
    if not all(hasattr(featurizer, name) for name in ("fit_transform", "transform")):
        raise InputError(
            "a featurizer has fit_transform and transform; wrap a function in Embedding"
        )


def _input_for(featurizer: object, structures: StructureSet) -> Any:
    """The structures as they are read for our featurisers, and as a plain list for a user's."""
    return structures if isinstance(featurizer, NetworkFeaturizer | Embedding) else list(structures)


def _parts(structures: StructureSet, blocks: Any) -> dict[str, Any]:
    """The arguments of `Pool`, for structures that have been read and have these blocks."""
    facts = list(structures.facts.values())
    rows = [
        {key: as_datum(value) for key, value in crystal.properties.items()} for crystal in facts
    ]
    keys = dict.fromkeys(key for row in rows for key in row if row[key] is not None)
    columns = {key: [row.get(key) for row in rows] for key in keys if key not in ID_KEYS}
    derived: dict[str, list[Datum]] = {
        "density": [crystal.density for crystal in facts],
        # Rounded, so that a filter such as n_atoms <= 5 holds for occupancies that add up to 5.
        "volume": [round(crystal.volume, 9) for crystal in facts],
        "n_atoms": [round(crystal.atoms, 9) for crystal in facts],
    }
    taken = set(map(column_key, columns))
    columns |= {name: cells for name, cells in derived.items() if column_key(name) not in taken}
    return {
        "ids": list(structures.facts),
        "features": blocks,
        "formulas": [crystal.formula for crystal in facts],
        "columns": columns,
        "structures": [crystal.cell_json for crystal in facts],
    }
