"""Numbers, fractions, lists and ranges as people type them, in an option or in Python.

    number    2.5   2,5   1e-3
    fraction  a number, or a ratio such as 1/3
    interval  a fraction, or LOW:HIGH
    steps     FIRST:LAST:STEP
    list      numbers, steps or words, between commas or else between semicolons

Text that could mean two things is refused, and the message shows how to write each. In every
function, `what` names the value in that message.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from matexplore.errors import InputError
from matexplore.tables import numbers

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite
MAX_VALUES = 10_000_000  # in a list: as many as a pool has candidates

_SPACED = re.compile(r"\d\s+[-+\u2212]?\.?\d")
_TWO_WHOLES = re.compile(r"[-+]?(\d+),(\d+)")
_NO_WHOLE = re.compile(r"[-+]?0\d+|-0")  # such an item is the half of a number: 0,05 or -0,5
_LOCANTS = re.compile(r"\b[\dNOS]'*,[\dNOS]'*-[A-Za-z(\[]")  # as in N,N-dimethylformamide
_QUOTED = r"\"[^\"]*\"|'[^']*'"


class Steps(Sequence[float]):
    """Like `range`, for decimals: it is counted before it is listed, and has no rounding errors."""

    def __init__(self, first: Fraction, last: Fraction, step: Fraction) -> None:
        self._first = first
        self._step = step
        self._numbers = range(min((last - first) // step + 1, 1 << 62))  # the most that has a len

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        value = self._first + self._step * self._numbers[index]
        are_whole = self._first.denominator == self._step.denominator == 1
        return int(value) if are_whole else float(value)


def finite(value: Any, what: str) -> float:
    """`value` as a number. Text may have a decimal comma where that has only one reading."""
    if isinstance(value, str):
        value = _parsed_number(value.strip(), what)
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, str) and abs(float(value)) < MAX_MAGNITUDE:
            return float(value)
    raise InputError(
        f"{what} is {value!r}; give a finite number such as 2.5 or 1e-3, "
        f"below {MAX_MAGNITUDE:g} in size"
    )


def whole(value: int | str, what: str) -> int:
    """A count, such as 2000 or 2e6."""
    text = str(value).strip()
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return int(text)
    readings = numbers.readings(text)
    if len(readings) != 1 or not finite(text, what).is_integer():
        raise InputError(f"{what} is {text!r}; give a whole number in plain digits, such as 2000")
    return int(readings.pop())


def fraction(value: float | str, what: str) -> Fraction:
    """A number or a ratio such as 1/3, exactly as typed."""
    above, slash, below = str(value).partition("/")
    numerator = Fraction(repr(finite(above, what)))
    if not slash:
        return numerator
    denominator = Fraction(repr(finite(below, what)))
    if not denominator:
        raise InputError(f"{what} divides by zero")
    is_blend = numerator + denominator == 100 or numerator == denominator != 1  # 70/30, or 5/5
    if is_blend:
        share = numerator / (numerator + denominator)
        raise InputError(
            f"{what} is {value}, which looks like a blend, and not a fraction; "
            f"write the share itself, as in {float(share):.4g}"
        )
    return numerator / denominator


def shares(text: str, what: str) -> tuple[float, float]:
    """The least and the greatest share of an interval. One share alone is both."""
    ends = text.split(":")
    example = "write it as 0.25, 1/3 or 0:0.25, with no list or steps"
    if len(ends) > 2:
        raise InputError(f"{what} is {text!r}; {example}")
    try:
        low, high = (float(fraction(end, what)) for end in (ends[0], ends[-1]))
    except InputError as error:
        raise InputError(f"{error}. For shares, {example}") from error
    if not 0 <= low <= high <= 1:
        raise InputError(
            f"{what} is {text!r}, but shares run upward from 0 to 1; write 30% as 0.3, "
            "and an interval as 0.1:0.3"
        )
    return low, high


def number_list(text: str, what: str) -> list[float]:
    """Plain numbers, where a comma always stands between two, as in the cutoffs 4,3."""
    return [finite(item, what) for item in _split_list(text, what)]


def scan(text: str, what: str) -> Sequence[float]:
    """One number, or a list of them with any steps, as of temperatures."""
    if (match := _TWO_WHOLES.fullmatch(text.strip())) and _may_be_decimal(*match.groups()):
        raise _comma_in_doubt(text, what)
    values = levels(text, what)
    if isinstance(values[0], str):
        raise InputError(f"for {what}, {text!r} is no list; write numbers as 300,400 or 300:900:50")
    return values


def levels(text: str, what: str) -> Sequence[Any]:
    """A list of numbers and steps, or else one of words. In quotes, anything is a word."""
    items = _split_list(text, what)
    are_numbers = [_is_numeric(item) for item in items]
    if not any(are_numbers):
        return _words(items, text, what)
    if not all(are_numbers):
        word = items[are_numbers.index(False)]
        number = items[are_numbers.index(True)]
        raise InputError(
            f"for {what}, {text!r} has both the number {number} and the word {word!r}; write "
            f"numbers as 0.5,1 or 0:1:0.25, or put words in quotes, as in \"'{number}','{word}'\""
        )
    if re.search(r"\d,\d", text) and ";" not in text and len(set(items)) < len(items):
        raise _comma_in_doubt(text, what)  # as in 0,1,0,2
    parts = [_values_of(item, what) for item in items]
    if len(parts) == 1:
        return parts[0]
    if sum(map(len, parts)) > MAX_VALUES:
        raise InputError(f"{what} has too many values; the limit is {MAX_VALUES:,}")
    values = [value for part in parts for value in part]
    if ":" in text and len(set(values)) < len(values):
        raise InputError(
            f"for {what}, the steps in {text!r} repeat a value; write each once, or if they are "
            "ratios, put each in quotes, as in \"'1:1:1','1:2:1'\""
        )
    return values


def words(text: str) -> list[str]:
    """Symbols and other single words, between commas, semicolons or spaces."""
    return re.findall(r"[^\s,;]+", text)


def _parsed_number(text: str, what: str) -> float | str:
    """The number that `text` spells, or else the text itself. An ambiguous one is refused."""
    readings = numbers.readings(text)
    if _SPACED.search(text) and readings:
        raise InputError(f"{what} is {text!r}; write one number, without spaces, as in 1200.5")
    if len(readings) > 1 and "," in text:
        raise InputError(
            f"{what} is {text}, which can be read two ways; "
            f"write {text.replace(',', '.')} or {text.replace(',', '')}"
        )
    if len(readings) > 1:
        return numbers.parse(text, ".") or 0.0
    return next(iter(readings), text)


def _split_list(text: str, what: str) -> list[str]:
    """The items of a list. Only one with semicolons may have decimal commas."""
    unquoted = re.sub(_QUOTED, "word", text)
    separator = ";" if ";" in unquoted else ","
    pattern = rf"\s*(?:{_QUOTED})\s*(?={separator}|$)|[^{separator}]+"
    items = [item.strip() for item in re.findall(pattern, text) if item.strip()]
    if not items:
        raise InputError(f"{what} has no values; give some, as in 300,400 or 300:900:50")
    for item in items:
        if _SPACED.search(item) and all(map(_is_numeric, item.split())):
            raise InputError(
                f"for {what}, {item!r} has a space between numbers; write a list with commas, as "
                f"in {','.join(item.split())}, and a single number without spaces"
            )
    if separator == "," and _LOCANTS.search(unquoted):
        raise InputError(
            f"for {what}, a comma in {text!r} seems to belong to a name; write the list with "
            "semicolons, as in '1,4-dioxane;water'"
        )
    if separator == "," and _may_have_decimal_commas(items, unquoted):
        raise _comma_in_doubt(text, what)
    return items


def _may_have_decimal_commas(items: list[str], text: str) -> bool:
    """Whether a `text`, which was split at commas into `items`, was perhaps split in a number."""
    if not re.search(r"\d,\d", text):
        return False
    wholes = [item for item in items if item.lstrip("+-").isdecimal()]
    has_steps = any(item.count(":") > 1 for item in items) or (bool(wholes) and ":" in text)
    is_spaced_unevenly = len(wholes) == len(items) and ", " in text  # as in 0,5, 1,25
    return has_steps or is_spaced_unevenly or any(map(_NO_WHOLE.fullmatch, wholes))


def _may_be_decimal(before: str, after: str) -> bool:
    """Whether digits before and after a comma may be one number.

    0,5 and 273,15 may be, and the lists 50,100 and 900,300 hardly are.
    """
    return len(before) == 1 or len(after) < min(len(before), 3)


def _comma_in_doubt(text: str, what: str) -> InputError:
    return InputError(
        f"for {what}, a comma in {text!r} could mark decimals or stand between values; write "
        "decimals with a point, as in 0.05, and a list with semicolons, as in '0;5' or '0;4:8:2'; "
        "or put each word in quotes, as in \"'1:1:1','1:2:1'\""
    )


def _is_numeric(item: str) -> bool:
    """Whether an item is a number, a fraction or steps. A blend such as 70/30 or 1:2 is not."""
    ends = item.split(":")
    parts = [part.strip() for end in ends for part in end.split("/")]
    if len(ends) == 2 or not all(map(numbers.readings, parts)):
        return False
    if len(ends) == 1 and "/" in item:
        with suppress(InputError):
            return abs(fraction(item, item)) < 1
        return False
    return True


def _words(items: list[str], text: str, what: str) -> list[str]:
    if len(items) == 1 and ":" in re.sub(_QUOTED, "", text):
        raise InputError(
            f"for {what}, {text!r} is no list; write steps as FIRST:LAST:STEP, as in 300:900:50"
        )
    return [item[1:-1] if re.fullmatch(_QUOTED, item) else item for item in items]


def _values_of(item: str, what: str) -> Sequence[float]:
    """The numbers that one item of a list stands for: its steps, or itself."""
    return _steps(item, what) if ":" in item else [float(fraction(item, what))]


def _steps(text: str, what: str) -> Steps:
    ends = text.split(":")
    if len(ends) != 3:
        raise InputError(f"for {what}, write {text!r} as FIRST:LAST:STEP, as in 300:900:50")
    first, last, step = (fraction(end, f"an end or step of {what}") for end in ends)
    if not step or (last - first) / step < 0:
        cure = f"; to go down, write the step as {-float(step):g}" if step > 0 else ""
        raise InputError(f"for {what}, a step of {float(step):g} never leads through {text}{cure}")
    return Steps(first, last, step)
