"""Compiling with numba, whose cache saves time where it can be written and is else left out."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache


def cached(kernel: Any) -> Any:
    """A decorator in place of `cache=True`, which raises on a read-only or full disk."""
    try:
        cache = FunctionCache(kernel.py_func)
    except RuntimeError:  # numba has found no folder that it may write to
        return kernel
    save = cache.save_overload

    def save_if_possible(signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            save(signature, compiled)

    cache.save_overload = save_if_possible
    kernel._cache = cache  # as `enable_caching` does, which takes no cache of ours
    return kernel
