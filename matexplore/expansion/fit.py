"""All that stands between correlations and ECIs, so that cross-validation can repeat it whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from matexplore.expansion.clusters.basis import Contrasts
from matexplore.expansion.clusters.cutoffs import columns_within
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.inversion import Fit, invert
from matexplore.expansion.inversion.bayes import log_evidence
from matexplore.expansion.inversion.problem import InversionProblem
from matexplore.expansion.inversion.result import dependent_columns
from matexplore.expansion.lattice.compositions import end_members
from matexplore.expansion.lattice.parent import Floats


@dataclass(frozen=True, eq=False)
class FitProcedure:
    """What `ClusterExpansion.fit` does to a matrix of correlations, for your own resampling.

    Call it with X: (structures, clusters), from `space.correlations`, and y: (structures,) to get
    a `Fit`. `method`, `select` and `noise` are those of `invert`. `ladder` lists sets of cutoffs
    inside `space`, of which the evidence picks one. With `mixing`, the end members' values are
    held at zero.
    """

    space: ClusterSpace
    generator: torch.Generator
    method: str = "bayes"
    select: str | None = None
    noise: float | None = None
    ladder: Sequence[Sequence[float]] = ()
    mixing: bool = False

    def __call__(self, X: Tensor, y: Tensor) -> Fit:
        """ECIs for all of `space`. X: (structures, clusters); y: (structures,)"""
        columns = self.columns(self.choose(X, y))
        return self.solve(X, y, columns).padded(columns, len(self.space))

    def choose(self, X: Tensor, y: Tensor) -> Sequence[float] | None:
        """The cutoffs of the ladder under which the values are likeliest."""

        def evidence(cutoffs: Sequence[float]) -> float:
            columns = self.columns(cutoffs)
            return self._evidence(X[:, columns], y, *(part[columns] for part in self._prior))

        return max(self.ladder, key=evidence, default=None)

    def columns(self, cutoffs: Sequence[float] | None) -> list[int]:
        """The columns of `space` within these cutoffs in Å; all of them for None."""
        return (
            list(range(len(self.space))) if cutoffs is None else columns_within(self.space, cutoffs)
        )

    def solve(self, X: Tensor, y: Tensor, columns: list[int]) -> Fit:
        """ECIs for these columns of X alone."""
        X, (descriptors, guess) = X[:, columns], (part[columns] for part in self._prior)
        turn = None
        if self.method == "bayes" and max(map(len, self.space.lattice.species)) > 2:
            turn, descriptors = self._best_turn(X, y, columns)
        fit = invert(
            X if turn is None else X @ turn,
            y,
            self.method,
            fixed=self._fixed,
            descriptors=descriptors,
            guess=guess,
            select=self.select,
            noise=self.noise,
            generator=self.generator,
        )
        if turn is not None and len(fit.support) == len(columns):
            undetermined = dependent_columns(X, fit.support)
            fit = replace(fit, eci=turn @ fit.eci, root=turn @ fit.root, undetermined=undetermined)
        return fit.pinned(self._end_members.to(X.device)[:, columns]) if self.mixing else fit

    def _best_turn(self, X: Tensor, y: Tensor, columns: list[int]) -> tuple[Tensor, Floats]:
        """The basis, and its descriptors, that sets the likeliest species against the rest."""
        descriptors, guess = (part[columns] for part in self._prior)
        bases = (
            (X.new_tensor(transform[np.ix_(columns, columns)]), np.c_[descriptors, minor[columns]])
            for transform, minor in map(self._contrasts.basis, self._contrasts.species)
        )
        return max(bases, key=lambda basis: self._evidence(X @ basis[0], y, basis[1], guess))

    def _evidence(self, X: Tensor, y: Tensor, descriptors: Floats, guess: Floats) -> float:
        problem = InversionProblem.of(X, y, self._fixed)
        return log_evidence(problem, X.new_tensor(descriptors), X.new_tensor(guess))

    @cached_property
    def _contrasts(self) -> Contrasts:
        return Contrasts.of(self.space)

    @cached_property
    def _fixed(self) -> list[int]:
        return np.flatnonzero(self.space.orders < 2).tolist()

    @cached_property
    def _prior(self) -> tuple[Floats, Floats]:
        return self.space.prior()

    @cached_property
    def _end_members(self) -> Tensor:
        return self.space.correlations(end_members(self.space.lattice), device="cpu")
