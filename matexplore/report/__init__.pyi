from .campaign_page import write_report as write_report
from .curves import COLORS as COLORS
from .curves import plot_curves as plot_curves
from .curves import summarize as summarize
