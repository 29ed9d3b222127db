import torch
from botorch.acquisition import LogExpectedImprovement
from gpytorch.mlls import ExactMarginalLogLikelihood

from matexplore.search import dense_covariance
from matexplore.search.models.alebo import log_prior


def test_the_joint_posterior_is_botorchs(alebo):
    model, x = alebo
    ours = model.joint_posterior(x)
    theirs = model.posterior(x).distribution
    torch.testing.assert_close(ours.mean, theirs.mean)
    torch.testing.assert_close(dense_covariance(ours), theirs.covariance_matrix, atol=1e-5, rtol=0)


def test_botorch_acquisitions_accept_the_model(alebo):
    model, x = alebo
    scores = LogExpectedImprovement(model, best_f=1.0)(x[:, None])
    assert torch.sin(5 * x[scores.argmax(), :2].sum()) > 0.8


def test_the_objective_is_gpytorchs_marginal_likelihood_and_its_gradient_is_right(alebo):
    model, _ = alebo
    vector = model.hyperparameters + 0.3
    model.set_hyperparameters(vector)
    model.train()
    likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
    evidence = 40 * likelihood(model(*model.train_inputs), model.train_targets)
    objective = model.negative_log_posterior
    value = objective(point := vector.clone().requires_grad_())
    (gradient,) = torch.autograd.grad(value, point)
    torch.testing.assert_close(value, -evidence - log_prior(vector))
    steps = 1e-6 * torch.eye(len(vector), dtype=vector.dtype)
    slopes = [(objective(vector + step) - objective(vector - step)) / 2e-6 for step in steps]
    torch.testing.assert_close(gradient, torch.stack(slopes), atol=1e-5, rtol=1e-5)


def test_the_metric_finds_the_direction_that_matters(alebo):
    metric = alebo[0].covar_module.base_kernel.metric.detach()
    assert torch.equal(metric, metric.triu())
    leading = torch.linalg.svd(metric).Vh[0]
    assert abs(leading[:2].sum()) / 2**0.5 > 0.97


def test_laplace_samples_have_the_curvatures_spread(alebo, generator):
    model, _ = alebo
    vector, objective = model.hyperparameters, model.negative_log_posterior
    step = torch.zeros_like(vector).index_fill(0, torch.tensor(0), 1e-3)
    curvature = (objective(vector + step) - 2 * objective(vector) + objective(vector - step)) / 1e-6
    corner = model.sample_metrics(4000, generator)[:, 0, 0]
    assert abs(corner.std() * curvature.sqrt() - 1) < 0.05
    assert abs(corner.mean() - vector[0]) < 0.06 * corner.std()
