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
from matexplore.expansion.inversion.problem import InversionProblem, row_groups
from matexplore.expansion.inversion.result import subset_fit
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.stack import Stack
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.training import fitter_of
from matexplore.progress import track

_FOLDS = 5
_SHARES = (0.125, 0.25, 0.5, 1.0)
_MOST_TERMS = 40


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
        rng = np.random.default_rng(seed)
        # The other subset methods find much the same subsets, a hundred times more slowly.
        method = "bayes" if model.training.method == "bayes" else "sparse"
        procedure = FitProcedure(model.space, torch.Generator().manual_seed(seed), method)
        fitter = fitter_of(examples, procedure, model.training, device)
        X = fitter.X
        y = fitter.y
        sizes = np.array([o.supercell.size for o in examples.orderings])
        groups = row_groups(X)
        fold = (rng.permutation(groups.max() + 1) % _FOLDS)[groups]

        def rmse(splits: list[tuple[np.ndarray, np.ndarray]]) -> float:
            with suppress(InputError, UnresolvedError):
                errors = (
                    fitter.held_out(splits)[0] - y[np.concatenate([held for _, held in splits])]
                )
                return float(errors.square().mean().sqrt())
            return np.nan

        splits = [
            (rng.permutation(np.flatnonzero(fold != k)), np.flatnonzero(fold == k))
            for k in range(_FOLDS)
        ]
        counts = sorted({round(share * min(len(seen) for seen, _ in splits)) for share in _SHARES})
        learning = {
            n: rmse([(seen[:n], held) for seen, held in splits]) for n in track(counts, "Refitting")
        }
        # A larger cell with the correlations of a smaller one would be no test.
        is_new = sizes == pd.Series(sizes).groupby(groups).transform("min").to_numpy()
        larger = {
            int(size): rmse(
                [(np.flatnonzero(sizes < size), np.flatnonzero(is_new & (sizes == size)))]
            )
            for size in np.unique(sizes[is_new])[1:][-4:]
        }
        terms = _by_terms(X, y, np.flatnonzero(model.space.orders < 2).tolist(), splits)
        return cls(*(pd.Series(part, dtype=float).dropna() for part in (learning, terms, larger)))


def _by_terms(
    X: Tensor, y: Tensor, fixed: list[int], splits: list[tuple[np.ndarray, np.ndarray]]
) -> dict[int, float]:
    by_fold = []
    with suppress(InputError):
        problems = [InversionProblem.of(X[seen], y[seen], fixed) for seen, _ in splits]
        unexplained = np.array([problem.unexplained for problem in problems])
        paths = best_subsets(Stack.of(problems), _MOST_TERMS, unexplained, X.device)
        for problem, (supports, _), (_, held) in zip(problems, paths, splits, strict=True):
            by_fold.append([X[held] @ subset_fit(problem, s).eci - y[held] for s in supports])
    errors = zip(*by_fold, strict=False)
    return {terms: float(torch.cat(e).square().mean().sqrt()) for terms, e in enumerate(errors)}
