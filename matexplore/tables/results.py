"""One result, as the user gives it: a value, a bound, or the end of a run without either."""

from dataclasses import dataclass
from typing import Self

from matexplore.errors import InputError
from matexplore.tables import numbers
from matexplore.tables.cells import MEASURED, outcome
from matexplore.tables.grammar import finite

RETRACTED = "retracted"  # only in an exported history
UNNAMED = "value"
BOUND_STATUSES = {"<": "upper bound", ">": "lower bound"}  # how an export says so


@dataclass(frozen=True)
class Measurement:
    """One result for one candidate. It has a `value` only if its status is "measured".

    `property` is None for the main one. With a `bound` of "<" or ">", the truth lies on that side
    of the value. `origin` is where the user wrote it, for error messages, and `date` is as they
    spelt it.
    """

    id: str
    value: float | None
    sd: float | None = None
    note: str = ""
    origin: str = ""
    status: str = MEASURED
    property: str | None = None
    bound: str = ""
    date: str = ""

    @classmethod
    def of(
        cls, name: object, value: object, sd: object = None, note: str = "", origin: str = ""
    ) -> Self:
        """From whatever the user gave, checked. `value` may be "<5", "failed" or "impossible"."""
        if status := outcome(value):
            return cls(str(name), value=None, note=note.strip(), origin=origin, status=status)
        place = f"{origin}: " if origin else ""
        bound = ""
        if isinstance(value, str):
            bound, value = numbers.split_bound(value.strip())
        number = finite(value, f"{place}the value of {str(name)!r}")
        error_bar = None if sd is None else finite(sd, f"{place}the sd of {str(name)!r}")
        if error_bar is not None and error_bar < 0:
            raise InputError(f"{place}the sd of {str(name)!r} is negative; correct it")
        return cls(str(name), number, sd=error_bar, note=note.strip(), origin=origin, bound=bound)


def spelled(value: float | None, bound: str, status: str = MEASURED, digits: int = 6) -> str:
    """A result as it would be typed."""
    return status if value is None else f"{bound}{value:.{digits}g}"
