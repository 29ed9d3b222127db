"""The names of the search methods and what each can serve. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from matexplore.errors import InputError
from matexplore.search.goals import Goal, Target

METHODS = ("auto", "discrete-bo", "continuous-bo", "random")
SAMPLERS = ("ciq", "cholesky", "pathwise")
PARTS = ("mae", "linear", "ucb")  # for the Poisson loss, the ALEBO GP and Thompson sampling

MAX_MEASUREMENTS = {"auto": 10_000, "continuous-bo": 10_000, "discrete-bo": 2_000}
MAX_CANDIDATES = {"ciq": 200_000, "cholesky": 20_000}
MAX_ALEBO_FEATURES = 64  # the metric has d (d + 1) / 2 parameters


@dataclass(frozen=True)
class Strategy:
    """`sampler` is how `discrete-bo` draws from its posterior: "ciq" unless given.

    `parts` names what replaces its loss, its model or its sampling.
    """

    goal: Goal
    method: str = "auto"
    sampler: str | None = None
    parts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.goal, Goal):
            raise InputError(
                f"{self.goal!r} is no goal; use Target(x), Window(a, b), Maximize() or Minimize()"
            )
        if self.method not in METHODS:
            raise InputError(f"there is no method {self.method!r}; use {', '.join(METHODS)}")
        object.__setattr__(self, "parts", tuple(self.parts))
        if self.method != "discrete-bo":
            if self.parts:
                raise InputError(f"only discrete-bo has parts to swap, and {self.method} has none")
            if self.sampler:
                raise InputError(
                    f"only discrete-bo takes a sampler; {self.method} draws no samples"
                )
            return
        object.__setattr__(self, "sampler", self.sampler or "ciq")
        if self.sampler not in SAMPLERS:
            raise InputError(f"there is no sampler {self.sampler!r}; use {', '.join(SAMPLERS)}")
        for part in set(self.parts).difference(PARTS):
            raise InputError(f"there is no part {part!r}; use {', '.join(PARTS)}")
        if not (isinstance(self.goal, Target) and self.goal.value > 0):
            raise InputError(
                f"discrete-bo cannot serve the goal '{self.goal}': its Poisson loss needs a "
                "positive target; use the method auto"
            )

    def check_size(self, candidates: int, features: int, measurements: int) -> None:
        """Refuse at once what would run for hours or fill the memory."""
        if measurements > (most := MAX_MEASUREMENTS.get(self.method, measurements)):
            raise InputError(
                f"{self.method} takes at most {most:,} measurements, not {measurements:,}; "
                "start a campaign with fewer"
            )
        if candidates > (most := MAX_CANDIDATES.get(self.sampler or "", candidates)):
            raise InputError(
                f"the {self.sampler} sampler takes at most {most:,} candidates, "
                f"not {candidates:,}; use the pathwise sampler"
            )
        if self.method == "discrete-bo" and features > MAX_ALEBO_FEATURES:
            raise InputError(
                f"discrete-bo takes at most {MAX_ALEBO_FEATURES} features, not {features}; "
                "use fewer, or the method auto"
            )
