import numpy as np
import pytest
import torch
from pymatgen.core import Lattice, Structure

from matexplore.features import Extractor, GraphSettings, crystal_graph
from matexplore.features.graph import merge_equivalent

SETTINGS = GraphSettings()


def edges_of(graph, site):
    mine = graph.edge_index[1] == site
    return graph.distance[mine].numpy(), graph.edge_weight[mine].numpy()


def test_a_tied_shell_shares_its_weight(crystals):
    # bcc has 8 nearest neighbours, and then 6 that compete for the 4 places left.
    distance, weight = edges_of(crystal_graph(crystals["Fe"], SETTINGS), 0)
    assert distance == pytest.approx([2.87 * 0.75**0.5] * 8 + [2.87] * 6)
    assert weight == pytest.approx([1] * 8 + [4 / 6] * 6)


def test_neighbours_are_the_nearest_periodic_images(crystals):
    structure = crystals["skew"]
    graph = crystal_graph(structure, SETTINGS)
    shifts = np.mgrid[-4:5, -4:5, -4:5].reshape(3, -1, 1).transpose(1, 2, 0)
    images = ((structure.frac_coords + shifts) @ structure.lattice.matrix).reshape(-1, 3)
    for site, position in enumerate(structure.cart_coords):
        nearest = np.sort(np.linalg.norm(images - position, axis=1))[1:13]
        distance, weight = edges_of(graph, site)
        assert distance[:12] == pytest.approx(nearest)
        assert weight.sum() == pytest.approx(12)


def test_an_isolated_atom_has_no_edges_and_finite_features():
    graph = crystal_graph(Structure(Lattice.cubic(20), ["Ar"], [[0, 0, 0]]), SETTINGS)
    assert graph.edge_index.shape == (2, 0)
    assert Extractor.load().run([graph])[0].isfinite().all()


def test_merging_equivalent_atoms_keeps_the_answer(crystals):
    graphs = [crystal_graph(structure * (2, 1, 1), SETTINGS) for structure in crystals.values()]
    merged = list(map(merge_equivalent, graphs))
    assert [graph.num_nodes for graph in merged] == [3, 2, 2, 1, 4]
    extractor = Extractor.load()
    torch.testing.assert_close(extractor.run(merged), extractor.run(graphs), atol=1e-4, rtol=0)
