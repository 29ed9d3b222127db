from .curves import plot_curves as plot_curves
from .curves import summarize as summarize
