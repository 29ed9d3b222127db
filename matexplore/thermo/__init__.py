"""Finite temperature: Monte Carlo, phase diagrams, annealing and quasirandom structures."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
