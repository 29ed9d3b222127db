"""Other tools on a search task, each at its defaults. Each returns the rows that it measured."""

import contextlib
import io
import logging
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from experiments.search.search_tasks import TRIALS, Task
from matexplore import Minimize, Target


def baybe(task: Task) -> list[int]:
    """A custom parameter for the candidates, and the default recommender."""
    from baybe import Campaign, Settings
    from baybe.parameters import CustomDiscreteParameter
    from baybe.targets import NumericalTarget

    # BayBE refuses equal rows, which polymorphs have. Its filter of correlated columns is left on.
    jitter = 1e-9 * np.random.default_rng(0).normal(size=task.table.shape)
    data = pd.DataFrame(_unit_cube(task.table) + jitter).rename(index=str, columns=str)
    if isinstance(task.goal, Target):
        target = NumericalTarget.match_absolute("y", task.goal.value)
    else:
        target = NumericalTarget("y", minimize=isinstance(task.goal, Minimize))
    campaign = Campaign(
        CustomDiscreteParameter("row", data).to_searchspace(),
        target.to_objective(),
        allow_recommending_already_measured=False,
    )
    rows = []
    new = task.known
    with Settings(random_seed=task.seed):
        while len(rows) < TRIALS:
            campaign.add_measurements(pd.DataFrame({"row": map(str, new), "y": task.values[new]}))
            new = list(map(int, campaign.recommend(task.batch)["row"]))
            rows += new
    return rows


def physbo(task: Task) -> list[int]:
    """Expected improvement on the negated loss with an exact GP, relearnt every ten trials."""
    import physbo

    reward = -task.goal.loss(task.values)
    policy = physbo.search.discrete.Policy(
        physbo.misc.centering(task.table), initial_data=(task.known, reward[task.known])
    )
    policy.set_seed(task.seed)
    with contextlib.redirect_stdout(io.StringIO()):
        history = policy.bayes_search(
            max_num_probes=TRIALS, simulator=reward.__getitem__, score="EI", interval=10
        )
    return history.chosen_actions[len(task.known) : history.total_num_search].tolist()


def botorch(task: Task) -> list[int]:
    """A SingleTaskGP of the property, and qLogEI of the negated loss over the pool."""
    from botorch import fit_gpytorch_mll
    from botorch.acquisition import GenericMCObjective, qLogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf_discrete
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(task.seed)
    x = torch.from_numpy(_unit_cube(task.table))
    y = torch.from_numpy(task.values)[:, None]
    objective = GenericMCObjective(lambda samples, X=None: -task.goal.loss(samples[..., 0]))
    rows = list(task.known)
    for _ in range(TRIALS):
        model = SingleTaskGP(x[rows], y[rows])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        score = qLogExpectedImprovement(model, objective(y[rows]).max(), objective=objective)
        point, _ = optimize_acqf_discrete(score, 1, x[task.others(rows)])
        rows.append(_nearest(task, point.numpy(), rows))
    return rows[len(task.known) :]


def ax(task: Task) -> list[int]:
    """Ax's default model and acquisition function, with the loss as its metric.

    A choice parameter holds at most 1,000 values, so the features are range parameters, and the
    acquisition function is maximised over the pool.
    """
    from ax.adapter.registry import Generators
    from ax.api.client import Client
    from ax.api.configs import RangeParameterConfig
    from ax.generation_strategy.generation_node import GenerationNode
    from ax.generation_strategy.generation_strategy import GenerationStrategy
    from ax.generation_strategy.generator_spec import GeneratorSpec
    from ax.generators.torch.botorch_modular.acquisition import Acquisition
    from ax.utils.common.logger import set_ax_logger_levels
    from botorch.optim import optimize_acqf_discrete

    set_ax_logger_levels(logging.ERROR)
    x = _unit_cube(task.table)
    loss = task.goal.loss(task.values)
    rows = list(task.known)

    class OverThePool(Acquisition):
        def optimize(self, n: int, *_: object, **__: object) -> tuple[torch.Tensor, ...]:
            choices = torch.from_numpy(x[task.others(rows)])
            return *optimize_acqf_discrete(self.acqf, n, choices), torch.ones(n)

    names = [f"x{column:02}" for column in range(x.shape[1])]
    client = Client(random_seed=task.seed)
    client.configure_experiment([RangeParameterConfig(name, (0, 1), "float") for name in names])
    client.configure_optimization("-loss")
    options = {"acquisition_class": OverThePool}
    node = GenerationNode("pool", [GeneratorSpec(Generators.BOTORCH_MODULAR, options)])
    client.set_generation_strategy(GenerationStrategy(name="pool", nodes=[node]))
    for row in task.known:
        trial = client.attach_trial(dict(zip(names, x[row].tolist(), strict=True)))
        client.complete_trial(trial, {"loss": float(loss[row])})
    for _ in range(TRIALS):
        ((trial, point),) = client.get_next_trials(1).items()
        rows.append(_nearest(task, np.array([point[name] for name in names]), rows))
        client.complete_trial(trial, {"loss": float(loss[rows[-1]])})
    return rows[len(task.known) :]


def _unit_cube(table: np.ndarray) -> np.ndarray:
    return (table - table.min(0)) / np.ptp(table, axis=0)


def _nearest(task: Task, point: np.ndarray, rows: list[int]) -> int:
    others = task.others(rows)
    return int(others[abs(_unit_cube(task.table)[others] - point).sum(-1).argmin()])


PEERS: dict[str, Callable[[Task], list[int]]] = {
    "BayBE": baybe,
    "PHYSBO": physbo,
    "BoTorch": botorch,
    "Ax": ax,
}
