"""The element table that the network reads, built from pymatgen's periodic table."""

import warnings

import numpy as np
import torch
from pymatgen.core import Element
from torch import Tensor

ATOMIC_NUMBERS = range(1, 119)

_PROPERTIES = (
    "X",
    "atomic_radius",
    "van_der_waals_radius",
    "ionization_energy",
    "electron_affinity",
    "molar_volume",
    "mendeleev_no",
)
_BINS = 8
_BARIUM = 56  # the atomic number before the lanthanoids
_RADIUM = 88  # and that before the actinoids


def element_table() -> Tensor:
    """(119, columns); row Z describes element Z and row 0 is empty.

    Group, period, block and place in the f series are one-hot. Each continuous property is
    ranked over the elements and shared between the two nearest of eight bins; a property
    that pymatgen lacks leaves its bins empty.
    """
    elements = [Element.from_Z(number) for number in ATOMIC_NUMBERS]
    categories = [
        [element.group for element in elements],
        [element.row for element in elements],
        ["spdf".index(element.block) for element in elements],
        [_f_position(element) for element in elements],
    ]
    blocks = [np.equal.outer(values, np.unique(values)) for values in categories]
    blocks += [_binned(property_values(name)) for name in _PROPERTIES]
    return torch.from_numpy(np.pad(np.hstack(blocks), ((1, 0), (0, 0)))).float()


def property_values(name: str) -> np.ndarray:
    """(118,): one of pymatgen's properties from hydrogen on, NaN where it is missing."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pymatgen warns of every missing value
        return np.array([_value(Element.from_Z(z), name) for z in ATOMIC_NUMBERS], dtype=float)


def _f_position(element: Element) -> int:
    """The place among the lanthanoids or actinoids, from 1; and 0 for any other element."""
    if element.is_lanthanoid:
        return int(element.Z) - _BARIUM
    if element.is_actinoid:
        return int(element.Z) - _RADIUM
    return 0


def _value(element: Element, name: str) -> float | None:
    try:
        return float(getattr(element, name))
    except (KeyError, IndexError, TypeError):
        return None


def _binned(numbers: np.ndarray) -> np.ndarray:
    """(elements, bins): each number's rank, shared between the two nearest bins."""
    known = np.sort(numbers[np.isfinite(numbers)])
    rank = np.searchsorted(known, numbers) / (len(known) - 1) * (_BINS - 1)
    bins = np.clip(1 - np.abs(rank[:, None] - np.arange(_BINS)), 0, None)
    bins[~np.isfinite(numbers)] = 0
    return np.asarray(bins)
