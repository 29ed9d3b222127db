"""A whole search on the textbook crystals, with their known gaps in place of a laboratory."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from matexplore.campaign.backtesting import backtest
from matexplore.campaign.campaign import Campaign
from matexplore.demo.alloy import write_runs
from matexplore.demo.textbook import textbook_crystals
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.outputs import write_new_files
from matexplore.pool.pool import Pool
from matexplore.report.backtest_plot import plot_backtest, summarize_backtest
from matexplore.search.goals import Target
from matexplore.tables.write import csv_text

log = logging.getLogger(__name__)

TARGET = 2.534
KNOWN = 8
TRIALS = 12
RUNS = 20


@dataclass(frozen=True)
class Demo:
    candidates: int
    trials: pd.DataFrame
    summary: pd.DataFrame
    campaign: Path
    plot: Path


def run_demo(folder: Path | None = None, device: Device = None) -> Demo:
    """Leave a campaign, a plot, the CIFs and gaps that it started from, and an ATAT folder."""
    resolve_device(device, work=0)  # a wrong name is refused before anything is written
    folder = folder or _unused_folder()
    path = folder / "campaign.db"
    plot = folder / "progress.png"
    measured = folder / "measured.csv"
    cifs = folder / "cifs"
    runs = folder / "atat"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for output in (path, plot, measured, cifs, runs):
            if output.exists():
                raise InputError(f"{output}: already exists; give the demo a new folder")
        cifs.mkdir()
    except OSError as error:
        raise InputError(f"{folder}: cannot hold the demo ({error.strerror})") from error

    write_runs(runs)
    structures, gaps = textbook_crystals()
    log.info("Featurising %d crystals", len(structures))
    write_new_files(cifs, {f"{name}.cif": s.to(fmt="cif") for name, s in structures.items()})
    pool = Pool.from_structures(cifs, device=device)
    goal = Target(TARGET)

    # As in Adachi 2021, nothing that is known at the start lies within 20% of the target.
    far = [name for name in pool.ids if goal.loss(gaps[name]) > 0.2 * TARGET]
    rng = np.random.default_rng(0)
    starts = [rng.choice(far, KNOWN, replace=False).tolist() for _ in range(RUNS)]
    known = pd.DataFrame({"id": starts[0], "band_gap": map(gaps.get, starts[0])})
    write_new_files(folder, {measured.name: csv_text(known)})
    campaign = Campaign(pool, goal, path=path, property_name="band_gap", device=device)
    campaign.record({name: gaps[name] for name in starts[0]})
    picks = campaign.run(lambda candidate: gaps[candidate.id], TRIALS)["id"]
    trials = campaign.suggestions()[["number", "id", "mean", "sd"]]
    trials = trials.rename(columns={"number": "trial", "mean": "predicted"})
    trials["measured"] = [gaps[name] for name in picks]

    log.info("Repeating the search from %d starts, to compare it with random search", RUNS)
    tables = []
    for run, start in enumerate(starts):
        one_run = backtest(pool, gaps, goal, known=start, trials=TRIALS, runs=1, device=device)
        tables.append(one_run.assign(run=run))
    table = pd.concat(tables)
    title = f"Band gaps in eV of {len(pool)} textbook crystals: mean of {RUNS} starts, 95% band"
    plot_backtest(table, goal, method="matexplore", path=plot, title=title)
    return Demo(
        candidates=len(pool),
        trials=trials,
        summary=summarize_backtest(table),
        campaign=path,
        plot=plot,
    )


def _unused_folder() -> Path:
    """Return the first of matexplore-demo, matexplore-demo-2, ... that does not exist."""
    folder = Path("matexplore-demo")
    number = 1
    while folder.exists():
        number += 1
        folder = Path(f"matexplore-demo-{number}")
    return folder
