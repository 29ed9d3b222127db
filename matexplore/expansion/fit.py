"""All that stands between correlations and ECIs, so that cross-validation can repeat it whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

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
from matexplore.expansion.lattice.ordering import Ordering

_CHEAP_REACH = 1.0

Data = Sequence[tuple[Tensor, Tensor]]  # pairs of X: (structures, clusters) and y: (structures,)


@dataclass(frozen=True, eq=False)
class FitProcedure:
    """What `ClusterExpansion.fit` does to a matrix of correlations, for your own resampling.

    Call it with X: (structures, clusters), from `space.correlations`, and y: (structures,) to get
    a `Fit`. `method`, `select` and `noise` are those of `invert`. `ladder` lists sets of cutoffs
    inside `space`, of which the evidence picks one. With `mixing`, the values of the `references`,
    by default the end members, are held at zero. `cheap`: (clusters,) holds the ECIs of a cheaper
    method, of which `bayes` takes as much as the evidence allows.
    """

    space: ClusterSpace
    generator: torch.Generator
    method: str = "bayes"
    select: str | None = None
    noise: float | None = None
    ladder: Sequence[Sequence[float]] = ()
    mixing: bool = False
    device: Device = None
    references: Sequence[Ordering] = ()
    cheap: Tensor | None = None

    def __call__(self, X: Tensor, y: Tensor) -> Fit:
        """ECIs for all of `space`. X: (structures, clusters); y: (structures,)"""
        return self.many([(X, y)])[0]

    def many(self, data: Data) -> list[Fit]:
        """A fit to each pair of X and y, such as the folds of a cross-validation, in one batch."""
        home = data[0][0].device
        fits = dict[int, Fit]()
        procedure = replace(self, device=home) if home.type == "cuda" and not self.device else self
        data = [(X.cpu(), y.cpu()) for X, y in data]
        for rung, members in _groups(procedure._rungs(data)).items():
            columns = self.columns(self.ladder[rung] if self.ladder else None)
            solved = procedure._solve([data[n] for n in members], columns, weighs_subsets=False)
            if self.cheap is None:
                solved = [fit.padded(columns, len(self.space)) for fit in solved]
            fits |= zip(members, solved, strict=True)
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
        """ECIs for these columns of X alone; or with `cheap`, for all."""
        return self._solve([(X.cpu(), y.cpu())], columns)[0].to(X.device)

    def _rungs(self, data: Data) -> list[int]:
        losses = [self._losses(*self._cut(data, self.columns(cutoffs))) for cutoffs in self.ladder]
        return list(np.argmin(losses, axis=0)) if losses else [0] * len(data)

    def _cut(self, data: Data, columns: list[int]) -> tuple[Data, Tensor, Tensor, list[int]]:
        """These columns, their descriptors and guess, and the fixed ones among them.

        The cheap expansion's prediction is one more column, with a prior variance of its own.
        """
        descriptors, guess = (part[columns] for part in self._prior)
        fixed = np.flatnonzero(self.space.orders[columns] < 2).tolist()
        if self.cheap is None:
            return [(X[:, columns], y) for X, y in data], descriptors, guess, fixed
        wider = [(torch.column_stack([X[:, columns], X @ self._cheap_column]), y) for X, y in data]
        return (
            wider,
            torch.block_diag(descriptors, guess.new_full((1, 1), _CHEAP_REACH)),
            pad(guess, (0, 1)),
            fixed,
        )

    def _solve(self, given: Data, columns: list[int], weighs_subsets: bool = True) -> list[Fit]:
        data, descriptors, guess, fixed = self._cut(given, columns)
        invert = Inverter(
            self.method,
            self.select,
            self.noise,
            generator=self.generator,
            weighs_subsets=weighs_subsets,
        )
        if self.method != "bayes" or not self._contrasts:
            fits = dict(enumerate(invert(data, fixed, descriptors, guess, self.device)))
        else:  # in the basis that sets the likeliest species against the rest
            more = len(guess) - len(columns)
            turns = [
                torch.block_diag(t[columns][:, columns], torch.eye(more).to(t)).to_sparse()
                for t, _ in self._contrasts
            ]
            described = [
                torch.column_stack([descriptors, pad(m[columns], (0, more))])
                for _, m in self._contrasts
            ]
            losses = [
                self._losses([(X @ turn, y) for X, y in data], own, guess, fixed)
                for turn, own in zip(turns, described, strict=True)
            ]
            fits = {}
            for best, members in _groups(list(np.argmin(losses, axis=0))).items():
                turned = [(data[n][0] @ turns[best], data[n][1]) for n in members]
                found = invert(turned, fixed, described[best], guess, self.device)
                for n, fit in zip(members, found, strict=True):
                    fits[n] = _turned_back(fit, turns[best], data[n][0])
        ordered = [fits[n] for n in range(len(data))]
        held = columns
        if self.cheap is not None:
            ordered = [self._with_cheap(fit, columns) for fit in ordered]
            held = self.columns(None)
        return [f.pinned(self._zeros[:, held]) for f in ordered] if self.mixing else ordered

    def _with_cheap(self, fit: Fit, columns: list[int]) -> Fit:
        """The fit to `columns` and the cheap prediction, as ECIs of all clusters."""
        unit = torch.eye(len(self.space), dtype=torch.float64, device="cpu")
        spread = torch.column_stack([unit[:, columns], self._cheap_column])
        root = spread[:, fit.support] @ fit.root
        root = torch.linalg.qr(pad(root, (0, len(root))).T, mode="r").R.T
        undetermined = [c for n, c in enumerate(columns) if n in fit.undetermined]
        undetermined += sorted(set(range(len(unit))) - set(columns))
        return Fit(
            torch.arange(len(unit), device="cpu"), spread @ fit.eci, root, fit.noise, undetermined
        )

    @cached_property
    def _cheap_column(self) -> Tensor:
        """The cheap ECIs without the constant and the points, scaled like a cluster's column."""
        assert self.cheap is not None
        ecis = self.cheap * torch.from_numpy(self.space.orders > 1)
        return ecis / ecis.norm().clamp(min=1e-300)

    def _losses(
        self, data: Data, descriptors: Tensor, guess: Tensor, fixed: list[int]
    ) -> list[float]:
        """Each one's -log evidence."""
        stack = Stack.of([InversionProblem.of(X, y, fixed) for X, y in data])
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
    def _prior(self) -> list[Tensor]:
        return list(map(torch.from_numpy, self.space.prior()))

    @cached_property
    def _zeros(self) -> Tensor:
        return self.space.correlations(
            self.references or end_members(self.space.lattice), device="cpu"
        )


def _groups(choices: Sequence[int]) -> dict[int, list[int]]:
    return {c: [n for n, own in enumerate(choices) if own == c] for c in dict.fromkeys(choices)}


def _turned_back(fit: Fit, turn: Tensor, X: Tensor) -> Fit:
    if len(fit.support) < len(turn):  # only the fixed columns, which no turn moves
        return fit
    undetermined = dependent_columns(X, fit.support) if fit.undetermined else []
    return replace(fit, eci=turn @ fit.eci, root=turn @ fit.root, undetermined=undetermined)
