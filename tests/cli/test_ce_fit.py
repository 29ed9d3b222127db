import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matexplore.crystals.read import iter_structures
from matexplore.expansion import ClusterExpansion

BCC = "--lattice bcc --a 0.9 --species Fe,Co"
FIT = f"ce fit all.extxyz {BCC} --property energy --labels energies.csv"


@pytest.fixture
def energies(cli):
    """Unlike nearest neighbours per atom, from pymatgen's neighbour list."""
    assert cli(f"ce enumerate {BCC} --max-cells 6 -o all.extxyz").split()[-1] == "137"
    values = {}
    for name, structure in iter_structures("all.extxyz", on_lattice=True):
        i, j = np.array(structure.atomic_numbers)[np.array(structure.get_neighbor_list(0.8)[:2])]
        values[name] = -(i != j).mean()
    pd.Series(values, name="energy").rename_axis("id")[:60].to_csv("energies.csv")
    return values


@pytest.mark.parametrize("method", ["bayes", "sparse", "vcx", "ga"])
def test_enumerate_fit_and_predict_larger_cells(cli, energies, method):
    printed = cli(f"{FIT} --cutoffs 1.6,1 --method {method} --folds 2 -o m.json")
    assert float(re.search(r"nested 2-fold RMSE +(\S+)", printed)[1]) < 1e-6
    cli("ce predict m.json all.extxyz -o out.csv")
    table = pd.read_csv("out.csv", index_col="id")
    assert table["prediction"].to_dict() == pytest.approx(energies, abs=1e-6)
    model = ClusterExpansion.load("m.json")
    assert model.result.eci[:4].tolist() == pytest.approx([-0.5, 0, 0.5, 0], abs=1e-6)
    model.save("again.json")
    assert Path("again.json").read_text() == Path("m.json").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_small_cells_do_not_put_the_interaction_on_a_distant_alias(cli, energies, seed):
    truth = pd.Series(energies, name="energy").rename_axis("id")
    (truth[:10] + np.random.default_rng(seed).normal(0, 0.005, 10)).to_csv("energies.csv")
    cli(f"{FIT} --cutoffs 3.5 --folds 0 -o m.json")
    found = ClusterExpansion.load("m.json").predict("all.extxyz")
    errors = (found["prediction"] - truth).abs()
    assert errors.mean() < 0.015
    assert (errors < 2 * found["sd"]).mean() > 0.8


def test_ids_last_and_computed_values_are_not_overwritten(cli, energies):
    line = f"ce enumerate {BCC} --min-cells 6 --max-cells 7 --concentration Co=0.5 -o all.extxyz"
    cli(line)
    assert {name for name, _ in iter_structures("all.extxyz", on_lattice=True)} < set(energies)
    Path("all.extxyz").write_text(Path("all.extxyz").read_text().replace(" id=", " energy=1 id="))
    assert "is not a file of ideal orderings" in cli(line, fails=True)


@pytest.mark.parametrize(
    ("cutoff", "remark"), [(0.779, "misses clusters of 0.7794"), (0.5, "none")]
)
def test_a_cutoff_that_falls_short_is_remarked(cli, energies, caplog, cutoff, remark):
    cli(f"{FIT} --cutoffs {cutoff} --folds 0")
    assert remark in caplog.text


def test_what_the_data_cannot_determine_is_named(cli, energies):
    assert re.search(r"undetermined ECIs +\d", cli(f"{FIT} --smallest 20,50 --folds 0"))
    assert re.search(r"undetermined ECIs +none", cli(f"{FIT} --smallest 2,1 --folds 0"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"ce fit all.extxyz {BCC} --property gap --cutoffs 5", "no structure has a label 'gap'"),
        (f"{FIT.replace('Fe,Co', 'Cu,Ni')} --cutoffs 1.6", "but the lattice has only Cu, Ni"),
        (f"{FIT.replace('bcc', 'fcc')} --cutoffs 1.6", "off the lattice"),
        (f"{FIT.replace('bcc', 'cubic')} --cutoffs 1.6", "no such file or lattice"),
        (f"{FIT} --cutoffs 12,12", "the limit is"),
        (f"{FIT} --cutoffs 5,x", "give a finite number"),
        (f"{FIT} --cutoffs 1.6 -o energies.csv", "also an input"),
        (f"{FIT} --cutoffs 1.6,1 --method recipe", "unresolved: add structures"),
        (f"ce enumerate {BCC} --max-cells 40 -o new.extxyz", "structures"),
        (f"ce enumerate {BCC} --max-cells 3 --concentration Co=0.1 -o new.extxyz", "no ordering"),
        ("ce predict energies.csv all.extxyz", "not a matexplore cluster expansion"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cli, energies, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in cli(line, fails=True).splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_damaged_and_newer_models_are_refused(cli, energies):
    cli(f"{FIT} --cutoffs 1.6,1 --folds 0 -o m.json")
    content = json.loads(Path("m.json").read_text())
    for key, value, cause in [
        ("format_version", 4, "newer"),
        *((k, None, "damaged") for k in content.keys() - {"ewald", "probability", "averaged_sd"}),
    ]:
        Path("bad.json").write_text(json.dumps(content | {key: value}))
        assert cause in cli("ce predict bad.json all.extxyz", fails=True), key


def test_real_dft_data(cli, data):
    printed = cli(
        f"ce fit {data}/alloys/AgPd_fcc.extxyz --lattice fcc --a 4.09 --species Ag,Pd "
        "--cutoffs 13.5,6.5,6.0 --property mixing_energy"
    )
    assert 0.0015 < float(re.search(r"nested 10-fold RMSE +(\S+)", printed)[1]) < 0.0019
