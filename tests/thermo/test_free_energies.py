"""The hull, the symmetry of phases and the ground states, apart from any Monte Carlo run."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, linprog, minimize
from scipy.special import softmax

from matexplore.expansion import ClusterSpace, ParentLattice, Supercell
from matexplore.resume import FinishedParts
from matexplore.thermo.diagram.solver import Solver
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.free_energies.ground_states import find_ground_states, random_occupations
from matexplore.thermo.free_energies.lower_hull import LowerHull
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.states import State
from matexplore.thermo.free_energies.symmetry import Occupations, may_be_continuous
from matexplore.thermo.sampling.small_orderings import small_orderings


@given(dimension=st.integers(1, 2), count=st.integers(0, 15), seed=st.integers(0, 1000))
def test_the_lower_hull_is_the_lowest_mixture_at_every_composition(dimension, count, seed):
    rng = np.random.default_rng(seed)
    corners = np.eye(dimension + 1)
    shares = np.vstack([corners, rng.multinomial(6, corners.mean(0), size=count) / 6])
    energies = rng.integers(-3, 3, size=len(shares)).astype(float)
    hull = LowerHull.of(shares[:, 1:], energies)
    wanted = rng.dirichlet(np.ones(dimension + 1))
    lowest = linprog(energies, A_eq=shares.T, b_eq=wanted).fun
    assert hull.at(wanted[None, 1:]) == pytest.approx([lowest], abs=1e-6)
    tangent = lowest + (shares - wanted)[:, 1:] @ hull.slope_at(wanted[1:])
    assert (energies >= tangent - 1e-5).all()
    assert set(shares[hull.corners].argmax(1)) == set(range(dimension + 1))


class RegularSolution:
    """A sampler without noise. Unlike neighbours cost so much that a site has w sum(x_i x_j)."""

    def __init__(self, real, w):
        self.section = real.section
        self.efforts = real.efforts
        self.cells = SimpleNamespace(dimensions=3)
        self.w = w

    def states(self, runs):
        return [self._state(run) for run in runs]

    def anchors(self, runs):
        found = self.states(runs)
        return [(own.grand_energy - own.occupations.entropy, 1e-6) for own in found]

    def _state(self, run):
        w = run.beta * self.w
        shares = run.start.shares[0]
        for _ in range(2000):
            last = shares
            shares = softmax(np.append(0, run.field) + w * shares)
            if abs(shares - last).max() < 1e-9:
                break
        shares = shares.clip(min=1e-12)
        x = shares[1:]
        grand_energy = w * (1 - shares @ shares) / 2 - run.field @ x
        curvature = np.diag(1 / x - w) + 1 / shares[0] - w
        slopes = np.vstack([np.eye(len(x)), w * (shares[0] - x) - run.field])
        sites = self.efforts[run.level].sites
        return State(
            occupations=random_occupations(self.section, shares),
            field=run.field,
            means=np.append(x, grand_energy),
            errors=np.zeros(len(shares)),
            covariance=slopes @ np.linalg.inv(curvature) @ slopes.T / sites,
            sites=sites,
            level=run.level,
        )


def made_up_isotherm(model, w):
    solver = Solver.of(
        model,
        eci=np.zeros(len(model.space)),
        section=Section.of(model, {}, {}, frozen=None),
        k=1,
        depth=1e-3,
        sites=8000,
        sweeps=100,
        max_cells=1,
        finished=FinishedParts(None, request=None),
        seed=0,
        device="cpu",
    )
    solver = replace(solver, sampler=RegularSolution(solver.sampler, w))
    return solver.solve([1.0], title="")[1.0]


@pytest.mark.parametrize("w", [1.5, 2.3, 3, 12])
def test_a_regular_solution_has_its_common_tangent_and_its_free_energy(ising, w):
    reading = made_up_isotherm(ising("bcc"), w)
    for state in reading.phases:
        (x,) = state.x
        exact = w * x * (1 - x) + x * np.log(x) + (1 - x) * np.log(1 - x)
        assert reading.surface.free_energy(state) == pytest.approx(exact, abs=1e-3)
    if w < 2:
        assert reading.boundaries == []
        return
    (tie,) = reading.boundaries
    end = brentq(lambda x: np.log(x / (1 - x)) + w * (1 - 2 * x), 1e-9, 0.49)
    assert tie.kind == "first order"
    assert tie.x.ravel() == pytest.approx([end, 1 - end], abs=0.002)


def test_a_ternary_regular_solution_has_one_triangle_and_level_tie_lines(potts):
    w = 3.5
    reading = made_up_isotherm(potts("sc"), w)

    def free_energy(minor):
        shares = np.array([minor[0], minor[0], 1 - 2 * minor[0]])
        return w * (1 - shares @ shares) / 2 + shares @ np.log(shares)

    (minor,) = minimize(free_energy, x0=[0.05], bounds=[(0.001, 0.2)], tol=1e-12).x
    (triangle,) = [own for own in reading.boundaries if own.kind == "three phases"]
    corners = np.c_[1 - triangle.x.sum(1), triangle.x]
    assert np.sort(corners) == pytest.approx(
        np.tile([minor, minor, 1 - 2 * minor], (3, 1)), abs=0.003
    )
    assert sorted(corners.argmax(1)) == [0, 1, 2]
    ties = [own for own in reading.boundaries if own is not triangle]
    assert {tie.kind for tie in ties} == {"first order"}
    for tie in ties:  # its ends differ only in that two species are swapped
        ends = np.sort(np.c_[1 - tie.x.sum(1), tie.x])
        assert ends[0] == pytest.approx(ends[1], abs=0.005)


def superlattice(kind, matrix, shares):
    lattice = ParentLattice.named(kind, 4, ["Cu", "Au"])
    sites = Sites(lattice, Supercell.of(matrix))
    return Occupations.exact(sites, np.c_[1 - np.array(shares), shares])


def test_phases_in_one_cell_are_told_apart_by_their_space_groups():
    cube = (1 - 2 * np.eye(3, dtype=int)).tolist()
    fillings = [0.9, 0.1, 0.1, 0.1], [0.1, 0.1, 0.9, 0.1], [0.9, 0.9, 0.1, 0.1], [0.3] * 4
    l12, shifted, l10, a1 = (superlattice("fcc", cube, shares) for shares in fillings)
    assert [own.symmetry.space_group for own in (l12, l10, a1)] == ["Pm-3m", "P4/mmm", "Fm-3m"]
    assert shifted.symmetry == l12.symmetry
    assert (l10.unit.size, a1.unit.size) == (2, 1)
    assert not may_be_continuous(l12, a1, dimensions=3)
    assert not may_be_continuous(l10, a1, dimensions=3)


def test_landau_lets_b2_and_b32_order_continuously_but_not_d03():
    face_centred = [[2, 1, 1], [1, 2, 1], [1, 1, 2]]
    fillings = [0.9, 0.1, 0.1, 0.1], [0.9, 0.9, 0.1, 0.1], [0.9, 0.1, 0.9, 0.1], [0.3] * 4
    d03, b32, b2, a2 = (superlattice("bcc", face_centred, shares) for shares in fillings)
    groups = [own.symmetry.space_group for own in (d03, b32, b2, a2)]
    assert groups == ["Fm-3m", "Fd-3m", "Pm-3m", "Im-3m"]
    for low, high in (b2, a2), (b32, a2), (d03, b2):
        assert may_be_continuous(low, high, dimensions=3)
    assert not may_be_continuous(d03, b32, dimensions=3)


@pytest.mark.parametrize("seed", range(3))
def test_annealing_finds_ground_states_as_low_as_enumeration_does(ising, seed):
    model = ising("bcc")
    space = ClusterSpace.within(model.space.lattice, [5, 3.5])
    eci = np.random.default_rng(seed).normal(0, 0.02, len(space))
    eci[2] = 0.06
    model = replace(model, space=space, result=replace(model.result, eci=torch.tensor(eci)))
    section = Section.of(model, {}, {}, frozen=None)

    def hull(max_cells, depth):
        listed = small_orderings(model, section.region, max_cells)
        found = find_ground_states(model, eci, section, listed, depth)
        return np.transpose([(own.x[0], own.energy) for own in found])

    x, listed = hull(max_cells=4, depth=np.inf)
    assert len(x) > 2
    assert (np.interp(x, *hull(max_cells=1, depth=1e-6)) <= listed + 1e-9).all()
