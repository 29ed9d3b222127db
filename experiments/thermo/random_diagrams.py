"""Isotherms of random models, against what must hold for any model."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from experiments import RESULTS
from experiments.thermo.random_spin_models import LISTED_SITES, SpinModel
from experiments.thermo.spin_models import K
from matexplore import workers
from matexplore.thermo import phase_diagram

TEMPERATURES = (0.04, 0.15), (0.15, 0.6)  # one in each range, as parts of the model's scale
WIDE = 0.05  # of an unresolved stretch
ERRORS = 3  # standard errors that a figure may be off
RESOLUTION = 0.01  # of a boundary, in composition
SMALL = 0.002  # in kT: a difference of grand potentials that is not counted
WIDTHS = 6, 12  # of two strips; the wider is as near to an endless plane as it is to the other


def contents(diagram, is_mirrored=False):
    """For each x on a grid, the space groups of the phases there, or None near a boundary."""
    x = np.linspace(0.005, 0.995, 199)
    found = np.full(len(x), None)
    for row in diagram.fields.itertuples():
        found[(x >= row.x_low) & (x <= row.x_high)] = group(row.phase)
    for row in diagram.boundaries.itertuples():
        both = " + ".join(sorted(map(group, [row.phase_low, row.phase_high])))
        found[(x > row.x_low) & (x < row.x_high)] = None if row.kind == "unresolved" else both
    for row in diagram.boundaries.itertuples():
        for end, sd in (row.x_low, row.x_low_sd), (row.x_high, row.x_high_sd):
            found[abs(x - end) <= max(ERRORS * sd, RESOLUTION) / 2] = None
    return found[::-1] if is_mirrored else found


def group(phase):
    return phase.split()[-1].rstrip("'")


def differ(diagram, mirror):
    """Whether the two have different phases anywhere, or different kinds of one boundary."""
    for one, other in zip(contents(diagram), contents(mirror, is_mirrored=True), strict=True):
        if one and other and one != other:
            return True
    for row in diagram.boundaries.itertuples():
        for twin in mirror.boundaries.itertuples():
            sides = [group(row.phase_low), group(row.phase_high)]
            is_twin = sides == [group(twin.phase_high), group(twin.phase_low)]
            is_near = row.x_low - 0.03 < 1 - twin.x_low and 1 - twin.x_high < row.x_high + 0.03
            if is_twin and is_near and {row.kind, twin.kind} == {"first order", "continuous"}:
                return True
    return False


def grand_potentials(diagram, mus):
    """At each of mus, with its error."""
    table = diagram.free_energies
    each = table["free_energy"].to_numpy() - np.outer(mus, table["Au"])
    return each.min(1), table["free_energy_sd"].to_numpy()[each.argmin(1)]


def faults(model, diagram, mirror, kt):
    """The names of the checks that fail."""
    curve = diagram.isotherms
    if differ(diagram, mirror):
        yield "mirror"
    ends = diagram.fields[["x_low", "x_high"]].to_numpy().ravel()
    if (np.diff(curve[["x", "mu"]], axis=0) < 0).any() or (np.diff(ends) < 0).any():
        yield "monotonic"

    # The entropy lowers the grand potential of the ground state, but by no more than k ln 2.
    mus = curve["mu"].to_numpy()
    found, errors = grand_potentials(diagram, mus)
    x, energies = model.energies()
    coldest = (energies - np.outer(mus, x)).min(1)
    if (found > coldest + ERRORS * errors + SMALL * kt).any():
        yield "ground states"
    are_all_listed = diagram.ground_states["sites"].max() <= LISTED_SITES
    if are_all_listed and (found < coldest - kt * np.log(2) - ERRORS * errors).any():
        yield "entropy"

    if model.has_transfer_matrix:
        rows = np.unique(np.linspace(0, len(mus) - 1, 6).astype(int))
        narrow, wide = (model.grand_potentials(kt, mus[rows], width) for width in WIDTHS)
        allowed = ERRORS * errors[rows] + abs(wide - narrow) + SMALL * kt
        if (abs(found[rows] - wide) > allowed).any():
            yield "transfer matrix"


def checked(number, draw, shown=False):
    """A row for each isotherm of one model. Its mirror image has another seed."""
    rng = np.random.default_rng([draw, number])
    model = SpinModel.drawn(number, rng)
    expansions = [model.expansion(), model.mirrored().expansion()]
    rows = []
    for low, high in TEMPERATURES:
        temperature = round(model.scale * low * (high / low) ** rng.random())
        began = time.process_time()
        with workers(jobs=1):
            diagram, mirror = (
                phase_diagram(own, [temperature], per="site", seed=seed)
                for seed, own in enumerate(expansions)
            )
        seconds = (time.process_time() - began) / 2
        table = diagram.boundaries
        unresolved = table[table["kind"] == "unresolved"]
        row = {"model": number, **vars(model), "temperature": temperature}
        row["boundaries"] = len(table)
        row["widest_unresolved"] = max([0, *(unresolved["x_high"] - unresolved["x_low"])])
        row["faults"] = "; ".join(faults(model, diagram, mirror, kt=K * temperature))
        rows.append(row | {"seconds": seconds})
        if shown and (row["faults"] or row["widest_unresolved"] > WIDE):
            print(
                row,
                *(own.boundaries.iloc[:, 1:8].round(3).to_string() for own in (diagram, mirror)),
                sep="\n",
            )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=40)
    parser.add_argument("--draw", type=int, default=101, help="those up to 100 served to debug")
    parser.add_argument("--output", type=Path, default=RESULTS / "random_diagrams.csv")
    options = parser.parse_args()
    jobs = (delayed(checked)(number, options.draw, shown=True) for number in range(options.models))
    table = pd.DataFrame(row for rows in Parallel(n_jobs=-1)(jobs) for row in rows)
    table.to_csv(options.output, index=False, float_format="%.3g")
    print(f"{len(table)} isotherms, with {table['boundaries'].sum()} boundaries")
    print(f"{(table['faults'] != '').sum()} fail a check")
    print(f"{(table['widest_unresolved'] > WIDE).sum()} have an unresolved stretch over {WIDE}")
    print(f"CPU seconds: median {table['seconds'].median():.1f}, most {table['seconds'].max():.1f}")


if __name__ == "__main__":
    main()
