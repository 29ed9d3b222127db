"""The names and settings of the inversion methods. Needs no torch."""

import math
from dataclasses import dataclass

from matexplore.errors import InputError

METHODS = ("bayes", "sparse", "vcx", "ga", "recipe")
RULES = ("evidence", "noise-floor", "noise-band", "fork")
AIMS = {"error": "variance_removed", "hull": "probability"}  # of `suggest`, with their scores

MAX_STRUCTURES = 100_000
MAX_ENTRIES = 100_000_000
MAX_CLUSTERS = {"bayes": 5_000, "vcx": 2_000}
MAX_TERMS = 100  # in a subset that any method but `bayes` chooses


@dataclass(frozen=True)
class Genetics:
    """The settings of the genetic algorithm, for `invert(..., "ga", genetics=...)`.

    In each generation, the best `replaced` of the `children` take the places of the worst of the
    `population`. The defaults are those of Arnold 2010, Sec. III B.
    """

    population: int = 54
    generations: int = 100
    children: int = 40
    replaced: int = 4

    def __post_init__(self) -> None:
        if self.generations < 1 or not 1 <= self.replaced <= min(self.children, self.population):
            raise InputError("each generation replaces from one to all of the children or parents")


def check_rule(method: str, select: str | None, noise: float | None) -> str:
    """Check that these options go together, and return the rule that picks the number of terms."""
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; use {', '.join(METHODS)}")
    if select not in (*RULES, None):
        raise InputError(f"there is no rule {select!r}; use {', '.join(RULES)}")
    if select and (method == "bayes" or (method, select) == ("sparse", "fork")):
        raise InputError(f"{method} cannot select by {select}; use the method ga or vcx")
    rule = select or ("fork" if method == "recipe" else "evidence")
    if rule.startswith("noise") != (noise is not None):
        raise InputError("the rules noise-floor and noise-band need --noise, and no other takes it")
    if noise is not None and not 0 < noise < math.inf:
        raise InputError(f"the noise is a positive standard deviation, not {noise}")
    return rule


def check_size(method: str, rule: str, structures: int, clusters: int) -> None:
    """Refuse a problem that is too large for this method."""
    also_runs_vcx = method == "ga" and rule == "fork"
    most = MAX_CLUSTERS.get("vcx" if also_runs_vcx else method, clusters)
    if clusters > most:
        raise InputError(
            f"{method} takes at most {most:,} clusters here, not {clusters:,}; "
            "use fewer, or the method sparse"
        )
    if structures > MAX_STRUCTURES or structures * clusters > MAX_ENTRIES:
        raise InputError(
            f"{structures:,} structures by {clusters:,} clusters is past the limits of "
            f"{MAX_STRUCTURES:,} structures and {MAX_ENTRIES:,} correlations; use fewer"
        )
