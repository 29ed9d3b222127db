"""What a parser makes of one structure in a file, which may be nothing but a reason."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from matexplore.errors import one_line

T = TypeVar("T")

ID_KEYS = ("material_id", "id", "tag")
MAX_SITES = 20_000


@dataclass(frozen=True)
class Entry(Generic[T]):
    """One structure of a file, or the reason why it cannot be used.

    Without a `value`, `note` says why it is left out; with one, what the user should know.
    `number` is its place in the file, where the format has its own lasting count.
    """

    value: T | None
    note: str = ""
    number: int | None = None


class SizeError(ValueError):
    """A structure has no sites, or too many."""


def check_sites(count: int) -> None:
    """Parsers call this as soon as a file states its size, before they build anything."""
    if not 0 < count <= MAX_SITES:
        raise SizeError(f"it has {count:,} sites; the range is 1 to {MAX_SITES:,}")


def attempt(build: Callable[..., Entry[T]], *arguments: Any) -> Entry[T]:
    """What `build(*arguments)` returns, or else an entry that says why it failed."""
    try:
        return build(*arguments)
    except Exception as error:  # other libraries' parsers raise anything up to AssertionError
        return refusal(error)


def refusal(error: Exception) -> Entry[Any]:
    """An empty entry, whose note puts a parser's error into words."""
    if isinstance(error, MemoryError | ImportError):  # no fault of the file
        raise error
    cause = one_line(error)
    if isinstance(error, IndexError | StopIteration | EOFError):
        cause = f"it ends early, or a line is incomplete ({cause})"
    elif isinstance(error, RecursionError):
        cause = "its brackets are nested too deeply to be a structure; export it again"
    elif isinstance(error, KeyError):
        cause = f"{cause} is missing or unknown"
    return Entry(None, cause)
