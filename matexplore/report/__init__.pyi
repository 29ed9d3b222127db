from .backtest_plot import COLORS as COLORS
from .backtest_plot import plot_backtest as plot_backtest
from .backtest_plot import plot_curves as plot_curves
from .backtest_plot import summarize as summarize
from .backtest_plot import summarize_backtest as summarize_backtest
from .campaign_page import write_report as write_report
from .diagram_page import plot_diagram as plot_diagram
