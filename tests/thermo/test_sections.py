"""Ternaries, and cuts through models with more species."""

import numpy as np
import pytest
from ase.neighborlist import neighbor_list
from matplotlib.figure import Figure

from matexplore.errors import InputError
from matexplore.expansion import Ordering, ParentLattice, Supercell
from matexplore.report import plot_diagram
from matexplore.thermo import monte_carlo, phase_diagram
from matexplore.thermo.free_energies.symmetry import Occupations

K = 8.617333262e-5
QUICK = {"sites": 1000, "sweeps": 64}
BINDING = 0.1  # eV that Li gains for each Mn beside it


def corners(rows, count):
    """(rows, corners, species)"""
    names = [f"{name}_{corner + 1}" for corner in range(count) for name in ("Cu", "Ag", "Au")]
    return rows[names].to_numpy().reshape(len(rows), count, 3)


def test_the_cold_potts_model_has_a_triangle_and_onsagers_gap_on_each_edge(potts):
    found = phase_diagram(potts("square"), [70, 150], **QUICK)
    table = found.boundaries
    assert set(table["temperature"]) == {70}
    assert set(table["kind"]) == {"first order", "three phases"}
    (triangle,) = corners(table.query("kind == 'three phases'"), count=3)
    assert sorted(triangle.argmax(1)) == [0, 1, 2]
    assert np.sort(triangle) == pytest.approx(np.tile(np.sort(triangle)[0], (3, 1)), abs=0.003)

    onsager = (1 - (1 - np.sinh(100 / 70) ** -4) ** 0.125) / 2
    ties = corners(table.query("kind == 'first order'"), count=2)
    for absent in range(3):
        on_edge = ties[ties[:, :, absent].sum(1).argmin()]
        assert np.sort(on_edge)[:, 1] == pytest.approx([onsager] * 2, abs=0.003)

    plot_diagram(Figure().subplots(), found, temperature=150)
    with pytest.raises(InputError, match="only at 70, 150 K"):
        plot_diagram(Figure().subplots(), found, temperature=100)


def test_a_ternarys_free_energy_is_ideal_when_it_is_hot(potts):
    table = phase_diagram(potts("sc"), [20_000], sites=400, sweeps=64).free_energies
    shares = table[["Cu", "Ag", "Au"]].to_numpy().clip(min=1e-12)
    assert len(table) > 50
    misses = abs(table["entropy"] + (shares * np.log(shares)).sum(1))
    assert (misses < 3 * table["entropy_sd"]).all()
    assert misses.median() < 0.005


def test_four_species_must_be_cut_and_then_keep_their_ratio(potts):
    model = potts("sc", species=("Cu", "Ag", "Au", "Pd"))
    with pytest.raises(InputError, match="vary in 3 directions"):
        phase_diagram(model, [5000])
    cut = {"ratios": {("Cu", "Ag"): 3}, "concentrations": {"Pd": 0.2}}
    table = phase_diagram(model, [5000], sites=400, sweeps=32, **cut).free_energies
    assert table["Cu"].to_numpy() == pytest.approx(3 * table["Ag"], abs=1e-6)
    assert table["Pd"].to_numpy() == pytest.approx(0.2)
    assert np.ptp(table["Au"]) > 0.75


@pytest.fixture(scope="module")
def cathode(fitted):
    """Each Li site lies between two metals along c, and feels nothing else."""
    sites = [[0, 0, 0], [0, 0, 0.5]]
    lattice = ParentLattice.of(np.diag([3, 3, 4]), sites, [["Vac", "Li"], ["Ni", "Mn"]])

    def energy(ordering):
        atoms = ordering.to_atoms()
        one, other = (np.array(atoms.symbols)[side] for side in neighbor_list("ij", atoms, 2.1))
        bonds = ((one == "Li") & (other == "Mn")).sum()
        return -5 * (atoms.symbols == "Li").sum() - BINDING * bonds

    return fitted(lattice, cutoff=2.1, energy=energy)


def stacked(lattice):
    """Mn, Mn, Mn, Ni along c: half of the Li sites have two Mn beside them, and half have one."""
    labels = np.uint8([0, 1, 0, 1, 0, 1, 0, 0])
    return Ordering(lattice, Supercell.of(np.diag([1, 1, 4]).tolist()), labels)


def langmuir(mu, temperature):
    gains = 5 + np.add.outer(mu, [BINDING, 2 * BINDING])
    return (1 / (1 + np.exp(-gains / (K * temperature)))).mean(-1)


def test_frozen_metals_give_langmuirs_isotherm_in_monte_carlo(cathode):
    mus = np.linspace(-5.25, -5.05, 5)
    frozen = stacked(cathode.space.lattice)
    found = monte_carlo(
        cathode, [4, 4, 8], [300], mu={"Li": mus}, freeze=("Mn", frozen), sweeps=400
    )
    assert 2 * found.table["Li"].to_numpy() == pytest.approx(langmuir(mus, 300), abs=0.01)
    for snapshot in found.snapshots:
        layers = frozen.labels[1::2][snapshot.supercell.cells[:, 2] % 4]
        assert (snapshot.labels[1::2] == layers).all()
    with pytest.raises(InputError, match="multiple of the frozen"):
        monte_carlo(cathode, [4, 4, 6], [300], mu={"Li": mus}, freeze=("Mn", frozen))


def test_frozen_metals_give_langmuirs_voltage_curve(cathode):
    freeze = "Mn", stacked(cathode.space.lattice)
    found = phase_diagram(cathode, [300], freeze=freeze, metal=("Li", -2), **QUICK)
    curve = found.isotherms
    assert found.boundaries.empty
    assert curve["Li"].to_numpy() == pytest.approx(
        langmuir(-2 - curve["voltage"].to_numpy(), 300), abs=0.01
    )
    assert np.ptp(curve["Li"]) > 0.97


def test_metals_that_swap_at_a_fixed_share_follow_monte_carlo(cathode):
    found = phase_diagram(cathode, [900], concentrations={"Mn": 0.5}, metal=("Li", -2), **QUICK)
    curve = found.isotherms
    assert found.free_energies["Mn"].to_numpy() == pytest.approx(0.25)
    mus = np.array([-5.2, -5.1, -5.0])
    table = monte_carlo(
        cathode, [4, 4, 12], [900], mu={"Li": mus}, ratios={("Ni", "Mn"): 1}, sweeps=400
    ).table
    shares = np.interp(mus, -2 - curve["voltage"], curve["Li"])
    assert shares == pytest.approx(2 * table["Li"], abs=0.015)
    with pytest.raises(InputError, match="needs one line"):
        phase_diagram(cathode, [900], metal=("Li", -2))


def test_frozen_metals_and_the_pattern_that_they_force_are_no_order(cathode):
    freeze = "Mn", stacked(cathode.space.lattice)
    found = monte_carlo(cathode, [8, 8, 8], 300, mu={"Li": -5.15}, freeze=freeze, sweeps=200)
    (row,) = found.table.itertuples()
    assert not row.ordered
    assert row.order < 0.3
    with pytest.raises(InputError, match=r"frozen structure has Mn=0\.75"):
        monte_carlo(cathode, [4, 4, 8], 300, concentrations={"Mn": 0.5, "Li": 0.5}, freeze=freeze)


def test_a_cut_that_exchanges_the_metals_too_has_no_voltage(cathode):
    with pytest.raises(InputError, match="amount of Ni and Mn changes"):
        phase_diagram(cathode, [900], ratios={("Li", "Mn"): 1}, metal=("Li", -2))


def test_one_pattern_on_two_sublattices_makes_two_phases():
    sites = [[0, 0, 0], [0.5, 0.5, 0.5]]
    lattice = ParentLattice.of(np.diag([4, 4, 4]), sites, [["Vac", "Li"], ["Ni", "Mn"]])
    cell = Supercell.of(np.diag([2, 1, 1]).tolist())
    lithium, metals = (
        Occupations.of(Ordering(lattice, cell, np.uint8(labels))).symmetry
        for labels in ([0, 0, 1, 0], [0, 0, 0, 1])
    )
    assert lithium.space_group == metals.space_group
    assert lithium != metals


def test_a_chain_has_no_transition_and_its_exact_free_energy(fitted):
    def energy(ordering):
        atoms = ordering.to_atoms()
        one, other = (atoms.numbers[side] for side in neighbor_list("ij", atoms, 3.1))
        return 100 * K * np.where(one == other, 1, -1).sum() / 2

    lattice = ParentLattice.of(np.diag([3, 4.5, 5.5]), [[0, 0, 0]], [["Cu", "Au"]])
    found = phase_diagram(fitted(lattice, cutoff=3.1, energy=energy), [50], **QUICK)
    assert found.boundaries.empty
    assert set(found.free_energies["phase"]) == {"disordered"}
    exact = -50 * K * np.log(2 * np.cosh(100 / 50))
    assert found.free_energies["free_energy"].min() == pytest.approx(exact, abs=0.02 * 50 * K)
