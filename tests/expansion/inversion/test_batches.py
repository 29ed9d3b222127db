"""What is fitted in one batch is what would be fitted alone."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch

from matexplore.expansion import ClusterSpace, FitProcedure, ParentLattice, enumerate_orderings
from matexplore.expansion.inversion import InversionProblem, invert, invert_replicates, stack
from matexplore.expansion.inversion.bayes import smooth_priors

CPU = torch.device("cpu")


@pytest.fixture
def noisy():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(50), rng.normal(size=(50, 30))]
    X[:, 20] = X[:, 3]
    sds = np.linspace(0.01, 1, 12)[:, None]
    return X, 2 + X[:, 3:8] @ [1, -1, 0.5, 0.3, 0.2] + sds * rng.normal(size=(12, 50))


def test_replicates_get_the_ecis_of_invert(noisy):
    X, ys = noisy
    alone = torch.stack([invert(X, y, fixed=[0]).eci for y in ys])
    torch.testing.assert_close(invert_replicates(X, ys, fixed=[0]), alone)
    assert len({tuple(eci.nonzero()[:, 0].tolist()) for eci in alone}) > 1


@pytest.mark.parametrize("method", ["sparse", "ga"])
def test_a_pool_too_large_for_its_gram_matrix_gives_the_same_fit(noisy, monkeypatch, method):
    X, (y, *_) = noisy
    whole = invert(X, y, method, fixed=[0]).eci
    monkeypatch.setattr(stack.Gram, "_whole", None)
    torch.testing.assert_close(invert(X, y, method, fixed=[0]).eci, whole)


@pytest.mark.parametrize("method", ["bayes", "sparse"])
def test_folds_are_fitted_as_they_would_be_alone(generator, method):
    lattice = ParentLattice.named("fcc", 4, ["Cu", "Ag", "Au"])
    space = ClusterSpace.within(lattice, [5, 3])
    X = space.correlations(enumerate_orderings(lattice, 4))
    y = X[:, 3] - X[:, 7] / 2 + 0.05 * torch.randn(len(X), generator=generator, dtype=X.dtype)
    fit = FitProcedure(space, generator, method, ladder=[[3, 0], [5, 3]])
    data = [(X[rows], y[rows]) for rows in (slice(12), slice(60), slice(None, None, 2))]
    for together, pair in zip(fit.many(data), data, strict=True):
        torch.testing.assert_close(together.eci, fit(*pair).eci, atol=1e-4, rtol=0)


@pytest.mark.parametrize("structures", [15, 60])
def test_the_prior_is_where_the_plain_evidence_peaks(structures):
    rng = np.random.default_rng(1)
    sizes = np.linspace(0, 1, 30)
    X = rng.normal(size=(structures, 30))
    y = X @ (np.exp(-3 * sizes) * rng.normal(size=30)) + 0.2 * rng.normal(size=structures)
    unit = np.square(X).sum() / 30

    def loss(point):
        covariance = np.exp(point[2]) * (
            np.eye(len(y)) + X * np.exp(point[0] + point[1] * sizes) / unit @ X.T
        )
        prior = ((point[0] / 4) ** 2 + point[1] ** 2) / 50
        return prior - scipy.stats.multivariate_normal(cov=covariance).logpdf(y)

    best = scipy.optimize.minimize(loss, [4, 0, -3]).x
    problems = stack.Stack.of([InversionProblem.of(torch.tensor(X), torch.tensor(y))])
    (found,) = smooth_priors(problems, torch.tensor(sizes)[:, None], torch.zeros(30).double(), CPU)
    assert found.noise == pytest.approx(np.exp(best[2] / 2), rel=0.05)
    assert (unit / found.penalty).log().numpy() == pytest.approx(
        best[0] + best[1] * sizes, abs=0.15
    )
