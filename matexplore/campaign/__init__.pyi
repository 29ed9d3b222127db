from .backtest_scores import expected_best as expected_best
from .backtesting import backtest as backtest
from .campaign import Campaign as Campaign
from .loop import Candidate as Candidate
