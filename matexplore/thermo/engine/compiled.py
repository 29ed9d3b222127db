"""Compiling with numba, whose cache saves time where it can be written and is else left out."""

import hashlib
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from matexplore.files import source_digest


class _Files(IndexDataCacheFile):
    """Cache files that are named by all that their code depends on.

    numba looks only at a kernel's own source file, and not at those of what it calls. It also
    numbers its files, so that two processes which compile at once can store code for one type of
    array under the entry for another.
    """

    def save(self, key: Any, compiled: Any) -> None:
        self._save_data(self._name(key), compiled)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            return self._load_data(self._name(key))
        return None

    def _name(self, key: Any) -> str:
        origin = repr((key, numba.__version__, source_digest("thermo")))
        digest = hashlib.sha256(origin.encode()).hexdigest()
        return str(self._data_name(int(digest[:16], base=16)))


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, source_stamp=None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def cached(kernel: Any) -> Any:
    """A decorator in place of `cache=True`, which raises on a read-only or full disk."""
    with suppress(RuntimeError):  # numba has found no folder that it may write to
        kernel._cache = _Cache(kernel.py_func)  # as `enable_caching` does
    return kernel
