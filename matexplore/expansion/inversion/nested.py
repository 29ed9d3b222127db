"""Nested cross-validation: the error of a whole procedure, its own tuning included."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from matexplore import draws
from matexplore.devices import upload
from matexplore.errors import InputError
from matexplore.expansion.inversion.problem import as_tensors, row_groups
from matexplore.expansion.inversion.result import Fit
from matexplore.progress import track

ENTRIES_AT_ONCE = 1 << 24  # correlations, in all the folds that are fitted as one batch


def fold_masks(X: Tensor, folds: int, generator: torch.Generator) -> list[Tensor]:
    """A mask (structures,) for each random fold, on the CPU. Equal rows share a fold."""
    groups = torch.from_numpy(row_groups(X))
    count = int(groups.max()) + 1
    if min(folds, count) < 2:
        raise InputError("cross-validation needs at least 2 folds and 2 different structures")
    like = torch.empty(0, dtype=torch.float64, device="cpu")
    fold_of_group = draws.uniform((count,), like, generator).argsort() % folds
    fold = fold_of_group[groups]
    return [fold == number for number in range(min(folds, count))]


def cross_validate(
    X: Any, y: Any, fit: Callable[[Tensor, Tensor], Fit], folds: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each structure's predicted mean and sd (structures,), from a `fit` to the other folds.

    X: (structures, clusters); y: (structures,). `fit(X, y)` is your whole procedure, such as
    `invert`, so that its tuning is tested too. Structures with the same correlations share a
    fold, so that none is predicted from its copy. A `FitProcedure` fits the folds as one batch.
    """
    X, y = as_tensors(X, y)
    masks = [upload(mask, X.device) for mask in fold_masks(X, folds, generator)]
    mean = torch.empty_like(y)
    sd = torch.empty_like(y)
    step = max(ENTRIES_AT_ONCE // X.numel(), 1) if hasattr(fit, "many") else 1
    for start in track(range(0, len(masks), step), "Cross-validating"):
        batch = masks[start : start + step]
        data = [(X[~is_test], y[~is_test]) for is_test in batch]
        fits = fit.many(data) if hasattr(fit, "many") else [fit(*pair) for pair in data]
        for is_test, fold_fit in zip(batch, fits, strict=True):
            mean[is_test], sd[is_test] = fold_fit.predict(X[is_test])
    return mean, sd
