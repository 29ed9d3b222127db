"""The bridge to Ax. Import this module before loading a client that searches a pool."""

from importlib.util import find_spec

if find_spec("ax") is None:
    raise ImportError("matexplore.ax needs Ax: pip install 'matexplore[ax]'")

from matexplore.ax.export import to_ax
from matexplore.ax.node import PoolNode, search_pool
from matexplore.ax.results import from_ax

__all__ = ["PoolNode", "from_ax", "search_pool", "to_ax"]
