"""The band-gap sets under MATEXPLORE_DATA, and which of their formulas a model was trained on."""

import os
from pathlib import Path

from matexplore.features import Extractor
from matexplore.features.cgcnn.cache import Crystal
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.training.pretrain import split_by_formula


def folder() -> Path:
    if not os.environ.get("MATEXPLORE_DATA"):
        raise SystemExit("Set MATEXPLORE_DATA to the folder with mp_gap/ and measured_gap/.")
    return Path(os.environ["MATEXPLORE_DATA"])


def pretraining_parts(extractor: Extractor) -> list[dict[str, Crystal]]:
    """The model's training, validation and test crystals, split as its own record says."""
    crystals = list(iter_crystals(folder() / "mp_gap", extractor.network.graph))
    record = extractor.training
    parts = split_by_formula([c.formula for _, c in crystals], record["split"], record["seed"])
    if list(map(len, parts)) != record["crystals"]:
        raise SystemExit("The model was not trained on this mp_gap/.")
    return [dict(crystals[row] for row in rows) for rows in parts]
