import itertools
from functools import partial

import numpy as np
import pytest
import torch
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Goal, Maximize, Minimize, Target, Window
from matexplore.search import hypervolume, pareto
from matexplore.search.boxes import log_sum_over_open_boxes

points = st.integers(2, 4).flatmap(
    lambda goals: st.lists(st.tuples(*[st.integers(0, 5)] * goals), min_size=1, max_size=12)
)


@given(points)
def test_the_hypervolume_is_botorchs_and_the_count_of_unit_cubes(rows):
    merits = np.array(rows, dtype=float)
    cubes = np.array(list(itertools.product(range(1, 6), repeat=merits.shape[1])))
    theirs = DominatedPartitioning(torch.zeros(merits.shape[1]).double(), torch.tensor(merits))
    found = hypervolume(merits, np.zeros(merits.shape[1]))
    assert found == (cubes[:, None] <= merits).all(-1).any(1).sum()
    assert found == pytest.approx(float(theirs.compute_hypervolume()))


@given(points)
def test_the_front_is_what_nothing_dominates(rows):
    losses = np.array(rows)
    beaten = ((losses <= losses[:, None]).all(-1) & (losses < losses[:, None]).any(-1)).any(1)
    assert sorted(pareto.front(dict(enumerate(rows)))) == np.flatnonzero(~beaten).tolist()


class Even(Goal):
    def loss(self, value):
        return min(abs(value - 2), abs(value - 4))


@pytest.mark.parametrize("goal", [Minimize(), Target(3), Window(2.5, 3), Even()], ids=str)
def test_the_closed_forms_are_what_sampling_gives(pool, known, generator, goal):
    campaign = Campaign(pool, {"a": Maximize(), "b": goal})
    campaign.record(
        {
            n: {"a": pool.features[k, 2] + v / 3, "b": v + k % 3 / 2}
            for k, (n, v) in enumerate(known.items())
        }
    )
    state, advisor = campaign.core.consult()
    models = advisor.models(state)
    rows = torch.arange(20, 26)
    forecasts = [objective.model.forecast(rows) for objective in models.objectives]
    scores = torch.randn(2, 3000, 6, generator=generator, dtype=torch.float64)
    drawn = [f.mean + z * f.sd for f, z in zip(forecasts, scores, strict=True)]
    merits = torch.stack(
        [m.utility(x) for m, x in zip(models.objectives, drawn, strict=True)], -1
    ).numpy()
    front = np.array([[0.5, -0.9], [-0.4, -0.3]])
    reference = np.array([-1.0, -1.5])

    before = hypervolume(front, reference)
    sampled = [
        np.mean([hypervolume(np.vstack([front, m]), reference) - before for m in own])
        for own in merits[:1500, :2].swapaxes(0, 1)
    ]
    gains = [
        partial(m.log_gain, posterior=f) for m, f in zip(models.objectives, forecasts, strict=True)
    ]
    assert log_sum_over_open_boxes(front, reference, gains).exp()[:2].tolist() == pytest.approx(
        sampled, rel=0.12, abs=0.01
    )

    losses = torch.stack(
        [
            m.goal.losses(f.value(z))
            for m, f, z in zip(models.objectives, forecasts, scores, strict=True)
        ],
        -1,
    )
    joins = (
        (losses[:, :, None] < torch.tensor([state.losses[row] for row in state.front]))
        .any(-1)
        .all(-1)
    )
    assert models.predict(rows).chance.tolist() == pytest.approx(
        joins.double().mean(0).tolist(), abs=0.04
    )
