"""Oracles for closed loops: ASE calculators, and programs of your own."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
