from pathlib import Path

import pandas as pd
import pytest

BACKTEST = "backtest --pool pool.csv --labels answers.csv --target 4 --trials 2 --runs 3"


def test_repeated_methods_give_one_table_summary_and_plot(cli):
    printed = cli(f"{BACKTEST} --method random --method auto -o both.csv --plot both.svg")
    both = pd.read_csv("both.csv")
    last = {}
    for method in ("random", "auto"):
        cli(f"{BACKTEST} --method {method} -o {method}.csv")
        alone = pd.read_csv(f"{method}.csv")
        rows = both[both["method"] == method].reset_index(drop=True)
        assert rows.drop(columns=["method", "seed"]).equals(alone)
        assert f"<!-- {method} -->" in Path("both.svg").read_text()
        last[method] = alone[alone["trial"] == 2]["best"]
    assert "random search" in Path("both.svg").read_text()
    header, *_, final = (line.split() for line in printed.splitlines())
    shown = dict(zip(header, final, strict=True))
    differences = last["auto"] - last["random"]
    assert (shown["method"], shown["trial"]) == ("auto", "2")
    assert float(shown["difference"]) == pytest.approx(differences.mean(), rel=1e-3)
    assert float(shown["difference_se"]) == pytest.approx(differences.std() / 3**0.5, rel=1e-3)


def test_a_method_named_twice_runs_once(cli):
    assert cli(f"{BACKTEST} --method random --method random") == cli(f"{BACKTEST} --method random")


def test_a_workbook_keeps_every_digit_of_a_seed(cli):
    for name in ("trials.csv", "trials.xlsx"):
        cli(f"{BACKTEST} --method random --method auto -o {name}")
    assert pd.read_excel("trials.xlsx")["seed"].equals(pd.read_csv("trials.csv")["seed"])
