"""Errors that a user can cure. Each message is one line: the file, the cause and the cure."""

from collections.abc import Iterable
from difflib import get_close_matches


class MatexploreError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(MatexploreError, ValueError):
    """A file, value or option cannot be used as given."""


class UnknownIdError(InputError):
    """An id is not in the pool."""

    def __init__(self, unknown: str, known: Iterable[str]) -> None:
        spellings = {name.casefold(): name for name in known}
        nearest = get_close_matches(unknown.casefold(), spellings, n=3, cutoff=0.0)
        listed = ", ".join(repr(spellings[name]) for name in nearest)
        super().__init__(f"{unknown!r} is not in the pool; the nearest ids are {listed}")


class PoolExhaustedError(MatexploreError):
    """Fewer candidates are left than were asked for."""


class CampaignFileError(MatexploreError):
    """A campaign file cannot be created, read or written."""


class ConvergenceError(MatexploreError, RuntimeError):
    """A numerical method did not reach its tolerance, so its result was withheld."""


def one_line(error: BaseException) -> str:
    """Another library's message, fit to quote inside ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__
