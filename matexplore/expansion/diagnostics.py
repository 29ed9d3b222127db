"""Further tests of a fitted expansion, each on structures that its fit did not see."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matexplore.devices import Device
from matexplore.errors import InputError, UnresolvedError
from matexplore.expansion.fit import FitProcedure
from matexplore.expansion.fitter import Fitter, Split
from matexplore.expansion.inversion.problem import InversionProblem, row_groups
from matexplore.expansion.inversion.result import subset_fit
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.stack import Stack
from matexplore.expansion.lattice.parent import Integers
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.training import fitter_of
from matexplore.progress import track

_FOLDS = 5
_SHARES = (0.125, 0.25, 0.5, 1.0)  # of a fold's training rows, for the learning curve
_MOST_TERMS = 40
_LARGEST_SIZES = 4  # the cell sizes that are predicted from smaller ones


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Held-out RMSEs with the model's own clusters. One that cannot be measured is left out.

    learning: by the number of structures fitted; terms: by the size of the best subset, beside
    the constant and points; larger: by cell size, when only smaller cells are fitted.
    """

    learning: pd.Series
    terms: pd.Series
    larger: pd.Series

    @classmethod
    def of(cls, model: ClusterExpansion, *, seed: int = 0, device: Device = None) -> Self:
        """Run the tests, which refits the model many times."""
        examples = model.fitted_to().distinct
        # The other subset methods find much the same subsets, a hundred times more slowly.
        method = "bayes" if model.training.method == "bayes" else "sparse"
        procedure = FitProcedure(model.space, torch.Generator().manual_seed(seed), method)
        fitter = fitter_of(examples, procedure, model.training, device)
        groups = row_groups(fitter.X)
        splits = _shuffled_folds(groups, np.random.default_rng(seed))
        cell_sizes = np.array([ordering.supercell.size for ordering in examples.orderings])
        fixed = np.flatnonzero(model.space.orders < 2).tolist()
        return cls(
            learning=_series(_learning_curve(fitter, splits)),
            larger=_series(_by_cell_size(fitter, cell_sizes, groups)),
            terms=_series(_by_terms(fitter.X, fitter.y, fixed, splits)),
        )


def _shuffled_folds(groups: Integers, rng: np.random.Generator) -> list[Split]:
    """Random folds that keep each group of rows together, with the training rows shuffled."""
    fold = (rng.permutation(groups.max() + 1) % _FOLDS)[groups]
    return [
        Split(train=rng.permutation(np.flatnonzero(fold != k)), test=np.flatnonzero(fold == k))
        for k in range(_FOLDS)
    ]


def _learning_curve(fitter: Fitter, splits: list[Split]) -> dict[int, float]:
    available = min(len(split.train) for split in splits)
    counts = sorted({round(share * available) for share in _SHARES})
    return {
        count: _held_out_rmse(fitter, [Split(train[:count], test) for train, test in splits])
        for count in track(counts, "Refitting")
    }


def _by_cell_size(fitter: Fitter, cell_sizes: Integers, groups: Integers) -> dict[int, float]:
    """The RMSE on each of the largest cell sizes, of a fit to all smaller cells."""
    # A larger cell with the correlations of a smaller one would be no test.
    smallest_in_group = pd.Series(cell_sizes).groupby(groups).transform("min").to_numpy()
    is_new = cell_sizes == smallest_in_group
    all_but_smallest = np.unique(cell_sizes[is_new])[1:]
    rmse = {}
    for size in all_but_smallest[-_LARGEST_SIZES:].tolist():
        train = np.flatnonzero(cell_sizes < size)
        test = np.flatnonzero(is_new & (cell_sizes == size))
        rmse[size] = _held_out_rmse(fitter, [Split(train, test)])
    return rmse


def _by_terms(X: Tensor, y: Tensor, fixed: list[int], splits: list[Split]) -> dict[int, float]:
    """The RMSE of the best subset of each size, as far as the searches of all folds go."""
    errors_by_fold = []
    with suppress(InputError):
        problems = [InversionProblem.of(X[train], y[train], fixed) for train, _ in splits]
        unexplained = np.array([problem.unexplained for problem in problems])
        paths = best_subsets(Stack.of(problems), _MOST_TERMS, unexplained, X.device)
        for problem, path, (_, test) in zip(problems, paths, splits, strict=True):
            ecis = [subset_fit(problem, support).eci for support in path.supports]
            errors_by_fold.append([X[test] @ eci - y[test] for eci in ecis])
    errors_by_size = zip(*errors_by_fold, strict=False)
    return {terms: _rms(torch.cat(errors)) for terms, errors in enumerate(errors_by_size)}


def _held_out_rmse(fitter: Fitter, splits: list[Split]) -> float:
    """The RMSE over all test rows; NaN if a split cannot be fitted."""
    try:
        predicted, _ = fitter.held_out(splits)
    except (InputError, UnresolvedError):
        return np.nan
    return _rms(predicted - fitter.y[np.concatenate([split.test for split in splits])])


def _rms(errors: Tensor) -> float:
    return float(errors.square().mean().sqrt())


def _series(rmse: dict[int, float]) -> pd.Series:
    return pd.Series(rmse, dtype=float).dropna()
