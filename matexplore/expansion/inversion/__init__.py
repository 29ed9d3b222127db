"""The matrix side of Arnold 2010. It needs only torch, NumPy and SciPy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
