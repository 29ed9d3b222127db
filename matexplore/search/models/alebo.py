"""The ALEBO GP (Letham et al. 2020, Sec. 5.1) as Adachi 2021 uses it, as a BoTorch model.

k(x, x') = s^2 exp(-|U (x - x')|^2 / 2) with U upper triangular, a constant mean and fixed noise.
"""

from collections.abc import Callable
from typing import Any

import torch
from botorch.models import SingleTaskGP
from botorch.settings import validate_input_scaling
from gpytorch.kernels import ConstantKernel, Kernel, LinearKernel, ScaleKernel
from gpytorch.means import ZeroMean
from torch import Tensor

from matexplore import draws
from matexplore.devices import chunk_entries, threads_for, upload
from matexplore.optimize import Slope, minimize
from matexplore.search.models.evidence import evidence_terms, with_tangent
from matexplore.search.models.kernels import rbf
from matexplore.search.models.posterior import RBFPosterior

NOISE_VARIANCE = 0.2
# Zero-mean Gaussian priors. Without one, an entry of U that the data leave undetermined has no
# curvature and its Laplace samples are unbounded.
METRIC_PRIOR_SD = 1.0
# The rewards are standardised. Left free, s^2 grows until draws favour whatever lies far away.
LOG_OUTPUTSCALE_PRIOR_SD = 0.5

_MOST_LOG_OUTPUTSCALE = 5  # s^2 stays where the fixed noise keeps the covariance well conditioned
_DIFFERENCE_STEP = 1e-5  # of the finite differences that give the Hessian's diagonal

# The parts of a vector of hyperparameters.
_TRIANGLE = slice(None, -2)
_LOG_OUTPUTSCALE = -2
_MEAN = -1


def log_prior(vector: Tensor) -> Tensor:
    """The log prior of vector: (..., parameters), up to a constant; see `hyperparameters`."""
    return -(_precisions(vector) * vector.square()).sum(-1) / 2


def _precisions(vector: Tensor) -> Tensor:
    """(parameters,): the prior precision of each hyperparameter. The mean's prior is flat."""
    of_triangle = vector.new_full((vector.shape[-1] - 2,), METRIC_PRIOR_SD**-2)
    of_log_outputscale = vector.new_full((1,), LOG_OUTPUTSCALE_PRIOR_SD**-2)
    return torch.cat([of_triangle, of_log_outputscale, vector.new_zeros(1)])


class MahalanobisKernel(Kernel):
    """exp(-|U (x - x')|^2 / 2). `triangle` holds the upper triangle of U, row by row."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        rows, columns = torch.triu_indices(features, features)
        self.triangle = torch.nn.Parameter((rows == columns).float())

    @property
    def metric(self) -> Tensor:
        """U: (features, features)"""
        return _upper(self.triangle, self.features)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """x1: (..., n, features); x2: (..., m, features)"""
        metric = self.metric.T
        squared: Tensor = self.covar_dist(x1 @ metric, x2 @ metric, diag=diag, square_dist=True)
        return (-squared / 2).exp()


class ALEBOGP(SingleTaskGP):
    """train_X: (n, features), in prior lengthscales; train_Y: (n, 1), standardised; float64."""

    def __init__(self, train_X: Tensor, train_Y: Tensor, noise: float = NOISE_VARIANCE) -> None:
        super().__init__(
            train_X,
            train_Y,
            torch.full_like(train_Y, noise),
            covar_module=ScaleKernel(MahalanobisKernel(train_X.shape[-1])),
            outcome_transform=None,
        )

    @property
    def hyperparameters(self) -> Tensor:
        """(parameters,): the triangle of U, log s^2 and the mean."""
        rest = torch.stack([self.covar_module.outputscale.log(), self.mean_module.constant])
        return torch.cat([self.covar_module.base_kernel.triangle, rest]).detach()

    def set_hyperparameters(self, vector: Tensor) -> None:
        self.train()  # drops the cached posterior
        self.covar_module.base_kernel.initialize(triangle=vector[_TRIANGLE])
        self.covar_module.outputscale = vector[_LOG_OUTPUTSCALE].exp()
        self.mean_module.constant = vector[_MEAN]
        self.eval()

    def negative_log_posterior(self, vector: Tensor) -> Tensor:
        """Minus the log posterior of the hyperparameters vector: (parameters,), plus a constant."""
        value, gradient, _ = self._slope(vector.detach()[None])
        return with_tangent(value[0], gradient[0] @ vector)

    def _slope(self, vectors: Tensor) -> Slope:
        """`negative_log_posterior` and its gradient in closed form, at (batch, parameters)."""
        (x,) = self.train_inputs
        x = x - x.mean(0)
        z = x @ _upper(vectors[:, _TRIANGLE], x.shape[-1]).mT
        kernel = rbf(z, z).mul_(vectors[:, _LOG_OUTPUTSCALE, None, None].exp())
        covariance = kernel + self.likelihood.noise.detach().diag()
        residual = self.train_targets - vectors[:, _MEAN, None]
        value, by_covariance, by_residual = evidence_terms(covariance, residual)

        by_log_kernel = by_covariance.mul_(kernel)
        by_metric = 2 * z.mT @ (by_log_kernel @ x - by_log_kernel.sum(-1, keepdim=True) * x)
        rows, columns = torch.triu_indices(x.shape[-1], x.shape[-1], device=x.device)
        by_triangle = by_metric[:, rows, columns]
        by_log_outputscale = by_log_kernel.sum((1, 2))
        by_mean = -by_residual.sum(1)
        gradient = torch.column_stack([by_triangle, by_log_outputscale, by_mean])
        return Slope(value - log_prior(vectors), gradient + _precisions(vectors) * vectors)

    def fit(
        self, generator: torch.Generator, restarts: int = 4, warm_start: Tensor | None = None
    ) -> None:
        """Keep the best of `restarts` fits, one of them from `warm_start`: (parameters,)."""
        starts = [] if warm_start is None else [warm_start]
        starts += [self._random_start(generator) for _ in range(restarts - len(starts))]
        high = torch.full_like(starts[0], torch.inf)
        high[_LOG_OUTPUTSCALE].fill_(_MOST_LOG_OUTPUTSCALE)
        with threads_for(len(self.train_targets) ** 3):
            values, optima = minimize(self._slope, torch.stack(starts), -high, high, rounds=66)
        self.set_hyperparameters(optima[values.argmin()[None]][0])

    def laplace_sd(self) -> Tensor:
        """(triangle,): the posterior sd of each entry of U, from the diagonal of the Hessian."""
        vector = self.hyperparameters
        gradient = self._slope(vector[None]).gradient[0]
        triangle_size = len(vector) - 2
        chunk_size = chunk_entries(vector.device, 1 << 17) // len(self.train_targets) ** 2 + 1
        unit_vectors = torch.eye(
            triangle_size, len(vector), dtype=vector.dtype, device=vector.device
        )
        changes = []
        for directions in unit_vectors.split(chunk_size):
            moved = self._slope(vector + _DIFFERENCE_STEP * directions).gradient
            changes.append(((moved - gradient) * directions).sum(1))
        curvature = torch.cat(changes) / _DIFFERENCE_STEP
        return curvature.clamp(min=METRIC_PRIOR_SD**-2).rsqrt()

    def sample_metrics(self, count: int, generator: torch.Generator) -> Tensor:
        """(count, features, features): draws of U from the diagonal Laplace approximation."""
        kernel = self.covar_module.base_kernel
        sd = self.laplace_sd()
        triangles = kernel.triangle.detach() + sd * draws.normal((count, len(sd)), sd, generator)
        return _upper(triangles, kernel.features)

    def joint_posterior(self, X: Tensor, metric: Tensor | None = None) -> RBFPosterior:
        """The posterior over X: (candidates, features).

        metric: (features, features) takes the place of the fitted U.
        """
        if metric is None:
            metric = self.covar_module.base_kernel.metric
        posterior_at = self.conditioned()
        return posterior_at(X, metric)

    def conditioned(self) -> Callable[[Tensor, Tensor], RBFPosterior]:
        """`joint_posterior` for many metrics, with the other hyperparameters read only once."""
        (x,) = self.train_inputs
        targets = self.train_targets
        noise = self.likelihood.noise.detach()
        outputscale = self.covar_module.outputscale.item()
        constant = self.mean_module.constant.item()

        @torch.no_grad()
        def posterior_at(X: Tensor, metric: Tensor) -> RBFPosterior:
            shift = -x.mean(0) @ metric.T
            return RBFPosterior(
                points=torch.addmm(shift, X, metric.T),
                train_points=torch.addmm(shift, x, metric.T),
                train_values=targets,
                noise=noise,
                outputscale=outputscale,
                constant=constant,
            )

        return posterior_at

    def _random_start(self, generator: torch.Generator) -> Tensor:
        """ALEBO's start: the metric that an isotropic kernel has in a random embedding."""
        (x,) = self.train_inputs
        d = x.shape[-1]
        like = torch.empty(0, dtype=x.dtype, device="cpu")
        embedding = torch.nn.functional.normalize(draws.normal((d, d + 1), like, generator), dim=0)
        rotation = torch.linalg.qr(draws.normal((d + 1, d + 1), like, generator)).Q
        # R of a QR decomposition is the Cholesky factor of M^T M, up to the signs of its rows.
        metric = torch.linalg.qr(rotation[:d] @ torch.linalg.pinv(embedding)).R
        rows, columns = torch.triu_indices(d, d, device="cpu")
        return upload(torch.cat([metric[rows, columns], like.new_zeros(2)]), x.device)


def linear_gp(train_X: Tensor, train_Y: Tensor) -> SingleTaskGP:
    """The GP that the paper's Table 2 tries in its place: k(x, x') = x x' + 1. train_Y: (n,)"""
    slopes = LinearKernel().to(train_X)
    level = ConstantKernel().to(train_X)
    y = train_Y[:, None]
    slopes.variance = train_X.new_ones(())
    level.constant = train_X.new_ones(())
    with validate_input_scaling(False):
        return SingleTaskGP(
            train_X,
            y,
            torch.full_like(y, NOISE_VARIANCE),
            covar_module=slopes + level,
            mean_module=ZeroMean(),
            outcome_transform=None,
        ).eval()


def _upper(triangle: Tensor, size: int) -> Tensor:
    """(..., size, size): the upper triangular matrices with these entries, row by row."""
    rows, columns = torch.triu_indices(size, size, device=triangle.device)
    matrix = triangle.new_zeros(*triangle.shape[:-1], size, size)
    matrix[..., rows, columns] = triangle
    return matrix
