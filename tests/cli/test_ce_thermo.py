import sys
from pathlib import Path

import pandas as pd
import pytest
from ase.io import read

from matexplore.demo.alloy import write_runs
from matexplore.expansion import ClusterExpansion

RUN = "ce run --lattice fcc --a 3.8 --species Cu,Au --max-cells 4 -o loop"


@pytest.fixture
def model(cli):
    write_runs(Path("runs"))
    cli("ce fit runs --property energy --per-cell --mixing --cutoffs 4,3 --folds 0 -o m.json")


def test_monte_carlo_writes_its_states_and_says_what_mu_means(cli, model):
    line = "ce mc m.json --supercell 4,4,4 --temperatures 900,1200 --mu Au=-0.1:0.1:0.1"
    line += " --sweeps 200 -o t.csv --snapshots s.extxyz"
    assert "exp(-(E - mu N)/kT)" in cli(line) == cli(line)
    table = pd.read_csv("t.csv")
    assert table.query("temperature == 900")["Au"].is_monotonic_increasing
    assert table["mu_convention"].str.contains("zero for").all()
    assert [len(atoms) for atoms in read("s.extxyz", ":")] == [64] * 6


def test_a_diagram_is_a_page_and_tables_that_replace_only_their_own_kind(cli, model):
    line = "ce phase-diagram m.json --temperatures 3000 --sites 200 --sweeps 32 --max-cells 4 -o d"
    assert "one phase" in cli(line) == cli(line)
    assert "data:image/png" in Path("d/diagram.html").read_text()
    assert list(pd.read_csv("d/boundaries.csv"))[:3] == ["temperature", "x_low", "x_high"]
    Path("d/points.csv").write_text("mine,also\n1,2\n")
    assert "points.csv" in cli(line, fails=True)


def test_a_quasirandom_structure_of_thirds(cli):
    line = "ce sqs --lattice fcc --a 4 --species Cu,Ag,Au --concentration Cu=1/3 -o s.extxyz"
    assert "more of Ag, Au" in cli(f"{line} --supercell 3,2,2", fails=True)
    cli(f"{line} --concentration Ag=1/3 --supercell 3,2,2")
    assert read("s.extxyz").get_chemical_formula() == "Ag4Au4Cu4"


def test_a_concentration_may_have_a_decimal_comma_but_no_list(cli):
    line = "ce sqs --lattice fcc --a 4 --species Cu,Au --cells 8 --steps 100 -o s.extxyz"
    cli(f"{line} --concentration Au=0,25")
    assert read("s.extxyz").get_chemical_formula() == "Au2Cu6"
    for share in "0.25,0.5", "0.1:0.9:0.2":
        assert "no list or steps" in cli(f"{line} --concentration Au={share}", fails=True)


def test_a_quasirandom_structure_goes_to_vasp_and_replaces_no_poscar(cli):
    line = "ce sqs --lattice fcc --a 4 --species Cu,Au --concentration Au=0.5 --cells 8 -o POSCAR"
    cli(f"{line} --steps 1000")
    assert read("POSCAR").get_chemical_formula() == "Au4Cu4"
    assert "already exists" in cli(line, fails=True)


def test_the_alloy_loop_goes_on_with_a_larger_budget_and_only_with_its_own_oracle(cli):
    assert "not confirmed" in cli(f"{RUN} --calculator emt --structures 11")
    before = {path: path.stat().st_mtime_ns for path in Path("loop/runs").iterdir()}
    shown = cli(f"{RUN} --calculator emt")
    assert "is confirmed" in shown
    assert "AuCu3" in shown
    assert len(before) == 11
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    assert ClusterExpansion.load("loop/model.json").training.structures > 20
    assert "came from emt" in cli(f"{RUN} --command {sys.executable}", fails=True)


def test_a_program_that_always_fails_ends_the_alloy_loop(cli):
    assert "5 runs in a row failed" in cli(f"{RUN} --command false", fails=True)
    assert len(list(Path("loop/failed").iterdir())) == 5


def test_a_prototype_leads_to_the_stiffest_compound(cli):
    from ase.build import bulk

    bulk("CuAu", "cesiumchloride", a=3.1).write("b2.cif")
    cli("pool substitute b2.cif --elements Al,Ag,Pt,Ni -o all.extxyz")
    cli("init c.db --pool all.extxyz --goal bulk_modulus:maximize")
    assert "NiPt" in cli("run c.db --calculator emt --trials 12").split("best")[-1].replace(
        "PtNi", "NiPt"
    )
