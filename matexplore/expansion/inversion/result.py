"""The result of an inversion: ECIs, their uncertainty, and what the data leave open."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from matexplore import draws, linalg
from matexplore.expansion.inversion.problem import (
    DEPENDENT,
    InversionProblem,
    SearchPath,
    independent_columns,
    uploaded_fields,
)

_ALIAS_COEFFICIENT = 1e-4  # a unit column with more of a chosen one in it could replace that one


@dataclass(frozen=True, eq=False)
class Fit:
    """The effective cluster interactions (ECIs) that `invert` found, and their uncertainty.

    Tensors are on the device of X.

    support: (terms,), the chosen columns in rising order; eci: (clusters,), 0 if not chosen
    root: (terms, terms); root @ root.T is the chosen ECIs' covariance
    noise: the estimated standard deviation of the values about the expansion
    undetermined: chosen columns that a sum of others could replace on these structures
    aliases: for those of a subset method, the columns that could
    paths: by search, the prediction error against the number of terms
    probability: (clusters,), for a subset method each column's probability of belonging
    """

    support: Tensor
    eci: Tensor
    root: Tensor
    noise: float
    undetermined: list[int]
    aliases: Mapping[int, list[int]] = field(default_factory=dict)
    paths: Mapping[str, SearchPath] = field(default_factory=dict)
    probability: Tensor | None = None
    averaged_sd: Tensor | None = None

    @property
    def doubtful(self) -> list[int]:
        """Chosen columns that, with their aliases, are less than 90% likely to belong.

        While there are any the expansion is unresolved: other clusters fit about as well.
        """
        return self.less_likely_than(0.9)

    def less_likely_than(self, level: float) -> list[int]:
        """`doubtful`, at another level of probability."""
        if self.probability is None:
            return []
        probability = self.probability.tolist()
        unlikely = []
        for column in self.support.tolist():
            with_aliases = [column, *self.aliases.get(column, ())]
            if sum(probability[member] for member in with_aliases) < level:
                unlikely.append(column)
        return unlikely

    @property
    def sd(self) -> Tensor:
        """(clusters,): each ECI's error bar; for a subset method, over the subsets that compete."""
        if self.averaged_sd is not None:
            return self.averaged_sd
        return torch.zeros_like(self.eci).index_put((self.support,), self.root.norm(dim=1))

    def predict(self, X: Any) -> tuple[Tensor, Tensor]:
        """The mean and sd (structures,) of new values, noise included. X: (structures, clusters)"""
        X = torch.as_tensor(X, dtype=self.eci.dtype, device=self.eci.device)
        variance = (X[:, self.support] @ self.root).square().sum(1) + self.noise**2
        return X @ self.eci, variance.sqrt()

    def draws(self, count: int, generator: torch.Generator) -> Tensor:
        """(clusters, count): ECIs drawn from their posterior."""
        drawn = self.eci[:, None].repeat(1, count)
        normal = draws.normal((len(self.root), count), self.eci, generator)
        drawn[self.support] += self.root @ normal
        return drawn

    def pinned(self, X: Tensor) -> Self:
        """The posterior, given that the values at X: (rows, clusters) are exactly zero."""
        value_root = X[:, self.support] @ self.root
        gain = self.root @ torch.linalg.pinv(value_root, rtol=1e-13)
        eci = self.eci.index_add(0, self.support, -gain @ (X @ self.eci))
        return replace(self, eci=eci, root=self.root - gain @ value_root)

    def to(self, device: torch.device) -> Self:
        """The same fit, from the CPU, on another device."""
        return replace(self, **uploaded_fields(self, device))

    def widened(self, factor: float) -> Self:
        """With every error bar times this."""
        sd = None if self.averaged_sd is None else factor * self.averaged_sd
        return replace(self, root=factor * self.root, noise=factor * self.noise, averaged_sd=sd)

    def padded(self, columns: Sequence[int], clusters: int) -> "Fit":
        """This fit to some `columns`, as one that predicts from all `clusters`."""
        index = self.support.new_tensor(columns)
        eci = self.eci.new_zeros(clusters).index_put((index,), self.eci)
        return Fit(
            support=index[self.support],
            eci=eci,
            root=self.root,
            noise=self.noise,
            undetermined=[columns[column] for column in self.undetermined],
        )


def subset_fit(
    problem: InversionProblem, support: list[int], paths: Mapping[str, SearchPath] | None = None
) -> Fit:
    """The least-squares fit to the columns `support`, such as one of a `SearchPath`'s supports.

    Where earlier columns fit just as those do, they are taken instead. With no penalty left, this
    meets Eq. 12 of Arnold 2010 exactly. `paths` is only kept in the result.
    """
    support, _ = independent_columns(problem.X, problem.spanned_by(support))
    # An exact fit may need fewer of the earliest columns than of those that were found.
    for column in support[::-1]:
        others = [other for other in support if other != column]
        if problem.squares(others) <= problem.floor:
            support = others
    noise = math.sqrt(problem.squares(support) / (problem.freedom - len(support)))
    no_penalty = problem.y.new_zeros(len(support))
    chosen, eci, root = _posterior(problem, support, no_penalty, noise)
    aliases = _aliases(problem, support)
    return Fit(
        support=chosen,
        eci=eci,
        root=root,
        noise=noise,
        undetermined=sorted(aliases.keys() | dependent_columns(problem.columns, chosen)),
        aliases=aliases,
        paths=paths or {},
    )


def _aliases(problem: InversionProblem, support: list[int]) -> dict[int, list[int]]:
    """For each column of `support` that other columns could replace, those columns."""
    spanned = [column for column in problem.spanned_by(support) if column not in support]
    X = problem.unit_columns
    coefficients = torch.linalg.pinv(X[:, support]) @ X[:, spanned]
    aliases = {}
    for column, row in zip(support, coefficients.abs() > _ALIAS_COEFFICIENT, strict=True):
        if replacements := list(compress(spanned, row.tolist())):
            aliases[column] = replacements
    return aliases


def ridge_fit(problem: InversionProblem, penalty: Tensor, noise: float) -> Fit:
    """The posterior over all columns. penalty: (clusters,), noise variance over prior variance."""
    free = sorted(set(range(len(penalty))) - {*problem.fixed, *problem.confounded})
    chosen, eci, root = _posterior(problem, free, penalty[free], noise)
    undetermined = dependent_columns(problem.columns, chosen)
    return Fit(support=chosen, eci=eci, root=root, noise=noise, undetermined=undetermined)


def dependent_columns(columns: Tensor, chosen: Tensor) -> list[int]:
    """The chosen columns that are linear combinations of the other chosen ones."""
    X = columns[:, chosen]
    lengths = X.norm(dim=0)
    is_nonzero = lengths > 1e-12 * columns.norm(dim=0).max()
    X = X / lengths.where(is_nonzero, torch.inf)
    # This shift times the inverse is 1 in the directions that X lacks, and next to 0 in others.
    gram = X.T @ X
    shift = DEPENDENT / 100
    gram.diagonal().add_(shift)
    in_null_space = linalg.inverse(linalg.cholesky(gram)).norm(dim=0) * shift
    return chosen[in_null_space > 1e-3].tolist()


def _posterior(
    problem: InversionProblem, support: list[int], penalty: Tensor, noise: float
) -> tuple[Tensor, Tensor, Tensor]:
    """All chosen columns, the ECIs and their covariance's root, by QR of the ridge problem.

    penalty: (len(support),). The fixed columns have none.
    """
    solved = problem.fixed + support
    weights = torch.cat([penalty.new_zeros(len(problem.fixed)), penalty.sqrt()])
    # The values, and each confounded column, are regressed on the solved columns.
    targets = torch.column_stack([problem.values, problem.columns[:, problem.confounded]])
    data_rows = torch.cat([problem.columns[:, solved], targets], dim=1)
    penalty_rows = pad(weights.diag(), (0, targets.shape[1]))
    R = torch.linalg.qr(torch.cat([data_rows, penalty_rows]), mode="r").R[: len(solved)]
    upper, rotated_targets = R.tensor_split([len(solved)], dim=1)
    inverse = linalg.lower_inverse(upper.T).T
    solutions = inverse @ rotated_targets
    eci = torch.zeros_like(problem.X[0])
    eci[solved] = solutions[:, 0]

    # A confounded column's ECI could be as large as the values, with the others making up for
    # it. So predictions for compositions that the data never varied get wide error bars.
    confounded_sd = problem.values.abs().max() * eci.new_ones(len(problem.confounded))
    root = torch.block_diag(noise * inverse, confounded_sd.diag())
    root[: len(solved), len(solved) :] = -solutions[:, 1:] * confounded_sd
    chosen, order = problem.sets.new_tensor(solved + problem.confounded).sort()
    return chosen, eci, root[order]
