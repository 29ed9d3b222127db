import gpytorch
import pytest
import torch
from botorch import acquisition as stock
from botorch.models.model import Model
from botorch.optim import optimize_acqf

from matexplore import Campaign, Maximize, Target


@pytest.fixture
def campaign(pool, known):
    campaign = Campaign(pool, Maximize())
    campaign.record(known)
    return campaign


class Member(gpytorch.models.ExactGP):
    """One GP of the average, from GPyTorch's own parts."""

    def __init__(self, model, index):
        kernels, parts = model.mixture.kernels, gpytorch.kernels
        noise = kernels.noise[index].expand(len(model.train_targets))
        likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
        super().__init__(model.train_inputs, model.train_targets, likelihood)
        smooth = parts.ScaleKernel(parts.RQKernel(ard_num_dims=3)).double()
        trend = parts.LinearKernel(ard_num_dims=3).double()
        level = parts.ConstantKernel().double()
        smooth.base_kernel.alpha = 1.0
        smooth.outputscale = kernels.shares[index, 0]
        smooth.base_kernel.lengthscale = (2 * kernels.weights[index]).rsqrt()
        trend.variance = kernels.slopes[index]
        level.constant = kernels.constant[index]
        self.kernel = smooth + trend + level

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


def test_the_posterior_has_the_moments_of_gpytorchs_gps(campaign):
    model = campaign.model()
    x = campaign.inputs()[20:90]
    weights = model.mixture.probabilities
    members = [Member(model, n).eval()(x) for n in range(len(weights))]
    assert isinstance(model, Model) and len(members) > 1
    mean = sum(w * m.mean for w, m in zip(weights, members, strict=True))
    covariance = sum(
        w * (m.covariance_matrix + (m.mean - mean).outer(m.mean - mean))
        for w, m in zip(weights, members, strict=True)
    )
    whole = model.posterior(x)
    pairs = model.posterior(x.view(5, 7, 2, 3)).distribution
    close = {"rtol": 1e-5, "atol": 1e-6}
    torch.testing.assert_close(whole.mean[:, 0], mean, **close)
    torch.testing.assert_close(whole.distribution.covariance_matrix, covariance, **close)
    torch.testing.assert_close(pairs.covariance_matrix[4, 6], covariance[68:, 68:], **close)


@pytest.mark.parametrize("goal", [Maximize(), Target(3)], ids=str)
def test_it_agrees_with_the_fast_path_despite_bounds_and_an_outlier(pool, known, goal):
    campaign = Campaign(pool, goal)
    campaign.record({**known, "c20": "<2", "c21": 40})
    model = campaign.model()
    x = campaign.inputs()
    table = campaign.predict()
    clear = (table["low"] > 0) & table["measured"].isna() & table["bound"].isna()
    x = x[torch.tensor(clear.to_list())]
    table = table[clear]
    posterior = model.posterior(x, observation_noise=True)
    state, advisor = campaign.core.consult()
    widening = advisor.models(state).first_measured.widening
    mean = posterior.mean[:, 0]
    sd = widening * posterior.variance[:, 0].sqrt()
    assert model.warp.inverse(mean).tolist() == pytest.approx(list(table["mean"]))
    assert model.warp.inverse(mean + 1.6448536 * sd).tolist() == pytest.approx(list(table["high"]))


def test_botorch_can_climb_an_acquisition_function_on_it(campaign):
    model = campaign.model()
    x = campaign.inputs()
    function = stock.qLogExpectedImprovement(model, best_f=model.train_targets.max())
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, value = optimize_acqf(function, torch.stack(x.aminmax(dim=0)), 2, 2, 16)
    assert value > function(x.view(60, 2, 3)).max()
    assert torch.autograd.gradcheck(
        lambda p: model.posterior(p).variance, x[20:22].requires_grad_()
    )


@pytest.mark.parametrize("options", [{}, {"parts": ["linear"]}])
def test_the_papers_method_has_a_model_too(pool, known, options):
    campaign = Campaign(pool, Target(4.5), "discrete-bo", **options)
    campaign.record(known)
    means = campaign.model().posterior(campaign.inputs()).mean[:, 0].detach()
    assert torch.corrcoef(torch.stack([means, torch.tensor(pool.features[:, 0])]))[0, 1] > 0.5
