"""matexplore's pool search as an Ax generation node. Needs the ax extra."""

from typing import Any

from ax.api.client import Client
from ax.core import Data, Experiment, GeneratorRun, Parameter
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from matexplore.ax.names import Arms
from matexplore.ax.results import from_ax
from matexplore.ax.spaces import SpaceArms, arms_of
from matexplore.campaign.campaign import Campaign
from matexplore.errors import InputError
from matexplore.files import PathLike


class PoolNode(ExternalGenerationNode):
    """Records the experiment's results in `campaign`, and proposes what that suggests.

    `campaign` may be a campaign file's path. A saved client holds only that path, so a campaign
    that lived in memory has to be given again with `search_pool`.
    """

    def __init__(
        self,
        campaign: Campaign | PathLike | None = None,
        name: str = "matexplore",
        device: str | None = None,
    ) -> None:
        super().__init__(name=name, should_deduplicate=False)
        if not device and isinstance(campaign, Campaign) and campaign.device:
            device = str(campaign.device)
        self.source = campaign
        self.device = device or None
        self._parameters: dict[str, Parameter] = {}
        self._fixed: dict[str, Any] = {}

    @property
    def campaign(self) -> Campaign:
        if self.source is None:
            raise InputError("this client's campaign was in no file; call search_pool again")
        if not isinstance(self.source, Campaign):
            self.source = Campaign.open(self.source, device=self.device)
        return self.source

    def update_generator_state(self, experiment: Experiment, data: Data) -> None:
        from_ax(self.campaign, experiment)
        arms = arms_of(self.campaign, experiment)
        running = [trial for trial in experiment.trials.values() if not trial.status.is_terminal]
        rows = [arms.row(arm) for trial in running for arm in trial.arms]
        ids = [arms.pool.ids[row] for row in rows if row is not None]
        self.campaign.reserve(*ids)
        self._parameters = experiment.search_space.parameters
        # The pool may have grown beyond the ranges that were exported.
        for config in arms.configs():
            parameter: Any = experiment.search_space.parameters.get(config.name)
            if hasattr(parameter, "update_range") and hasattr(config, "bounds"):
                low, high = config.bounds
                parameter.update_range(min(parameter.lower, low), max(parameter.upper, high))

    def new_trial_limit(self, raise_generation_errors: bool = False) -> int:
        """Ax would drop the whole batch if the pool ran out within it."""
        self.update_generator_state(self.experiment, Data())
        limit = int(super().new_trial_limit(raise_generation_errors))
        if self.campaign.space is not None:
            return limit
        left = self.campaign.core.state().available().count(1)
        return left if limit < 0 else min(left, limit)

    def get_next_candidate(self, pending_parameters: list[Any]) -> dict[str, Any]:
        if self.campaign.core.state().fidelities:
            raise InputError("an Ax trial cannot say what to measure; drop the campaign's costs")
        arms = arms_of(self.campaign)
        if isinstance(arms, SpaceArms):
            picks = self.campaign.core.pick(1, fixed=arms.settings(self._fixed))
        else:
            picks = self.campaign.core.pick(1, among=self._matching(arms))
        (name,) = picks.chosen.ids
        arms = arms_of(self.campaign)
        values = arms.parameters(arms.pool.ids.index(name), self._parameters)
        return {key: self._parameters[key].cast(value) for key, value in values.items()}

    def _matching(self, arms: Arms) -> list[int] | None:
        """Return the rows that have the fixed parameters, or None if none is fixed."""
        if not self._fixed:
            return None
        matching = arms.rows_with(self._fixed)
        available = self.campaign.core.state().available()
        if not any(available[row] for row in matching):
            raise InputError(f"no candidate that is left has {self._fixed}; fix other values")
        return matching

    def _gen(self, *arguments: Any, **options: Any) -> GeneratorRun:
        """Keep the `fixed_parameters` of `get_next_trials`, which Ax's own method drops."""
        fixed = options.get("fixed_features")
        self._fixed = dict(fixed.parameters) if fixed else {}
        return super()._gen(*arguments, **options)


def search_pool(client: Client, campaign: Campaign) -> None:
    """From now on, the client's `get_next_trials` asks the campaign."""
    client.set_generation_strategy(GenerationStrategy(name="pool", nodes=[PoolNode(campaign)]))


def _encode(node: PoolNode) -> dict[str, Any]:
    path = node.source.path if isinstance(node.source, Campaign) else node.source
    return {
        "__type": "PoolNode",
        "campaign": None if path is None else str(path),
        "name": node.name,
        "device": node.device,
    }


# Ax empties the file before it finds that it cannot encode a node, so this must not be optional.
CORE_ENCODER_REGISTRY[PoolNode] = _encode
CORE_DECODER_REGISTRY["PoolNode"] = PoolNode
