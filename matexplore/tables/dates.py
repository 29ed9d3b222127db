"""Telling whether two dates differ, however each is spelt."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

Fields = tuple[int | None, ...]  # year to minute; None for one that is not stated

_FILLERS = datetime(2000, 1, 1, 1, 1), datetime(2004, 3, 2, 2, 2)
_EXCEL_EPOCH = datetime(1899, 12, 30)


def dates_differ(first: str, second: str) -> bool:
    """Only if both are stated, and no reading of 01/03/2024 or the like makes them agree."""
    if not (first and second) or first == second:
        return False
    return not any(
        all(a == b or None in (a, b) for a, b in zip(one, other, strict=True))
        for one in _readings(first)
        for other in _readings(second)
    )


@lru_cache(4096)
def _readings(text: str) -> set[Fields]:
    from dateutil.parser import parse

    if re.fullmatch(r"\d{5}", text):  # a cell that has lost its date format
        text = f"{_EXCEL_EPOCH + timedelta(int(text)):%Y-%m-%d}"
    found = set()
    for is_day_first in [False] if re.match(r"\d{4}", text) else [False, True]:
        try:
            one, other = (parse(text, default=f, dayfirst=is_day_first) for f in _FILLERS)
        except (ValueError, OverflowError):
            continue
        fields = zip(one.timetuple()[:5], other.timetuple()[:5], strict=True)
        found.add(tuple(a if a == b else None for a, b in fields))
    return found
