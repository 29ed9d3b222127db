import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matexplore import read_structures
from matexplore.demo.alloy import write_runs
from matexplore.expansion import ClusterExpansion
from matexplore.expansion.fitter import Fitter

ANY_FOLDS = "ce fit runs --property energy --per-cell --mixing -o m.json"
FIT = f"{ANY_FOLDS} --folds 3"


@pytest.fixture
def runs(cli):
    write_runs(Path("runs"))


def test_totals_become_mixing_energies_with_exact_zeros(cli, runs):
    assert re.search(r"unit +per atom", cli(f"{FIT} --table t.csv"))
    totals = {
        k: (float(s.properties["energy"]), s.composition)
        for k, s in read_structures("runs").items()
    }
    pure = {c.reduced_formula: total for total, c in totals.values() if c.num_atoms == 1}
    expected = {
        name: (total - sum(pure[e] * c[e] for e in pure)) / c.num_atoms
        for name, (total, c) in totals.items()
    }
    table = pd.read_csv("t.csv", dtype={"id": str}, index_col="id")
    assert table["value"].to_dict() == pytest.approx(expected, abs=1e-12)
    assert table["displacement"].max() > 0.01
    predicted = ClusterExpansion.load("m.json").predict("runs")["prediction"]
    assert predicted[["0", "1"]].tolist() == [0, 0]
    assert (predicted - table["value"]).abs().mean() < 0.002


def test_failed_and_foreign_runs_are_named_and_left_out(cli, runs, caplog):
    Path("runs/5/error").touch()
    Path("runs/6/energy").unlink()
    Path("runs/9/energy").write_text("*******")
    Path("runs/7/str.out").write_text(Path("runs/7/str.out").read_text().replace("Cu", "Ni"))
    Path("runs/8/POSCAR.static").write_text("not read")
    assert re.search(r"structures +36", cli(f"{FIT} --cutoffs 4"))
    for part in (
        "5/str.out: its folder holds an `error`",
        "left out: '6'",
        "9/str.out: its `energy`",
        "'7': holds Ni",
    ):
        assert part in caplog.text
    assert "POSCAR" not in caplog.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ce fit runs --property energy", "give --per-cell"),
        ("ce fit runs/1 --property energy", "give --lattice"),
        ("ce design m.json --supercell 4,4 --minimize", "3 or 9 whole numbers"),
        ("ce design m.json --supercell 99,99,99 --minimize", "100,000"),
        ("ce suggest m.json", "either candidate structures"),
        ("ce suggest m.json runs", "no candidate"),
        ("ce export m.json -o runs", "already exists"),
        ("report m.json -o m.json", "also an input"),
    ],
)
def test_a_mistake_is_one_line(cli, runs, line, cause):
    cli(f"{ANY_FOLDS} --cutoffs 4 --folds 0")
    line = line.replace("runs/[2-9]", " ".join(f"runs/{n}" for n in range(2, 10)))
    assert cause in cli(line, fails=True).splitlines()[-1]


def test_ground_states_and_suggestions_are_written_for_dft_and_read_back(cli, runs):
    cli(f"{FIT} --cutoffs 6,4")
    model = ClusterExpansion.load("m.json")
    for command, place in [("ground-states", "hull"), ("suggest --aim hull", "next.extxyz")]:
        rows = json.loads(cli(f"ce {command} m.json --max-cells 6 -o {place} --json"))
        assert model.predict(place)["prediction"].to_dict() == pytest.approx(
            {row["id"]: row["prediction"] for row in rows}
        )
    assert json.loads(cli("ce suggest m.json next.extxyz -n 1 --json"))[0]["id"] in read_structures(
        "next.extxyz"
    )


def test_the_report_is_offline_and_keeps_text_as_text(cli, runs):
    Path("runs/0").rename("runs/<img src=x>")
    cli(FIT)
    cli("report m.json")
    page = Path("m.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("<img") == 6
    assert "&lt;img src=x&gt;" in page
    assert "Verdict: Good" in page
    assert not re.search("https?:|<script", re.sub(r'"data:[^"]*"', "", page))


def test_the_report_calls_a_fit_to_noise_poor(cli, runs):
    noise = pd.Series(np.random.default_rng(0).normal(size=40), name="y").rename_axis("id")
    noise.to_csv("noise.csv")
    cli("ce fit runs --labels noise.csv --property y --folds 3 -o m.json")
    cli("report m.json")
    assert "Verdict: Poor" in Path("m.html").read_text(encoding="utf-8")


def test_a_campaign_on_correlations_finds_the_lowest_ordering(cli, runs):
    cli(f"{FIT} --cutoffs 6,4")
    cli("ce enumerate --lattice runs/lat.in --max-cells 7 -o all.extxyz")
    cli("ce predict m.json all.extxyz -o truth.csv")
    cli("ce features all.extxyz --lattice runs/lat.in --cutoffs 4.1,3 -o x.csv")
    cli(
        "backtest --pool x.csv --labels truth.csv --property prediction --minimize "
        "--trials 8 --runs 1 -o b.csv"
    )
    assert pd.read_csv("b.csv")["best"].min() < pd.read_csv("truth.csv")["prediction"].min() + 1e-3


def test_relaxed_structures_are_never_overwritten_by_ideal_ones(cli, runs):
    line = "ce enumerate --lattice runs/lat.in --max-cells 2 -o all.extxyz"
    cli(line)
    Path("all.extxyz").write_text(Path("all.extxyz").read_text().replace("1.925", "1.93"))
    assert "is not a file of ideal orderings" in cli(line, fails=True)


def test_a_real_atat_slab(cli, data):
    with tarfile.open(data / "alloys/PdPtAg_111_atat.tar.gz") as archive:
        archive.extractall(filter="data")
    cli("ce fit PdPtAg_111_atat --property energy --per-cell --cutoffs 4.3,3.1 --folds 3 -o m.json")
    model = ClusterExpansion.load("m.json")
    ideal = read_structures(data / "alloys/PdPtAg_111_ideal.extxyz")
    expected = sorted(s.properties["energy_per_active_site"] for s in ideal.values())
    assert sorted(model.examples.values) == pytest.approx(expected)
    assert (model.unit, model.training.rmse < 0.006) == ("per mixing site", True)
    cli("ce ground-states m.json --max-cells 2 -o hull.extxyz")
    assert {round(max(s.lattice.abc), 2) for s in read_structures("hull.extxyz").values()} == {
        32.16
    }


def test_a_fit_at_one_composition_claims_no_ground_state_at_another(cli, runs, caplog):
    halves = [
        f"runs/{k}" for k, s in read_structures("runs").items() if s.reduced_formula == "CuAu"
    ]
    cli(f"ce fit {' '.join(halves)} --lattice runs/lat.in --property energy --per-cell -o m.json")
    assert {
        row["Au"] for row in json.loads(cli("ce ground-states m.json --max-cells 4 --json"))
    } == {0.5}
    assert "kept to the compositions" in caplog.text


def test_intervals_that_prove_too_narrow_are_widened(cli, runs, monkeypatch):
    real = Fitter.held_out

    def overconfident(*arguments):
        mean, sd = real(*arguments)
        return mean, sd / 10

    cli(f"{ANY_FOLDS} --cutoffs 4,3 --folds 0")
    before = ClusterExpansion.load("m.json").predict("runs")["sd"]
    monkeypatch.setattr(Fitter, "held_out", overconfident)
    assert "widened" in cli(f"{FIT} --cutoffs 4,3")
    assert (ClusterExpansion.load("m.json").predict("runs")["sd"] / before).between(6, 16).all()
