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
    blocks = _checked(featurizer).fit_transform(
        _fed(featurizer, structures := StructureSet(source))
    )
    state = featurizer.state() if hasattr(featurizer, "state") else {}
    if not isinstance(featurizer, NetworkFeaturizer):
        state = {**state, OWN_LABEL: label_of(featurizer).encode()}
    return _parts(structures, blocks) | {"featurizer": state}


def more_candidates(
    pool: Pool, source: Structures, own: Any, samples: Mapping[int, str], device: Device
) -> Pool:
    """Structures in the pool's space. `own` is the user's featuriser, if the pool has one.

    A label cannot prove that it is the same, so it must reproduce the rows of the `samples`.
    """
    label = pool.featurizer.get(OWN_LABEL, b"").decode()
    if label and own is None:
        raise InputError(
            f"this pool's features are from {label!r}, which only Python can supply; "
            "give it again with Campaign.open(FILE, featurizer=...)"
        )
    featurizer = copy.copy(_checked(own)) if label else NetworkFeaturizer(device=device)
    if hasattr(featurizer, "restore"):
        featurizer.restore(pool.featurizer)
    if label and samples:
        known = StructureSet({str(row): structure_from_json(t) for row, t in samples.items()})
        again, held = (
            Pool(samples, featurizer.transform(_fed(featurizer, known))).features,
            pool.features,
        )
        allowed = _SAME * held.std(0).max() + 1e-5 * abs(held).max(0)
        if (
            again.shape[1] != held.shape[1]
            or not (abs(again - held[list(samples)]) <= allowed).all()
        ):
            raise InputError(
                f"{label!r} no longer gives the pool's own structures the features that they have; "
                "use the same function and weights"
            )
    blocks = featurizer.transform(_fed(featurizer, structures := StructureSet(source)))
    return Pool(**_parts(structures, blocks), featurizer=pool.featurizer)


def _checked(featurizer: Any) -> Any:
    if not all(hasattr(featurizer, name) for name in ("fit_transform", "transform")):
        raise InputError(
            "a featurizer has fit_transform and transform; wrap a function in Embedding"
        )
    return featurizer


def _fed(featurizer: object, structures: StructureSet) -> Any:
    """Ours take the structures as they are read. A user's gets a plain list."""
    return structures if isinstance(featurizer, NetworkFeaturizer | Embedding) else list(structures)


def _parts(structures: StructureSet, blocks: Any) -> dict[str, Any]:
    facts = list(structures.facts.values())
    rows = [{key: as_datum(value) for key, value in one.properties.items()} for one in facts]
    keys = dict.fromkeys(k for row in rows for k in row if row[k] is not None)
    columns = {key: [row.get(key) for row in rows] for key in keys if key not in ID_KEYS}
    derived: dict[str, list[Datum]] = {
        "density": [one.density for one in facts],
        # Rounded, so that a filter such as n_atoms <= 5 holds for occupancies that add up to 5.
        "volume": [round(one.volume, 9) for one in facts],
        "n_atoms": [round(one.atoms, 9) for one in facts],
    }
    taken = set(map(column_key, columns))
    return {
        "ids": list(structures.facts),
        "features": blocks,
        "formulas": [one.formula for one in facts],
        "columns": columns | {k: v for k, v in derived.items() if column_key(k) not in taken},
        "structures": [one.cell_json for one in facts],
    }
