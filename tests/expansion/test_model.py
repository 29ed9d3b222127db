"""What a fitted expansion is used for, each against a slow and plain version."""

import itertools
import math

import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore.errors import InputError
from matexplore.expansion import (
    ClusterExpansion,
    ClusterSpace,
    Fit,
    Ordering,
    ParentLattice,
    design,
    enumerate_orderings,
    ground_states,
    next_structures,
    picked_structures,
)
from matexplore.expansion.clusters.basis import Contrasts
from matexplore.expansion.export import atat_files
from matexplore.expansion.fit import FitProcedure
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.expansion.model_file import FitRecord


def random_model(lattice, spread=0.1, cutoffs=(6, 4.5)):
    space = ClusterSpace.within(lattice, cutoffs)
    generator = torch.Generator().manual_seed(0)
    eci = torch.randn(len(space), generator=generator, dtype=torch.float64)
    root = spread * torch.eye(len(space), dtype=torch.float64)
    fit = Fit(torch.arange(len(space)), eci, root, 0.01, [])
    return ClusterExpansion(space, fit, FitRecord("e", "bayes", "evidence", 0, 0, per_cell=True))


def heights_by_linear_programming(x, values):
    mixtures = (scipy.optimize.linprog(values, A_eq=x.T, b_eq=point).fun for point in x)
    return values - np.array(list(mixtures))


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from(["any", "flat", "ties", "line"]))
def test_heights_above_the_hull_are_those_of_a_linear_program(seed, species, kind):
    rng = np.random.default_rng(seed)
    x = rng.multinomial(4, np.ones(species) / species, rng.integers(1, 15)) / 4
    if kind == "line":
        x = x[0] + rng.integers(0, 5, (len(x), 1)) / 4 * (x[-1] - x[0])
    rest = {"flat": 0, "ties": rng.integers(0, 2, len(x))}.get(kind, rng.normal(size=len(x)))
    values = x @ rng.normal(-1000, 100, species) + rest
    found = above_hull(x, values[:, None])[:, 0]
    expected = heights_by_linear_programming(x, values)
    assert found == pytest.approx(expected, abs=1e-5)
    assert ((found == 0) == (expected < 1e-7)).all()


def test_streamed_ground_states_are_those_of_all_orderings_at_once(lattice, monkeypatch):
    monkeypatch.setattr(picked_structures, "_CHUNK", 17)
    model = random_model(lattice)
    orderings = list(enumerate_orderings(lattice, 2))
    found = ground_states(model, iter(orderings), within=0.3, least_probability=0, draws=20).table
    ecis = torch.column_stack([model.result.eci, model.result.draws(20, torch.manual_seed(0))])
    values = (model.space.correlations(orderings, device="cpu") @ ecis).numpy()
    heights = above_hull(compositions.shares(orderings), values)
    expected = {
        ordering.name(): (row[0], (row[1:] == 0).mean())
        for ordering, row in zip(orderings, heights, strict=True)
        if row[0] <= 0.3 or (row[1:] == 0).any()
    }
    assert set(found.index) == set(expected)
    assert np.allclose(
        found.loc[list(expected), ["above_hull", "probability"]], [*expected.values()]
    )


def test_the_ising_model_on_bcc_has_b2_between_its_elements(bcc):
    model = random_model(bcc, spread=1e-3, cutoffs=[2.9])
    model.result.eci[:] = torch.tensor([0, 0, 1, -0.1])
    table = ground_states(model, enumerate_orderings(bcc, 6)).table
    assert table[["cells", "Co", "probability"]].values.tolist() == [
        [1, 0, 1],
        [2, 0.5, 1],
        [1, 1, 1],
    ]


@pytest.mark.parametrize(
    ("target", "is_limited"), [(-math.inf, False), (math.inf, True), (0.4, False)]
)
def test_annealing_finds_what_exhaustive_search_does(lattice, target, is_limited):
    model = random_model(lattice)
    choices = [len(n) for n in lattice.species[: lattice.active]]
    size = int(math.log(5000, math.prod(choices))) // 2 * 2
    cell = Supercell(size // 2, 0, 2, 0, 0, 1)
    name = lattice.species[0][0]
    fillings = itertools.product(*map(range, choices * size))
    orderings = [Ordering(lattice, cell, np.array(labels, np.uint8)) for labels in fillings]
    if is_limited:
        room = sum(name in names for names in lattice.species) / lattice.active
        orderings = list(
            itertools.compress(orderings, compositions.shares(orderings)[:, 0] == room / 2)
        )
    values = (model.space.correlations(orderings, device="cpu") @ model.result.eci).numpy()
    best = values[abs(values - np.clip(target, -1e3, 1e3)).argmin()]
    limits = {name: (0.5, 0.5)} if is_limited else None
    found = design(model, [size // 2, 2, 1], target, concentrations=limits, sweeps=30).table
    assert found["prediction"].iloc[0] == pytest.approx(best, abs=1e-5)


def test_a_design_that_cannot_meet_its_limits_is_refused(bcc):
    with pytest.raises(InputError, match="whole numbers"):
        design(random_model(bcc), [3, 1, 1], 0, concentrations={"Co": (0.5, 0.5)})


def test_each_pick_for_error_is_the_best_by_explicit_updates(generator):
    X = torch.randn(40, 6, generator=generator, dtype=torch.float64)
    root = torch.randn(6, 6, generator=generator, dtype=torch.float64) / 6
    covariance = root @ root.T
    fit = Fit(torch.arange(6), 0 * X[0], root, 2.0, [])
    start = (X @ covariance * X).sum()
    picked = []
    for row, gain in zip(*next_structures.pick_for_error(fit, X, 5), strict=True):
        after = [(covariance.inverse() + torch.outer(x, x) / 4).inverse() for x in X]
        left = torch.stack([(X @ matrix * X).sum() for matrix in after])
        left[picked] = math.inf
        assert row == left.argmin()
        assert gain == pytest.approx(float(((X @ covariance * X).sum() - left[row]) / start))
        covariance = after[row]
        picked = [*picked, row]


def test_a_pick_for_the_hull_undercuts_what_is_known(generator):
    X = torch.tensor([[-0.5], [-3], [-2.9], [-1.9]], dtype=torch.float64)
    fit = Fit(torch.arange(1), X.new_ones(1), X.new_full((1, 1), 0.01), 0.01, [])
    x = np.array([[0.75, 0.25], [0.5, 0.5], [0.5, 0.5], [0.25, 0.75]])
    rows, chances = next_structures.pick_for_hull(fit, X, x, (np.eye(2), np.zeros(2)), 4, generator)
    assert (rows, chances) == ([1, 3, 2, 0], [1, 1, 0, 0])


def test_a_ternary_fit_finds_the_odd_species_in_any_order():
    """Only Cu against the rest matters, so that basis holds the truth in a few columns."""
    for species in ("Cu,Ag,Au", "Ag,Au,Cu"):
        lattice = ParentLattice.named("fcc", 4, species)
        space = ClusterSpace.within(lattice, [6, 4.1])
        orderings = list(enumerate_orderings(lattice, 4))
        binary = ParentLattice.named("fcc", 4, "Ag,Cu")
        copper = lattice.species[0].index("Cu")
        seen = [
            Ordering(binary, o.supercell, (o.labels == copper).astype(np.uint8)) for o in orderings
        ]
        plain = ClusterSpace.within(binary, [6, 4.1]).correlations(seen, device="cpu")
        X = space.correlations(orderings, device="cpu")
        y = plain[:, 2:].sum(1)
        transform, minor = Contrasts.of(space).basis("Cu")
        major = (X.numpy() @ transform)[:, (minor == -space.orders / 2) | (space.orders < 2)]
        assert major.shape[1] == plain.shape[1] + 1
        assert np.allclose(major @ np.linalg.lstsq(major, y.numpy(), rcond=None)[0], y)
        rows = np.random.default_rng(0).permutation(len(y))[:22]
        eci = FitProcedure(space, torch.Generator())(X[rows], y[rows]).eci
        assert (X @ eci - y).std() < 0.02 * y.std()


def test_atats_own_sum_over_the_exported_files_gives_the_prediction(lattice):
    """The files are read as corrdump's manual defines them, with pymatgen's symmetry."""
    from pymatgen.core import Structure
    from pymatgen.symmetry.analyzer import SpacegroupAnalyzer

    model = random_model(lattice, cutoffs=(4.5, 3.6))
    files = atat_files(model, 2)

    def sites(text):
        rows = [line.split() for line in text.strip().splitlines()]
        return (
            np.array(rows[3:6], float),
            np.array([r[:3] for r in rows[6:]], float),
            [r[3] for r in rows[6:]],
        )

    def find(points, among, cell):
        gaps = (points[..., None, :] - among) @ np.linalg.inv(cell)
        return abs(gaps - gaps.round()).max(-1).argmin(-1)

    cell, homes, choices = sites(files["lat.in"])
    parent = Structure(
        cell, [1 + choices.index(c) for c in choices], homes, coords_are_cartesian=True
    )
    operations = SpacegroupAnalyzer(parent).get_symmetry_operations(cartesian=True)
    stable = ground_states(model, enumerate_orderings(lattice, 2), least_probability=2)
    by_mean_spin = np.argsort([o.labels.mean() for o in stable.orderings], kind="stable")
    table = stable.table.iloc[by_mean_spin]
    for text, expected in zip(
        files["gs_str.out"].split("end")[:-1], table["prediction"], strict=True
    ):
        box, points, names = sites(text)
        home = find(points, homes, cell)
        spins = np.array([choices[h].split(",").index(n) for h, n in zip(home, names, strict=True)])
        energy = 0
        for block, eci in zip(
            files["clusters.out"].split("\n\n")[:-1], files["eci.out"].split(), strict=True
        ):
            count, _, _, *rows = block.splitlines()
            rows = np.array([row.split() for row in rows], float).reshape(-1, 5)
            images = np.array([op.operate_multi(rows[:, :3]) for op in operations])
            s = spins[find(images[:, None] + (points[home == 0] - homes[0])[:, None], points, box)]
            angle = 2 * np.pi * s * (rows[:, 4] // 2 + 1) / (rows[:, 3] + 2)
            values = -np.where(rows[:, 4] % 2, np.sin(angle), np.cos(angle))
            energy += int(count) * float(eci) * values.prod(-1).mean()
        assert energy / lattice.active == pytest.approx(expected, abs=1e-8)


@pytest.mark.cuda
def test_cuda_finds_the_same_ground_states_and_designs(bcc):
    model = random_model(bcc)
    tables = [
        ground_states(model, enumerate_orderings(bcc, 6), device=d).table for d in ("cpu", "cuda")
    ]
    assert list(tables[0].index) == list(tables[1].index)
    found = [design(model, [2, 2, 2], -math.inf, 1, device=d).table for d in ("cpu", "cuda")]
    assert found[0]["prediction"].item() == pytest.approx(found[1]["prediction"].item())
