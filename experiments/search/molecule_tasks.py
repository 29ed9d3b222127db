"""The tables of molecules, and BayBE's search of a table."""

from functools import cache

import pandas as pd

from experiments.data import gap_data
from matexplore import Minimize


@cache
def molecule_table(name: str) -> pd.DataFrame:
    return pd.read_csv(gap_data.folder() / f"molecules/{name}.csv", index_col="id")


@cache
def substances(name: str, smiles: tuple[str, ...]):
    """BayBE's parameter for these molecules, with its default descriptors."""
    from baybe.parameters import SubstanceParameter

    return SubstanceParameter(name, dict(zip(smiles, smiles, strict=True)))


def baybe_on_table(table, goal, seed, trials, known=(), earlier=()) -> list[int]:
    """The rows that it measures. `earlier` tables come in through its task parameter."""
    from baybe import Campaign, Settings, parameters
    from baybe.searchspace import SearchSpace, SubspaceDiscrete
    from baybe.targets import NumericalTarget

    every = pd.concat([table, *earlier]).drop(columns="value")
    own = [
        substances(name, tuple(sorted(set(cells))))
        if name.endswith("smiles")
        else parameters.NumericalDiscreteParameter(name, sorted(set(cells)))
        for name, cells in every.items()
    ]
    table = table.reset_index(drop=True)
    first = [table.iloc[list(known)]]
    if earlier:
        names = [f"earlier {number}" for number in range(len(earlier))]
        own.append(parameters.TaskParameter("task", ["own", *names], active_values=["own"]))
        table = table.assign(task="own")
        first = [one.assign(task=name) for one, name in zip(earlier, names, strict=True)]
    space = SearchSpace(SubspaceDiscrete.from_dataframe(table.drop(columns="value"), own))
    target = NumericalTarget("value", minimize=isinstance(goal, Minimize))
    campaign = Campaign(space, target.to_objective(), allow_recommending_already_measured=False)
    campaign.add_measurements(pd.concat(first, ignore_index=True))
    rows = []
    with Settings(random_seed=seed):
        for _ in range(trials):
            rows += campaign.recommend(1).index.tolist()
            campaign.add_measurements(table.iloc[rows[-1:]])
    return rows
