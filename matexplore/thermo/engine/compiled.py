"""Compiling with numba, whose cache saves time where it can be written and is else left out."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache

from matexplore.files import source_digest


class _Cache(FunctionCache):
    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba looks only at a kernel's own file, and not at those of what it calls."""
        return super()._index_key(signature, codegen), source_digest("thermo")


def cached(kernel: Any) -> Any:
    """A decorator in place of `cache=True`, which raises on a read-only or full disk."""
    with suppress(RuntimeError):  # numba has found no folder that it may write to
        kernel._cache = _Cache(kernel.py_func)  # as `enable_caching` does
    return kernel
