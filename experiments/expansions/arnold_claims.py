"""The claims of Arnold 2010 beside what arnold2010.py finds.

The paper reports single runs. Here a claim about recovery holds if it does in most runs.
"""

from collections.abc import Iterable, Iterator, Mapping

import pandas as pd

Claim = tuple[str, str, bool]
Tables = Mapping[str, pd.DataFrame]
BOTH = ("vcx", "ga")


def claims(tables: Tables) -> pd.DataFrame:
    rows = [*_recovery(tables), *_criteria(tables), *_errors(tables)]
    return pd.DataFrame(rows, columns=["claim", "here", "holds"]).set_index("claim")


def _recovery(tables: Tables) -> Iterator[Claim]:
    style = tables["paper_style"]["exact"]
    smallest = tables["systematic"]
    yield _rates("No noise: always exact (VCX, GA)", tables["noise_free"].loc[[*BOTH]].mean(axis=1))
    given = [f"{method}, true size given" for method in BOTH]
    for model, level in [("R", 1.0), ("S", 2.0), ("G", 0.43)]:
        shares = [style[model, level, rule] for rule in given]
        yield _rates(f"{model}({level}): 80 in the paper's style suffice (VCX, GA)", shares)
    for model, level, size in [("R", 1.0, 80), ("S", 2.0, 80), ("S", 3.0, 160)]:
        shares = [smallest.loc[(model, level, rule), size] for rule in given]
        yield _rates(f"{model}({level}): the {size} smallest suffice (VCX, GA)", shares)
    shares = [style["S", 3.0, given[1]], smallest.loc[("S", 3.0, given[1]), 80]]
    yield _rates("S(3.0): 80 suffice for the GA (paper's style, smallest)", shares)
    for sigma, size in [(0.79, 160), (1.66, 629)]:
        shares = [tables["recovery_grid"].loc[(method, sigma), size] for method in BOTH]
        yield _rates(f"G({sigma}): the {size} smallest suffice (VCX, GA)", shares)


def _criteria(tables: Tables) -> Iterator[Claim]:
    style = tables["paper_style"]["exact"]
    grid = tables["recovery"]["exact"]
    for model, level in [("R", 1.0), ("G", 0.2), ("G", 0.43)]:
        claim = f"{model}({level}): the fork marks the truth, on 80 in the paper's style"
        yield _rates(claim, [style[model, level, "fork"]])
    yield _rates("G: the fork marks the truth, on the smallest structures", [grid["fork"]])
    for sigma, share in tables["recipe"]["exact"].items():
        yield _rates(f"G({sigma}): the recipe finds the truth among 1,000 clusters", [share])
    yield _rates("G: the last error above the noise marks the truth", [grid["ga, noise-floor"]])


def _errors(tables: Tables) -> Iterator[Claim]:
    for model, errors in tables["validation_size"]["eci_mse"].groupby("model"):
        claim = f"{model}: leaving out 1, 5, 10, 20 or 40 moves the ECI-MSE by under 10%"
        yield _values(claim, errors, errors.max() < 1.1 * errors.min())
    gaussian, saturated = (tables["database_size"].loc[row] for row in ("G(0.79)", "S(2.0)"))
    claim = "G(0.79): the ECI-MSE falls from 80 to 629 structures"
    yield _values(claim, gaussian, gaussian.is_monotonic_decreasing)
    claim = "S(2.0): the ECI-MSE rises from 80 to 629 structures (paper: 0.147 to 0.201)"
    yield _values(claim, saturated, saturated.is_monotonic_increasing)
    errors = tables["transfer"]["error"][["lowest CV score", "lowest above the noise"]]
    claim = "G(0.79): the lowest CV score predicts worse than the lowest above the noise"
    yield _values(claim, errors, errors.is_monotonic_decreasing)


def _rates(claim: str, shares: Iterable[float]) -> Claim:
    shares = list(shares)
    return claim, ", ".join(f"{share:.0%}" for share in shares), min(shares) > 0.5


def _values(claim: str, values: Iterable[float], holds: bool) -> Claim:
    return claim, ", ".join(f"{value:.3g}" for value in values), bool(holds)
