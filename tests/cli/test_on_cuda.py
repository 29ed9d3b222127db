"""Every command that computes obeys `--device cuda`, and says what it says on the CPU."""

import re
from pathlib import Path

import numpy as np
import pytest

from matexplore.demo.alloy import write_runs

pytestmark = pytest.mark.cuda

ALLOY = "ce fit atat --property energy --per-cell --mixing --cutoffs 4,3 --folds 3"
SCRIPTS = {
    "crystals": [
        "predict cifs --all",
        "predict GaN SrTiO3",
        "featurize cifs --dim 2",
        "init c.db --pool cifs --maximize --force",
        "add c.db cifs",
    ],
    "search": [
        "init c.db --pool pool.csv --measured known.csv --target 3 --force",
        "suggest c.db -n 3",
        "export c.db --predictions",
        "report c.db -o r.html",
        "backtest --pool pool.csv --labels answers.csv --target 3 --known 5 --trials 2 --runs 2",
    ],
    "goals": [
        "init g.db --pool pool.csv --measured known.csv --maximize --property gap "
        "--cost quick=0.1 --force",
        "suggest g.db -n 2",
        "status g.db --update",
    ],
    "alloy": [
        f"{ALLOY} -o m.json",
        "ce enumerate --lattice atat/lat.in --max-cells 4 -o all.extxyz --force",
        "ce features all.extxyz --lattice atat/lat.in --cutoffs 4",
        "ce predict m.json all.extxyz",
        "ce ground-states m.json --max-cells 4",
        "ce suggest m.json --max-cells 7 -n 1",
        "ce export m.json -o mc --force",
        "report m.json -o r.html",
    ],
}


@pytest.fixture
def inputs(cli, cifs):
    write_runs(Path("atat"))


def numbers(text):
    text = re.sub(r"\d{4}-\d\d-\d\dT\S+", "", text)  # the clock moves on between the two runs
    return np.array(re.findall(r"-?\d+\.?\d*(?:e[+-]?\d+)?", text), dtype=float)


@pytest.mark.parametrize("script", SCRIPTS)
def test_both_devices_print_the_same(cli, inputs, script):
    on_cpu, on_cuda = (
        [cli(f"{line} --device {d}") for line in SCRIPTS[script]] for d in ("cpu", "cuda")
    )
    for line, one, other in zip(SCRIPTS[script], on_cpu, on_cuda, strict=True):
        assert numbers(other) == pytest.approx(numbers(one), rel=0.01, abs=1e-3), line
