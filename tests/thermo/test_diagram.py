from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from experiments.thermo import random_diagrams
from experiments.thermo.random_spin_models import SpinModel
from matexplore import workers
from matexplore.errors import InputError
from matexplore.expansion import ClusterExpansion, ClusterSpace, ParentLattice, enumerate_orderings
from matexplore.report import plot_diagram
from matexplore.thermo import PhaseDiagram, phase_diagram
from matexplore.thermo.diagram.points import special_points
from matexplore.thermo.diagram.tables import BOUNDARIES, POINTS
from matexplore.thermo.free_energies import sampler

K = 8.617333262e-5


def onsager(temperature, coupling=100):
    return (1 - (1 - np.sinh(2 * coupling / temperature) ** -4) ** 0.125) / 2


def test_the_square_lattice_has_onsagers_gap_and_critical_point(ising):
    found = phase_diagram(ising("square", sd=2 * K), [160, 200, 260], sites=900, sweeps=600)
    ties = found.boundaries.query("temperature <= 200")
    assert ties["temperature"].tolist() == [160, 200]
    assert ties["x_low"].tolist() == pytest.approx(onsager(ties["temperature"]), abs=0.006)
    assert ties["x_high"].tolist() == pytest.approx(1 - onsager(ties["temperature"]), abs=0.006)
    assert found.points["temperature"].tolist() == pytest.approx([226.92], rel=0.02)
    # An error of 1% in J moves the binodal by its slope, and that of the point term not at all.
    moved = (onsager(200, 99) - onsager(200, 101)) / 2
    assert ties.iloc[1][["x_low_eci_sd", "x_high_eci_sd"]].mean() == pytest.approx(moved, rel=0.5)


def test_b2_orders_continuously_and_a_voltage_follows_mu(ising):
    model = ising("bcc", -1, species=("Vac", "Li"))
    found = phase_diagram(model, [400], sites=1000, sweeps=150, metal=("Li", -2))
    rows = found.boundaries
    assert rows["kind"].tolist() == ["continuous"] * 2
    assert rows["phase_high"].tolist() == ["Li (Pm-3m)", "disordered"]
    assert rows["x_low"].sum() == pytest.approx(1, abs=0.03)
    curve = found.isotherms
    assert np.interp(0.5, curve["Li"], curve["voltage"]) == pytest.approx(-2, abs=0.01)
    assert curve["voltage"].is_monotonic_decreasing


@pytest.mark.parametrize("temperature", [20, 60])
def test_the_cold_metamagnet_has_a_first_order_boundary_to_each_end_member(temperature):
    model = SpinModel("square", first=1, second=-0.5, triplet=0).expansion()
    found = phase_diagram(model, [temperature], sites=400, sweeps=100)
    ties = found.boundaries
    assert ties["kind"].tolist() == ["first order"] * 2
    assert ties[["x_low", "x_high"]].to_numpy().ravel() == pytest.approx([0, 0.5, 0.5, 1], abs=0.01)
    assert ties["mu"].tolist() == pytest.approx([-800 * K, 800 * K], rel=0.01)
    assert found.isotherms["x"].is_monotonic_increasing
    lowest = found.free_energies.nsmallest(1, "free_energy")
    assert lowest[["Au", "free_energy"]].to_numpy()[0] == pytest.approx([0.5, -300 * K], rel=0.01)


def test_d03_comes_from_disorder_by_a_jump_and_is_not_b32():
    """Independent runs of 27,648 sites have the jump from 0.146 to 0.176."""
    model = SpinModel("bcc", first=1, second=0.5, triplet=0).expansion()
    first = phase_diagram(model, [100]).boundaries.iloc[0]
    assert first[["kind", "phase_high"]].tolist() == ["first order", "AuCu3 (Fm-3m)"]
    assert first[["x_low", "x_high"]].tolist() == pytest.approx([0.146, 0.176], abs=0.01)

    model = SpinModel("bcc", first=1, second=1, triplet=0).expansion()
    fields = phase_diagram(model, [200], sites=2000, sweeps=96).fields
    found = [fields.query(f"x_low < {x} < x_high")["phase"].item() for x in (0.25, 0.5, 0.75)]
    assert found == ["AuCu3 (Fm-3m)", "Au2Cu2 (Fd-3m)", "Au3Cu (Fm-3m)"]


def test_hard_hexagons_order_continuously_at_baxters_density():
    model = SpinModel("triangular", first=1, second=0, triplet=0).expansion()
    outer = phase_diagram(model, [40]).boundaries.iloc[[0, -1]]
    density = (5 - 5**0.5) / 10
    assert outer["kind"].tolist() == ["continuous"] * 2
    assert (abs(outer["x_low"] - [density, 1 - density]) < 1.5 * outer["x_low_sd"]).all()
    assert (outer["x_low_sd"] < 0.025).all()


@pytest.mark.parametrize("seed", [0, 2])
def test_a_phase_is_found_just_below_its_highest_temperature(seed):
    """It is 0.02 wide, and lower than the disordered phase by 0.002 kT."""
    model = SpinModel("sc", first=1, second=0.2, triplet=0).expansion()
    fields = phase_diagram(model, [121], seed=seed).fields
    found = [fields.query(f"x_low < {x} < x_high")["phase"].item() for x in (0.25, 0.75)]
    assert found == ["AuCu3 (Im-3m)", "Au3Cu (Im-3m)"]


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_random_model_has_what_holds_for_any_model(number):
    for isotherm in random_diagrams.checked(number, draw=7):
        assert isotherm["faults"] == ""
        assert isotherm["widest_unresolved"] < random_diagrams.WIDE


def test_a_crowded_cold_phase_has_the_transfer_matrixs_free_energy():
    """By flips alone it is stuck, and misses by 0.06 kT."""
    model = SpinModel("square", first=1, second=0.14, triplet=0)
    found = phase_diagram(model.expansion(), [21])
    mus = K * 21 * np.array([-35.0, 35.0])
    exact = model.grand_potentials(K * 21, mus, width=12)
    assert random_diagrams.grand_potentials(found, mus)[0] == pytest.approx(
        exact, abs=0.01 * K * 21
    )


def test_only_the_same_request_goes_on_from_an_interrupted_diagram(monkeypatch, tmp_path):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))
    model = SpinModel("hcp", first=-1, second=0, triplet=0).expansion()
    real = sampler._averages
    batches = []
    last = None

    def counted(batch):
        batches.append(batch)
        if len(batches) == last:
            raise KeyboardInterrupt
        return real(batch)

    def run(per):
        batches.clear()
        with workers(jobs=1):
            found = phase_diagram(model, [300], sites=200, sweeps=32, max_cells=1, per=per)
        return found.boundaries.to_csv(), len(batches)

    monkeypatch.setattr(sampler, "_averages", counted)
    clean = {per: run(per) for per in ("cell", "atom")}
    last = 3
    with pytest.raises(KeyboardInterrupt):
        run("cell")
    last = None
    assert run("atom") == clean["atom"]
    assert run("cell") == (clean["cell"][0], clean["cell"][1] - 2)
    assert clean["cell"][0] != clean["atom"][0]


def test_the_number_of_cores_changes_nothing(ising):
    def run(jobs):
        with workers(jobs=jobs):
            return phase_diagram(ising("bcc", -1), [400], sites=400, sweeps=32).free_energies

    pd.testing.assert_frame_equal(run(jobs=1), run(jobs=2))


def test_a_huge_max_cells_is_refused(ising):
    with pytest.raises(InputError, match="already about"):
        phase_diagram(ising("bcc"), [500], max_cells=1000)


def made_up_diagram(rows):
    """From rows of temperature, x_low, x_high, phase_low, phase_high and kind."""
    columns = ["temperature", "x_low", "x_high", "phase_low", "phase_high", "kind"]
    boundaries = pd.DataFrame(rows, columns=columns).reindex(columns=BOUNDARIES)
    boundaries["beyond_fit"] = False
    stretches = []
    for temperature, own in boundaries.groupby("temperature"):
        names = [own["phase_low"].iloc[0], *own["phase_high"]]
        for field in zip(names, [0, *own["x_high"]], [*own["x_low"], 1], strict=True):
            stretches.append((temperature, *field))
    fields = pd.DataFrame(stretches, columns=["temperature", "phase", "x_low", "x_high"])
    points = [[getattr(own, name) for name in POINTS] for own in special_points(boundaries, fields)]
    corners = pd.DataFrame(np.eye(2))
    empty = PhaseDiagram("Au", *[pd.DataFrame()] * 5, "", pd.DataFrame(), corners, corners)
    points = pd.DataFrame(points, columns=POINTS)
    return replace(empty, boundaries=boundaries, fields=fields, points=points)


def test_nothing_is_shaded_across_an_unresolved_temperature():
    kinds = {100: "first order", 200: "first order", 300: "unresolved", 400: "first order"}
    rows = [(own, 0.1, 0.4, "disordered", "AuCu", kind) for own, kind in kinds.items()]
    axes = Figure().subplots()
    plot_diagram(axes, made_up_diagram(rows))
    shaded = [path for own in axes.collections if own.zorder == 0 for path in own.get_paths()]
    is_shaded = [any(path.contains_point((0.25, t)) for path in shaded) for t in (150, 250, 350)]
    assert is_shaded == [True, False, False]


def test_a_eutectoid_and_a_tricritical_point_lie_between_their_isotherms():
    points = made_up_diagram(
        [
            (100, 0.3, 0.45, "A3B", "AB", "first order"),
            (100, 0.6, 0.8, "AB", "disordered", "first order"),
            (110, 0.3, 0.36, "A3B", "disordered", "first order"),
            (110, 0.38, 0.45, "disordered", "AB", "first order"),
            (110, 0.7, 0.7, "AB", "disordered", "continuous"),
        ]
    ).points
    assert points["kind"].tolist() == ["invariant point", "tricritical point"]
    assert points["temperature"].tolist() == [105, 105]
    assert points["x"].tolist() == pytest.approx([0.37, 0.7])
    assert points["reaction"][0] == "eutectoid"


def test_a_phase_that_comes_and_goes_gets_a_wide_error_and_no_reactions():
    rows = []
    for temperature in 500, 600, 606, 612, 650, 656:
        if temperature in (606, 656):
            rows.append((temperature, 0.1, 0.5, "disordered", "AuCu", "first order"))
        else:
            rows.append((temperature, 0.1, 0.24, "disordered", "AuCu3", "first order"))
            rows.append((temperature, 0.26, 0.5, "AuCu3", "AuCu", "first order"))
    points = made_up_diagram(rows).points.set_index("kind")
    assert points.index.tolist() == ["highest", "invariant point"]
    assert points["temperature"].tolist() == [653, 653]
    assert points["temperature_sd"]["highest"] > 20


def test_ground_states_that_the_fitted_values_contradict_are_named(caplog):
    lattice = ParentLattice.of(np.diag([3, 3, 20]), [[0, 0, 0]], [["Cu", "Au"]])
    orderings = {own.name(): own for own in enumerate_orderings(lattice, 2)}
    space = ClusterSpace.within(lattice, [3.1])
    pairs = space.correlations(list(orderings.values()))[:, -1].numpy()
    # Stripes lie lowest, but with only nearest neighbours the model prefers the chequerboard.
    values = np.select([pairs < -0.5, pairs < 0.5], [-0.05, -0.06], 0)
    structures = {name: own.to_structure() for name, own in orderings.items()}
    labels = dict(zip(orderings, values, strict=True))
    model = ClusterExpansion.fit(structures, space, "e", labels=labels, folds=0)
    phase_diagram(model, 5000, sites=200, sweeps=32)
    assert "its own data put above the hull (AuCu)" in caplog.text
