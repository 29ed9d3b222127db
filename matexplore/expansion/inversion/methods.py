"""`invert`: from correlations and values to effective cluster interactions (ECIs)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, UnresolvedError, memory_explained
from matexplore.expansion.inversion.bayes import best_priors
from matexplore.expansion.inversion.genetic import genetic_path
from matexplore.expansion.inversion.inclusion import with_probabilities
from matexplore.expansion.inversion.model_size import (
    size_by_evidence,
    size_by_fork,
    size_by_noise_band,
    size_by_noise_floor,
)
from matexplore.expansion.inversion.options import MAX_TERMS, Genetics, check_rule, check_size
from matexplore.expansion.inversion.problem import (
    InversionProblem,
    SearchPath,
    as_tensors,
    threads_to_factor,
)
from matexplore.expansion.inversion.result import Fit, ridge_fit, subset_fit
from matexplore.expansion.inversion.ridge_regression import validation_sets
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.stack import Stack
from matexplore.expansion.inversion.vcx import variational_path

_RECIPE_POOL = 30  # clusters that the GA shortlists for VCX
_RECIPE_LEAST_PROBABILITY = 0.5  # of each chosen cluster; below it the recipe is unresolved
_SECONDS_AN_ENTRY = {"bayes": 3e-7, "sparse": 2e-7}


def invert(
    X: Any,
    y: Any,
    method: str = "sparse",
    *,
    fixed: Sequence[int] = (),
    descriptors: Any = None,
    guess: Any = None,
    select: str | None = None,
    noise: float | None = None,
    leave_out: int = 1,
    sets: int = 100,
    genetics: Genetics | None = None,
    generator: torch.Generator | None = None,
    device: Device = None,
) -> Fit:
    """Fit y: (structures,) to the columns of X: (structures, clusters), with no intercept.

    Arrays or tensors are taken, the work is done in float64, and the result is on the device of X.
    The order of the columns only breaks ties, in favour of the earlier. Repeated rows count once.

    method: "sparse", "bayes", "vcx", "ga" or "recipe"
    fixed: columns that every expansion holds, unpenalised, such as a constant
    descriptors: (clusters, any); `bayes` makes its log prior variances linear in them
    guess: (clusters,), those log variances before the data are seen, up to a constant
    select: how the number of terms is picked: "evidence", "noise-floor" and "noise-band" (given
        the standard deviation `noise`) or "fork". The last three may raise UnresolvedError.
    leave_out, sets: the size of the validation sets and, if that is above 1, their number
    device: where the search runs; by default on the GPU that holds X, or else where it is faster
    """
    X, y = as_tensors(X, y)
    inverter = Inverter(
        method,
        select=select,
        noise=noise,
        leave_out=leave_out,
        sets=sets,
        genetics=genetics,
        generator=generator,
    )
    # Each is paired with a part of X, to check that it has an entry for each cluster.
    if descriptors is not None:
        descriptors = as_tensors(descriptors, X[0])[0].cpu()
    if guess is not None:
        guess = as_tensors(X.T, guess)[1].cpu()
    if not device:
        device = X.device if X.is_cuda else None
    (fit,) = inverter(
        [(X.cpu(), y.cpu())], fixed=fixed, descriptors=descriptors, guess=guess, device=device
    )
    return fit.to(X.device)


@dataclass(frozen=True)
class Inverter:
    """`invert` for several sets of data with the same columns, such as folds, in one batch.

    The problems are prepared and finished on the CPU. Only the searches go to the device.
    """

    method: str
    select: str | None = None
    noise: float | None = None
    leave_out: int = 1
    sets: int = 100
    genetics: Genetics | None = None
    generator: torch.Generator | None = None
    weighs_subsets: bool = True  # whether to find inclusion probabilities, which no fold needs

    @memory_explained()
    def __call__(
        self,
        data: Sequence[tuple[Tensor, Tensor]],
        fixed: Sequence[int],
        descriptors: Tensor | None,
        guess: Tensor | None,
        device: Device,
    ) -> list[Fit]:
        """A fit to each pair of X and y, which are on the CPU."""
        rule = check_rule(self.method, self.select, self.noise)
        first_X, _ = data[0]
        cluster_count = first_X.shape[1]
        check_size(
            self.method, rule, structures=max(len(y) for _, y in data), clusters=cluster_count
        )
        generator = self.generator or torch.Generator("cpu").manual_seed(0)
        search_device = resolve_device(device, work(self.method, data))
        if descriptors is None:
            descriptors = first_X.new_empty(cluster_count, 0)
        if guess is None:
            guess = first_X.new_zeros(cluster_count)

        def solve(fixed_by_number: dict[int, list[int]]) -> dict[int, Fit]:
            """Fit the pairs with these numbers, each with its own fixed columns."""
            fits = {}
            problems = {}
            for number, columns in fixed_by_number.items():
                X, y = data[number]
                problem = self._problem(X, y, columns, generator)
                if len(problem.candidates) == 0 or problem.total <= problem.floor:
                    fits[number] = subset_fit(problem, [])  # there is nothing to search for
                else:
                    problems[number] = problem
            if not problems:
                return fits
            batch = list(problems.values())
            if self.method == "bayes":
                solved = _bayes_fits(batch, descriptors, guess, search_device)
            else:
                solved = self._subset_fits(batch, rule, generator, search_device)
            return fits | dict(zip(problems, solved, strict=True))

        given = [int(column) for column in fixed]
        with threads_to_factor(first_X):
            fits = {} if self.method == "bayes" else solve(dict.fromkeys(range(len(data)), given))
            # An offset is no signal: once a constant is chosen, the rest is judged without it.
            # Bayes chooses every column, so it fixes the constant from the start.
            with_constant = {}
            for number, (X, _) in enumerate(data):
                constant = _first_constant_column(X)
                newly_fixed = set(constant) - set(given)
                if self.method == "bayes" or newly_fixed & set(fits[number].support.tolist()):
                    with_constant[number] = given + constant
            fits |= solve(with_constant)
        return [fits[number] for number in range(len(data))]

    def _problem(
        self, X: Tensor, y: Tensor, fixed: list[int], generator: torch.Generator
    ) -> InversionProblem:
        problem = InversionProblem.of(X, y, fixed)
        if self.leave_out == 1:
            return problem
        sets = validation_sets(
            len(problem.y), size=self.leave_out, count=self.sets, generator=generator
        )
        return problem.validated_on(sets)

    def _subset_fits(
        self,
        problems: list[InversionProblem],
        rule: str,
        generator: torch.Generator,
        device: torch.device,
    ) -> list[Fit]:
        """Search for each problem's paths, pick a subset by `rule`, and fit it."""
        if self.method == "sparse":
            all_paths = _sparse_paths(problems, device)
        else:
            all_paths = [
                self._paper_paths(problem, rule, generator, device) for problem in problems
            ]
        fits = []
        for problem, paths in zip(problems, all_paths, strict=True):
            fit = subset_fit(problem, self._pick_subset(problem, paths, rule), paths)
            if self.weighs_subsets or self.method == "recipe":
                starts = [support for path in paths.values() for support in path.supports]
                fit = with_probabilities(fit, problem, starts, generator)
            if self.method == "recipe":
                _check_resolved(fit)
            fits.append(fit)
        return fits

    def _paper_paths(
        self, problem: InversionProblem, rule: str, generator: torch.Generator, device: torch.device
    ) -> dict[str, SearchPath]:
        """The paths of the GA, of VCX, or of both, as the method and the rule need them."""
        pool = problem.candidates
        paths = {}
        if self.method in ("ga", "recipe") or rule == "fork":
            paths["ga"] = genetic_path(problem, self.genetics or Genetics(), generator, device)
        if self.method == "recipe":
            pool = pool.new_tensor(_shortlist(problem, paths["ga"]))
        if self.method in ("vcx", "recipe") or rule == "fork":
            paths["vcx"] = variational_path(problem, pool, device)
        return paths

    def _pick_subset(
        self, problem: InversionProblem, paths: dict[str, SearchPath], rule: str
    ) -> list[int]:
        path = paths["vcx" if self.method == "recipe" else self.method]
        if rule == "fork":
            terms = size_by_fork(problem, genetic=paths["ga"], variational=paths["vcx"])
        elif self.noise is None:
            terms = size_by_evidence(problem, path.squares)
        elif rule == "noise-floor":
            terms = size_by_noise_floor(path, self.noise)
        else:
            terms = size_by_noise_band(problem, path, self.noise)
        if terms > problem.most_terms:
            raise UnresolvedError(
                f"unresolved: add structures ({terms} terms are too many for these)"
            )
        return path.supports[terms]


def work(method: str, data: Sequence[tuple[Tensor, Tensor]]) -> float:
    """About the seconds on one CPU core that a GPU could save. GA and VCX gain little or lose."""
    return sum(X.numel() for X, _ in data) * _SECONDS_AN_ENTRY.get(method, 0)


def five_step_recipe(databases: Iterable[tuple[Any, Any]], **options: Any) -> tuple[int, Fit]:
    """Arnold 2010, Sec. V C: invert each (X, y), of growing size, until GA and VCX fork.

    Returns that database's number of structures, and its fit. `options` are those of `invert`.
    """
    outcome: Exception = InputError("no database was given")
    for X, y in databases:
        try:
            return len(y), invert(X, y, "recipe", **options)
        except UnresolvedError as error:
            outcome = error
    raise outcome


def _first_constant_column(X: Tensor) -> list[int]:
    """The first column that is constant and not zero, as a list that is empty if none is."""
    is_constant = (X[0] == X).all(0) & (X[0] != 0)
    return is_constant.nonzero()[:1, 0].tolist()


def _bayes_fits(
    problems: list[InversionProblem], descriptors: Tensor, guess: Tensor, device: torch.device
) -> list[Fit]:
    priors = best_priors(problems, descriptors, guess, device)
    return [
        ridge_fit(problem, prior.penalty, prior.noise)
        for problem, prior in zip(problems, priors, strict=True)
    ]


def _sparse_paths(
    problems: list[InversionProblem], device: torch.device
) -> list[dict[str, SearchPath]]:
    unexplained = np.array([problem.unexplained for problem in problems])
    all_subsets = best_subsets(Stack.of(problems), MAX_TERMS, unexplained, device)
    return [
        {"sparse": problem.path(subsets.supports)}
        for problem, subsets in zip(problems, all_subsets, strict=True)
    ]


def _shortlist(problem: InversionProblem, genetic: SearchPath) -> list[int]:
    """Step 1 of the recipe: the few dozen clusters of the GA's shortest expansions."""
    clusters = set[int]()
    needed_terms = size_by_evidence(problem, genetic.squares) + 1
    for terms, support in enumerate(genetic.supports):
        if terms <= needed_terms or len(clusters.union(support)) <= _RECIPE_POOL:
            clusters.update(support)
    return sorted(clusters)


def _check_resolved(fit: Fit) -> None:
    if doubtful := fit.less_likely_than(_RECIPE_LEAST_PROBABILITY):
        raise UnresolvedError(
            f"unresolved: add structures (others fit as well as {len(doubtful)} of the clusters)"
        )
