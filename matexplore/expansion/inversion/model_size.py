"""Rules that pick the number of terms from a path."""

import math
from itertools import pairwise

from matexplore.errors import UnresolvedError
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath

_GAMMA = 1.4  # at 1 the best of many idle clusters is let in about one time in ten


def subset_cost(problem: InversionProblem, terms: int) -> float:
    """-log of a subset's prior chance, when all numbers of terms are equally likely."""
    return math.log(math.comb(len(problem.candidates), terms))


def description_length(problem: InversionProblem, terms: int, squares: float) -> float:
    """-2 log of a subset's posterior chance, up to a constant.

    This is the extended BIC of Chen and Chen 2008, with the BIC's ln N for each term replaced by
    what it stands for: the log of the signal-to-noise ratio, as under Zellner's g-prior. So it
    stays right for nearly exact data, and for nearly as many terms as structures.
    """
    squares, free = max(squares, problem.floor), problem.freedom - terms
    signal = max(problem.total - squares, 0) / max(terms, 1)
    if signal < squares / free:  # the terms explain no more than chance would
        fit = problem.freedom * math.log(max(problem.total, problem.floor) / problem.freedom)
    else:
        fit = free * math.log(squares / free) + terms * math.log(signal)
    return fit + 2 * _GAMMA * subset_cost(problem, terms)


def size_by_evidence(problem: InversionProblem, squares: list[float]) -> int:
    """The number of terms that the data make likeliest, by an extended BIC.

    `squares` is that of a `SearchPath`: the residuals for 0, 1, 2, ... terms.
    """
    sizes = range(min(len(squares), problem.most_terms + 1))
    return min(sizes, key=lambda terms: description_length(problem, terms, squares[terms]))


def worth_growing(problem: InversionProblem, squares: list[float], patience: int) -> bool:
    """Whether a path with these residuals may not have reached its best size yet."""
    terms = len(squares) - 1
    if terms < size_by_evidence(problem, squares) + patience:
        return True
    # Many terms of like size each gain little, until nearly all of them are in.
    return squares[-1] / (problem.freedom - terms) > 3 * problem.unexplained


def size_by_noise_floor(path: SearchPath, noise: float) -> int:
    """The most terms before the prediction error falls to `noise` (Arnold 2010, Eq. 13).

    Raises UnresolvedError if it never does.
    """
    return max(_first_below(path, noise) - 1, 0)


def size_by_noise_band(problem: InversionProblem, path: SearchPath, noise: float) -> int:
    """The fewest terms whose prediction error is within two standard errors of `noise`.

    Raises UnresolvedError if there are none.
    """
    return _first_below(path, noise * _visible(problem))


def size_by_fork(problem: InversionProblem, genetic: SearchPath, variational: SearchPath) -> int:
    """The fewest terms at which the paths of GA and VCX agree, and below which they part.

    Arnold 2010, Sec. V C, reads its forks off a plot, where they lie at the knee of the error. So
    the last term must lower the error visibly, and no later one may. Raises UnresolvedError if
    the paths do not fork.
    """
    # Subsets with one span count as the same expansion.
    pairs = zip(genetic.squares, variational.squares, strict=False)
    shared = [abs(one - other) <= 1e-9 * one + problem.floor for one, other in pairs]
    errors = [max(error, math.sqrt(problem.floor)) for error in variational.errors]
    falls = [longer * _visible(problem) < shorter for shorter, longer in pairwise(errors)] + [False]
    significant = size_by_evidence(problem, variational.squares)
    for terms in range(1, len(shared)):
        knee = falls[terms - 1] and not any(falls[terms : max(terms + 1, significant)])
        if shared[terms] and not shared[terms - 1] and knee:
            return terms
    raise UnresolvedError("unresolved: add structures (the paths of GA and VCX do not fork)")


def _visible(problem: InversionProblem) -> float:
    """The ratio of two RMS errors that are two standard errors apart."""
    return 1 + 2 / math.sqrt(2 * len(problem.y))


def _first_below(path: SearchPath, level: float) -> int:
    for terms, error in enumerate(path.errors):
        if error <= level:
            return terms
    raise UnresolvedError(
        f"unresolved: add structures (no prediction error is below {min(path.errors):.3g}, "
        "which is above the noise)"
    )
