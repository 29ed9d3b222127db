"""Phase diagrams beside exact and published answers, through the commands that users type."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments import RESULTS
from experiments.data import alloy_data
from experiments.thermo.random_spin_models import SpinModel
from experiments.thermo.spin_models import J, fit_arguments


def matexplore(*arguments):
    subprocess.run([sys.executable, "-m", "matexplore", *map(str, arguments)], check=True)


def cpu_seconds():
    """Of all the commands so far."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def diagram(folder, temperatures):
    """Its boundaries, its points and its CPU seconds."""
    began = cpu_seconds()
    options = "--temperatures", temperatures, "--jobs", 1, "-o", folder
    matexplore("ce", "phase-diagram", folder / "model.json", *options)
    seconds = cpu_seconds() - began
    return pd.read_csv(folder / "boundaries.csv"), pd.read_csv(folder / "points.csv"), seconds


def fit(folder, structures, options):
    matexplore("ce", "fit", structures, *options.split(), "-o", folder / "model.json")


def ferromagnet(folder, kind, temperatures, exact):
    matexplore(*fit_arguments(folder, kind, -1, 1))
    ties, points, _ = diagram(folder, temperatures)
    yield f"{kind} Ising, critical kT/J", points["temperature"].item() / 100, exact
    if kind == "square":
        ties = ties.query("kind == 'first order'")
        low = (1 - (1 - np.sinh(200 / ties["temperature"]) ** -4) ** 0.125) / 2
        misses = pd.concat([ties["x_low"] - low, 1 - ties["x_high"] - low])
        yield "square Ising, largest miss of the binodal", misses.abs().max(), 0


def potts(folder):
    """The heat capacity peaks at Tc + a / L^(6/5), so two sizes give Tc."""
    matexplore(*fit_arguments(folder, "square", -1, 0, "Cu,Ag,Au"))
    sizes = np.array([16, 32])
    peaks = []
    for size in sizes:
        options = f"--supercell {size},{size},1 --temperatures 98:104:0.5 --mu Au=0 --sweeps 20000"
        matexplore("ce", "mc", folder / "model.json", *options.split(), "-o", folder / "t.csv")
        table = pd.read_csv(folder / "t.csv").nlargest(6, "heat_capacity")
        a, b, _ = np.polyfit(table["temperature"], table["heat_capacity"], 2)
        peaks.append(-b / (200 * a))
    yield "3-state Potts, critical kT/J", np.polyfit(sizes**-1.2, peaks, 1)[1], 0.994973


def cubic_potts(folder):
    """Below the transition, three phases that are each rich in one species form a triangle."""
    matexplore(*fit_arguments(folder, "sc", -1, 0, "Cu,Ag,Au"))
    rows, _, _ = diagram(folder, "179:184:1")
    triangles = rows.query("kind == 'three phases'")
    richest = [triangles.filter(regex=f"^(Cu|Ag|Au)_{corner}$").max(axis=1) for corner in "123"]
    is_ordered = np.min(richest, axis=0) > 0.45  # the disordered phase has a third of each
    last = triangles["temperature"][is_ordered].max()
    yield "3-state Potts, simple cubic, kT/J", (last + 0.5) / 100, 1 / 0.550565


def metamagnet(folder):
    SpinModel("square", first=1, second=-0.5, triplet=0).expansion().save(folder / "model.json")
    _, points, _ = diagram(folder, "40:160:30")
    for point in points.query("kind == 'tricritical point'").itertuples():
        side = "low" if point.x < 0.5 else "high"
        yield f"square metamagnet, tricritical kT/J at {side} x", point.temperature / 100, 1.21


def antiferromagnet(folder):
    matexplore(*fit_arguments(folder, "fcc", 1, -1))
    ties, points, _ = diagram(folder, "170:185:5")
    top = points.query("kind == 'highest'").set_index("phase")["temperature"]["AuCu (P4/mmm)"]
    yield "fcc antiferromagnet, L10 without a field, kT/J", top / 100, 1.738
    # A field of 7 J is a chemical potential of 14 J.
    for side, phase in ("low", "AuCu3 (Pm-3m)"), ("high", "Au3Cu (Pm-3m)"):
        own = ties[(ties[f"phase_{side}"] == phase) & (ties["kind"] == "first order")]
        own = own.assign(mu=own["mu"].abs()).sort_values("mu")
        found = np.interp(14 * J, own["mu"], own["temperature"])
        yield f"fcc antiferromagnet, L12 {phase[:5]} in a field of 7 J, kT/J", found / 100, 1.777


def silver_palladium(folder):
    options = "--lattice fcc --a 4.09 --species Ag,Pd --property mixing_energy --cutoffs 13.5,6.5,6"
    fit(folder, alloy_data.path("AgPd_fcc.extxyz"), options)
    ties, points, seconds = diagram(folder, "300:700:50")
    gap = ties.query("x_high > 0.9 and kind == 'first order'").set_index("temperature")
    for temperature in 300, 400, 500:
        for side in "x_low", "x_high":
            yield f"Ag-Pd, {side} at {temperature} K", gap[side][temperature], np.nan
    yield (
        "Ag-Pd, critical point in K",
        points.query("kind == 'critical point'")["temperature"].max(),
        np.nan,
    )
    yield "Ag-Pd, CPU seconds", seconds, np.nan


def copper_silver_gold(folder):
    options = "--lattice fcc --a 4.0 --species Cu,Ag,Au --property mixing_energy --mixing"
    fit(folder, alloy_data.path("CuAgAu_fcc_ideal.extxyz"), f"{options} --cutoffs 6,4.1")
    yield "Cu-Ag-Au, CPU seconds", diagram(folder, "600")[2], np.nan


def demo(folder):
    matexplore("demo", folder / "demo")
    fit(folder, folder / "demo" / "atat", "--property energy --per-cell --mixing --cutoffs 4,3")
    yield "demo, CPU seconds", diagram(folder, "300:550:50")[2], np.nan


STUDIES = {
    "square": lambda folder: ferromagnet(folder, "square", "140:240:20", 2.269185),
    "bcc": lambda folder: ferromagnet(folder, "bcc", "500:700:100", 1 / 0.1573725),
    "fcc": lambda folder: ferromagnet(folder, "fcc", "800:1000:100", 1 / 0.102069),
    "potts": potts,
    "cubic_potts": cubic_potts,
    "metamagnet": metamagnet,
    "antiferromagnet": antiferromagnet,
    "AgPd": silver_palladium,
    "CuAgAu": copper_silver_gold,
    "demo": demo,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--keep", type=Path, help="a folder for the models and diagrams")
    options = parser.parse_args()
    file = RESULTS / "thermodynamics.csv"
    for study in options.studies:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / study
            folder.mkdir(parents=True, exist_ok=True)
            table = pd.DataFrame(STUDIES[study](folder), columns=["quantity", "found", "reference"])
        old = pd.read_csv(file).query("study != @study") if file.exists() else None
        pd.concat([old, table.assign(study=study)]).to_csv(file, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
