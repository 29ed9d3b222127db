"""Diagrams of models that were fitted to only part of the compositions."""

import numpy as np
import pytest
from ase.neighborlist import neighbor_list
from matplotlib.figure import Figure

from matexplore.expansion import ClusterExpansion, ClusterSpace, ParentLattice, enumerate_orderings
from matexplore.report import plot_diagram
from matexplore.thermo import phase_diagram

K = 8.617333262e-5
QUICK = {"sites": 1000, "sweeps": 64}


def demixing(species, most_gold):
    """A square lattice on which each bond between unlike neighbours costs 200 K."""
    lattice = ParentLattice.of(np.diag([3, 3, 20]), [[0, 0, 0]], [species])
    structures = {}
    energies = {}
    for ordering in enumerate_orderings(lattice, 4):
        atoms = ordering.to_atoms()
        if np.mean(atoms.symbols == "Au") <= most_gold:
            one, other = (atoms.numbers[side] for side in neighbor_list("ij", atoms, 3.1))
            structures[ordering.name()] = ordering.to_structure()
            energies[ordering.name()] = 200 * K * (one != other).sum() / 2
    space = ClusterSpace.within(lattice, [3.1])
    return ClusterExpansion.fit(structures, space, "e", labels=energies, per_cell=True, folds=0)


def test_half_of_a_gap_has_onsagers_edge_and_no_compound_at_the_limit():
    found = phase_diagram(demixing(["Cu", "Au"], most_gold=0.5), [170], **QUICK)
    (tie,) = found.boundaries.itertuples()
    onsager = (1 - (1 - np.sinh(200 / 170) ** -4) ** 0.125) / 2
    assert tie.x_low == pytest.approx(onsager, abs=0.003)
    assert (tie.x_high, tie.phase_high, tie.beyond_fit) == (0.5, "disordered", True)
    assert np.isnan(tie.x_high_sd)
    assert found.isotherms["x"].max() == 0.5
    assert found.isotherms["mu"].iloc[-1] == tie.mu
    assert found.free_energies["Au"].max() <= 0.5
    assert found.ground_states["x"].tolist() == [0]
    plot_diagram(Figure().subplots(), found)


def test_a_section_marks_just_the_tie_lines_that_leave_the_fitted_part():
    found = phase_diagram(demixing(["Cu", "Ag", "Au"], most_gold=0.25), [150], **QUICK)
    table = found.boundaries
    gold = table[["Au_1", "Au_2", "Au_3"]]
    assert (gold.min(axis=1) < 0.25).all()
    assert table["beyond_fit"].tolist() == (gold.max(axis=1) > 0.5).tolist()
    assert set(table["beyond_fit"]) == {True, False}
    assert found.fields["Au"].max() < 0.26
    plot_diagram(Figure().subplots(), found)
