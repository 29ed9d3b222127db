"""`invert`: from correlations and values to effective cluster interactions (ECIs)."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from matexplore.errors import InputError, UnresolvedError
from matexplore.expansion.inversion.bayes import evidence_penalty
from matexplore.expansion.inversion.genetic import genetic_path
from matexplore.expansion.inversion.model_size import (
    size_by_evidence,
    size_by_fork,
    size_by_noise_band,
    size_by_noise_floor,
)
from matexplore.expansion.inversion.options import Genetics, check_rule, check_size
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath, as_tensors
from matexplore.expansion.inversion.result import Fit, ridge_fit, subset_fit
from matexplore.expansion.inversion.ridge_regression import validation_sets
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.vcx import variational_path

_RECIPE_POOL = 30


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
) -> Fit:
    """Fit y: (structures,) to the columns of X: (structures, clusters), with no intercept.

    Arrays or tensors are taken, and the work is done in float64 on the device of X. The order
    of the columns only breaks ties, in favour of the earlier. Repeated rows count once.

    method: "sparse", "bayes", "vcx", "ga" or "recipe"
    fixed: columns that every expansion holds, unpenalised, such as a constant
    descriptors: (clusters, any); `bayes` makes its log prior variances linear in them
    guess: (clusters,), those log variances before the data are seen, up to a constant
    select: how the number of terms is picked: "evidence", "noise-floor" and "noise-band" (given
        the standard deviation `noise`) or "fork". The last three may raise UnresolvedError.
    leave_out, sets: the size of the validation sets and, if that is above 1, their number
    """
    rule, (X, y) = check_rule(method, select, noise), as_tensors(X, y)
    check_size(method, rule, *X.shape)
    generator = generator or torch.Generator("cpu").manual_seed(0)
    described = X.T[:, :0] if descriptors is None else as_tensors(descriptors, X[0])[0].to(X.device)
    guessed = 0 * X[0] if guess is None else as_tensors(X.T, guess)[1]

    def solve(kept: list[int]) -> Fit:
        problem = InversionProblem.of(X, y, kept)
        if leave_out != 1:
            rows = validation_sets(len(problem.y), leave_out, sets, generator)
            problem = problem.validated_on(rows)
        if not len(problem.candidates) or problem.total <= problem.floor:
            return subset_fit(problem, [])
        if method == "bayes":
            return ridge_fit(problem, *evidence_penalty(problem, described, guessed))
        paths = _paths(problem, method, rule, genetics or Genetics(), generator)
        return _select(problem, paths, method, rule, noise)

    # An offset is no signal: once a constant is chosen, the rest is judged without it.
    kept = [int(column) for column in fixed]
    constant = ((X[0] == X).all(0) & (X[0] != 0)).nonzero()[:1, 0].tolist()
    if method != "bayes":
        fit = solve(kept)
        if not set(constant).intersection(fit.support.tolist()).difference(kept):
            return fit
    return solve(kept + constant)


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


def _paths(
    problem: InversionProblem,
    method: str,
    rule: str,
    genetics: Genetics,
    generator: torch.Generator,
) -> dict[str, SearchPath]:
    pool, paths = problem.candidates, {}
    if method == "sparse":
        return {"sparse": best_subsets(problem, problem.most_terms)}
    if method != "vcx" or rule == "fork":
        paths["ga"] = genetic_path(problem, genetics, generator)
    if method == "recipe":
        # Step 1: what the GA chose for its shortest expansions, to a few dozen clusters.
        supports, chosen = paths["ga"].supports, set[int]()
        needed = size_by_evidence(problem, paths["ga"].squares) + 1
        for terms, support in enumerate(supports):
            if terms <= needed or len(chosen.union(support)) <= _RECIPE_POOL:
                chosen.update(support)
        pool = pool.new_tensor(sorted(chosen))
    if method != "ga" or rule == "fork":
        paths["vcx"] = variational_path(problem, pool)
    return paths


def _select(
    problem: InversionProblem,
    paths: dict[str, SearchPath],
    method: str,
    rule: str,
    noise: float | None,
) -> Fit:
    path = paths["vcx" if method == "recipe" else method]
    if rule == "fork":
        terms = size_by_fork(problem, paths["ga"], paths["vcx"])
    elif noise is None:
        terms = size_by_evidence(problem, path.squares)
    elif rule == "noise-floor":
        terms = size_by_noise_floor(path, noise)
    else:
        terms = size_by_noise_band(problem, path, noise)
    if terms > problem.most_terms:
        raise UnresolvedError(f"unresolved: add structures ({terms} terms are too many for these)")
    return subset_fit(problem, path.supports[terms], paths)
