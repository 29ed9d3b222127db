"""Telling whether two dates differ, however each is spelt."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import product

Fields = tuple[int | None, ...]  # year to minute; None for one that is not stated

# Defaults for what a text leaves out. They differ in every field, which reveals the unstated ones.
_DEFAULTS = datetime(2000, 1, 1, 1, 1), datetime(2004, 3, 2, 2, 2)
_EXCEL_EPOCH = datetime(1899, 12, 30)


def dates_differ(first: str, second: str) -> bool:
    """Whether both are stated, and no reading of 01/03/2024 or the like makes them agree."""
    if not (first and second) or first == second:
        return False
    pairs = product(_readings(first), _readings(second))
    return not any(_agree(one, other) for one, other in pairs)


def _agree(first: Fields, second: Fields) -> bool:
    return all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))


@lru_cache(4096)
def _readings(text: str) -> set[Fields]:
    """Every date that a text could mean."""
    from dateutil.parser import parse

    if re.fullmatch(r"\d{5}", text):  # a cell that has lost its date format
        text = f"{_EXCEL_EPOCH + timedelta(int(text)):%Y-%m-%d}"
    begins_with_year = re.match(r"\d{4}", text)
    orders = [False] if begins_with_year else [False, True]
    readings = set()
    for is_day_first in orders:
        try:
            one, other = (parse(text, default=date, dayfirst=is_day_first) for date in _DEFAULTS)
        except (ValueError, OverflowError):
            continue
        fields = zip(one.timetuple()[:5], other.timetuple()[:5], strict=True)
        readings.add(tuple(a if a == b else None for a, b in fields))
    return readings
