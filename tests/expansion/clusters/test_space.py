import json
from collections import Counter

import numpy as np
import pytest
import torch
from pymatgen.core import Structure

from matexplore.errors import InputError
from matexplore.expansion import ClusterSpace, ParentLattice, enumerate_orderings
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.orbits import members


def identity(lattice, cluster):
    return members(lattice, np.array([cluster]).reshape(1, -1, 5))[0].tobytes()


@pytest.mark.parametrize("name", ["bcc_binary", "fcc_ternary"])
def test_correlations_equal_icets(data, name):
    reference = json.loads((data / f"alloys/ref_correlations_{name}.json").read_text())
    if name == "bcc_binary":
        lattice = ParentLattice.named("bcc", 1, ["Fe", "Co"])
        space = ClusterSpace.smallest(lattice, [27, 58, 15])
        key = "correlations"
    else:
        lattice = ParentLattice.named("fcc", 1, ["Pd", "Ag", "Au"])
        space = ClusterSpace.within(lattice, reference["cutoffs"])
        key = "cluster_vector"
    ours = [identity(lattice, cluster) for block in space.blocks for cluster in block]
    columns = []
    for cluster in reference["clusters"]:
        cells = (np.reshape(cluster["sites"], (-1, 3)) @ np.linalg.inv(lattice.cell)).round()
        functions = cluster.get("point_functions", [0] * len(cells))
        rows = np.c_[cells, np.zeros(len(cells)), functions].astype(int)
        columns.append(ours.index(identity(lattice, rows)))
    assert sorted(columns) == list(range(2 * (name == "bcc_binary"), len(space)))
    multiplicities = [cluster["multiplicity"] for cluster in reference["clusters"]]
    assert space.to_frame()["multiplicity"][columns].tolist() == multiplicities
    entries = reference["structures"]
    structures = [
        Structure(e["cell"], e["symbols"], e["positions"], coords_are_cartesian=True)
        for e in entries
    ]
    found = space.correlations(structures, device="cpu")[:, columns].numpy()
    assert abs(found - [entry[key] for entry in entries]).max() < 1e-10


@pytest.mark.parametrize("species", range(2, 8))
def test_site_functions_are_orthogonal_and_complete(species):
    basis = np.c_[np.ones(species), site_functions(species)]
    gram = basis.T @ basis
    assert np.allclose(gram, np.diag(gram.diagonal()))
    assert gram.diagonal().min() > 0.4 * species


def test_a_pair_energy_lies_in_the_span_of_the_correlations(lattice):
    """Any energy of pairs, summed over pymatgen's neighbours, is a pair expansion."""
    rng = np.random.default_rng(0)
    cutoff = 4.6
    orderings = list(enumerate_orderings(lattice, 4 if lattice.active > 1 else 6))
    orderings = [orderings[row] for row in rng.permutation(len(orderings))[:120]]
    charge = rng.normal(size=100)
    energies = []
    for ordering in orderings:
        structure = ordering.to_structure()
        i, j, _, distance = structure.get_neighbor_list(cutoff)
        numbers = np.array(structure.atomic_numbers)
        pairs = np.sin(3 * charge[numbers[i]] * charge[numbers[j]] + distance)
        energies.append(pairs.sum() / ordering.supercell.size)

    def misfit(cutoffs):
        X = ClusterSpace.within(lattice, cutoffs).correlations(orderings, device="cpu").numpy()
        assert X.shape[1] < len(X) / 2
        return abs(X @ np.linalg.lstsq(X, energies, rcond=1e-10)[0] - energies).max()

    assert misfit([cutoff]) < 1e-9 < 1e-3 < misfit([2.6])


def test_orbits_hold_each_triplet_once(lattice):
    cell = Structure(lattice.cell, ["H"] * lattice.active, lattice.positions[: lattice.active])
    triplets = 0
    for around in cell.get_all_neighbors(4.8):
        points = np.array([site.coords for site in around])
        triplets += (np.triu(np.linalg.norm(points[:, None] - points, axis=-1) <= 4.8, 1)).sum() / 3
    binary = [names[:2] for names in lattice.species]
    space = ClusterSpace.within(ParentLattice.of(lattice.cell, lattice.positions, binary), [0, 4.8])
    assert space.to_frame().query("order == 3")["multiplicity"].sum() == round(triplets) > 0


def test_the_smallest_are_the_start_of_a_longer_list(bcc):
    few = ClusterSpace.smallest(bcc, [5, 12, 20])
    many = ClusterSpace.within(bcc, [9, 9, 8])
    assert Counter(few.orders) == {0: 1, 1: 1, 2: 5, 3: 12, 4: 20}
    for short, long in zip(few.blocks, many.blocks, strict=True):
        assert np.array_equal(short, long[: len(short)])


@pytest.mark.parametrize("cutoffs", [[1e300], [500], [30, 30], [12] * 4, [7] * 7])
def test_an_explosion_is_refused_with_its_count(bcc, cutoffs):
    with pytest.raises(InputError, match=r"about [\d,]+ .* the limit is"):
        ClusterSpace.within(bcc, cutoffs)


@pytest.mark.cuda
def test_cuda_correlates_as_the_cpu_does(lattice):
    space = ClusterSpace.within(lattice, [6, 4.5])
    orderings = [*enumerate_orderings(lattice, 3)]
    on_cpu, on_cuda = (space.correlations(orderings, device=device) for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_cuda.cpu(), on_cpu)
