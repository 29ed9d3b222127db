"""The bridge to Ax. Import this module before loading a client that searches a pool."""

from importlib.util import find_spec

if find_spec("ax") is None:
    raise ImportError("matexplore.ax needs Ax: pip install 'matexplore[ax]'")

from matexplore.campaign.ax_export import to_ax
from matexplore.campaign.ax_import import from_ax
from matexplore.campaign.ax_node import PoolNode, search_pool

__all__ = ["PoolNode", "from_ax", "search_pool", "to_ax"]
