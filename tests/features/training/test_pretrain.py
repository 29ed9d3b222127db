import itertools
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition, Element, Lattice, Structure

from matexplore import Pool, predict, pretrain
from matexplore.errors import InputError
from matexplore.features import Extractor
from matexplore.features.training import loop
from matexplore.features.training.muon import Muon, orthogonalize
from matexplore.features.training.pretrain import split_by_formula


@pytest.fixture(scope="module")
def salts():
    """Labelled with a smooth function of their elements, which a few epochs can learn."""
    metals, anions = "Li Na K Rb Cs Mg Ca Sr Ba Zn Cd Ag", "F Cl Br I O S Se Te"
    return {
        a + b: Structure(
            Lattice.cubic(4),
            [a, b],
            [[0, 0, 0], [0.5, 0.5, 0.5]],
            properties={"Ionicity": 100 * (Element(b).X - Element(a).X) - 150},
        )
        for a, b in itertools.product(metals.split(), anions.split())
    }


@given(st.lists(st.sampled_from("abcdefghij"), min_size=3).filter(lambda f: len(set(f)) > 2))
def test_a_split_shares_no_formula_and_loses_no_row(formulas):
    parts = split_by_formula(formulas, (70, 15, 15), seed=1)
    assert all(parts)
    assert sorted(itertools.chain(*parts)) == list(range(len(formulas)))
    assert sum(len({formulas[row] for row in part}) for part in parts) == len(set(formulas))


def test_training_learns_and_the_file_predicts_in_the_labels_units(salts, tmp_path):
    state = torch.get_rng_state()
    record = pretrain(salts, "ionicity", tmp_path / "m", epochs=40, batch_size=8).training
    assert torch.equal(state, torch.get_rng_state())
    assert record["crystals"] == [66, 15, 15]
    predicted = predict(salts, model=tmp_path / "m")
    errors = [abs(predicted[name] - s.properties["Ionicity"]) for name, s in salts.items()]
    assert max(record["test_mae"], sum(errors) / len(errors)) < 15  # the labels' sd is 70
    assert {path.name for path in tmp_path.iterdir()} == {"m", ".matexplore-outputs"}


def test_the_best_epoch_is_kept_and_not_the_last(salts, tmp_path, monkeypatch):
    seen = []
    scripted = iter([0.7, 0.5, 0.1, 0.9])

    def error(extractor, _):
        seen.append(extractor.fingerprint())
        return next(scripted)

    monkeypatch.setattr(loop, "mean_absolute_error", error)
    assert pretrain(salts, "ionicity", tmp_path / "m", epochs=3).fingerprint() == seen[2] != seen[3]


def test_an_interrupted_run_resumes_to_the_same_weights(salts, tmp_path, monkeypatch):
    def start(name, **changes):
        changes["device"] = "cpu"
        return pretrain(salts, "ionicity", tmp_path / name, epochs=4, refit=3, **changes)

    unbroken = start("a")
    real = loop._train_epoch
    epochs = []

    def fragile(*arguments):
        epochs.append(arguments[3])
        if len(epochs) in (3, 7):
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(loop, "_train_epoch", fragile)
    with pytest.raises(KeyboardInterrupt):
        start("b")
    with pytest.raises(InputError, match="other data or settings"):
        start("b", seed=1)
    with pytest.raises(KeyboardInterrupt):
        start("b")
    assert start("b").to_bytes() == unbroken.to_bytes()
    assert epochs == [0, 1, 2, 2, 3, 0, 1, 1, 2]
    assert not list(tmp_path.glob("*resume"))


def test_fine_tuning_starts_from_the_given_model_with_labels_from_a_table(salts, tmp_path):
    rows = [f"{name};{number},5" for number, name in enumerate(salts)]
    (tmp_path / "y.csv").write_text("\n".join(["id;Y", *rows]))
    options = {"labels": tmp_path / "y.csv", "init": "shipped", "learning_rate": 1e-6}
    tuned = pretrain(salts, "y", tmp_path / "m", epochs=1, device="cpu", **options)
    assert 40 < tuned.labels[0].mean < 56
    start = Extractor.load().network.hidden.weight
    torch.testing.assert_close(tuned.network.hidden.weight, start, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("label", "unit"), [("band_gap", 1), ("band_gap", 1000), ("bulk_modulus_GPa", 10)]
)
def test_fine_tuning_begins_at_the_models_own_error_in_any_unit(salts, tmp_path, label, unit):
    own = predict(salts, all=True).rename(columns={"prediction": "band_gap"})[label]
    values = (own + 0.01) * np.random.default_rng(0).uniform(0.9, 1.1, len(own))
    labels = (unit * values).to_dict()
    tuned = pretrain(salts, label, tmp_path / "m", labels=labels, init="shipped", epochs=0)
    found = predict(salts, model=tmp_path / "m")
    assert found.to_numpy() == pytest.approx(unit * own.to_numpy(), rel=0.03, abs=1e-4)
    assert tuned.training["best_epoch"] == 0


def test_a_label_that_its_old_scale_cannot_hold_begins_from_a_regression(salts, tmp_path):
    labels = (predict(salts, all=True)["bulk_modulus_GPa"] - 30).to_dict()
    options = {"labels": labels, "init": "shipped", "epochs": 0}
    figures = pretrain(salts, "bulk_modulus_GPa", tmp_path / "m", **options).training["test"]
    assert figures["bulk_modulus_GPa"]["mae"] < 0.2 * figures["bulk_modulus_GPa"]["mae_of_mean"]


def test_fine_tuning_keeps_the_other_predictions_unless_asked_not_to(salts, tmp_path):
    before = predict(salts, all=True).rename(columns={"prediction": "band_gap"})
    tuned = pretrain(salts, "ionicity", tmp_path / "m", init="shipped", epochs=10)
    after = predict(salts, all=True, intervals=True, model=tmp_path / "m")
    assert tuned.training["validation_mae"] < tuned.history["validation_mae"][0]
    for name in "band_gap", "formation_energy_eV_atom", "bulk_modulus_GPa":
        assert (after[name] - before[name]).abs().mean() < 0.2 * before[name].std()
    assert list(tuned.training["test"]) == ["ionicity"]
    alone = pretrain(salts, "ionicity", tmp_path / "a", init="shipped", epochs=1, keep_labels=False)
    assert [label.name for label in alone.labels] == ["ionicity"]


def test_a_refit_learns_the_held_out_crystals_and_keeps_the_tests_figures(salts, tmp_path):
    noise = dict(zip(salts, np.random.default_rng(0).normal(size=len(salts)), strict=True))
    options = {"labels": noise, "epochs": 2, "batch_size": 8, "split": (50, 25, 25)}
    plain = pretrain(salts, "noise", tmp_path / "a", **options)
    options |= {"init": tmp_path / "a", "epochs": 0, "learning_rate": 0.01}
    refitted = pretrain(salts, "noise", tmp_path / "b", refit=150, **options)
    assert refitted.training["test"] == plain.training["test"]
    found = predict(salts, model=tmp_path / "b", intervals=True)
    assert (found["prediction"] - pd.Series(noise)).abs().mean() < plain.training["test_mae"] / 4
    assert len(refitted.error_bars.places) == len(salts)


def test_each_epochs_figures_reach_the_callback_and_the_files_table(salts, tmp_path):
    calls = []
    pretrain(salts, "ionicity", tmp_path / "m", epochs=8, batch_size=8, on_epoch=calls.append)
    table = Extractor.load(tmp_path / "m").history
    pd.testing.assert_frame_equal(table, pd.DataFrame(calls)[table.columns])
    assert table["epoch"].tolist() == list(range(9))
    # The mean absolute value of a standardised label is about 0.8.
    assert 1 > table["training_loss"][1] > 0.5 > table["training_loss"][8]


def test_a_missing_label_is_named(salts, tmp_path):
    with pytest.raises(InputError, match="no structure has a label 'gap'"):
        pretrain(salts, "gap", tmp_path / "m")


def test_a_cgcnn_folder_trains_as_it_is(salts, tmp_path):
    rows = [(f"{number:03}", structure) for number, structure in enumerate(salts.values())][:20]
    for name, structure in rows:
        structure.to(str(tmp_path / f"{name}.cif"))
    (tmp_path / "id_prop.csv").write_text("".join(f"{name},7.5\n" for name, _ in rows))
    (tmp_path / "atom_init.json").write_text("{}")
    trained = pretrain(tmp_path, None, tmp_path / "m", epochs=1)
    assert (sum(trained.training["crystals"]), trained.labels[0].mean) == (20, 7.5)


def test_a_second_label_shapes_the_network_and_may_be_missing(salts, tmp_path):
    marked = {name: structure.copy() for name, structure in salts.items()}
    for number, structure in enumerate(marked.values()):
        structure.properties |= {"mass": structure.composition.weight if number % 2 else math.nan}
    plain = pretrain(marked, "ionicity", tmp_path / "a", epochs=2)
    both = pretrain(marked, "ionicity", tmp_path / "b", epochs=2, second_label="Mass")
    assert plain.fingerprint() != both.fingerprint()
    with pytest.raises(InputError, match="no structure has a label 'weight'"):
        pretrain(marked, "ionicity", tmp_path / "c", second_label="weight")


def test_a_formula_spelt_with_an_amount_of_one_stays_in_its_part():
    formulas = ["KNO", "Al11", *(f"Fe{n}O3" for n in range(2, 40))]
    split = split_by_formula(formulas, (70, 15, 15), 0)
    assert split_by_formula(["KNO1", *formulas[1:]], (70, 15, 15), 0) == split


def test_several_labels_with_gaps_are_learnt_from_a_table_of_formulas(tmp_path):
    rng = np.random.default_rng(0)
    symbols = [
        "Li",
        "Na",
        "K",
        "Mg",
        "Ca",
        "Ti",
        "Fe",
        "Cu",
        "Zn",
        "Al",
        "Si",
        "O",
        "S",
        "Se",
        "F",
        "Cl",
    ]
    pairs = [(a, b, n) for a, b in itertools.combinations(symbols, 2) for n in (1, 2, 3, 5)]
    made = [Composition({a: 1, b: n}) for a, b, n in pairs]
    table = pd.DataFrame(
        {
            "formula": [composition.formula for composition in made],
            "x": [composition.average_electroneg - 2 for composition in made],
            "rate": [math.exp(c.weight / c.num_atoms / 8) for c in made],
        }
    )
    table.loc[rng.random(len(table)) < 0.3, "rate"] = math.nan
    path = tmp_path / "model.safetensors"
    trained = pretrain(table, None, path, epochs=15, width=32, depth=1, split=(60, 20, 20))
    assert [(label.name, label.log) for label in trained.labels] == [("x", False), ("rate", True)]

    rows = split_by_formula(table["formula"].tolist(), (60, 20, 20), 0)[2]
    test = table.iloc[rows].set_index("formula")
    found = predict(list(test.index), model=path, all=True, intervals=True)
    for name, column in {"x": "prediction", "rate": "rate"}.items():
        stated = trained.training["test"][name]
        errors = (found[column] - test[name]).abs().dropna()
        assert (stated["count"], stated["mae"]) == (len(errors), pytest.approx(errors.mean(), 1e-3))
        assert stated["mae"] < stated["mae_of_mean"] / 2
    assert 0.75 < test["x"].between(found["low"], found["high"]).mean() < 1
    pool = Pool.from_table(table[["formula"]], model=path)
    assert pool.blocks["predictions"].names == ["predicted_x", "predicted_rate"]


def test_thinning_visits_large_graphs_at_the_stated_rate(generator):
    edges = torch.tensor([10, 100, 400, 10_000]).repeat(5000)
    rows = torch.cat(list(loop.Schedule(thin=100).batches(edges, generator)))
    assert len(rows.unique()) == len(rows)
    assert ((rows % 4).bincount() / 5000).tolist() == pytest.approx([1, 1, 0.5, 0.1], abs=0.02)


@pytest.mark.parametrize("shape", [(3, 20, 8), (2, 5, 30)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_their_values(generator, shape):
    x = torch.randn(shape, generator=generator, dtype=torch.float64)
    u, _, vh = torch.linalg.svd(x, full_matrices=False)
    middle = u.mT @ orthogonalize(x) @ vh.mT
    values = middle.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(middle, values.diag_embed())
    assert 0.6 < values.min() <= values.max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9")
def test_muon_steps_as_torchs_does_up_to_bfloat16(generator):
    start = [torch.randn(shape, generator=generator) for shape in [(24, 12), (24, 12), (8, 20)]]
    ours, theirs = ([matrix.clone() for matrix in start] for _ in range(2))
    optimizers = [
        Muon(ours, weight_decay=0.1),
        torch.optim.Muon(theirs, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape, generator=generator)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = 0.01
            optimizer.step()
    for first, one, other in zip(start, ours, theirs, strict=True):
        assert (one - other).norm() < 0.03 * (other - first).norm()


# With a batch of one, the second process has nothing to do but take part.
@pytest.mark.parametrize("batch_size", [7, 1])
def test_two_processes_train_the_model_that_one_does(salts, tmp_path, batch_size):
    chosen = dict(list(salts.items())[:24])
    for name, structure in chosen.items():
        structure.to(str(tmp_path / f"{name}.json"))
    options = {"epochs": 2, "batch_size": batch_size, "learning_rate": 1e-4, "device": "cpu"}
    alone = pretrain(tmp_path, "ionicity", tmp_path / "one", **options)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", "-m", "matexplore", "pretrain", tmp_path]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command += ["--label=ionicity", "-o", tmp_path / "two"]
    printed = subprocess.run(command, check=False, capture_output=True, text=True, timeout=300)
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.count("test MAE") == 1
    together = Extractor.load(tmp_path / "two")
    assert together.training["test_mae"] == pytest.approx(alone.training["test_mae"], rel=1e-3)
    weights = (extractor.network.state_dict() for extractor in (together, alone))
    torch.testing.assert_close(*weights, atol=2e-5, rtol=0)


def test_training_and_prediction_ignore_the_default_device(salts, tmp_path):
    def predictions(name):
        pretrain(salts, "ionicity", tmp_path / name, epochs=2, batch_size=32, device="cpu")
        return predict(salts, model=tmp_path / name, device="cpu")

    expected = predictions("plain")
    with torch.device("meta"):
        assert predictions("other").equals(expected)


@pytest.mark.cuda
def test_training_runs_on_cuda(salts, tmp_path):
    trained = pretrain(salts, "ionicity", tmp_path / "m", epochs=40, batch_size=8, device="cuda")
    assert trained.training["test_mae"] < 15
