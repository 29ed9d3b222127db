"""Cluster expansions: lattices, orbits, orderings and correlations, and their inversion."""

from importlib import import_module

import lazy_loader

_lazy_getattr, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """`design` is asked of an expansion like the rest, though Monte Carlo does its work."""
    if name == "design":
        return import_module("matexplore.thermo").design
    return _lazy_getattr(name)
