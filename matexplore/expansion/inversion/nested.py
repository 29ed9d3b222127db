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

_ENTRIES_AT_ONCE = 1 << 24


def fold_masks(X: Tensor, folds: int, generator: torch.Generator) -> list[Tensor]:
    """(structures,) for each fold, on the CPU. Rows that are equal share a fold."""
    groups = torch.from_numpy(row_groups(X))
    count = int(groups.max()) + 1
    if min(folds, count) < 2:
        raise InputError("cross-validation needs at least 2 folds and 2 different structures")
    like = torch.empty(0, dtype=torch.float64, device="cpu")
    fold = (draws.uniform((count,), like, generator).argsort() % folds)[groups]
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
    step = max(_ENTRIES_AT_ONCE // X.numel(), 1) if hasattr(fit, "many") else 1
    for start in track(range(0, len(masks), step), "Cross-validating"):
        data = [(X[~held], y[~held]) for held in masks[start : start + step]]
        fits = fit.many(data) if hasattr(fit, "many") else [fit(*data[0])]
        for held, found in zip(masks[start:], fits, strict=False):
            mean[held], sd[held] = found.predict(X[held])
    return mean, sd
