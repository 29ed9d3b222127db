"""Numbers as spreadsheets spell them: decimal commas, grouped thousands, typographic minus."""

import re
from collections.abc import Iterable
from decimal import Decimal

_MINUS = str.maketrans("\u2212\u2013", "--")
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_GROUP = "[ '\u2019\u00a0\u202f\u2009{}]"


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    """The pattern of a number with this decimal mark, whose thousands may be grouped."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_GROUP.format(thousands)}\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}", re.ASCII)


_SPELLINGS = {".": _spelling(".", thousands=","), ",": _spelling(",", thousands=".")}
_PLAIN = {
    mark: re.compile(rf"[+-]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}", re.ASCII)
    for mark in _SPELLINGS
}
_BOUND = re.compile(r"(?:(?P<less>[<≤⩽\uff1c])|[>≥⩾\uff1e])=?\s*(?=\S)")


def split_bound(text: str) -> tuple[str, str]:
    """The sign of a bound such as `<1e-10` or `≥ 250`, as "<", ">" or "", and what follows it."""
    if not (match := _BOUND.match(text)):
        return "", text
    sign = "<" if match["less"] else ">"
    return sign, text[match.end() :]


def is_plain(text: str, decimal: str) -> bool:
    """Whether it is a number as programs write them, with no grouping of thousands."""
    return _PLAIN[decimal].fullmatch(text) is not None


def parse(text: str, decimal: str) -> float | None:
    """The number that `text` spells with this decimal mark, if it spells one."""
    if is_plain(text, decimal):
        return float(text.replace(decimal, "."))
    text = text.translate(_MINUS)
    if not _SPELLINGS[decimal].fullmatch(text):
        return None
    return float(re.sub(rf"[^\deE+\-{decimal}]", "", text).replace(decimal, "."))


def readings(text: str) -> set[float]:
    """Every number that `text` could mean: two for 1,234 and none for a word."""
    return {number for mark in _SPELLINGS if (number := parse(text, mark)) is not None}


def proved_mark(text: str) -> str | None:
    """The decimal mark of a number that can be read in only one way, such as 0,5 or 2.25."""
    marks = [mark for mark in _SPELLINGS if parse(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def first_proved_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    return next(filter(None, map(proved_mark, cells)), None)


def may_group_thousands(text: str) -> bool:
    """Whether a point stands before the last three characters, as in 1.250."""
    return text[-4:-3] == "."


def is_rounded(value: float, text: str) -> bool:
    """Whether `text` is `value`, to as many digits as it has."""
    for reading in readings(text):
        last_place = int(Decimal(repr(reading)).normalize().as_tuple().exponent)
        half_a_digit = 0.5 * 10.0 ** min(last_place, 0)
        spreadsheet_error = 1e-14 * reading  # a spreadsheet keeps 15 digits
        if abs(reading - value) <= max(half_a_digit, spreadsheet_error):
            return True
    return False


def with_bound(sign: str, value: float | None) -> float | str | None:
    """The opposite of `split_bound`, in full precision. A plain value stays a number."""
    return f"{sign}{value!r}" if sign else value
