"""Figures 1 to 9 of Arnold 2010. Enthalpies are in mRy/atom."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from experiments.expansions.arnold_data import SIGMAS, SIZES, Case
from matexplore.expansion.inversion import SearchPath, prediction_error, validation_sets

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")


def databases() -> Figure:
    figure, (counts, shares) = _panels(2)
    cases = {"80, paper's style": Case(80, draw=0), **{str(n): Case(n) for n in SIZES[1:]}}
    edges = np.linspace(0, 1, 12)
    for color, (name, case) in zip(COLORS, cases.items(), strict=False):
        found = np.histogram(case.exact.concentration, edges)[0]
        counts.stairs(found, edges, color=color, label=name, lw=1.5)
        shares.stairs(found / case.size, edges, color=color, lw=1.5)
    counts.set(xlabel="concentration", ylabel="structures")
    shares.set(xlabel="concentration", ylabel="share of the database")
    figure.legend(frameon=False, loc="outside right upper", title="structures")
    return figure


def noise_model(model: str, levels: tuple[float, ...], shown: float) -> Figure:
    """The noisy values against the exact; and for one level, against concentration and counted."""
    figure, (against, spread, density) = _panels(3)
    exact, noisy = Case(629).exact, Case(629, model, shown).values
    for color, level in zip(COLORS, levels[::-1], strict=False):
        values = Case(629, model, level).values
        against.plot(exact.y, values, ".", ms=3, color=color, label=f"{model}({level})")
    for color, name, values in (("0.3", "exact", exact.y), (COLORS[1], f"{model}({shown})", noisy)):
        spread.plot(exact.concentration + 0.008 * (name != "exact"), values, ".", ms=3, color=color)
        density.hist(
            values,
            np.arange(-10.125, 4, 0.25),
            density=True,
            histtype="step",
            color=color,
            label=name,
        )
    against.set(xlabel="exact enthalpy", ylabel="noisy enthalpy")
    spread.set(xlabel="concentration", ylabel="enthalpy")
    density.set(xlabel="enthalpy", ylabel="density of structures")
    for axes in (against, density):
        axes.legend(frameon=False, fontsize=8, loc="upper left")
    return figure


def set_counts() -> Figure:
    figure, (possible, needed) = _panels(2)
    sizes = range(1, 80)
    possible.semilogy(sizes, [float(math.comb(80, size)) for size in sizes], color=COLORS[0])
    possible.axhspan(1e3, 1e4, color=COLORS[1], alpha=0.3, lw=0)
    possible.set(xlabel="structures left out of 80", ylabel="possible validation sets")
    case = Case(80, "G", 0.43, draw=0)
    generator = torch.Generator().manual_seed(0)
    X = case.exact.X[:, case.exact.truth]
    y = case.values
    for count in (10, 100, 1000, 10_000):
        sets = [validation_sets(80, 10, count, generator) for _ in range(10)]
        errors = [float(prediction_error(X, y, sets=drawn)) for drawn in sets]
        needed.semilogx([count] * len(errors), errors, ".", color=COLORS[0])
    needed.set(xlabel="random sets of 10 used", ylabel="prediction error, ten estimates")
    return figure


def error_paths(
    found: Mapping[Case, Mapping[str, SearchPath]], noise: Mapping[Case, float]
) -> Figure:
    figure, panels = _panels(len(found))
    for axes, (case, paths) in zip(panels, found.items(), strict=True):
        for color, method, marker in zip(COLORS, ("vcx", "ga"), "os", strict=False):
            errors = paths[method].errors[1:11]
            axes.plot(range(1, 11), errors, marker + "-", color=color, mfc="none", label=method)
        if case in noise:
            axes.axhline(noise[case], color="0.3", ls="--", label="noise")
        axes.set(xlabel="terms", ylabel="prediction error", title=f"{case.model}({case.level})")
        axes.set_ylim(bottom=0)
        axes.legend(frameon=False)
    return figure


def transfer(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _panels(1)
    for color, (rule, rows) in zip(COLORS, table.groupby("rule", sort=False), strict=False):
        axes.semilogx(rows.groupby("new")["error"].mean(), ".-", color=color, label=rule)
        axes.plot(15, rows["score"].mean(), "s", color=color)
    axes.axhline(SIGMAS[2], color="0.3", ls="--", label="noise")
    axes.set(xlabel="new structures (squares: own CV score)", ylabel="prediction error")
    axes.legend(frameon=False, fontsize=8)
    return figure


def _panels(count: int) -> tuple[Figure, list]:
    figure = Figure(figsize=(1.2 + 3.3 * count, 3.4), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])
