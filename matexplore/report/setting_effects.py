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
_LEAST_SHARE = 0.02  # a setting below that is said to matter little


@dataclass(frozen=True)
class Effect:
    """How much one setting matters to a model, and how the prediction depends on it."""

    setting: str
    share: float  # of the predictions' variance that involves it: its total Sobol index
    levels: list[str] | list[float]
    predictions: NDArray[np.float64]  # the partial dependence: the typical one at each level


def setting_effects(
    pool: Pool, inputs: Sequence[str], model: FittedModel, problem: Problem
) -> tuple[list[Effect], list[str]]:
    """Return the effects of the settings that matter most, in order, and the others' names.

    `inputs` names the features that the model reads.
    """
    rng = np.random.default_rng(0)
    typical = model.x[problem.typical]
    sample = typical[problem.tensor(rng.choice(len(typical), _SAMPLE).tolist())]
    second_sample = typical[problem.tensor(rng.choice(len(typical), _SAMPLE).tolist())]
    # A model with fewer columns than the space has reads the first view alone.
    origins = problem.space.origins[: model.x.shape[1]]
    settings = _columns_of_settings(pool, inputs, origins)
    shares = _total_sobol_indices(model, settings, sample, second_sample)

    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    effects = []
    for name in ranked[:_MOST_SHOWN]:
        if shares[name] >= _LEAST_SHARE:
            levels, rows = _levels(pool, name)
            predictions = _partial_dependence(model, sample, settings[name], rows)
            effects.append(Effect(name, min(shares[name], 1.0), levels, predictions))
    return effects, ranked[len(effects) :]


def _total_sobol_indices(
    model: FittedModel, settings: dict[str, list[int]], sample: Tensor, second_sample: Tensor
) -> dict[str, float]:
    """Return each setting's total Sobol index, by the estimator of Jansen 1999.

    It is E[(f(x') - f(x))^2] / (2 Var f(x)), where x' is x with that setting drawn anew.
    """
    means = model.mean_at(sample)
    variance = float(means.var())
    indices = {}
    for name, columns in settings.items():
        changes = model.mean_at(_with_columns(sample, columns, second_sample)) - means
        indices[name] = float(changes.square().mean()) / (2 * variance) if variance else 0.0
    return indices


def _partial_dependence(
    model: FittedModel, sample: Tensor, columns: list[int], rows: list[int]
) -> NDArray[np.float64]:
    """Return the sample's mean prediction when its `columns` are those of each of the `rows`."""
    means = [model.mean_at(_with_columns(sample, columns, model.x[[row]])).mean() for row in rows]
    return model.warp.inverse(torch.stack(means)).cpu().numpy()


def _columns_of_settings(
    pool: Pool, inputs: Sequence[str], origins: Sequence[int]
) -> dict[str, list[int]]:
    """Return the model's columns for each setting.

    `origins` gives every column's place among the `inputs`. Computed features are no settings, and
    nor are molecules too many to list.
    """
    setting_of: dict[str, str] = {}
    for key, block in pool.blocks.items():
        setting = key.removeprefix(CATEGORY).removeprefix(MOLECULE)
        if key.startswith((CATEGORY, MOLECULE)):
            if CATEGORY + setting in pool.blocks:
                setting_of |= dict.fromkeys(block.names, setting)
        elif block.role == FEATURES and key != COMPOSITION and not key.startswith(FORMULA):
            setting_of |= {name: name for name in block.names if not COMPUTED.fullmatch(name)}
    columns: dict[str, list[int]] = {}
    for column, origin in enumerate(origins):
        if inputs[origin] in setting_of:
            columns.setdefault(setting_of[inputs[origin]], []).append(column)
    return columns


def _with_columns(points: Tensor, columns: list[int], source: Tensor) -> Tensor:
    """Return a copy of the points, with these columns taken from `source`."""
    changed = points.clone()
    changed[:, columns] = source[:, columns]
    return changed


def _levels(pool: Pool, setting: str) -> tuple[list[str] | list[float], list[int]]:
    """Return some of the values that a setting takes, and for each a row of the pool with it."""
    if block := pool.blocks.get(CATEGORY + setting):
        rows = block.values.argmax(0)[block.values.any(0)].tolist()
        cells = pool.cells(setting)
        names = pool.molecule_names(setting)
        return [names.get(str(cells[row]), str(cells[row])) for row in rows], rows
    block = next(block for block in pool.blocks.values() if setting in block.names)
    values, firsts = np.unique(block.values[:, list(block.names).index(setting)], return_index=True)
    kept = np.unique(np.linspace(0, len(values) - 1, _MOST_LEVELS).round().astype(int))
    return values[kept].tolist(), firsts[kept].tolist()
