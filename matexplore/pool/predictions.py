"""The predictions that a pool holds, as people name them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES, PREDICTED, PREDICTIONS
from matexplore.tables.names import column_key, listed

if TYPE_CHECKING:
    from matexplore.pool.pool import Pool

_IN_WORDS = {  # the labels of the shipped models
    "band_gap": "band gap",
    "formation_energy_eV_atom": "formation energy",
    "e_above_hull_eV_atom": "energy above the hull",
    "fermi_level_eV": "Fermi level",
    "magnetisation_muB_atom": "magnetic moment",
    "bulk_modulus_GPa": "bulk modulus",
    "shear_modulus_GPa": "shear modulus",
    "kappa_W_mK": "thermal conductivity",
    "debye_K": "Debye temperature",
    "refractive_index": "refractive index",
    "mass_n_me": "electron mass",
    "mass_p_me": "hole mass",
}


def predictions_in(pool: Pool) -> dict[str, NDArray[np.float64]]:
    """Each of the network's predictions and each cheap label: (candidates,), by name."""
    predictions: dict[str, NDArray[np.float64]] = {}
    for role in (ESTIMATES, PREDICTIONS):
        if role in pool.blocks:
            block = pool.blocks[role]
            predictions.update(zip(block.names, block.values.T, strict=True))
    return predictions


def in_words(name: str) -> str:
    """A column's name for a sentence, such as "the predicted bulk modulus"."""
    label = name.removeprefix(PREDICTED)
    return name if label == name else f"the predicted {_IN_WORDS.get(label, label)}"


def prediction_named(pool: Pool, asked: str) -> str:
    """The prediction that is called `asked`, or else the only one with that in its name."""
    names = list(predictions_in(pool))
    if not names:
        raise InputError(
            "this pool has no predictions to start from; they come with structures, formulas or "
            "--cheap-label"
        )
    key = column_key(asked)

    def is_called_so(name: str) -> bool:
        return key in (column_key(name), column_key(name.removeprefix(PREDICTED)))

    def contains_it(name: str) -> bool:
        return key in column_key(name) or key in column_key(in_words(name))

    matches = list(filter(is_called_so, names)) or list(filter(contains_it, names))
    if len(matches) != 1:
        known = listed(name.removeprefix(PREDICTED) for name in matches or names)
        raise InputError(f"{asked!r} names no single prediction; use one of {known}")
    return matches[0]


def spelt_like(pool: Pool, like: str | None) -> str | None:
    """A campaign's option `like`, with the prediction's full name after any minus sign."""
    if like is None:
        return None
    sign = "-" if like.startswith("-") else ""
    return sign + prediction_named(pool, like.removeprefix("-"))
