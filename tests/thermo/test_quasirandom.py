import numpy as np
import pytest

from matexplore.errors import InputError
from matexplore.expansion import ParentLattice
from matexplore.thermo import sqs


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


def test_a_quasirandom_structure_has_the_deviations_that_it_reports():
    from ase.neighborlist import neighbor_list

    lattice = ParentLattice.named("fcc", 4, ["Cu", "Ag", "Au"])
    shares = {"Cu": 0.5, "Ag": 0.25}
    found = sqs(lattice, shares, supercell=[4, 4, 3], steps=100_000)
    atoms = found.ordering.to_atoms()
    shares = shares | {"Au": 0.25}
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
