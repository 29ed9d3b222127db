"""The jobs of `commands.py`: each is a command line, and the same work in Python."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from experiments.speed.command_inputs import CATIONS, fcc
from matexplore import (
    Calculator,
    Campaign,
    Maximize,
    Minimize,
    Pool,
    Program,
    SearchSpace,
    backtest,
    featurize,
    predict,
    pretrain,
    write_report,
)
from matexplore.expansion import (
    ClusterExpansion,
    ClusterSpace,
    Ordering,
    enumerate_orderings,
    ground_states,
    suggest,
)
from matexplore.oracles import find_hull
from matexplore.pool.spaces import formulas, grid, mixture, substitute
from matexplore.thermo import design, monte_carlo, phase_diagram, sqs

FCC = "--lattice fcc --a 3.8 --species Cu,Au"


class Job(NamedTuple):
    """`call` is None if Python has no such call. A job that `compiles` is first run untimed."""

    line: str
    call: Callable[[], object] | None = None
    compiles: bool = False


def jobs(scale: int) -> dict[str, Job]:
    """By name. `scale` is 1 or 10."""
    found = {"help": Job("--help"), "demo": Job("demo demo")} if scale == 1 else {}
    for group in (_setup, _daily, _suggestions, _loops, _networks, _pools, _alloys, _thermo):
        found |= group(scale)
    return found


def _on(name: str, call: Callable[[Campaign], object]) -> Callable[[], object]:
    return lambda: call(Campaign.open(name))


def _setup(scale: int) -> dict[str, Job]:
    def begun(pool: Pool | SearchSpace, **options: object) -> Campaign:
        return Campaign(pool, {"y": Maximize()}, path="new.db", **options)

    init = "init new.db --goal y:maximize --pool"
    return {
        "init": Job(
            f"{init} pool.csv --measured known.csv",
            lambda: begun(Pool.from_table("pool.csv")).record_table("known.csv"),
        ),
        "init-related": Job(
            f"{init} pool.csv --related last_year.csv",
            lambda: begun(Pool.from_table("pool.csv"), related="last_year.csv"),
        ),
        "init-space": Job(
            f"{init} space.toml --measured films.csv",
            lambda: begun(SearchSpace.read("space.toml")).record_table("films.csv"),
        ),
        "init-molecules": Job(
            f"{init} molecules.csv", lambda: begun(Pool.from_table("molecules.csv"))
        ),
        "init-formulas": Job(
            f"{init} formulas.csv", lambda: begun(Pool.from_table("formulas.csv"))
        ),
        "init-structures": Job(
            f"{init} crystals.extxyz", lambda: begun(Pool.from_structures("crystals.extxyz"))
        ),
        "add": Job("add pool.db more.csv", _on("pool.db", lambda c: c.add("more.csv"))),
        "add-without-ids": Job(
            "add unnamed.db more_unnamed.csv",
            _on("unnamed.db", lambda c: c.add("more_unnamed.csv")),
        ),
        "columns": Job(
            "columns pool.db --role x5=note", _on("pool.db", lambda c: c.set_roles({"x5": "note"}))
        ),
        "goal": Job("goal pool.db --minimize", _on("pool.db", lambda c: c.set_goal(Minimize()))),
        "filter": Job(
            "filter pool.db --where 'T + 100 * x0 < 800'",
            _on("pool.db", lambda c: c.filter(where="T + 100 * x0 < 800")),
        ),
    }


def _daily(scale: int) -> dict[str, Job]:
    return {
        "record": Job(
            "record pool.db c5000 0.5", _on("pool.db", lambda c: c.record({"c5000": 0.5}))
        ),
        "record-table": Job(
            "record pool.db --from later.csv", _on("pool.db", lambda c: c.record_table("later.csv"))
        ),
        "retract": Job("retract pool.db c1", _on("pool.db", lambda c: c.retract("c1"))),
        "reserve": Job("reserve pool.db c5001", _on("pool.db", lambda c: c.reserve("c5001"))),
        "withdraw": Job("withdraw pool.db c5000", _on("pool.db", lambda c: c.withdraw("c5000"))),
        "status": Job("status pool.db", _on("pool.db", Campaign.status)),
        "status-goals": Job("status goals.db", _on("goals.db", Campaign.status)),
        "status-update": Job("status pool.db --update", _on("pool.db", Campaign.chance_of_better)),
        "export": Job("export pool.db -o out.csv", _on("pool.db", lambda c: c.export("out.csv"))),
        "export-front": Job(
            "export goals.db --front -o out.csv",
            _on("goals.db", lambda c: c.export("out.csv", front=True)),
        ),
        "export-predictions": Job(
            "export pool.db --predictions -o out.csv",
            _on("pool.db", lambda c: c.export("out.csv", predictions=True)),
        ),
        "report": Job("report pool.db", _on("pool.db", lambda c: write_report(c, "out.html"))),
        "report-space": Job(
            "report space.db", _on("space.db", lambda c: write_report(c, "out.html"))
        ),
    }


def _suggestions(scale: int) -> dict[str, Job]:
    found = {}
    for kind in ("pool", "space", "molecules", "related", "goals", "costs"):
        name = "suggest" if kind == "pool" else f"suggest-{kind}"
        found[name] = Job(f"suggest {kind}.db -n 5", _on(f"{kind}.db", lambda c: c.suggest(5)))
    return found


def _loops(scale: int) -> dict[str, Job]:
    trials = 2 * scale
    return {
        "run-program": Job(
            "run pool.db --command ./measure.sh --trials 4 --batch 2",
            _on("pool.db", lambda c: c.run(Program("./measure.sh"), trials=4, batch=2)),
        ),
        "run-calculator": Job(
            f"run crystals.db --calculator emt --competitors elements.extxyz --trials {trials}",
            _on(
                "crystals.db",
                lambda c: c.run(Calculator("emt"), trials=trials, competitors="elements.extxyz"),
            ),
        ),
        "backtest": Job(
            "backtest --pool pool.csv --labels answers.csv --goal y:maximize --trials 10 --runs 2",
            lambda: backtest(
                Pool.from_table("pool.csv"), "answers.csv", {"y": Maximize()}, trials=10, runs=2
            ),
        ),
    }


def _networks(scale: int) -> dict[str, Job]:
    return {
        "featurize": Job(
            "featurize crystals.extxyz -o out.csv", lambda: featurize("crystals.extxyz")
        ),
        "predict": Job("predict crystals.extxyz -o out.csv", lambda: predict("crystals.extxyz")),
        "pretrain": Job(
            "pretrain crystals.extxyz --label y --epochs 2 -o out.safetensors",
            lambda: pretrain("crystals.extxyz", "y", "out.safetensors", epochs=2),
        ),
    }


def _pools(scale: int) -> dict[str, Job]:
    """About 10,000 rows or 100 crystals, times the scale."""
    rule = "T + 10 * hours < 700"
    settings = {"T": range(300, 800, 5), "hours": range(1, 21), "rate": range(1, 8 * scale + 1)}
    step = 0.05 if scale == 1 else 0.025
    parts = ["Fe", "Co", "Ni", "Cr", "Mn"]
    pattern = "Li(x)Na(1-x)Co(y)Ni(1-y)O2"
    temperatures = range(1, scale + 1)
    elements = CATIONS[: 11 if scale == 1 else 32]
    return {
        "pool-grid": Job(
            f"pool grid T=300:795:5 hours=1:20:1 rate=1:{8 * scale}:1 --where '{rule}' -o out.csv",
            lambda: grid(settings, where=[rule]),
        ),
        "pool-mixture": Job(
            f"pool mixture {' '.join(parts)} --step {step} -o out.csv",
            lambda: mixture(parts, step=step),
        ),
        "pool-formulas": Job(
            f"pool formulas '{pattern}' --step 0.01 --setting hours=1:{scale}:1 -o out.csv",
            lambda: formulas(pattern, step=0.01, settings={"hours": temperatures}),
        ),
        "pool-substitute": Job(
            f"pool substitute prototype.cif --elements {','.join(elements)} -o out.extxyz",
            lambda: substitute("prototype.cif", elements),
        ),
    }


def _alloys(scale: int) -> dict[str, Job]:
    cells = 8 if scale == 1 else 11  # which give 631 and 5,000 orderings or so
    structures = 4 * scale

    def model() -> ClusterExpansion:
        return ClusterExpansion.load("alloy.json")

    def model_and_orderings() -> tuple[ClusterExpansion, Iterable[Ordering]]:
        loaded = model()
        return loaded, enumerate_orderings(loaded.space.lattice, cells)

    return {
        "ce-enumerate": Job(
            f"ce enumerate {FCC} --max-cells {cells} -o out.extxyz",
            lambda: list(enumerate_orderings(fcc(), cells)),
        ),
        "ce-fit": Job(
            f"ce fit runs.extxyz {FCC} --property e -o out.json",
            lambda: ClusterExpansion.fit("runs.extxyz", fcc(), "e"),
        ),
        "ce-predict": Job(
            "ce predict alloy.json orderings.extxyz -o out.csv",
            lambda: model().predict("orderings.extxyz"),
        ),
        "ce-features": Job(
            f"ce features orderings.extxyz {FCC} --cutoffs 6,4 -o out.csv",
            lambda: Pool.from_correlations(ClusterSpace.within(fcc(), [6, 4]), "orderings.extxyz"),
        ),
        "ce-ground-states": Job(
            f"ce ground-states alloy.json --max-cells {cells}",
            lambda: ground_states(*model_and_orderings()),
        ),
        "ce-suggest": Job(
            f"ce suggest alloy.json --max-cells {cells}",
            lambda: suggest(*model_and_orderings()),
        ),
        "ce-export": Job(f"ce export alloy.json --max-cells {cells} -o atat"),
        "ce-report": Job("report alloy.json"),
        "ce-run": Job(
            f"ce run {FCC} --calculator emt --aim error --structures {structures} -o loop",
            lambda: find_hull(fcc(), Calculator("emt"), "loop", structures=structures, aim="error"),
        ),
    }


def _thermo(scale: int) -> dict[str, Job]:
    repeats = [6, 6, 6] if scale == 1 else [12, 12, 14]
    cell = "--supercell " + ",".join(map(str, repeats))
    shares = {"Au": 0.5}
    sites = 200 * scale
    effort = f"--sites {sites} --sweeps 32 -o diagram"

    def binary() -> ClusterExpansion:
        return ClusterExpansion.load("binary.json")

    def ternary() -> ClusterExpansion:
        return ClusterExpansion.load("ternary.json")

    found = {
        "ce-design": Job(
            f"ce design alloy.json {cell} --minimize --sweeps 5",
            lambda: design(ClusterExpansion.load("alloy.json"), repeats, -np.inf, sweeps=5),
        ),
        "ce-mc": Job(
            f"ce mc binary.json {cell} --temperatures 900 --concentration Au=0.5 --sweeps 400",
            lambda: monte_carlo(binary(), repeats, [900], concentrations=shares, sweeps=400),
        ),
        "ce-mc-free-energy": Job(
            f"ce mc binary.json {cell} --temperatures 900 --mu Au=0 --sweeps 400 --free-energy",
            lambda: monte_carlo(
                binary(), repeats, [900], mu={"Au": 0}, sweeps=400, free_energy=True
            ),
        ),
        "ce-phase-diagram": Job(
            f"ce phase-diagram binary.json --temperatures 300,600 {effort}",
            lambda: phase_diagram(binary(), [300, 600], sites=sites, sweeps=32),
        ),
        "ce-phase-diagram-ternary": Job(
            f"ce phase-diagram ternary.json --temperatures 900 {effort}",
            lambda: phase_diagram(ternary(), [900], sites=sites, sweeps=32),
        ),
        "ce-sqs": Job(
            f"ce sqs {FCC} {cell} --concentration Au=0.5 -o out.extxyz",
            lambda: sqs(fcc(), shares, supercell=repeats),
        ),
    }
    return {name: job._replace(compiles=True) for name, job in found.items()}
