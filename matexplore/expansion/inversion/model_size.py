"""Rules that pick the number of terms from a path."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import UnresolvedError
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath
from matexplore.expansion.inversion.stack import Stack

_GAMMA = 1.4  # at 1 the best of many idle clusters is let in about one time in ten
_FAR_FROM_NOISE = 3  # a residual variance this many times the unexplained one has far to fall


def subset_cost(candidates: Any, terms: Any) -> Any:
    """ln C(candidates, terms): -log of a subset's prior, when all sizes are equally likely."""
    log_factorial = np.log(np.arange(np.max(candidates) + 1).clip(min=1)).cumsum()
    terms = np.minimum(terms, candidates)
    return log_factorial[candidates] - log_factorial[terms] - log_factorial[candidates - terms]


def description_lengths(stack: Stack, squares: NDArray[np.float64]) -> NDArray[np.float64]:
    """-2 log of each subset's posterior chance, up to a constant. Both are (problems, sizes).

    This is the extended BIC of Chen and Chen 2008, with the BIC's ln N for each term replaced by
    what it stands for: the log of the signal-to-noise ratio, as under Zellner's g-prior. So it
    stays right for nearly exact data, and for nearly as many terms as structures.

        (N - k) ln(R / (N - k)) + k ln((T - R) / k) + 2 gamma ln C(P, k)

    for k of P candidates, N degrees of freedom, and the residual and total squares R and T.
    """
    total = stack.total[:, None]
    floor = stack.floor[:, None]
    freedom = stack.freedom[:, None]
    terms = np.arange(squares.shape[1])
    residual = np.nan_to_num(squares, posinf=0).clip(min=floor)
    residual_freedom = (freedom - terms).clip(min=1)
    signal = (total - residual).clip(min=0) / terms.clip(min=1)
    noise = residual / residual_freedom
    misfit = np.where(
        signal < noise,  # the terms explain no more than chance would
        freedom * np.log(total.clip(min=floor) / freedom),
        residual_freedom * np.log(noise) + terms * np.log(signal.clip(min=noise)),
    )
    lengths = misfit + 2 * _GAMMA * subset_cost(stack.candidates[:, None], terms)
    return np.where(np.isfinite(squares) & (terms < freedom), lengths, np.inf)


def likeliest_sizes(stack: Stack, squares: NDArray[np.float64]) -> NDArray[np.int64]:
    """(problems,): the best number of terms, from the residuals for 0, 1, 2, ... terms.

    squares: (problems, sizes)
    """
    sizes: NDArray[np.int64] = description_lengths(stack, squares).argmin(1)
    return sizes


def size_by_evidence(problem: InversionProblem, squares: list[float]) -> int:
    """The number of terms that the data make likeliest, by an extended BIC.

    `squares` is that of a `SearchPath`: the residuals for 0, 1, 2, ... terms.
    """
    return int(likeliest_sizes(Stack.of([problem]), np.array([squares]))[0])


def sizes_to_search(
    stack: Stack, squares: NDArray[np.float64], reached: Any, unexplained: Any, patience: int
) -> NDArray[np.int64]:
    """(problems,): how far to go on from the sizes `reached`, so as not to miss the best."""
    residual_variance = squares[np.arange(len(squares)), reached] / (stack.freedom - reached)
    # Many terms of like size each gain little, until nearly all of them are in.
    is_far = np.isfinite(residual_variance) & (residual_variance > _FAR_FROM_NOISE * unexplained)
    at_least = np.where(is_far, reached + patience, reached)
    return np.maximum(likeliest_sizes(stack, squares) + patience, at_least)


def size_by_noise_floor(path: SearchPath, noise: float) -> int:
    """The most terms before the prediction error falls to `noise` (Arnold 2010, Eq. 13).

    Raises UnresolvedError if it never does.
    """
    return max(_first_below(path, noise) - 1, 0)


def size_by_noise_band(problem: InversionProblem, path: SearchPath, noise: float) -> int:
    """The fewest terms whose prediction error is within two standard errors of `noise`.

    Raises UnresolvedError if there are none.
    """
    return _first_below(path, noise * _visible_ratio(problem))


def size_by_fork(problem: InversionProblem, genetic: SearchPath, variational: SearchPath) -> int:
    """The fewest terms at which the paths of GA and VCX agree, and below which they part.

    Arnold 2010, Sec. V C, reads its forks off a plot, where they lie at the knee of the error. So
    the last term must lower the error visibly, and no later one may. Raises UnresolvedError if
    the paths do not fork.
    """
    # Subsets with one span count as the same expansion.
    pairs = zip(genetic.squares, variational.squares, strict=False)
    agree = [abs(ga - vcx) <= 1e-9 * ga + problem.floor for ga, vcx in pairs]
    errors = [max(error, math.sqrt(problem.floor)) for error in variational.errors]
    # Whether the error falls visibly from each number of terms to the next.
    falls = [longer * _visible_ratio(problem) < shorter for shorter, longer in pairwise(errors)]
    likeliest = size_by_evidence(problem, variational.squares)
    for terms in range(1, len(agree)):
        is_fork = agree[terms] and not agree[terms - 1]
        is_knee = falls[terms - 1] and not any(falls[terms : max(terms + 1, likeliest)])
        if is_fork and is_knee:
            return terms
    raise UnresolvedError("unresolved: add structures (the paths of GA and VCX do not fork)")


def _visible_ratio(problem: InversionProblem) -> float:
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
