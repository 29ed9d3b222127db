import numpy as np
import pytest
import torch

from matexplore import Campaign, Maximize, Pool, Target, Window
from matexplore.search.acquisition.batch import MAX_JOINT, diverse_rows
from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.readings import Readings
from matexplore.search.space import Space


@pytest.mark.parametrize("goal", [Target(3), Window(2.5, 3.5), Maximize()], ids=str)
@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_batch_holds_no_near_copies_of_itself_or_of_what_is_pending(goal, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4)).repeat(6, axis=0) + 0.005 * rng.normal(size=(600, 4))
    y = 3 + x[:, 0] + np.sin(2 * x[:, 1]) + noise * rng.normal(size=600)
    campaign = Campaign(Pool(range(600), x), goal)
    campaign.record({row: y[row] for row in range(0, 90, 6)})
    families = [int(name) // 6 for count in (3, 1, 1) for name in campaign.suggest(count)["id"]]
    assert len(set(families)) == 5


def test_one_at_a_time_gives_the_batch_and_a_withdrawn_one_returns(pool, known):
    whole, single = (Campaign(pool, Target(3)) for _ in range(2))
    for campaign in (whole, single):
        campaign.record(known)
    batch = list(whole.suggest(4)["id"])
    assert [single.suggest()["id"][0] for _ in range(4)] == batch
    whole.withdraw(*batch)
    assert list(whole.suggest(4)["id"]) == batch


def test_the_greedy_picks_are_those_of_dense_determinants(generator):
    space = Space.of(torch.randn(60, 2, generator=generator, dtype=torch.float64))
    x = space.x
    fitted = FittedGP.fit(x, space.prior, Readings.plain(torch.arange(10), x[:10, 0].sin()))
    model = fitted.mixture
    prior = model.kernels(x, x)
    known = model.kernels.covariance(model.measured)
    members = prior - prior[:, :, :10] @ torch.linalg.solve(known, prior[:, :10])
    members += model.kernels.noise[:, None, None] * (-torch.cdist(x, x).square() / 0.02).exp()
    covariance = torch.einsum("m,mij->ij", model.probabilities, members)
    correlation = covariance / covariance.diag().outer(covariance.diag()).sqrt()
    scores = x[:, 1]
    chosen = [10, 11]
    for _ in range(5):
        gains = {
            row: scores[row] + correlation[[*chosen, row]][:, [*chosen, row]].logdet()
            for row in range(12, 60)
            if row not in chosen
        }
        chosen.append(max(gains, key=gains.get))
    found = diverse_rows(fitted, torch.arange(12, 60), scores[12:], torch.tensor([10, 11]), 5)
    assert found.tolist() == chosen[2:]


def test_a_batch_larger_than_the_joint_part_is_whole():
    campaign = Campaign(Pool(range(400), np.arange(400.0)[:, None] // 2), Target(1))
    campaign.record({row: row / 9 for row in range(0, 20, 4)})
    assert len({*campaign.suggest(MAX_JOINT + 40)["id"], *campaign.suggest(99)["id"]}) == 395
