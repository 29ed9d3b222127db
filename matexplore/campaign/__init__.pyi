from .backtesting import backtest as backtest
from .backtesting import expected_best as expected_best
from .campaign import Campaign as Campaign
from .loop import Candidate as Candidate
