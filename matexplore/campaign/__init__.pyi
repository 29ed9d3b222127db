from .backtesting import backtest as backtest
from .campaign import Campaign as Campaign
