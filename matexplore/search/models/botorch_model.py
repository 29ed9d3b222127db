"""The default GP as a BoTorch model. BoTorch takes seconds to import, so `auto` does without."""

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from matexplore.search.models.property_gp import PropertyGP


class PropertyModel(Model):
    """The surrogate of `auto`, for BoTorch's analytic and Monte Carlo acquisition functions.

    Its posterior is the Gaussian with the mean and covariance of the average over its few GPs. That
    is on a standardised scale: `warp(values)` maps the property onto it, and `warp.inverse` back.
    It cannot make fantasy models, which look-ahead acquisition functions need.
    """

    def __init__(self, gp: PropertyGP) -> None:
        super().__init__()
        self.gp, self.warp = gp, gp.warp
        self.train_inputs, self.train_targets = (gp.x,), gp.own

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """X: (..., q, d), in the space of `Campaign.inputs()`. It can be differentiated by X."""
        gp, (*batch, q, _) = self.gp, X.shape
        groups = X.to(gp.x).reshape(-1, *X.shape[-2:])
        cross = gp.kernels(gp.x, groups.flatten(0, 1))
        means = (gp.weights[:, None] @ cross).view(len(cross), -1, q)
        explained = gp.given.whiten(cross).unflatten(-1, (-1, q)).transpose(1, 2)
        mean = torch.tensordot(gp.probabilities, means, 1)
        apart = (means - mean)[..., None]
        each = gp.kernels.within(groups) - explained.mT @ explained + apart @ apart.mT
        covariance = torch.tensordot(gp.probabilities, each, 1).view(*batch, q, q)
        if isinstance(observation_noise, Tensor):
            covariance = covariance + observation_noise[..., 0].expand(*batch, q).diag_embed()
        elif observation_noise:
            noise = gp.probabilities @ gp.kernels.noise
            covariance = covariance + noise.expand(q).diag_embed()
        normal = MultivariateNormal(mean.view(*batch, q), to_linear_operator(covariance))
        posterior = GPyTorchPosterior(normal)
        return posterior if posterior_transform is None else posterior_transform(posterior)
