"""The finished parts of a long job, kept in the cache until the whole of it is over."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

from matexplore.errors import InputError
from matexplore.files import cache_folder, replacing, source_digest


class FinishedParts:
    """A job's finished parts, which only the same code with the same `request` finds again.

    The request is all that the job was called with, so that no option can be forgotten. With a
    `kind` of None nothing is kept. A disk fault costs time, and nothing else.
    """

    def __init__(self, kind: str | None, request: object) -> None:
        folder = cache_folder(kind) if kind else None
        self._folder = None
        if folder is not None:
            with suppress(TypeError, ValueError):  # a request that cannot be hashed is not kept
                self._folder = folder / _digest([source_digest(), request])

    def recall(self, part: object) -> Any:
        """What `keep` was given, as it comes back from JSON; None if there is nothing."""
        if self._folder is not None:
            with suppress(OSError, ValueError):
                return json.loads((self._folder / f"{_digest(part)}.json").read_bytes())
        return None

    def keep(self, part: object, result: object) -> None:
        if self._folder is not None:
            with suppress(OSError, InputError), _writing_part(self._folder, part, ".json") as file:
                file.write(json.dumps(result).encode())

    def recall_arrays(self, part: object) -> dict[str, np.ndarray] | None:
        if self._folder is not None:
            file = self._folder / f"{_digest(part)}.npz"
            with suppress(OSError, ValueError, BadZipFile), np.load(file) as arrays:
                return dict(arrays)
        return None

    def keep_arrays(self, part: object, arrays: Mapping[str, Any]) -> None:
        if self._folder is not None:
            with suppress(OSError, InputError), _writing_part(self._folder, part, ".npz") as file:
                np.savez(file, **arrays)

    def forget(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


@contextmanager
def _writing_part(folder: Path, part: object, suffix: str) -> Iterator[BinaryIO]:
    folder.mkdir(exist_ok=True)
    with replacing(folder / f"{_digest(part)}{suffix}") as scratch, scratch.open("wb") as file:
        yield file


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=_as_json).encode()).hexdigest()[:32]


def _as_json(value: Any) -> Any:
    """A substitute that tells one value from another, where JSON has no form for the value."""
    kind = type(value)
    if kind.__module__.startswith("matexplore.") and hasattr(value, "__dict__"):
        cached = {name for name in dir(kind) if isinstance(getattr(kind, name), cached_property)}
        attributes = {name: part for name, part in vars(value).items() if name not in cached}
        return [kind.__name__, attributes]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(value, "to_csv"):
        return value.to_csv()
    if hasattr(value, "__array__"):
        array = np.asarray(value.cpu() if hasattr(value, "cpu") else value)
        if array.dtype == object:
            return array.tolist()
        return [array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()]
    return repr(value)
