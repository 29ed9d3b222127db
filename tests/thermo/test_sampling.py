import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax

from matexplore.errors import InputError
from matexplore.expansion import ClusterSpace, Ordering, ParentLattice, Supercell
from matexplore.expansion.lattice.compositions import components, shares
from matexplore.thermo import monte_carlo, sqs
from matexplore.thermo.engine import lockstep
from matexplore.thermo.engine.chains import System
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.sampling import replica_exchange
from matexplore.thermo.sampling.cold_start import GroundStates
from matexplore.thermo.sampling.order import Order
from matexplore.thermo.sampling.statistics import mean_and_sd

K = 8.617333262e-5


def every_configuration(model, repeats):
    lattice = model.space.lattice
    cell = Supercell.of(np.diag(repeats).tolist())
    choices = [len(names) for names in lattice.species[: lattice.active]] * cell.size
    labels = np.array(list(itertools.product(*map(range, choices))), np.uint8)
    if lattice.charges is not None:
        labels = labels[lattice.charges[np.arange(len(choices)) % 2, labels].sum(1) == 0]
    orderings = [Ordering(lattice, cell, row) for row in labels]
    return model.describe(orderings)["prediction"].to_numpy(), shares(orderings), len(choices)


@pytest.mark.parametrize("fewest_lanes", [0, 1000])
@pytest.mark.parametrize("is_canonical", [False, True])
def test_averages_are_those_of_the_exact_sum(small, is_canonical, fewest_lanes, monkeypatch):
    monkeypatch.setattr(lockstep, "_FEWEST_LANES", fewest_lanes)
    model, cell = small
    energies, x, size = every_configuration(model, cell)
    names = components(model.space.lattice)[0]
    mu = 0.0 if is_canonical else 0.03
    options = {"mu": {names[1]: mu}}
    if is_canonical:
        kinds, counts = np.unique(x.round(9), axis=0, return_counts=True)
        chosen = kinds[counts.argmax()]
        energies, x = (part[(abs(x - chosen) < 1e-6).all(1)] for part in (energies, x))
        room = 2 if "F-" in names else 1
        options = {"concentrations": dict(zip(names, x[0] * room, strict=True))}
    options |= {"sweeps": 12_000, "free_energy": True}
    table = monte_carlo(model, cell, [700, 1100, 2000], **options).table
    assert table["equilibrated"].all()
    for _, row in table.iterrows():
        grand = size * (energies - mu * x[:, 1]) / (K * row["temperature"])
        weights = softmax(-grand)
        heat = weights @ np.square(grand - weights @ grand) / size
        exact = {"energy": weights @ energies, names[1]: weights @ x[:, 1], "heat_capacity": heat}
        exact["entropy"] = (logsumexp(-grand) + weights @ grand) / size
        exact["free_energy"] = exact["energy"] - K * row["temperature"] * exact["entropy"]
        assert row["entropy_sd"] < 0.02
        for name, value in exact.items():
            assert abs(row[name] - value) <= 4 * row[f"{name}_sd"] + 1e-7, name
        assert row["heat_capacity_sd"] < 0.1 * heat


def test_some_species_keep_their_share_while_the_others_follow_mu(small):
    model, cell = small
    energies, x, size = every_configuration(model, cell)
    names = components(model.space.lattice)[0]
    options = {"concentrations": {names[0]: 0.5}, "mu": {names[1]: 0.03}, "sweeps": 12_000}
    if len(names) == 2:
        with pytest.raises(InputError, match="takes no mu"):
            monte_carlo(model, cell, [1500], **options)
        return
    is_kept = np.isclose(x[:, 0], 0.25 if "F-" in names else 0.5)
    weights = softmax(-size * (energies - 0.03 * x[:, 1])[is_kept] / (K * 1500))
    row = monte_carlo(model, cell, [1500], **options).table.iloc[0]
    for name, values in [("energy", energies), (names[0], x[:, 0]), (names[1], x[:, 1])]:
        assert abs(row[name] - weights @ values[is_kept]) <= 4 * row[f"{name}_sd"] + 1e-7, name


@pytest.mark.parametrize("temperature", [200, 260])
def test_the_free_energy_is_onsagers_on_both_sides_of_the_transition(ising, temperature):
    coupling = 2 * 100 / temperature
    modulus = 2 * np.sinh(coupling) / np.cosh(coupling) ** 2
    rest = quad(
        lambda angle: np.log(0.5 + np.sqrt(1 - (modulus * np.sin(angle)) ** 2) / 2), 0, np.pi
    )
    exact = -K * temperature * (np.log(2 * np.cosh(coupling)) + rest[0] / (2 * np.pi))
    found = monte_carlo(
        ising("square", -1), [24, 24, 1], [temperature], mu={"Au": 0}, free_energy=True
    )
    assert found.table["free_energy"].item() == pytest.approx(exact, rel=0.004)


@pytest.fixture
def l12(ising):
    """On fcc, with J1 = 100 K and J2 = -50 K. L1_2 takes over from copper at mu = -24 J1."""
    model = ising("bcc")
    space = ClusterSpace.within(ParentLattice.named("fcc", 4, ["Cu", "Au"]), [4.1])
    eci = torch.tensor([0, 0, 600 * K, -150 * K], dtype=torch.float64)
    return replace(model, space=space, result=replace(model.result, eci=eci))


def test_a_metastable_state_is_not_equilibrated_and_its_free_energy_rules_it_out(l12):
    options = {"mu": {"Au": -2340 * K}, "sweeps": 300}
    assert not monte_carlo(l12, [8, 8, 8], [80], **options).table["equilibrated"].item()
    stable = monte_carlo(l12, [8, 8, 8], [80], free_energy=True, **options).table
    assert stable[["Au", "order"]].to_numpy()[0] == pytest.approx([0.25, 1], abs=0.005)


@given(
    st.sampled_from([(2, 0, 1, 0, 0, 2), (2, 1, 1, 0, 0, 4), (4, 0, 3, 1, 0, 1)]), st.floats(-1, 1)
)
def test_the_cold_start_is_the_lowest_of_all_configurations(ising, cell, mu):
    model = ising("bcc", -1)
    sites = Sites(model.space.lattice, Supercell(*cell))
    system = System.of(model.space, model.result.eci.numpy(), sites)
    every = np.array(list(itertools.product([0, 1], repeat=len(sites))), np.uint8)
    ground_states = GroundStates(model, system, zero_sums=np.zeros((0, 2)))
    found = ground_states.at_potentials(np.array([[0, mu / 8]]))
    least, own = (system.energies(rows) - mu / 8 * rows.sum(1) for rows in (every, found))
    assert own[0] == pytest.approx(least.min())
    counts = np.array([len(sites) - 1, 1])
    assert ground_states.at_counts(counts, np.random.default_rng(0)).sum() == 1


@pytest.mark.parametrize(("sign", "change"), [(1, "two phases mix"), (-1, "order is lost")])
def test_a_scan_gives_onsagers_temperature_and_only_a_demixed_cell_is_split(ising, sign, change):
    def scan(temperatures):
        model = ising("square", sign)
        half = {"Au": 0.5}
        return monte_carlo(model, [30, 30, 1], temperatures, concentrations=half, sweeps=1000)

    found = scan(range(150, 320, 20))
    assert found.transitions["change"].tolist() == [change]
    assert found.transitions["temperature"].item() == pytest.approx(227, abs=14)
    assert found.table["split"].tolist()[::4] == [sign == 1, False, False]
    assert scan(range(350, 500, 30)).transitions.empty


def test_the_transition_lies_in_the_step_in_which_order_is_lost(ising):
    found = monte_carlo(ising("bcc", -1), [8, 8, 8], [400, 500, 580, 900], mu={"Au": 0}, sweeps=400)
    assert found.transitions["temperature"].tolist() == [740]  # it is 635 K in a large crystal


def test_a_precipitate_is_a_second_phase_and_no_order(ising):
    found = monte_carlo(ising("square"), [30, 30, 1], [60, 400], concentrations={"Au": 0.1})
    assert found.transitions["change"].tolist() == ["two phases mix"]


@pytest.mark.parametrize("repeats", [6, 7])
def test_a_cell_that_cannot_hold_the_ground_state_is_named(ising, caplog, repeats):
    monte_carlo(ising("bcc", -1), [repeats] * 3, [100], mu={"Au": 0}, sweeps=200)
    assert ("AuCu does not fit" in caplog.text) == (repeats == 7)


def test_chains_run_one_by_one_if_the_vector_kernel_does_not_compile(ising, monkeypatch, caplog):
    def refuse(**arguments):
        raise RuntimeError("LLVM ERROR")

    monkeypatch.setattr(lockstep, "_advance", refuse)
    found = monte_carlo(
        ising("bcc"), [4, 4, 4], [5000], mu={"Au": np.linspace(-2, 2, 20)}, sweeps=64
    )
    assert found.table["Au"].is_monotonic_increasing and "does not compile" in caplog.text


def test_the_order_of_b2_and_of_a_hot_alloy(ising):
    table = monte_carlo(
        ising("bcc", -1), [12, 12, 12], [150, 50_000], concentrations={"Au": 0.5}, sweeps=400
    ).table
    cold, hot = table["order"]
    assert cold > 0.99
    assert hot < 0.3  # the strongest star of 48 waves holds about 5% of a random alloy's variance
    assert table["ordered"].tolist() == [True, False]
    assert table["alpha1_Cu_Au"].tolist() == pytest.approx([-1, 0], abs=0.04)
    assert table["alpha2_Cu_Au"].tolist() == pytest.approx([1, 0], abs=0.04)


@given(st.integers(0, 3), st.integers(0, 3), st.integers(0, 3))
def test_long_range_order_is_the_same_in_a_skewed_cell(ising, b, d, e):
    lattice = ising("bcc").space.lattice
    sites = Sites(lattice, Supercell(4, b, 4 + b % 2, d, e, 4 + (d + e) % 2))
    labels = (sites.cell.cells.sum(1) % 2).astype(np.uint8)
    assert Order(sites).long_range(labels[None])[0] == pytest.approx(1)


def test_a_short_run_below_a_transition_says_that_it_has_not_equilibrated(ising, caplog):
    table = monte_carlo(
        ising("square"), [60, 60, 1], [150], concentrations={"Au": 0.5}, sweeps=64
    ).table
    assert not table["equilibrated"].any()
    assert "not equilibrated" in caplog.text


def test_shares_that_are_not_neutral_are_refused_as_such():
    lattice = ParentLattice.of(
        2.1 * (1 - np.eye(3)), [[0] * 3, [0.5] * 3], ["Li+,Mn3+,Mn4+", "O2-"]
    )
    with pytest.raises(InputError, match="neutral"):
        sqs(lattice, {"Li+": 0.5, "Mn3+": 0.25}, cells=8)


def test_error_bars_allow_for_autocorrelation():
    series = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(200, 3000)))
    means, errors = np.transpose([mean_and_sd(row) for row in series])
    assert errors.mean() == pytest.approx(means.std(), rel=0.15)


@pytest.mark.parametrize("mus", [0.01, np.linspace(0, 0.01, 20)])
def test_an_interrupted_run_goes_on_to_the_same_result(ising, monkeypatch, caplog, mus):
    def run():
        return monte_carlo(ising("bcc"), [4, 4, 4], [700, 800], mu={"Au": mus}, sweeps=256).table

    def interrupted(items, _):
        yield from itertools.islice(items, 9)
        raise KeyboardInterrupt

    whole = run()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(replica_exchange, "track", interrupted)
        patch.setattr(replica_exchange, "_SAVE_SECONDS", -1)
        run()
    with caplog.at_level("INFO", "matexplore"):
        assert run().equals(whole)
    assert "going on after 72 of 256" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either"),
        ({"concentrations": {"Au": 0.3}}, "whole|no "),
        ({"mu": {"Ag": 0}}, "not among"),
        ({"mu": {"Au": 0}, "energy_unit": "erg"}, "no energy unit"),
    ],
)
def test_mistakes_are_named(ising, options, cause):
    with pytest.raises(InputError, match=cause):
        monte_carlo(ising("bcc"), [2, 2, 2], [300], **options)
