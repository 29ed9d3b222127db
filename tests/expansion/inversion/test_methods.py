from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.expansions.arnold_data import ECI, LARGE_POOL, Case
from matexplore.errors import InputError, UnresolvedError
from matexplore.expansion import invert
from matexplore.expansion.inversion import Genetics, cross_validate, five_step_recipe

SEARCHES = ["sparse", "vcx", "ga"]
METHODS = [*SEARCHES, "bayes"]
QUICK = {"genetics": Genetics(generations=15)}


def planted(seed=0, rows=60, columns=12, noise=0.05):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    eci = np.zeros(columns)
    eci[[1, 4, 7]] = 2, -1, 0.7
    return X, X @ eci + noise * rng.normal(size=rows), eci


@pytest.mark.parametrize("method", SEARCHES)
@pytest.mark.parametrize("case", [Case(80), Case(160), Case(80, draw=0)], ids=str)
def test_exact_data_give_the_papers_hamiltonian(method, case):
    fit = invert(case.exact.X, case.values, method)
    assert fit.support.tolist() == case.exact.truth
    assert fit.eci[fit.support].tolist() == pytest.approx(ECI, abs=1e-9)
    assert fit.eci.count_nonzero() == 5


@pytest.mark.parametrize("method", SEARCHES)
def test_noisy_data_give_it_too_in_any_column_order_and_unit(method):
    case = Case(160, "G", 0.2)
    order = np.random.default_rng(0).permutation(100)
    fit = invert(7 * case.exact.X[:, order], 1e-6 * case.values, method)
    assert sorted(order[fit.support]) == case.exact.truth
    assert fit.noise == pytest.approx(0.2e-6, rel=0.15)
    errors = fit.paths[method].errors
    assert errors[4] > 1.5 * errors[5] > 1.5 * 0.17e-6


@settings(max_examples=10)
@given(seed=st.integers(0, 999))
def test_the_beam_finds_what_exhaustive_search_does(seed):
    X, y, _ = planted(seed, rows=20, columns=13, noise=2)
    path = invert(X, y).paths["sparse"]
    for size in range(1, 5):
        squares = [
            np.linalg.lstsq(X[:, s], y, rcond=None)[1] for s in combinations(range(13), size)
        ]
        assert path.squares[size] == pytest.approx(np.min(squares))


@pytest.mark.parametrize("method", METHODS)
def test_more_clusters_than_structures_and_copied_rows(method):
    X, y, eci = planted(rows=40, columns=90)
    fit = invert(X, y, method, **QUICK)
    assert abs(fit.eci.numpy() - eci).max() < 0.05
    copied = invert(np.vstack([X, X[:25]]), np.r_[y, y[:25]], method, **QUICK)
    assert (copied.eci.tolist(), copied.noise) == (fit.eci.tolist(), fit.noise)


@pytest.mark.parametrize("method", METHODS)
def test_aliases_go_to_the_earlier_column_and_are_reported(method):
    X, y, _ = planted()
    X[:, 9], X[:, 10], X[:, 11] = -2 * X[:, 4], X[:, 1] + X[:, 7], 0
    fit = invert(X, y, method, **QUICK)
    assert abs(fit.predict(X)[0].numpy() - y).max() < 0.2
    if method == "bayes":
        assert fit.undetermined == [1, 4, 7, 9, 10, 11]
        assert (fit.eci[[9, 10]].abs() < fit.sd[[9, 10]] / 2).all()
        assert fit.sd[[9, 10]].min() > 0.05
    else:
        assert (fit.support.tolist(), fit.aliases) == ([1, 4, 7], {1: [10], 4: [9], 7: [10]})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("offset", [0, -1e7])
def test_a_constant_column_takes_any_offset(method, offset):
    X, y, eci = planted()
    X[:, 0], eci[0] = 1, offset
    fit = invert(X, y + offset, method, **QUICK)
    assert abs(fit.eci.numpy() - eci).max() < 0.05
    assert method == "bayes" or fit.support.tolist() == eci.nonzero()[0].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_many_terms_of_like_size_are_all_found(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 30))
    eci = rng.choice([-1.0, 1.0], 30)
    fit = invert(X, X @ eci + 0.01 * rng.normal(size=50), method, **QUICK)
    assert abs(fit.eci.numpy() - eci).max() < 0.02


def test_vcx_reduces_a_large_pool():
    X, y, _ = planted(columns=220)
    fit = invert(X, y, "vcx")
    assert fit.support.tolist() == [1, 4, 7]
    assert list(map(len, fit.paths["vcx"].supports)) == list(range(221))


@pytest.mark.parametrize("method", METHODS)
def test_nothing_to_find(method):
    X, y, _ = planted()
    assert not invert(X, 0 * y, method).eci.any()
    assert not invert(0 * X, y, method).eci.any()
    assert (
        invert(X, np.random.default_rng(1).normal(size=60), method, **QUICK).eci.abs().max() < 0.1
    )


@pytest.mark.parametrize("method", ["sparse", "bayes"])
def test_a_composition_that_was_never_varied_gets_a_wide_error_bar(method):
    X, y, _ = planted()
    X[:, 0], X[:, 2] = 1, 0.5
    fit = invert(X, y + 100, method, fixed=[0, 2])
    assert (fit.undetermined, float(fit.eci[0])) == ([0, 2], pytest.approx(100, abs=0.05))
    assert fit.predict(X)[1].max() < 0.1
    X[:, 2] = 0
    assert fit.predict(X)[1].min() > 10


def test_bayes_learns_the_decay_and_its_error_bars_are_honest():
    radius = np.linspace(0, 1, 60)
    gains = []
    scores = []
    eci_scores = []
    for rng in map(np.random.default_rng, range(12)):
        X = rng.normal(size=(250, 60))
        eci = np.exp(-5 * radius) * rng.normal(size=60)
        y = X @ eci + 0.2 * rng.normal(size=250)
        fit = invert(X[:70], y[:70], "bayes", descriptors=radius[:, None])
        mean, sd = (part.numpy() for part in fit.predict(X[70:]))
        gains.append(
            np.std(mean - y[70:]) / np.std(X[70:] @ np.linalg.pinv(X[:70]) @ y[:70] - y[70:])
        )
        scores += list((mean - y[70:]) / sd)
        eci_scores += list((fit.eci.numpy() - eci) / fit.sd.numpy())
    assert np.mean(gains) < 0.75
    assert 0.83 < np.mean(np.abs(scores) < 1.645) < 0.95
    assert 0.8 < np.mean(np.abs(eci_scores) < 1.645) < 0.95


def test_the_paths_fork_where_a_decoy_can_stand_in_for_two_terms():
    X, y, _ = planted()
    with pytest.raises(UnresolvedError, match="do not fork"):
        invert(X, y, "ga", select="fork", **QUICK)
    X[:, 9] = 0.7 * X[:, 7] - X[:, 4] + 0.3 * X[:, 10] * X[:, 11] / X[:, 11].std() ** 2
    assert invert(X, y, "ga", select="fork", **QUICK).support.tolist() == [1, 4, 7]


def test_the_criteria_that_know_the_noise():
    case = Case(80, "G", 0.2, draw=0)
    X, y = case.exact.X, case.values
    assert invert(X, y, select="noise-band", noise=0.2).support.tolist() == case.exact.truth
    fit = invert(X, y, select="noise-floor", noise=0.27)
    errors = fit.paths["sparse"].errors
    assert errors[len(fit.support)] > 0.27 > errors[len(fit.support) + 1]
    with pytest.raises(UnresolvedError, match="unresolved: add structures"):
        invert(X, y, select="noise-floor", noise=0.01)


def test_the_recipe_goes_on_to_a_database_that_forks():
    nested = Case(80, "G", 0.1)
    forking = Case(160, "G", 0.1, draw=0, pool=LARGE_POOL)
    databases = [(case.exact.X, case.values) for case in (nested, forking)]
    with pytest.raises(UnresolvedError, match="do not fork"):
        five_step_recipe(databases[:1])
    size, fit = five_step_recipe(databases)
    assert (size, fit.support.tolist()) == (160, forking.exact.truth)
    assert fit.noise == pytest.approx(0.1, rel=0.15)


def test_nested_validation_is_not_fooled_by_selection_or_by_replicates(generator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 200)).repeat(2, 0)
    y = rng.normal(size=30).repeat(2)
    y += 0.01 * rng.normal(size=60)
    mean, _ = cross_validate(X, y, lambda X, y: invert(X, y, "bayes"), 5, generator)
    assert (mean.numpy() - y).std() > 0.9 * y.std()


@pytest.mark.parametrize(
    ("X", "y", "options", "cause"),
    [
        ([[1, 2], [3, np.nan]], [1, 2], {}, "row 1"),
        ([[1, 2], [3, 4]], [1, 2, 3], {}, "must be"),
        ([[1, 2]] * 5, [1] * 5, {}, "too few"),
        (np.eye(3), [1, 2, 3], {"method": "lasso"}, "no method"),
        (np.eye(3), [1, 2, 3], {"select": "noise-floor"}, "need --noise"),
        (np.eye(3), [1, 2, 3], {"leave_out": 3}, "cannot leave out"),
        (np.ones((3, 6000)), [1, 2, 3], {"method": "bayes"}, "at most 5,000"),
    ],
)
def test_bad_input_is_explained(X, y, options, cause):
    with pytest.raises(InputError, match=cause):
        invert(X, y, **options)


@pytest.mark.parametrize("method", METHODS)
def test_neither_the_default_device_nor_the_global_generator_is_used(method):
    X, y, eci = map(torch.from_numpy, planted())
    state = torch.get_rng_state()
    with torch.device("meta"):
        fit = invert(X, y, method, fixed=[0], leave_out=3, sets=20, **QUICK)
    assert (fit.eci - eci).abs().max() < 0.05
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS)
def test_cuda_inverts_as_the_cpu_does(method):
    X, y, _ = map(torch.from_numpy, planted())
    on_cuda = invert(X.cuda(), y, method).eci
    torch.testing.assert_close(on_cuda, invert(X, y, method).eci.cuda(), atol=1e-4, rtol=0)
