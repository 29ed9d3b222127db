"""Nested cross-validation: the error of a whole procedure, its own tuning included."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from matexplore import draws
from matexplore.errors import InputError
from matexplore.expansion.inversion.problem import as_tensors, row_groups
from matexplore.expansion.inversion.result import Fit
from matexplore.progress import track


def cross_validate(
    X: Any, y: Any, fit: Callable[[Tensor, Tensor], Fit], folds: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each structure's predicted mean and sd (structures,), from a `fit` to the other folds.

    X: (structures, clusters); y: (structures,). `fit(X, y)` is your whole procedure, such as
    `invert`, so that its tuning is tested too. Structures with the same correlations share a
    fold, so that none is predicted from its copy.
    """
    X, y = as_tensors(X, y)
    groups = torch.from_numpy(row_groups(X)).to(X.device)
    count = int(groups.max()) + 1
    if min(folds, count) < 2:
        raise InputError("cross-validation needs at least 2 folds and 2 different structures")
    fold = (draws.uniform((count,), y, generator).argsort() % folds)[groups]
    mean, sd = torch.empty_like(y), torch.empty_like(y)
    for number in track(range(min(folds, count)), "Cross-validating"):
        held = fold == number
        mean[held], sd[held] = fit(X[~held], y[~held]).predict(X[held])
    return mean, sd
