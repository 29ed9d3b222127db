"""The names of the search methods, and what each can serve. Needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.search.goals import AbsentGoal, Goal

METHODS = ("auto", "discrete-bo", "continuous-bo", "random")
_ADACHI_METHODS = ("discrete-bo", "continuous-bo")
SAMPLERS = ("ciq", "cholesky", "pathwise")
PARTS = ("mae", "linear", "ucb")  # for the Poisson loss, the ALEBO GP and Thompson sampling

MAX_MEASUREMENTS = {"auto": 10_000, "continuous-bo": 10_000, "discrete-bo": 2_000}
MAX_CANDIDATES = {"ciq": 200_000, "cholesky": 20_000}
MAX_ALEBO_FEATURES = 64  # the metric has d (d + 1) / 2 parameters


@dataclass(frozen=True)
class AbsentMethod:
    """Stands for a user's method that a file names, and that was not given again."""

    label: str

    def __call__(self, *_: object) -> None:
        raise InputError(
            f"this campaign searches with {self.label!r}, which only Python can supply; "
            "give it again with Campaign.open(FILE, method=...)"
        )


@dataclass(frozen=True)
class Strategy:
    """A goal, and a method: one of `METHODS`, or a user's own.

    `sampler` is how `discrete-bo` draws from its posterior: "ciq" unless given.

    `parts` names what replaces its loss, its model or its sampling.
    """

    goal: Goal
    method: str | Callable[..., Any] = "auto"
    sampler: str | None = None
    parts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.goal, Goal) or type(self.goal).loss is Goal.loss:
            raise InputError(
                f"{self.goal!r} is no goal; use Target(x), Window(a, b), Maximize(), Minimize() "
                "or an instance of your own subclass of Goal, which defines loss"
            )
        is_users_method = callable(self.method) and not isinstance(self.method, type)
        if self.method not in METHODS and not is_users_method:
            raise InputError(
                f"there is no method {self.method!r}; use {', '.join(METHODS)} or BayesOpt()"
            )
        object.__setattr__(self, "parts", tuple(self.parts))
        if self.method == "discrete-bo":
            object.__setattr__(self, "sampler", self.sampler or "ciq")
            self._check_discrete_bo()
        elif self.parts:
            raise InputError(f"only discrete-bo has parts to swap, and {self.label} has none")
        elif self.sampler:
            raise InputError(f"only discrete-bo takes a sampler; {self.label} has no use for one")

    def _check_discrete_bo(self) -> None:
        if self.sampler not in SAMPLERS:
            raise InputError(f"there is no sampler {self.sampler!r}; use {', '.join(SAMPLERS)}")
        if unknown := [part for part in self.parts if part not in PARTS]:
            raise InputError(f"there is no part {unknown[0]!r}; use {', '.join(PARTS)}")
        is_target = len(self.goal.named_values) == 1 and self.goal.named_values[0] > 0
        if not (is_target or isinstance(self.goal, AbsentGoal)):
            raise InputError(
                f"discrete-bo cannot serve the goal '{self.goal}': its Poisson loss needs a "
                "positive target; use the method auto"
            )

    @property
    def label(self) -> str:
        """The method's name, by which a file knows it."""
        return label_of(self.method)

    def check_serves(self, *, goals: int, has_constraints: bool, has_costs: bool) -> None:
        """Refuse, when a campaign is set up or changed, what the method could not search."""
        tasks = {
            "serve several goals": goals > 1,
            "keep limits": has_constraints,
            "weigh costs": has_costs,
        }
        for task, is_asked in tasks.items():
            if is_asked and self.method in _ADACHI_METHODS:
                raise InputError(f"{self.method} cannot {task}; use the method auto")
        if has_costs and goals > 1:
            raise InputError("a cheaper measurement can stand in for one goal, but not for several")
        if check := getattr(self.method, "check_serves", None):
            check(goals=goals, has_costs=has_costs)

    def check_cheap_labels(self, are_given: bool) -> None:
        if are_given and self.method in _ADACHI_METHODS:
            raise InputError(f"only auto uses a cheap label; leave it out for {self.method}")

    def seconds(self, candidates: int, columns: int, measurements: int, count: int) -> float:
        """About how long one CPU core takes over the part of a suggestion that a GPU speeds up."""
        if self.method == "random":
            return 0.0
        if self.method != "discrete-bo":
            return 1e-10 * candidates * (measurements + 100) * (columns + 30)
        if self.sampler == "pathwise" or {"ucb", "linear"} & set(self.parts):
            return 1e-9 * count * candidates * (measurements + 300)
        per_draw = 1e-11 * candidates**3 if self.sampler == "cholesky" else 1e-8 * candidates**2
        return count * per_draw

    def check_size(self, candidates: int, features: int, measurements: int) -> None:
        """Refuse at once what would run for hours or fill the memory."""
        most = MAX_MEASUREMENTS.get(str(self.method))
        if most is not None and measurements > most:
            raise InputError(
                f"{self.method} takes at most {most:,} measurements, not {measurements:,}; "
                "start a campaign with fewer"
            )
        check_pool_size(self.sampler, candidates)
        if self.method == "discrete-bo" and features > MAX_ALEBO_FEATURES:
            raise InputError(
                f"discrete-bo takes at most {MAX_ALEBO_FEATURES} features, not {features}; "
                "use fewer, or the method auto"
            )


def check_pool_size(sampler: str | None, candidates: int) -> None:
    most = MAX_CANDIDATES.get(sampler or "")
    if most is not None and candidates > most:
        raise InputError(
            f"the {sampler} sampler takes at most {most:,} candidates, "
            f"not {candidates:,}; use the pathwise sampler"
        )
