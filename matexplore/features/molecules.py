"""Molecules as features: the principal components of RDKit's descriptors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from matexplore.errors import InputError
from matexplore.features.base import CATEGORY, MOLECULE, Block
from matexplore.parallel import spread
from matexplore.progress import track
from matexplore.schema.smiles import molecule_of

DESCRIPTIONS = "molecules"  # in a pool's `featurizer`
MAX_MOLECULES = 500_000  # in a column; describing them takes a quarter of an hour on one core
_MOST_AS_CATEGORIES = 64  # molecules; so few recur often enough to be categories too

_COMPONENTS = 12  # more search no better
_VARIANCE = 3.0  # of all components together, which is about that of a category's features
_DECIMALS = 6
_CHUNK = 256  # molecules in one job
# These take half of the time, or overflow on large molecules, or fail on metals.
_LEFT_OUT = ("qed", "Ipc", "AvgIpc", "BCUT2D", "SPS")

Array = NDArray[np.float64]


class Descriptions:
    """The descriptors of each molecule seen so far, by its canonical SMILES.

    A pool keeps them, so that it need not describe its molecules again when one more joins it.
    """

    def __init__(self, *featurizers: Mapping[str, bytes]) -> None:
        self._known: dict[str, NDArray[np.float32]] = {}
        for featurizer in featurizers:
            if DESCRIPTIONS not in featurizer:
                continue
            tensors = load(featurizer[DESCRIPTIONS])
            if _decode_lines(tensors["descriptors"]) != list(_descriptors()):
                continue  # RDKit has changed
            molecules = _decode_lines(tensors["smiles"])
            self._known.update(zip(molecules, tensors["values"], strict=True))

    def state(self) -> dict[str, bytes]:
        """The descriptors as bytes, to be kept in a pool's `featurizer`."""
        if not self._known:
            return {}
        tensors = {
            "smiles": _encode_lines(self._known),
            "descriptors": _encode_lines(_descriptors()),
            "values": np.array(list(self._known.values())),
        }
        return {DESCRIPTIONS: save(tensors)}

    def blocks(self, name: str, molecules: Sequence[str]) -> dict[str, Block]:
        """The blocks of a column of canonical SMILES: components and, if few differ, categories."""
        distinct = sorted(set(molecules))
        if len(distinct) > MAX_MOLECULES:
            raise InputError(f"{name!r} has more than {MAX_MOLECULES:,} molecules; drop some")
        places = {smiles: place for place, smiles in enumerate(distinct)}
        rows = np.array([places[smiles] for smiles in molecules], dtype=int)
        return {
            key: Block(block.names, block.values[rows])
            for key, block in self.of_each(name, distinct).items()
        }

    def of_each(self, name: str, distinct: Sequence[str]) -> dict[str, Block]:
        """As `blocks`, for a list of different molecules."""
        components = _components(self._described(distinct))
        labels = [f"{name}:pc{number + 1}" for number in range(components.shape[1])]
        blocks = {MOLECULE + name: Block(labels, components)}
        if len(distinct) <= _MOST_AS_CATEGORIES:
            words = [f"{name}={smiles}" for smiles in distinct]
            blocks[CATEGORY + name] = Block(words, np.eye(len(distinct)))
        return blocks

    def _described(self, distinct: Sequence[str]) -> Array:
        new = [smiles for smiles in distinct if smiles not in self._known]
        chunks = [new[start : start + _CHUNK] for start in range(0, len(new), _CHUNK)]
        described: Iterable[NDArray[np.float32]]
        if len(chunks) > 1:
            described = track(spread(_describe, chunks), "Describing molecules", len(chunks))
        else:
            described = map(_describe, chunks)
        for chunk, values in zip(chunks, described, strict=True):
            self._known.update(zip(chunk, values, strict=True))
        return np.array([self._known[smiles] for smiles in distinct], dtype=float)


@cache
def _descriptors() -> dict[str, Callable[[Any], float]]:
    from rdkit.Chem import Descriptors

    functions = dict(Descriptors.descList)
    return {name: functions[name] for name in functions if not name.startswith(_LEFT_OUT)}


def _describe(molecules: Sequence[str]) -> NDArray[np.float32]:
    """(molecules, descriptors), with 0 where there is no molecule, or RDKit gives no number."""
    from rdkit import rdBase

    values = np.zeros((len(molecules), len(_descriptors())), dtype=np.float32)
    with rdBase.BlockLogs(), np.errstate(all="ignore"):
        for row, smiles in enumerate(molecules):
            if smiles:
                molecule = molecule_of(smiles)
                values[row] = [function(molecule) for function in _descriptors().values()]
    # Rounded, so that two molecules with the same descriptor share its rank.
    return np.where(np.isfinite(values), values, np.float32(0)).round(_DECIMALS)


def _components(descriptors: Array) -> Array:
    """(molecules, components): the principal components of the descriptors' ranks.

    Each keeps its variance, or else a few molecules would all lie equally far apart, as categories
    do.
    """
    from scipy.stats import rankdata

    # By ranks, since one large molecule or one rare fragment would else set every scale.
    ranks = rankdata(descriptors, axis=0)
    centred = ranks - ranks.mean(0)
    sds = centred.std(0)
    varies = sds > 0
    if not varies.any():
        return np.zeros((len(descriptors), 1))
    scores = centred[:, varies] / sds[varies]
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    order = variances.argsort()[::-1][:_COMPONENTS]
    kept = order[variances[order] > 1e-9 * variances.max()]
    axes = axes[:, kept]
    largest_entries = axes[abs(axes).argmax(0), range(axes.shape[1])]
    axes *= np.sign(largest_entries)  # so that the signs are the same on every machine
    components = scores @ axes
    return np.asarray(components * np.sqrt(_VARIANCE / components.var(0).sum()))


def _encode_lines(lines: Iterable[str]) -> NDArray[np.uint8]:
    return np.frombuffer("\n".join(lines).encode(), dtype=np.uint8)


def _decode_lines(text: NDArray[np.uint8]) -> list[str]:
    return text.tobytes().decode().split("\n")
