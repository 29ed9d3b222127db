"""All that stands between correlations and ECIs, so that cross-validation can repeat it whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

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

_CHEAP_DESCRIPTOR = 1.0  # the cheap prediction's entry in a descriptor of its own

Data = Sequence[tuple[Tensor, Tensor]]  # pairs of X: (structures, clusters) and y: (structures,)


class _Regression(NamedTuple):
    """What an `Inverter` takes: data, the prior of their columns, and which of those are fixed."""

    data: Data
    descriptors: Tensor
    guess: Tensor
    fixed: list[int]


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
        first_X, _ = data[0]
        procedure = self
        if first_X.is_cuda and not self.device:
            procedure = replace(self, device=first_X.device)
        data = [(X.cpu(), y.cpu()) for X, y in data]
        fits = dict[int, Fit]()
        for rung, numbers in _numbers_by_choice(procedure._best_rungs(data)).items():
            columns = self.columns(self.ladder[rung] if self.ladder else None)
            solved = procedure._solve([data[n] for n in numbers], columns, weighs_subsets=False)
            if self.cheap is None:
                solved = [fit.padded(columns, len(self.space)) for fit in solved]
            fits.update(zip(numbers, solved, strict=True))
        return [fits[number].to(first_X.device) for number in range(len(data))]

    def choose(self, X: Tensor, y: Tensor) -> Sequence[float] | None:
        """The cutoffs of the ladder under which the values are likeliest."""
        if not self.ladder:
            return None
        (rung,) = self._best_rungs([(X.cpu(), y.cpu())])
        return self.ladder[rung]

    def columns(self, cutoffs: Sequence[float] | None) -> list[int]:
        """The columns of `space` within these cutoffs in Å; all of them for None."""
        if cutoffs is None:
            return list(range(len(self.space)))
        return columns_within(self.space, cutoffs)

    def solve(self, X: Tensor, y: Tensor, columns: list[int]) -> Fit:
        """ECIs for these columns of X alone; or with `cheap`, for all."""
        return self._solve([(X.cpu(), y.cpu())], columns)[0].to(X.device)

    def _best_rungs(self, data: Data) -> list[int]:
        """For each pair of X and y, the place in the ladder of its likeliest cutoffs."""
        if not self.ladder:
            return [0] * len(data)
        return self._likeliest(
            self._regression(data, self.columns(cutoffs)) for cutoffs in self.ladder
        )

    def _regression(self, data: Data, columns: list[int]) -> _Regression:
        """The regression on these columns of the data.

        The cheap expansion's prediction is one more column, with a prior variance of its own.
        """
        all_descriptors, all_guesses = self._prior
        descriptors = all_descriptors[columns]
        guess = all_guesses[columns]
        fixed = np.flatnonzero(self.space.orders[columns] < 2).tolist()
        if self.cheap is None:
            data = [(X[:, columns], y) for X, y in data]
        else:
            data = [
                (torch.column_stack([X[:, columns], X @ self._cheap_column]), y) for X, y in data
            ]
            descriptors = torch.block_diag(descriptors, guess.new_full((1, 1), _CHEAP_DESCRIPTOR))
            guess = pad(guess, (0, 1))
        return _Regression(data=data, descriptors=descriptors, guess=guess, fixed=fixed)

    def _solve(self, data: Data, columns: list[int], weighs_subsets: bool = True) -> list[Fit]:
        """`solve` for each pair of X and y, which are on the CPU."""
        regression = self._regression(data, columns)
        if self.method == "bayes" and self._contrasts:
            fits = self._invert_in_best_basis(regression, columns)
        else:
            fits = self._invert(regression, weighs_subsets)
        if self.cheap is not None:
            fits = [self._with_cheap(fit, columns) for fit in fits]
            columns = self.columns(None)
        if self.mixing:
            fits = [fit.pinned(self._reference_correlations[:, columns]) for fit in fits]
        return fits

    def _invert(self, regression: _Regression, weighs_subsets: bool = True) -> list[Fit]:
        inverter = Inverter(
            self.method,
            select=self.select,
            noise=self.noise,
            generator=self.generator,
            weighs_subsets=weighs_subsets,
        )
        return inverter(
            regression.data,
            fixed=regression.fixed,
            descriptors=regression.descriptors,
            guess=regression.guess,
            device=self.device,
        )

    def _invert_in_best_basis(self, regression: _Regression, columns: list[int]) -> list[Fit]:
        """Fit each pair in the basis that sets its likeliest species against the rest."""
        extra_columns = len(regression.guess) - len(columns)  # the cheap prediction, if any
        rotations = []
        descriptors = []
        for transform, minor_sites in self._contrasts:
            identity = torch.eye(extra_columns).to(transform)
            rotations.append(torch.block_diag(transform[columns][:, columns], identity).to_sparse())
            new_descriptor = pad(minor_sites[columns], (0, extra_columns))
            descriptors.append(torch.column_stack([regression.descriptors, new_descriptor]))

        def in_basis(basis: int, data: Data) -> _Regression:
            rotated = [(X @ rotations[basis], y) for X, y in data]
            return regression._replace(data=rotated, descriptors=descriptors[basis])

        best = self._likeliest(in_basis(basis, regression.data) for basis in range(len(rotations)))
        fits = {}
        for basis, numbers in _numbers_by_choice(best).items():
            data = [regression.data[number] for number in numbers]
            solved = self._invert(in_basis(basis, data))
            for number, (X, _), fit in zip(numbers, data, solved, strict=True):
                fits[number] = _in_usual_basis(fit, rotations[basis], X)
        return [fits[number] for number in range(len(regression.data))]

    def _with_cheap(self, fit: Fit, columns: list[int]) -> Fit:
        """The fit to `columns` and the cheap prediction, as ECIs of all clusters."""
        cluster_count = len(self.space)
        identity = torch.eye(cluster_count, dtype=torch.float64, device="cpu")
        to_all_clusters = torch.column_stack([identity[:, columns], self._cheap_column])
        root = to_all_clusters[:, fit.support] @ fit.root
        square_root = torch.linalg.qr(pad(root, (0, cluster_count)).T, mode="r").R.T
        undetermined = [column for n, column in enumerate(columns) if n in fit.undetermined]
        undetermined += sorted(set(range(cluster_count)) - set(columns))
        return Fit(
            support=torch.arange(cluster_count, device="cpu"),
            eci=to_all_clusters @ fit.eci,
            root=square_root,
            noise=fit.noise,
            undetermined=undetermined,
        )

    @cached_property
    def _cheap_column(self) -> Tensor:
        """The cheap ECIs without the constant and the points, scaled like a cluster's column."""
        assert self.cheap is not None
        ecis = self.cheap * torch.from_numpy(self.space.orders > 1)
        return ecis / ecis.norm().clamp(min=1e-300)

    def _likeliest(self, regressions: Iterable[_Regression]) -> list[int]:
        """For each pair of X and y, which of these forms of it has the highest evidence."""
        losses = []
        for data, descriptors, guess, fixed in regressions:
            stack = Stack.of([InversionProblem.of(X, y, fixed) for X, y in data])
            device = resolve_device(self.device, work("bayes", data) / 3)
            priors = smooth_priors(stack, descriptors, guess, device)
            has_signal = stack.total > stack.floor
            losses.append(np.where(has_signal, [prior.loss for prior in priors], 0))
        return list(np.argmin(losses, axis=0))

    @cached_property
    def _contrasts(self) -> list[tuple[Tensor, Tensor]]:
        """`Contrasts.basis` of each species that shares a site with two or more others."""
        if max(map(len, self.space.lattice.species)) < 3:
            return []
        contrasts = Contrasts.of(self.space)
        bases = map(contrasts.basis, contrasts.species)
        return [
            (torch.from_numpy(transform), torch.from_numpy(minor)) for transform, minor in bases
        ]

    @cached_property
    def _prior(self) -> list[Tensor]:
        return list(map(torch.from_numpy, self.space.prior()))

    @cached_property
    def _reference_correlations(self) -> Tensor:
        references = self.references or end_members(self.space.lattice)
        return self.space.correlations(references, device="cpu")


def _numbers_by_choice(choices: Sequence[int]) -> dict[int, list[int]]:
    """The places in `choices` at which each value stands."""
    numbers: dict[int, list[int]] = {}
    for number, choice in enumerate(choices):
        numbers.setdefault(choice, []).append(number)
    return numbers


def _in_usual_basis(fit: Fit, rotation: Tensor, X: Tensor) -> Fit:
    """A fit to X @ rotation, as one to X."""
    if len(fit.support) < len(rotation):  # only the fixed columns, which no rotation moves
        return fit
    undetermined = dependent_columns(X, fit.support) if fit.undetermined else []
    return replace(fit, eci=rotation @ fit.eci, root=rotation @ fit.root, undetermined=undetermined)
