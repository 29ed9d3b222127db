"""All that stands between correlations and ECIs, so that cross-validation can repeat it whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import Device, resolve_device
from matexplore.expansion.clusters.basis import Contrasts
from matexplore.expansion.clusters.cutoffs import columns_within
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.bayes import smooth_priors
from matexplore.expansion.inversion.methods import Inverter, work
from matexplore.expansion.inversion.problem import InversionProblem
from matexplore.expansion.inversion.result import dependent_columns
from matexplore.expansion.inversion.stack import Stack
from matexplore.expansion.lattice.compositions import end_members

Data = Sequence[tuple[Tensor, Tensor]]  # pairs of X: (structures, clusters) and y: (structures,)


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
    device: Device = None

    def __call__(self, X: Tensor, y: Tensor) -> Fit:
        """ECIs for all of `space`. X: (structures, clusters); y: (structures,)"""
        return self.many([(X, y)])[0]

    def many(self, data: Data) -> list[Fit]:
        """A fit to each pair of X and y, such as the folds of a cross-validation, in one batch."""
        home, fits = data[0][0].device, dict[int, Fit]()
        procedure = replace(self, device=home) if home.type == "cuda" and not self.device else self
        data = [(X.cpu(), y.cpu()) for X, y in data]
        for rung, members in _groups(procedure._rungs(data)).items():
            columns = self.columns(self.ladder[rung] if self.ladder else None)
            solved = procedure._solve([data[n] for n in members], columns)
            fits |= {
                n: fit.padded(columns, len(self.space))
                for n, fit in zip(members, solved, strict=True)
            }
        return [fits[n].to(home) for n in range(len(data))]

    def choose(self, X: Tensor, y: Tensor) -> Sequence[float] | None:
        """The cutoffs of the ladder under which the values are likeliest."""
        return self.ladder[self._rungs([(X.cpu(), y.cpu())])[0]] if self.ladder else None

    def columns(self, cutoffs: Sequence[float] | None) -> list[int]:
        """The columns of `space` within these cutoffs in Å; all of them for None."""
        return (
            list(range(len(self.space))) if cutoffs is None else columns_within(self.space, cutoffs)
        )

    def solve(self, X: Tensor, y: Tensor, columns: list[int]) -> Fit:
        """ECIs for these columns of X alone."""
        return self._solve([(X.cpu(), y.cpu())], columns)[0].to(X.device)

    def _rungs(self, data: Data) -> list[int]:
        losses = [
            self._losses([(X[:, columns], y) for X, y in data], *(p[columns] for p in self._prior))
            for columns in map(self.columns, self.ladder)
        ]
        return list(np.argmin(losses, axis=0)) if losses else [0] * len(data)

    def _solve(self, data: Data, columns: list[int]) -> list[Fit]:
        data = [(X[:, columns], y) for X, y in data]
        descriptors, guess = (part[columns] for part in self._prior)
        invert = Inverter(self.method, self.select, self.noise, generator=self.generator)
        if self.method != "bayes" or not self._contrasts:
            fits = dict(enumerate(invert(data, self._fixed, descriptors, guess, self.device)))
        else:  # in the basis that sets the likeliest species against the rest
            turns = [whole[columns][:, columns].to_sparse() for whole, _ in self._contrasts]
            described = [torch.column_stack([descriptors, m[columns]]) for _, m in self._contrasts]
            losses = [
                self._losses([(X @ turn, y) for X, y in data], own, guess)
                for turn, own in zip(turns, described, strict=True)
            ]
            fits = {}
            for best, members in _groups(list(np.argmin(losses, axis=0))).items():
                turned = [(data[n][0] @ turns[best], data[n][1]) for n in members]
                found = invert(turned, self._fixed, described[best], guess, self.device)
                for n, fit in zip(members, found, strict=True):
                    fits[n] = _turned_back(fit, turns[best], data[n][0])
        ordered = [fits[n] for n in range(len(data))]
        return (
            [f.pinned(self._end_members[:, columns]) for f in ordered] if self.mixing else ordered
        )

    def _losses(self, data: Data, descriptors: Tensor, guess: Tensor) -> list[float]:
        """Each one's -log evidence."""
        stack = Stack.of([InversionProblem.of(X, y, self._fixed) for X, y in data])
        device = resolve_device(self.device, work("bayes", data) / 3)
        losses = [found.loss for found in smooth_priors(stack, descriptors, guess, device)]
        return list(np.where(stack.total > stack.floor, losses, 0))

    @cached_property
    def _contrasts(self) -> list[tuple[Tensor, Tensor]]:
        """`Contrasts.basis` of each species that shares a site with two or more others."""
        if max(map(len, self.space.lattice.species)) < 3:
            return []
        contrasts = Contrasts.of(self.space)
        bases = map(contrasts.basis, contrasts.species)
        return [(torch.from_numpy(turn), torch.from_numpy(minor)) for turn, minor in bases]

    @cached_property
    def _fixed(self) -> list[int]:
        return np.flatnonzero(self.space.orders < 2).tolist()

    @cached_property
    def _prior(self) -> list[Tensor]:
        return list(map(torch.from_numpy, self.space.prior()))

    @cached_property
    def _end_members(self) -> Tensor:
        return self.space.correlations(end_members(self.space.lattice), device="cpu")


def _groups(choices: Sequence[int]) -> dict[int, list[int]]:
    return {c: [n for n, own in enumerate(choices) if own == c] for c in dict.fromkeys(choices)}


def _turned_back(fit: Fit, turn: Tensor, X: Tensor) -> Fit:
    if len(fit.support) < len(turn):  # only the fixed columns, which no turn moves
        return fit
    undetermined = dependent_columns(X, fit.support) if fit.undetermined else []
    return replace(fit, eci=turn @ fit.eci, root=turn @ fit.root, undetermined=undetermined)
