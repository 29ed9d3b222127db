"""The band-gap sets under MATEXPLORE_DATA, and which of their formulas a model was trained on."""

import os
from dataclasses import replace
from pathlib import Path

from matexplore.features import Crystal, Extractor, iter_crystals
from matexplore.features.training import split_by_formula


def folder() -> Path:
    if not os.environ.get("MATEXPLORE_DATA"):
        raise SystemExit("Set MATEXPLORE_DATA to the folder with mp_gap/ and measured_gap/.")
    return Path(os.environ["MATEXPLORE_DATA"])


def pretraining_parts(extractor: Extractor) -> list[dict[str, Crystal]]:
    """The model's training, validation and test crystals, split as its own record says."""
    every = iter_crystals(folder() / "mp_gap", extractor.crystal_graphs)
    crystals = [(name, replace(crystal, cell_json="")) for name, crystal in every]  # saves memory
    record = extractor.training
    parts = split_by_formula([c.formula for _, c in crystals], record["split"], record["seed"])
    if list(map(len, parts)) != record["crystals"]:
        raise SystemExit("The model was not trained on this mp_gap/.")
    return [dict(crystals[row] for row in rows) for rows in parts]
