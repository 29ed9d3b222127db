"""Lists and ranges as people type them in an option: 300,400 or 300:900:50 or 1/3."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from matexplore.errors import InputError
from matexplore.tables.results import finite


class Steps(Sequence[float]):
    """Like `range`, for decimals: it is counted before it is listed, and has no rounding errors."""

    def __init__(self, first: Fraction, last: Fraction, step: Fraction) -> None:
        self._first, self._step = first, step
        self._numbers = range(min((last - first) // step + 1, 1 << 62))

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        value = self._first + self._step * self._numbers[index]
        return (
            int(value) if self._first.denominator == self._step.denominator == 1 else float(value)
        )


def fraction(value: float | str, what: str) -> Fraction:
    """A number or a ratio such as 1/3, exactly as typed."""
    above, slash, below = str(value).partition("/")
    top, bottom = (Fraction(repr(finite(part, what))) for part in (above, below if slash else "1"))
    if not bottom:
        raise InputError(f"{what} divides by zero")
    return top / bottom


def listed_values(text: str, what: str) -> Sequence[Any]:
    """FIRST:LAST:STEP, or numbers or words between commas."""
    if text.count(":") == 2 and "," not in text:
        first, last, step = (
            fraction(part, f"an end or step of {what}") for part in text.split(":")
        )
        if not step or (last - first) / step < 0:
            cure = f"; to go down, write the step as {-float(step):g}" * (step > 0)
            raise InputError(
                f"for {what}, a step of {float(step):g} never leads through {text}{cure}"
            )
        return Steps(first, last, step)
    words = [word.strip() for word in text.split(",") if word.strip()]
    try:
        return [float(fraction(word, what)) for word in words]
    except InputError:
        if len(words) == 1 and ":" in text:
            raise InputError(f"write {what} as FIRST:LAST:STEP, or with commas") from None
        return words
