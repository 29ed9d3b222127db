"""Which settings a model finds to matter, and how its prediction depends on each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.features.base import CATEGORY, COMPOSITION, FEATURES, FORMULA, MOLECULE
from matexplore.pool.pool import Pool
from matexplore.schema.columns import COMPUTED
from matexplore.search.models.fitted import FittedModel
from matexplore.search.problem import Problem

_SAMPLE = 400  # candidates, which give a share to within about a tenth of itself
_MOST_LEVELS = 15  # of a number; enough for a smooth curve
_MOST_SHOWN = 8
LEAST_SHARE = 0.02  # a setting below that is said to matter little


@dataclass(frozen=True)
class Effect:
    """`share` is the part of the predictions' variance that involves the setting: its total Sobol
    index. `predictions` holds the typical prediction with the setting at each of its `levels`, and
    the others as in the pool: the partial dependence.
    """

    setting: str
    share: float
    levels: list[str] | list[float]
    predictions: NDArray[np.float64]


def setting_effects(
    pool: Pool, inputs: Sequence[str], model: FittedModel, problem: Problem
) -> tuple[list[Effect], list[str]]:
    """Those that matter most, in order, and the names of the other settings.

    `inputs` names the features that the model reads.
    """
    rng = np.random.default_rng(0)
    typical = model.x[problem.typical]
    sample, donors = (
        typical[problem.tensor(rng.choice(len(typical), _SAMPLE).tolist())] for _ in "ab"
    )
    means = model.mean_at(sample)
    variance = float(means.var())
    origins = problem.space.origins
    if model.x.shape[1] < len(origins):  # such a model reads the first view alone
        origins = origins[: model.x.shape[1]]
    settings = _columns_of_settings(pool, inputs, origins)
    shares = {}
    for name, columns in settings.items():
        changes = model.mean_at(_with_columns(sample, columns, donors)) - means
        # Jansen 1999: the mean squared change on drawing it anew is twice the variance it is in.
        shares[name] = float(changes.square().mean()) / (2 * variance) if variance else 0.0

    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    effects = []
    for name in ranked[:_MOST_SHOWN]:
        if shares[name] >= LEAST_SHARE:
            levels, rows = _levels(pool, name)
            changed = (_with_columns(sample, settings[name], model.x[[row]]) for row in rows)
            typical = torch.stack([model.mean_at(points).mean() for points in changed])
            predictions = model.warp.inverse(typical).cpu().numpy()
            effects.append(Effect(name, min(shares[name], 1.0), levels, predictions))
    return effects, ranked[len(effects) :]


def _columns_of_settings(
    pool: Pool, inputs: Sequence[str], origins: Sequence[int]
) -> dict[str, list[int]]:
    """The model's columns for each. `origins` gives every column's place among the `inputs`.

    Computed features are no settings, and nor are molecules too many to list.
    """
    owners: dict[str, str] = {}
    for key, block in pool.blocks.items():
        setting = key.removeprefix(CATEGORY).removeprefix(MOLECULE)
        if key.startswith((CATEGORY, MOLECULE)):
            if CATEGORY + setting in pool.blocks:
                owners |= dict.fromkeys(block.names, setting)
        elif block.role == FEATURES and key != COMPOSITION and not key.startswith(FORMULA):
            owners |= {name: name for name in block.names if not COMPUTED.fullmatch(name)}
    found: dict[str, list[int]] = {}
    for column, origin in enumerate(origins):
        if inputs[origin] in owners:
            found.setdefault(owners[inputs[origin]], []).append(column)
    return found


def _with_columns(points: Tensor, columns: list[int], donors: Tensor) -> Tensor:
    changed = points.clone()
    changed[:, columns] = donors[:, columns]
    return changed


def _levels(pool: Pool, setting: str) -> tuple[list[str] | list[float], list[int]]:
    """Some of the values that it takes, and for each a row of the pool that has it."""
    if block := pool.blocks.get(CATEGORY + setting):
        rows = block.values.argmax(0)[block.values.any(0)].tolist()
        cells = pool.cells(setting)
        names = pool.molecule_names(setting)
        return [names.get(str(cells[row]), str(cells[row])) for row in rows], rows
    block = next(block for block in pool.blocks.values() if setting in block.names)
    values, firsts = np.unique(block.values[:, list(block.names).index(setting)], return_index=True)
    kept = np.unique(np.linspace(0, len(values) - 1, _MOST_LEVELS).round().astype(int))
    return values[kept].tolist(), firsts[kept].tolist()
