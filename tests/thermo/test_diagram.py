from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore import workers
from matexplore.errors import InputError
from matexplore.expansion import ClusterSpace, Ordering, ParentLattice, Supercell
from matexplore.expansion.lattice.canonical import primitive
from matexplore.thermo import diagram, phase_diagram, sqs
from matexplore.thermo.chains import System
from matexplore.thermo.lower_hull import lower_hull
from matexplore.thermo.phases import Phase
from matexplore.thermo.sites import Sites
from matexplore.thermo.zero_kelvin import find_ground_states

K = 8.617333262e-5


def onsager(temperature, coupling=100):
    return (1 - (1 - np.sinh(2 * coupling / temperature) ** -4) ** 0.125) / 2


def test_the_square_lattice_has_onsagers_gap_and_critical_point(ising):
    found = phase_diagram(ising("square", sd=2 * K), [160, 200, 260], sites=900, sweeps=150)
    ties = found.boundaries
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
    assert rows["phase_high"].tolist() == ["Li", "disordered"]
    assert rows["x_low"].sum() == pytest.approx(1, abs=0.03)
    curve = found.isotherms
    assert np.interp(0.5, curve["Li"], curve["voltage"]) == pytest.approx(-2, abs=0.01)
    assert curve["voltage"].is_monotonic_decreasing


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(-9, 9)), min_size=1, max_size=12))
def test_the_lower_hull_is_convex_and_lies_under_every_point(points):
    x, energies = np.transpose(points).astype(float)
    corners = lower_hull(x, energies, depth=1e-9)
    assert (x[corners[0]], x[corners[-1]]) == (x.min(), x.max())
    assert (np.diff(np.diff(energies[corners]) / np.diff(x[corners])) > 0).all()
    assert (np.interp(x, x[corners], energies[corners]) <= energies + 1e-9).all()


@pytest.mark.parametrize("temperature", [20, 60])
def test_the_cold_metamagnet_has_a_first_order_boundary_to_each_end_member(ising, temperature):
    model = ising("square")
    space = ClusterSpace.within(model.space.lattice, [4.3])
    eci, root = torch.tensor([0, 0, 200 * K, -100 * K]).double(), 1e-9 * torch.eye(4).double()
    result = replace(model.result, support=torch.arange(4), eci=eci, root=root)
    found = phase_diagram(
        replace(model, space=space, result=result), [temperature], sites=400, sweeps=100
    )
    ties = found.boundaries
    assert ties["kind"].tolist() == ["first order"] * 2
    assert ties[["x_low", "x_high"]].to_numpy().ravel() == pytest.approx([0, 0.5, 0.5, 1], abs=0.01)
    assert ties["mu"].tolist() == pytest.approx([-800 * K, 800 * K], rel=0.01)
    assert found.isotherms["x"].is_monotonic_increasing
    lowest = found.free_energies.nsmallest(1, "free_energy")
    assert lowest[["Au", "free_energy"]].to_numpy()[0] == pytest.approx([0.5, -300 * K], rel=0.01)


def test_only_the_same_request_goes_on_from_an_interrupted_diagram(ising, monkeypatch, tmp_path):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))
    space = ClusterSpace.within(ParentLattice.named("hcp", 3, ["Cu", "Au"]), [2])
    model = ising("bcc")
    result = replace(model.result, support=torch.arange(2), root=torch.eye(2).double())
    model = replace(
        model,
        space=space,
        result=replace(result, eci=torch.tensor([0, 0.0]).double()),
        training=replace(model.training, per_cell=False),
    )
    real, calls = diagram.isotherm, []

    def interrupted(*arguments, **options):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    def run(per):
        with workers(jobs=1):
            phase_diagram(model, [500, 600], sites=200, sweeps=32, max_cells=1, per=per)
        return len(calls)

    monkeypatch.setattr(diagram, "isotherm", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("cell")
    assert (run("atom"), run("cell")) == (4, 5)


def test_a_huge_max_cells_is_refused(ising):
    with pytest.raises(InputError, match="already about"):
        phase_diagram(ising("bcc"), [500], max_cells=1000)


def b2_file(folder, corner, centre):
    axes = "2.9 2.9 2.9 90 90 90\n1 0 0\n0 1 0\n0 0 1\n"
    (folder / "rndstr.in").write_text(f"{axes}0 0 0 {corner}\n0.5 0.5 0.5 {centre}\n")
    return ParentLattice.read(folder / "rndstr.in")


@pytest.mark.parametrize("shares", [None, {"Al": 0.4375}])
def test_a_quasirandom_structure_keeps_the_occupancy_of_each_site(tmp_path, shares):
    lattice = b2_file(tmp_path, "Fe=0.875,Al=0.125", "Al=0.75,Fe=0.25")
    atoms = sqs(lattice, shares, supercell=[4, 4, 2], steps=2000).ordering.to_atoms()
    is_corner = np.isclose(np.cos(2 * np.pi * atoms.positions[:, 0] / 2.9), 1)
    is_iron = atoms.symbols == "Fe"
    assert (len(atoms), is_iron[is_corner].sum(), is_iron[~is_corner].sum()) == (64, 28, 8)
    assert lattice.active == 1  # an expansion still sees bcc
    with pytest.raises(InputError, match="site by site"):
        sqs(lattice, {"Al": 0.25}, supercell=[4, 4, 2])
    with pytest.raises(InputError, match="whole numbers"):
        sqs(lattice, cells=3)


def test_few_vacancies_and_fractions_are_occupancies_too(tmp_path):
    from pymatgen.core import Lattice, Structure

    sites = [[0, 0, 0], [0.5, 0.5, 0.5]]
    Structure(Lattice.cubic(3), ["Ti", {"C": 0.99}], sites).to(tmp_path / "carbide.cif")
    carbide = sqs(ParentLattice.read(tmp_path / "carbide.cif"), supercell=[5, 5, 4], steps=10)
    assert carbide.ordering.formula() == "C99Ti100"
    thirds = b2_file(tmp_path, "Cu=1/3,Au=2/3", "Ni=2.5e-1,Mn=.75")
    assert sqs(thirds, cells=12, steps=10).ordering.formula() == "Au8Cu4Mn9Ni3"


def test_a_concentration_replaces_only_the_occupancies_of_its_own_sites(tmp_path):
    lattice = b2_file(tmp_path, "Li=0.5,Vac=0.5", "Ni=0.75,Mn=0.25")
    assert sqs(lattice, cells=8, steps=100).ordering.formula() == "Li4Mn2Ni6"
    assert sqs(lattice, {"Li": 0.25}, cells=8, steps=100).ordering.formula() == "Li2Mn2Ni6"


@pytest.mark.parametrize("seed", range(3))
def test_annealing_finds_ground_states_as_low_as_enumeration_does(ising, seed):
    model = ising("bcc")
    space = ClusterSpace.within(model.space.lattice, [5, 3.5])
    eci = np.random.default_rng(seed).normal(0, 0.02, len(space))
    eci[2] = 0.06
    model = replace(model, space=space, result=replace(model.result, eci=torch.tensor(eci)))
    listed = find_ground_states(model, eci, 4, np.inf)[1]
    annealed = find_ground_states(model, eci, 1, 1e-6)[1]
    assert len(listed.x) > 2
    assert (np.interp(listed.x, annealed.x, annealed.energies) <= listed.energies + 1e-9).all()


def test_order_is_a_phases_own_wherever_it_has_drifted_and_only_in_its_whole_cell():
    lattice, cube = ParentLattice.named("fcc", 4, ["Cu", "Au"]), 1 - 2 * np.eye(3, dtype=int)
    unit, sites = Supercell.of(cube.tolist()), Sites(lattice, Supercell.of((5 * cube).tolist()))
    system = System.of(ClusterSpace.within(lattice, [3]), np.ones(3), sites)
    l12, shifted, l10 = (
        sites.tiled(Ordering(lattice, unit, np.uint8(labels)))
        for labels in ([1, 0, 0, 0], [0, 0, 1, 0], [1, 1, 0, 0])
    )
    cubic = Phase("AuCu3", system, l12, 0.25, unit)
    layered = Phase("AuCu", system, l10, 0.5, primitive(sites.ordering(l10)).supercell)
    assert cubic.order_in(np.array([l12, shifted] * 4)) == pytest.approx((1, 0), abs=0.03)
    assert cubic.order_in(np.array([l10] * 8))[0] == 0
    assert layered.order_in(np.array([l12] * 8))[1] > 0.5
    assert cubic.has_cubic_term and layered.has_cubic_term


def test_more_species_are_sent_to_monte_carlo(small):
    if len(small[0].space.lattice.species[0]) > 2:
        with pytest.raises(InputError, match="use `ce mc`"):
            phase_diagram(small[0], [300], max_cells=3)
    else:
        assert (
            len(phase_diagram(small[0], [9000], sites=200, sweeps=32, max_cells=2).boundaries) == 0
        )


def test_a_quasirandom_structure_has_the_deviations_that_it_reports():
    from ase.neighborlist import neighbor_list

    lattice, shares = ParentLattice.named("fcc", 4, ["Cu", "Ag", "Au"]), {"Cu": 0.5, "Ag": 0.25}
    found = sqs(lattice, shares, supercell=[4, 4, 3], steps=100_000)
    atoms, shares = found.ordering.to_atoms(), shares | {"Au": 0.25}
    one, other, lengths = neighbor_list("ijd", atoms, 5.8)
    names = np.array(atoms.symbols)
    for _, row in found.table.query("order == 2").iterrows():
        here = abs(lengths - row["distance"]) < 0.01
        alphas = [
            1 - ((names[one] == a) & (names[other] == b))[here].mean() / (shares[a] * shares[b])
            for a, b in [("Cu", "Ag"), ("Cu", "Au"), ("Ag", "Au")]
        ]
        assert row["summed_deviation"] == pytest.approx(np.abs(alphas).sum(), abs=1e-9)
        assert row["largest_deviation"] < 0.1


def test_the_best_cell_of_sixteen_atoms_is_random_in_four_shells():
    found = sqs(ParentLattice.named("fcc", 4, ["Cu", "Au"]), {"Au": 0.5}, cells=16, steps=200_000)
    assert found.ordering.formula() == "Au8Cu8"
    assert not found.table["largest_deviation"].any()


def test_nothing_is_shaded_across_an_unresolved_temperature():
    import pandas as pd
    from matplotlib.figure import Figure

    from matexplore.report import plot_diagram

    kinds = ["first order", "first order", "unresolved", "first order"]
    ties = {"temperature": [100, 200, 300, 400], "x_low": 0.1, "x_high": 0.4, "kind": kinds}
    names = {"phase_low": "disordered", "phase_high": "AuCu"}
    numbers = pd.DataFrame(ties | names).reindex(columns=diagram.BOUNDARIES)
    fields = pd.DataFrame(ties | {"phase": "AuCu"})
    ends = pd.DataFrame({"x": [0, 1]})
    points = pd.DataFrame(columns=diagram.POINTS)
    axes = Figure().subplots()
    plot_diagram(axes, diagram.PhaseDiagram("Au", numbers, points, fields, None, ends, "", None))
    shaded = axes.collections[0].get_paths()
    is_shaded = [any(path.contains_point((0.25, t)) for path in shaded) for t in (150, 250, 350)]
    assert is_shaded == [True, False, False]
