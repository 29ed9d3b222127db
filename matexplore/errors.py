"""Errors that a user can cure. Each message is one line: the file, the cause and the cure."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Self


class MatexploreError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(MatexploreError, ValueError):
    """A file, value or option cannot be used as given."""


class UnknownIdError(InputError):
    """An id is not in the pool."""

    @classmethod
    def among(cls, unknown: str, known: Iterable[str], origin: str = "") -> Self:
        """The error for the id `unknown`, which names the most similar of the `known` ids."""
        spellings = {name.casefold(): name for name in known}
        wanted = unknown.casefold()
        # The default cutoff lets difflib skip most of a large pool.
        nearest = get_close_matches(wanted, spellings)
        if not nearest:
            nearest = get_close_matches(wanted, spellings, n=3, cutoff=0)
        listed = ", ".join(repr(spellings[name]) for name in nearest)
        place = f"{origin}: " if origin else ""
        if not nearest:
            return cls(f"{place}{unknown!r} is not in the pool, which has no candidates yet")
        return cls(f"{place}{unknown!r} is not in the pool; the nearest ids are {listed}")


class PoolExhaustedError(MatexploreError):
    """Every candidate is measured or pending."""


class CampaignFileError(MatexploreError):
    """A campaign file cannot be created, read or written."""


class WorkerError(MatexploreError):
    """A worker process or the cluster was lost."""


class OracleError(MatexploreError):
    """A calculator or program gave no result for one candidate."""


class PartialAnswerError(OracleError):
    """A program gave some `values` by property, and then crashed on the property `lacking`."""

    def __init__(self, message: str, values: dict[str, object], lacking: str) -> None:
        super().__init__(message, values, lacking)
        self.values = values
        self.lacking = lacking

    def __str__(self) -> str:
        return str(self.args[0])


class OracleChangedError(InputError):
    """A program or calculator is not the one that gave the results so far."""

    def __init__(self, results: str, earlier: str, now: str) -> None:
        super().__init__(results, earlier, now)

    def __str__(self) -> str:
        results, earlier, now = self.args
        change = "which has changed since" if earlier == now else f"and not from {now}"
        return (
            f"{results} came from {earlier}, {change}; go back to that, or start anew. If both "
            "give comparable results, add --allow-changed, or in Python allow_changed=True"
        )


class ConvergenceError(MatexploreError, RuntimeError):
    """A numerical method did not reach its tolerance, so its result was withheld."""


class UnresolvedError(MatexploreError):
    """The data do not single out one expansion under the rule that was asked for."""


class OutOfMemoryError(MatexploreError, RuntimeError):
    """The GPU has too little memory for this job."""


@contextmanager
def memory_explained() -> Iterator[None]:
    """Turns torch's page on a full GPU into one line. It also serves as a decorator."""
    try:
        yield
    except RuntimeError as error:
        is_full = type(error).__name__ == "OutOfMemoryError" or "out of memory" in str(error)
        if isinstance(error, OutOfMemoryError) or not is_full:
            raise
        raise OutOfMemoryError(
            "the GPU ran out of memory; stop other programs on it, use --device cpu, or in "
            "training lower --batch-size"
        ) from error


def unreadable(path: object, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be read ({error.strerror}); check the path")


def unwritable(path: object, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be written ({error.strerror or one_line(error)})")


def one_line(error: BaseException) -> str:
    """Another library's message, fit to quote inside ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def cause_of(error: BaseException) -> str:
    """One line, with the kind of the error unless it is one of ours."""
    if isinstance(error, MatexploreError):
        return " ".join(str(error).split())
    return f"{type(error).__name__}: {one_line(error)}"
