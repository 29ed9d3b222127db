"""What a campaign does with the networks' predictions."""

import itertools

import numpy as np
import pandas as pd
import pytest

from matexplore import Block, Campaign, Maximize, Minimize, Pool, Target, predict
from matexplore.errors import InputError
from matexplore.report.campaign_page import campaign_page
from matexplore.report.influences import influences

METALS = "Li K Mg Ba Ti W Fe Cu Al Pb"
ANIONS = "B2 C N O S Te Cl2"
FORMULAS = list(map("".join, itertools.product(METALS.split(), ANIONS.split())))


@pytest.fixture(scope="module")
def formulas():
    return Pool.from_table(pd.DataFrame({"formula": FORMULAS}))


@pytest.fixture(scope="module")
def moduli():
    return predict(FORMULAS, all=True)["bulk_modulus_GPa"].astype(float)


def test_the_first_picks_are_what_the_prediction_favours(formulas, moduli, tmp_path):
    Campaign(formulas, Maximize(), like="bulk modulus", path=tmp_path / "a.db")
    campaign = Campaign.open(tmp_path / "a.db")
    assert list(campaign.suggest(3)["id"]) == list(moduli.nlargest(3).index)
    softest = campaign.suggest(2, like="-bulk")["id"]
    assert moduli[softest].tolist() == moduli.nsmallest(2).tolist()  # which may tie at zero
    for goal, best in [(Minimize(), moduli), (Target(99), (moduli - 99).abs())]:
        assert (
            Campaign(formulas, goal).suggest(like="bulk")["id"][0] in best.index[best == best.min()]
        )
    campaign.record(moduli[campaign.suggestions()["id"]])
    campaign.suggest()
    assert campaign.suggestions()["method"].iloc[-1] == "auto"


def test_a_name_must_fit_one_prediction(formulas, pool):
    with pytest.raises(InputError, match=r"'bulk_modulus_GPa', 'shear_modulus_GPa'$"):
        Campaign(formulas, Maximize(), like="modulus")
    with pytest.raises(InputError, match="has no predictions"):
        Campaign(pool, Maximize(), like="bulk")


def test_filters_read_predictions_also_of_what_joins_later(formulas, moduli, tmp_path):
    campaign = Campaign(formulas, Maximize(), path=tmp_path / "a.db")
    assert campaign.filter(where="predicted_bulk_modulus_GPa > 150") == (moduli > 150).sum()
    campaign = Campaign.open(campaign.path)
    campaign.record({"ReB2": 1.0})
    expected = predict("ReB2", all=True)["bulk_modulus_GPa"].iloc[0]
    assert campaign.pool.cells("predicted_bulk_modulus_GPa")[-1] == pytest.approx(expected, 1e-4)


def test_the_report_names_what_the_property_follows(formulas, moduli):
    campaign = Campaign(formulas, Maximize())
    campaign.record(moduli[::5] ** 0.5)
    assert "follows the predicted bulk modulus (rank correlation 1.00)" in campaign_page(campaign)


def test_noise_is_seldom_said_to_follow_anything(formulas):
    noise = np.random.default_rng(0).normal(size=(200, 15))
    said = [" ".join(influences(formulas, dict(enumerate(row)), [])) for row in noise]
    assert sum("rank correlation" in sentences for sentences in said) <= 14


def test_a_useful_prediction_is_found_and_useless_ones_cost_little():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    guesses = rng.normal(size=(400, 12))
    plain = Pool(range(400), x)
    given = Pool(range(400), plain.blocks | {"p": Block.of(guesses, "predictions")})

    def error(pool, values, count):
        errors = []
        for first in range(0, 400, 40):
            campaign = Campaign(pool, Maximize())
            campaign.record({str(n): values[n] for n in range(first, first + count)})
            errors.append(abs(campaign.predict()["mean"] - values).mean())
        return np.mean(errors)

    follower = guesses[:, 7] + 0.2 * x[:, 0]
    other = x[:, 0] + np.sin(x[:, 1])
    assert error(given, follower, 8) < 0.4 * error(plain, follower, 8)
    assert error(given, other, 30) < error(plain, other, 30) + 0.12 * other.std()
