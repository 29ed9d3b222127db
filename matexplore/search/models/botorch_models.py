"""Our models as BoTorch's. BoTorch takes seconds to import, so `auto` does without them."""

from collections.abc import Callable, Mapping

import torch
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.models.model import Model, ModelList
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from matexplore.search.models.marginals import normal_quantiles
from matexplore.search.models.mixture import Mixture
from matexplore.search.models.warps import Warp


class _SingleOutput(Model):
    """A model that says how its posterior is made, and leaves the rest to this class."""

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
        posterior = self._posterior(X, observation_noise)
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)

    def _posterior(self, X: Tensor, observation_noise: bool | Tensor) -> Posterior:
        raise NotImplementedError


class PropertyModel(_SingleOutput):
    """The surrogate of `auto`, for BoTorch's analytic and Monte Carlo acquisition functions.

    Its posterior is the Gaussian with the mean and covariance of the average over its few GPs. That
    is on a standardised scale: `warp(values)` maps the property onto it, and `warp.inverse` back.
    It cannot make fantasy models, which look-ahead acquisition functions need.
    """

    def __init__(self, mixture: Mixture, warp: Warp, inputs: Tensor, targets: Tensor) -> None:
        super().__init__()
        self.mixture = mixture
        self.warp = warp
        self.train_inputs = (inputs,)
        self.train_targets = targets

    def _posterior(self, X: Tensor, observation_noise: bool | Tensor) -> Posterior:
        mixture = self.mixture
        *batch, q, columns = X.shape
        groups = X.to(mixture.weights).reshape(-1, q, columns)
        cross = mixture.kernels.cross(mixture.measured, groups.flatten(0, 1))
        means = (mixture.weights[:, None] @ cross).view(len(cross), -1, q)
        explained = mixture.given.whiten(cross).unflatten(-1, (-1, q)).transpose(1, 2)
        mean = torch.tensordot(mixture.probabilities, means, dims=1)
        # By the law of total covariance: each member's own, plus the spread of their means.
        offsets = (means - mean)[..., None]
        by_member = mixture.kernels.within(groups) - explained.mT @ explained + offsets @ offsets.mT
        covariance = torch.tensordot(mixture.probabilities, by_member, dims=1).view(*batch, q, q)
        if isinstance(observation_noise, Tensor):
            covariance = covariance + observation_noise[..., 0].expand(*batch, q).diag_embed()
        elif observation_noise:
            covariance = covariance + mixture.noise.expand(q).diag_embed()
        return _gaussian(mean.view(*batch, q), covariance)


class LookupModel(_SingleOutput):
    """An outcome that the pool holds. A point has the value of the nearest candidate.

    x: (candidates, d); values: (candidates,). The tiny `sd` keeps the posterior a Gaussian.
    """

    def __init__(self, x: Tensor, values: Tensor, sd: float) -> None:
        super().__init__()
        self.warp = Warp()
        self._x = x
        self._values = values
        self._sd = sd

    def _posterior(self, X: Tensor, observation_noise: bool | Tensor) -> Posterior:
        points, places = X.detach().to(self._x).flatten(0, -2).unique(dim=0, return_inverse=True)
        nearest = [torch.cdist(part, self._x).argmin(1) for part in points.split(64)]
        rows = torch.cat(nearest)[places]
        mean = self._values[rows].view(X.shape[:-1])
        return _gaussian(mean, torch.full_like(mean, self._sd**2).diag_embed())


class UtilityModel(_SingleOutput):
    """The utility of another model's output, of which more is better, as BoTorch expects.

    Samples are exact. The mean and variance, which analytic functions read, come by quadrature.
    """

    def __init__(self, model: Model, utility: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._posterior_of = model.posterior
        self._utility = utility
        self.train_inputs = getattr(model, "train_inputs", None)

    def _posterior(self, X: Tensor, observation_noise: bool | Tensor) -> Posterior:
        def at_nodes(mean: Tensor, variance: Tensor) -> Tensor:
            scores = normal_quantiles(like=mean)
            return self._utility(mean[..., None] + variance.sqrt()[..., None] * scores)

        return TransformedPosterior(
            self._posterior_of(X, observation_noise=observation_noise),
            sample_transform=self._utility,
            mean_transform=lambda mean, variance: at_nodes(mean, variance).mean(-1),
            variance_transform=lambda mean, variance: at_nodes(mean, variance).var(-1),
        )


class NegatedModel(UtilityModel):
    """The utility of a goal to minimise. A Gaussian posterior stays one."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, torch.neg)

    def _posterior(self, X: Tensor, observation_noise: bool | Tensor) -> Posterior:
        posterior = self._posterior_of(X, observation_noise=observation_noise)
        if type(posterior) is not GPyTorchPosterior:
            return TransformedPosterior(
                posterior,
                sample_transform=torch.neg,
                mean_transform=lambda mean, variance: -mean,
                variance_transform=lambda mean, variance: variance,
            )
        return ScalarizedPosteriorTransform(posterior.mean.new_tensor([-1.0]))(posterior)


class OutcomeList(ModelList):
    """Independent models, one for each output. If all are Gaussian, so is the joint posterior."""

    def __init__(self, models: Mapping[str, Model]) -> None:
        super().__init__(*models.values())
        self.names = list(models)

    def subset_output(self, idcs: list[int]) -> Model:
        kept = {self.names[index]: self.models[index] for index in idcs}
        return OutcomeList(kept) if len(kept) > 1 else self.models[idcs[0]]

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        posterior = super().posterior(X, output_indices, observation_noise)
        parts = posterior.posteriors
        if len(parts) == 1:
            posterior = parts[0]
        elif all(type(part) is GPyTorchPosterior for part in parts):
            normals = [part.distribution for part in parts]
            posterior = GPyTorchPosterior(
                MultitaskMultivariateNormal.from_independent_mvns(normals)
            )
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)


def _gaussian(mean: Tensor, covariance: Tensor) -> GPyTorchPosterior:
    return GPyTorchPosterior(MultivariateNormal(mean, to_linear_operator(covariance)))
