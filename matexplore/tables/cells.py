"""What a cell may hold in place of a value."""

import re
from collections.abc import Iterable
from itertools import islice

from matexplore.tables import numbers

MEASURED = "measured"
FAILED = "failed"
IMPOSSIBLE = "impossible"
# The statuses under which a value counts.
SOUND_STATUSES = ["", MEASURED, "ok", "done", "complete", "completed", "finished", "converged"]
SOUND_STATUSES += ["success", "successful", "valid", "good", "pass", "passed", "accepted"]
UNCALCULATED = "(a formula with no stored value)"  # stands for such a cell of a workbook

_SAMPLE = 1000  # cells that show what a column holds

MISSING = frozenset(["", "NaN", "nan", "NAN", "Nan", "NA", "<NA>", "n/a", "N/A", "N/a", "#N/A"])
# Among words these may be meant: sodium, or no additive. Origin writes two hyphens.
_NO_NUMBER = frozenset(["na", "n.a.", "none", "null", "-", "--", "\u2013", "\u2014"])
_PENDING = re.compile(
    r"(?:pending|t\.?b\.?[acdm]|to[ _-]?do|to be (?:measured|determined|done)|planned|scheduled"
    r"|queued|running|waiting|ongoing|in[ _]progress|unmeasured"
    r"|not[ _](?:yet|(?:yet )?(?:measured|run|done)(?: yet)?))[.!]*|\?+",
    re.IGNORECASE,
)
_OUTCOME = re.compile(
    r"(?:(?P<failed>fail(?:ed|ure)?)|impossible|cannot[ _]?be[ _]?made)\b", re.IGNORECASE
)


def is_missing(cell: str) -> bool:
    return cell in MISSING


def marks_gap(cell: str) -> bool:
    """Whether a cell only marks a gap, if it stands in a column of numbers."""
    return cell in MISSING or cell.casefold() in _NO_NUMBER or is_pending(cell)


def is_pending(cell: str) -> bool:
    """Whether a cell says that the value is not measured yet."""
    return _PENDING.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether a cell is a number, a bound such as "<5", or a workbook's uncalculated formula."""
    if cell == UNCALCULATED:
        return True
    _, number = numbers.split_bound(cell)
    return bool(numbers.readings(number))


def outcome(cell: object) -> str | None:
    """FAILED or IMPOSSIBLE if a cell begins with such a word, as "Failed." does; else None."""
    if isinstance(cell, str) and cell[:1].isalpha() and (match := _OUTCOME.match(cell)):
        return FAILED if match["failed"] else IMPOSSIBLE
    return None


def hold_numbers(cells: Iterable[str]) -> bool:
    """Whether cells are meant as numbers: at least half of those with a value are numbers."""
    filled = (cell for cell in cells if not (marks_gap(cell) or outcome(cell)))
    sample = list(islice(filled, _SAMPLE))
    return bool(sample) and 2 * sum(map(is_number, sample)) >= len(sample)
