"""A fit to any rows of a training set, with its weights and its hull, so that all is held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from matexplore.expansion.fit import FitProcedure
from matexplore.expansion.hull import above_hull
from matexplore.expansion.inversion import Fit
from matexplore.expansion.keep_hull import with_hull_kept
from matexplore.expansion.lattice.parent import Floats, Integers

_LEAST_WEIGHT = 1e-4


@dataclass(frozen=True)
class Fitter:
    """X: (structures, clusters); y, weights: (structures,); shares: (structures, species)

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
        if not self.keeps_hull:
            return fit
        return with_hull_kept(
            fit, self.X[rows].numpy()[:, columns], self.y.numpy()[rows], self.shares[rows]
        )

    def held_out(self, splits: Sequence[tuple[Integers, Integers]]) -> tuple[Tensor, Tensor]:
        """The means and sds of each split's second rows from a fit to its first, end to end."""
        step = max((1 << 24) // self.X.numel(), 1)
        found = []
        for some in (splits[start : start + step] for start in range(0, len(splits), step)):
            fits = self([seen for seen, _ in some])
            found += [fit.predict(self.X[held]) for fit, (_, held) in zip(fits, some, strict=True)]
        mean, sd = map(torch.cat, zip(*found, strict=True))
        return mean, sd
