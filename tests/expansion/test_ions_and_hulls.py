import numpy as np
import pytest
import torch
from ase.neighborlist import neighbor_list
from pymatgen.analysis.ewald import EwaldSummation

from matexplore.errors import InputError
from matexplore.expansion import (
    ClusterExpansion,
    ClusterSpace,
    Ordering,
    ParentLattice,
    Supercell,
    above_hull,
    design,
    enumerate_orderings,
    ground_states,
    invert,
    suggest,
)
from matexplore.expansion.inversion.inclusion import with_probabilities
from matexplore.expansion.inversion.problem import InversionProblem
from matexplore.expansion.lattice.canonical import canonical, key

FCC = ParentLattice.named("fcc", 3.8, ["Cu", "Au"])
ROCKSALT = 2.1 * (1 - np.eye(3)), [[0, 0, 0], [0.5, 0.5, 0.5]]
CATHODE = ParentLattice.of(*ROCKSALT, ["Li+,Mn3+,Mn4+", "O2-"])


def unlike_bonds(ordering, reach=2.8):
    atoms = ordering.to_atoms()
    one, other = neighbor_list("ij", atoms, reach)
    return float((atoms.numbers[one] != atoms.numbers[other]).mean())


def fitted(orderings, values, space, **options):
    structures = {f"s{n}": o.to_structure() for n, o in enumerate(orderings)}
    labels = dict(zip(structures, map(float, values), strict=True))
    return ClusterExpansion.fit(structures, space, "e", labels=labels, **{"folds": 0} | options)


def test_each_ordering_has_one_canonical_form_in_any_repeat(lattice):
    orderings = list(enumerate_orderings(lattice, 2))
    assert len({key(canonical(o)) for o in orderings}) == len(orderings)
    for ordering in orderings[:: len(orderings) // 5 + 1]:
        cell = Supercell.of((np.diag([2, 1, 3]) @ ordering.supercell.matrix).tolist())
        rows = ordering.labels.reshape(ordering.supercell.size, -1)
        repeat = Ordering(lattice, cell, rows[ordering.supercell.number(cell.cells + 1)].ravel())
        assert key(canonical(repeat)) == key(canonical(ordering))


def test_ions_are_enumerated_neutral_and_have_pymatgens_ewald_energy():
    orderings = list(enumerate_orderings(CATHODE, 5))[::7]
    structures = [o.to_structure() for o in orderings]
    assert {s.charge for s in structures} == {0}
    assert {"Mn3+", "Mn4+"} <= {str(kind) for s in structures for kind in s.species}
    ours = ClusterSpace.within(CATHODE, [3.1]).with_ewald().correlations(orderings)[:, -1]
    theirs = [EwaldSummation(s).total_energy / (len(s) / 2) for s in structures]
    assert ours.tolist() == pytest.approx(theirs, abs=1e-4)


def test_an_ewald_term_finds_the_screening_and_is_stored(tmp_path):
    orderings = list(enumerate_orderings(CATHODE, 5))
    values = [EwaldSummation(s := o.to_structure()).total_energy / len(s) / 4 for o in orderings]
    fitted(orderings, values, ClusterSpace.within(CATHODE, [3.1]), ewald=True).save(
        tmp_path / "m.json"
    )
    model = ClusterExpansion.load(tmp_path / "m.json")
    assert float(model.result.eci[-1]) == pytest.approx(1 / 8, rel=1e-3)
    picked = design(model, [3, 2, 2], -np.inf, 2, sweeps=10, replicas=8).orderings
    picked += suggest(
        model, enumerate_orderings(model.space.lattice, 6, neutral=False), 3
    ).orderings
    assert {o.to_structure().charge for o in picked} == {0}


def test_a_hull_keeps_to_the_fitted_range_and_lists_what_was_fitted():
    orderings = [o for o in enumerate_orderings(FCC, 4) if o.labels.mean() <= 0.5]
    model = fitted(
        orderings, [-0.1 * unlike_bonds(o) for o in orderings], ClusterSpace.within(FCC, [2.8])
    )
    table = ground_states(model, enumerate_orderings(FCC, 2)).table
    assert {0, 0.25, 0.5} <= set(table["Au"]) <= {0, 0.25, 1 / 3, 0.5}
    assert table["computed"].notna().all()
    assert (
        ground_states(model, enumerate_orderings(FCC, 2), extrapolate=True).table["Au"].max() == 1
    )


def test_a_fit_can_keep_the_computed_ground_states():
    orderings = list(enumerate_orderings(FCC, 5))
    rng = np.random.default_rng(3)
    values = np.array([-0.1 * unlike_bonds(o) for o in orderings]) + rng.normal(
        0, 0.005, len(orderings)
    )
    x = np.array([[o.labels.mean(), 1 - o.labels.mean()] for o in orderings])

    def stable(**options):
        model = fitted(orderings, values, ClusterSpace.within(FCC, [8, 5.5, 4]), **options)
        return (above_hull(x, model.describe(orderings)[["prediction"]].to_numpy()) == 0).tolist()

    assert (
        stable(keep_ground_states=True)
        == (above_hull(x, values[:, None]) == 0).tolist()
        != stable()
    )


@pytest.mark.parametrize(("ion", "electrons"), [("Li", 1), ("Mg", 2)])
def test_voltages_are_differences_of_total_energies(ion, electrons):
    lattice = ParentLattice.of(*ROCKSALT, [f"{ion},Vac", "S"])
    orderings = list(enumerate_orderings(lattice, 4))
    space = ClusterSpace.within(lattice, [3.1])
    each = space.correlations(orderings).numpy() @ [-7, -2, 0.3]
    totals = each * [o.supercell.size for o in orderings]
    model = fitted(orderings, totals, space, per_cell=True, mixing=True)
    table = ground_states(model, orderings, metal=(ion, -1.9)).table.query("above_hull == 0")
    filled = np.array([1 - o.labels.mean() for o in orderings])
    step = each[filled == 0.25].min() - each[filled == 0].min()
    expected = (-1.9 - step / 0.25) / electrons
    assert table.query(f"{ion} == 0")["voltage"].item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mixing", [False, True])
def test_mixing_energies_fix_no_voltage(mixing):
    lattice = ParentLattice.of(*ROCKSALT, ["Li,Vac", "S"])
    orderings = list(enumerate_orderings(lattice, 4))
    space = ClusterSpace.within(lattice, [3.1])
    each = space.correlations(orderings).numpy() @ [-0.3, 0, 0.3]
    totals = each * [o.supercell.size for o in orderings]
    model = fitted(orderings, totals, space, per_cell=True, mixing=mixing)
    with pytest.raises(InputError, match="fix no voltage"):
        ground_states(model, orderings, metal=("Li", -1.9))


def test_a_good_cheap_model_is_trusted_and_a_useless_one_is_not():
    orderings = list(enumerate_orderings(FCC, 6))
    space = ClusterSpace.within(FCC, [8, 5, 4])
    X = space.correlations(orderings).numpy()
    rng = np.random.default_rng(0)
    truth, other = (X @ rng.normal(0, 0.02, len(space)) for _ in range(2))
    rows = rng.choice(len(X), 12, replace=False)

    def error(cheap):
        prior = None if cheap is None else fitted(orderings, cheap, space)
        model = fitted([orderings[n] for n in rows], truth[rows], space, prior=prior)
        return (model.describe(orderings)["prediction"] - truth).std()

    assert error(0.7 * truth + 0.05 * other) < error(None) / 3
    assert error(other) < 1.25 * error(None)


def test_a_repeated_ordering_changes_no_held_out_figure():
    orderings = list(enumerate_orderings(FCC, 4))
    space = ClusterSpace.within(FCC, [4])
    values = [unlike_bonds(o) ** 2 for o in orderings]
    again = Ordering(FCC, Supercell(2, 0, 2, 0, 0, 2), np.zeros(8, np.uint8))
    plain = fitted(orderings, values, space, folds=5)
    assert fitted(
        [*orderings, again], [*values, values[0]], space, folds=5
    ).training.rmse == pytest.approx(plain.training.rmse)


def test_twin_clusters_share_their_probability():
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(60, 30, generator=generator, dtype=torch.float64)
    X[:, 0], X[:, 9] = 1, X[:, 4] + 1e-3 * X[:, 9]
    y = X[:, 2] + X[:, 4] + 0.1 * torch.randn(60, generator=generator, dtype=torch.float64)
    fit = invert(X, y, method="sparse")
    assert fit.probability[2] > 0.99
    assert fit.probability[[4, 9]].tolist() == pytest.approx([0.5, 0.5], abs=0.2)
    assert set(fit.doubtful) & {4, 9}


def test_a_start_with_a_column_that_the_others_span_is_mended(generator):
    X = torch.randn(40, 8, generator=generator, dtype=torch.float64)
    X[:, 7] = X[:, 5] - X[:, 6]
    y = X[:, :2].sum(1) + 0.05 * torch.randn(40, generator=generator, dtype=torch.float64)
    starts = [[0, 1, 5, 6, 7], [0, 5, 7, 6], [0, 1, 7, 6, 5]]
    fit = with_probabilities(invert(X, y), InversionProblem.of(X, y), starts, generator)
    assert (fit.probability > 0.5).tolist() == [True] * 2 + [False] * 6
