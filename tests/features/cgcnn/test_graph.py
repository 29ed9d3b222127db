import numpy as np
import pytest
import torch
from pymatgen.core import Lattice, Structure
from torch_geometric.data import Batch

from matexplore import predict
from matexplore.crystals.cell import Cell
from matexplore.errors import InputError
from matexplore.features import Extractor, GraphSettings, crystal_graph
from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.equivalent_atoms import merge_equivalent
from matexplore.features.cgcnn.graph import graph_arrays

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
    graphs = [
        graph_arrays(Cell.of(structure * (2, 1, 1)), SETTINGS) for structure in crystals.values()
    ]
    merged = list(map(merge_equivalent, graphs))
    assert [len(graph["multiplicity"]) for graph in merged] == [3, 2, 2, 1, 4]
    extractor = Extractor.load()
    torch.testing.assert_close(extractor.run(merged), extractor.run(graphs), atol=1e-4, rtol=0)


def test_a_packed_batch_is_that_of_torch_geometric(crystals):
    crystals["NaCl"].replace_species({"Na": {"Na": 0.5, "K": 0.3}})
    graphs = [crystal_graph(s, SETTINGS) for s in crystals.values()]
    rows = [4, 1, 1, 0]
    ours = PackedGraphs.of(graphs).batch(torch.tensor(rows))
    theirs = Batch.from_data_list([graphs[row] for row in rows])
    for key in theirs.keys():  # noqa: SIM118 - a Batch is no mapping
        torch.testing.assert_close(ours[key], theirs[key])


def hidden(structure):
    return Extractor.load().run([crystal_graph(structure, SETTINGS)])[0]


@pytest.mark.parametrize(
    ("nearly", "exactly"),
    [({"Li": 1 - 1e-6}, "Li"), ({"Li": 1e-6, "Na": 1 - 1e-6}, "Na"), ({"Li": 1e-6}, None)],
)
def test_occupancy_leads_smoothly_to_a_full_site_another_element_or_none(crystals, nearly, exactly):
    mixed = crystals["skew"].copy()
    plain = crystals["skew"].copy()
    mixed.replace(3, nearly)
    plain.replace(3, exactly) if exactly else plain.remove_sites([3])
    torch.testing.assert_close(hidden(mixed), hidden(plain), atol=2e-3, rtol=0)


def test_two_half_filled_places_of_an_atom_are_that_atom(crystals):
    split = crystals["skew"].copy()
    split.replace(3, {"Li": 0.5})
    split.append({"Li": 0.5}, split[3].frac_coords + 1e-6)
    torch.testing.assert_close(hidden(split), hidden(crystals["skew"]), atol=1e-3, rtol=0)


def test_merging_keeps_unequal_occupancies_apart(crystals):
    crystals["NaCl"].replace(0, {"Na": 0.4})
    crystals["NaCl"].replace(1, {"Na": 0.4, "K": 0.6})
    graph = graph_arrays(Cell.of(crystals["NaCl"]), SETTINGS)
    merged, plain = Extractor.load().run([merge_equivalent(graph), graph])[0]
    torch.testing.assert_close(merged, plain, atol=1e-4, rtol=0)


def test_a_thousand_atoms_give_the_answer_of_their_unit_cell(crystals):
    gaps = predict({"unit": crystals["NaCl"], "large": crystals["NaCl"] * 5})
    assert gaps["large"] == pytest.approx(gaps["unit"], abs=1e-3)


def test_an_atom_listed_twice_is_refused(crystals):
    crystals["Fe"].append("Fe", [1, 0, 0])
    with pytest.raises(InputError, match=r"sites \d and \d are 0.00"):
        predict({"twice": crystals["Fe"]})


@pytest.mark.parametrize("jitter", [1e-4, 1e-3, 0.05])
def test_merging_keeps_the_answer_for_rounded_and_for_shaken_atoms(crystals, jitter):
    large = crystals["GaAs"] * 4
    moved = large.cart_coords + np.random.default_rng(0).normal(0, jitter, (len(large), 3))
    shaken = Structure(large.lattice, large.species, moved, coords_are_cartesian=True)
    graph = graph_arrays(Cell.of(shaken), SETTINGS)
    merged, plain = Extractor.load().run([merge_equivalent(graph), graph])[0]
    torch.testing.assert_close(merged, plain, atol=1e-4, rtol=0)
