import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pymatgen.core import Lattice, Structure
from scipy.spatial.transform import Rotation

from matexplore.crystals.read import iter_structures
from matexplore.errors import InputError
from matexplore.expansion import ClusterSpace, ParentLattice, enumerate_orderings, map_structure
from matexplore.expansion.lattice.mapping import placed


@settings(max_examples=12)
@given(seed=st.integers(0, 1000))
def test_correlations_ignore_cell_order_rotation_shift_and_relaxation(lattice, seed):
    rng = np.random.default_rng(seed)
    space = ClusterSpace.within(lattice, [6, 4.5])
    ordering = rng.choice(list(enumerate_orderings(lattice, 3)))
    larger = ordering.to_structure() * [[1, 1, 0], [0, rng.integers(1, 4), 1], [1, 0, 1]]
    turn = Rotation.random(random_state=seed).as_matrix() if seed % 3 else np.eye(3)
    change = rng.choice([-1.01, 1.01]) * turn @ (np.eye(3) + 0.02 * rng.normal(size=(3, 3)))
    order = rng.permutation(len(larger))
    points = larger.cart_coords + rng.normal(size=3) + 0.06 * rng.normal(size=(len(larger), 3))
    species = [larger[row].specie for row in order]
    cell = larger.lattice.matrix @ change
    points = points[order] @ change
    disguised = Structure(cell, species, points, coords_are_cartesian=True)
    torch.testing.assert_close(*space.correlations([ordering, disguised]))


def test_a_large_rotated_cell(bcc):
    ordering = list(enumerate_orderings(bcc, 4))[-3]
    large = ordering.to_structure() * [[9, 1, 0], [0, 8, 2], [1, 0, 7]]
    cell = large.lattice.matrix @ Rotation.random(random_state=0).as_matrix()
    rotated = Structure(cell, large.species, large.frac_coords)
    torch.testing.assert_close(*ClusterSpace.within(bcc, [8, 5]).correlations([ordering, rotated]))


def test_structures_off_the_lattice_are_explained(bcc):
    def cubic(species, *sites, c=2.87):
        return Structure(Lattice.tetragonal(2.87, c), species, [[0, 0, 0], *sites])

    middle = [0.5, 0.5, 0.5]
    for structure, cause in [
        (cubic(["Fe", "Ni"], middle), "holds Ni"),
        (cubic(["Fe", {"Co": 0.5}], middle), "partly occupied"),
        (cubic(["Fe", "Co"], [0.5, 0.5, 0.1]), "from every site"),
        (cubic(["Fe", "Co"], [0, 0, 1]), "share a site"),
        (cubic(["Fe", "Co"], middle, c=2.87 * 2**0.5), "no supercell"),  # that is fcc
        (cubic(["Fe"]), "no supercell"),
    ]:
        with pytest.raises(InputError, match=f"'odd'.*{cause}"):
            map_structure(bcc, structure, "odd")


def test_vacancy_markers_are_accepted(data):
    lattice = ParentLattice.read(data / "alloys/SrCuOx_lat.in")
    path = data / "alloys/SrCuOx_perovskite_ideal.extxyz"
    marked = [structure for _, structure in iter_structures(path, on_lattice=True)][::10]
    points = ClusterSpace.within(lattice, []).correlations(marked)[:, 1].tolist()
    vacant = [s.composition["X"] / s.composition["Sr"] / 3 for s in marked]
    assert points == pytest.approx([2 * share - 1 for share in vacant])
    assert max(vacant) > 0


def test_strain_and_displacement_are_reported(bcc):
    cell = Lattice(np.diag([3.3, 3.0, 3.0]))
    structure = Structure(cell, ["Fe", "Co"], [[0, 0, 0], [0.5, 0.5, 0.6]])
    ((_, found),) = placed(bcc, [("a", structure)])
    assert (found.strain, found.displacement) == pytest.approx((1.1 ** (2 / 3) - 1, 0.05 * 2.87))


def test_vacancies_are_counted_from_the_volume_where_no_site_is_always_full():
    lattice = ParentLattice.named("fcc", 4.05, ["Al", "Vac"])
    orderings = list(enumerate_orderings(lattice, 5))
    relaxed = [o.to_structure().scale_lattice(0.95 * o.to_structure().volume) for o in orderings]
    space = ClusterSpace.within(lattice, [6, 4.1])
    torch.testing.assert_close(space.correlations(relaxed), space.correlations(orderings))


@pytest.mark.parametrize(
    ("relaxed", "ideal"),
    [
        ("CuAgAu_fcc_relaxed", "CuAgAu_fcc_ideal"),
        ("SrCuOx_perovskite_no_vacancy_markers", "SrCuOx_perovskite_ideal"),
    ],
)
def test_all_real_cells_give_the_correlations_of_their_ideal_ones(data, relaxed, ideal):
    lattice = ParentLattice.read(data / "alloys/SrCuOx_lat.in")
    if "CuAgAu" in relaxed:
        lattice = ParentLattice.named("fcc", 4, "Cu,Ag,Au")
    found, expected = (
        [s for _, s in iter_structures(data / f"alloys/{name}.extxyz", on_lattice=True)]
        for name in (relaxed, ideal)
    )
    turn = Rotation.random(random_state=0).as_matrix()
    found[::2] = [Structure(s.lattice.matrix @ turn, s.species, s.frac_coords) for s in found[::2]]
    space = ClusterSpace.within(lattice, [7, 4.1])
    torch.testing.assert_close(space.correlations(found), space.correlations(expected))


def test_an_ideal_structure_keeps_its_labels_where_sublattices_could_swap():
    lattice = ParentLattice.of(2.9 * np.eye(3), [[0, 0, 0], [0.5] * 3], ["Ni,Al", "Al,Ni,Vac"])
    orderings = list(enumerate_orderings(lattice, 2))
    space = ClusterSpace.within(lattice, [3])
    structures = [o.to_structure() for o in orderings]
    torch.testing.assert_close(space.correlations(structures), space.correlations(orderings))
