"""A fit to any rows of a training set, with its weights and its hull, so that all is held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matexplore.expansion.fit import FitProcedure
from matexplore.expansion.hull import above_hull
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.nested import ENTRIES_AT_ONCE
from matexplore.expansion.keep_hull import with_hull_kept
from matexplore.expansion.lattice.parent import Floats, Integers

_LEAST_WEIGHT = 1e-4  # the factor for a structure far above the hull


class Split(NamedTuple):
    """The rows to fit, and those to predict."""

    train: Integers
    test: Integers


@dataclass(frozen=True)
class Fitter:
    """Applies a `FitProcedure` to rows of the data, with their weights and the hull's demands.

    X: (structures, clusters); y, weights: (structures,); shares: (structures, species)
    A weight falls by a factor of e for each `hull_scale` that its structure lies above the hull.
    """

    procedure: FitProcedure
    X: Tensor
    y: Tensor
    shares: Floats
    weights: Floats
    hull_scale: float | None = None
    keeps_hull: bool = False

    def __call__(self, subsets: Sequence[Integers]) -> list[Fit]:
        """ECIs for all clusters, from each of these sets of rows."""
        fits = self.procedure.many([self.weighted(rows) for rows in subsets])
        return list(map(self.finished, fits, subsets))

    def weighted(self, rows: Integers) -> tuple[Tensor, Tensor]:
        """X and y, each row times the root of its weight. The weights average 1."""
        weights = self.weights[rows]
        if self.hull_scale:
            heights = above_hull(self.shares[rows], self.y.numpy()[rows, None])[:, 0]
            weights = weights * np.exp(-heights / self.hull_scale).clip(min=_LEAST_WEIGHT)
        roots = torch.from_numpy(weights / weights.mean()).sqrt()
        return self.X[rows] * roots[:, None], self.y[rows] * roots

    def finished(
        self, fit: Fit, rows: Integers, columns: Sequence[int] | slice = slice(None)
    ) -> Fit:
        """The fit to these rows and columns, with their ground states restored if `keeps_hull`."""
        if not self.keeps_hull:
            return fit
        X = self.X[rows].numpy()[:, columns]
        return with_hull_kept(fit, X, self.y.numpy()[rows], self.shares[rows])

    def held_out(self, splits: Sequence[Split]) -> tuple[Tensor, Tensor]:
        """The predicted means and sds of all splits' test rows, end to end."""
        step = max(ENTRIES_AT_ONCE // self.X.numel(), 1)
        means = []
        sds = []
        for start in range(0, len(splits), step):
            batch = splits[start : start + step]
            fits = self([train for train, _ in batch])
            for fit, (_, test) in zip(fits, batch, strict=True):
                mean, sd = fit.predict(self.X[test])
                means.append(mean)
                sds.append(sd)
        return torch.cat(means), torch.cat(sds)
