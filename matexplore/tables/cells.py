"""What a cell may hold in place of a value."""

import re
from collections.abc import Iterable

from matexplore.tables import numbers

MEASURED = "measured"
FAILED = "failed"
IMPOSSIBLE = "impossible"
# The statuses under which a value counts.
SOUND_STATUSES = ["", MEASURED, "ok", "done", "complete", "completed", "finished", "converged"]
SOUND_STATUSES += ["success", "successful", "valid", "good", "pass", "passed", "accepted"]
UNCALCULATED = "(a formula with no stored value)"  # stands for such a cell of a workbook

MISSING = frozenset(["", "NaN", "nan", "NAN", "Nan", "NA", "<NA>", "n/a", "N/A", "N/a", "#N/A"])
# Among words these may be meant: sodium, or no additive. Origin writes two hyphens.
_NO_NUMBER = frozenset(["na", "n.a.", "none", "null", "-", "--", "\u2013", "\u2014"])
_PENDING = re.compile(
    r"(?:pending|t\.?b\.?[acdm]|to[ _-]?do|to be (?:measured|determined|done)|planned|scheduled"
    r"|queued|running|waiting|ongoing|in[ _]progress|unmeasured"
    r"|not[ _](?:yet|(?:yet )?(?:measured|run|done)(?: yet)?))[.!]*|\?+",
    re.IGNORECASE,
)
_OUTCOME = re.compile(r"(?:(fail(?:ed|ure)?)|impossible|cannot[ _]?be[ _]?made)\b", re.IGNORECASE)


def is_missing(cell: str) -> bool:
    return cell in MISSING


def is_no_number(cell: str) -> bool:
    """Whether, in a column of numbers, it only marks a gap."""
    return cell in MISSING or cell.casefold() in _NO_NUMBER or is_pending(cell)


def is_pending(cell: str) -> bool:
    """Whether it says that the value is not measured yet."""
    return _PENDING.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return cell == UNCALCULATED or bool(numbers.readings(numbers.split_bound(cell)[1]))


def outcome(cell: object) -> str | None:
    """The status that it begins with, as in "Failed." or "failed run"."""
    if isinstance(cell, str) and cell[:1].isalpha() and (found := _OUTCOME.match(cell)):
        return FAILED if found[1] else IMPOSSIBLE
    return None


def hold_numbers(cells: Iterable[str]) -> bool:
    """Whether these are meant as numbers, though a few of them may be something else."""
    said = (cell for cell in cells if not (is_no_number(cell) or outcome(cell)))
    sample = [cell for cell, _ in zip(said, range(1000), strict=False)]
    return bool(sample) and 2 * sum(map(is_number, sample)) >= len(sample)
