"""Every method with every feature, for each kind of goal: good picks, in the user's units."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from botorch import acquisition as stock
from botorch.acquisition.multi_objective import (
    ExpectedHypervolumeImprovement,
    qLogExpectedHypervolumeImprovement,
    qLogNoisyExpectedHypervolumeImprovement,
)
from botorch.models import SingleTaskGP

from matexplore import BayesOpt, Campaign, Goal, Maximize, Minimize, Pool, Target, Window
from matexplore.errors import InputError
from matexplore.search import ThompsonSampling, UpperBound
from matexplore.search.acquisition.batch import top

pytestmark = [
    pytest.mark.filterwarnings("ignore:Data .* is not:"),
    pytest.mark.filterwarnings("ignore:.*has known numerical issues"),
    pytest.mark.filterwarnings("ignore:A not p.d."),
]

COUNT = 160
MEASURED = range(0, COUNT, 5)
SCREENED = range(1, COUNT, 10)
FAILED = range(2, COUNT, 5)


class NearEither(Goal):
    def loss(self, value):
        return min(abs(value - 112), abs(value - 148))


def plain_gp(x, y):
    """With its prior's hyperparameters, which is quick."""
    return SingleTaskGP(x, y).eval()


GOALS = [Minimize(), Maximize(), Target(115), Window(140, 146), NearEither()]

# For one goal, and for several.
METHODS = {
    "auto": ("auto", "auto"),
    "own model": (BayesOpt(plain_gp),) * 2,
    "botorch": (
        BayesOpt(acquisition=stock.qLogExpectedImprovement),
        BayesOpt(acquisition=qLogExpectedHypervolumeImprovement),
    ),
    "thompson": (BayesOpt(acquisition=ThompsonSampling("cholesky")),) * 2,
    "upper bound": (BayesOpt(plain_gp, UpperBound(optimism=0.5)),) * 2,
    "own batch": (BayesOpt(batch=top),) * 2,
}

FEATURES = [
    "",
    "limits failures same",
    "goals limits",
    "goals known failures same",
    "costs",
    "costs limits failures same",
]


@pytest.fixture(scope="module")
def truth():
    """`y` is far from 0 and 1, so that a prediction on the model's scale cannot pass for it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((COUNT, 4)), columns=["a", "b", "c", "price"])
    table["T"] = np.repeat([300.0, 400.0], COUNT // 2)
    table["y"] = 100 + 45 * table["a"] + 10 * table["a"] ** 2 + table["T"] / 200
    table["z"] = 5 * table["price"]
    table["drift"] = 3 * table["b"]
    table["cheap"] = 50 - table["y"] / 4 + rng.normal(0, 0.2, COUNT)
    table["fails"] = table["c"] > 0.75
    return table.rename(index=str)


def started(truth, goal, method, features):
    goals = {"y": goal}
    if "goals" in features:
        goals["price" if "known" in features else "z"] = Minimize()
    campaign = Campaign(
        Pool(truth.index, truth[["a", "b", "c", "price", "T"]]),
        goals,
        method,
        limits=["drift < 2"] if "limits" in features else [],
        costs={"y": 10, "cheap": 1} if "costs" in features else None,
    )
    names = [name for name in campaign.status()["properties"] if name != "price"]
    done = truth.iloc[MEASURED]
    if "failures" in features:
        done = done[~done["fails"]]
        tried = truth.iloc[[*MEASURED, *FAILED]]
        campaign.record(dict.fromkeys(tried.index[tried["fails"]], "failed"))
    campaign.record(done[names].to_dict("index"))
    if "costs" in features:
        screened = truth.iloc[SCREENED]
        campaign.record(screened.loc[~screened["fails"], ["cheap"]].to_dict("index"))
    return campaign


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_the_picks_are_good_and_the_predictions_in_the_users_units(truth, goal, method, features):
    campaign = started(truth, goal, METHODS[method]["goals" in features], features)
    chance = campaign.chance_of_better()
    picks = campaign.suggest(3, same="T" if "same" in features else None).set_index("id")
    picked = truth.loc[picks.index]

    # Among all candidates, 0 is the best and 1 the worst.
    places = pd.Series(goal.losses(truth["y"].to_numpy()), truth.index).rank(method="min", pct=True)
    if "goals" in features:
        places = np.minimum(places, truth["price"].rank(pct=True))
    assert places[picks.index].min() < 0.25
    # Once the first pick is pending, BoTorch sees no gain left, and takes what is safest.
    assert places[picks.index].median() < 0.4 or (method == "botorch" and "failures" in features)
    assert ((picks["mean"] - picked["y"]).abs() < 1 + 3 * picks["sd"]).all()
    assert picks["low"].min() > 85 and picks["high"].max() < 175
    assert picks["chance"].max() - 0.2 <= chance <= 1
    assert campaign.chance_of_better(margin=1e3) == 0 or "goals" in features or goal.counts_hits
    if "limits" in features:
        assert picked["drift"].median() < 2
        width = picks["drift_high"] - picks["drift_low"]
        assert ((picks["drift_mean"] - picked["drift"]).abs() < 0.05 + width).all()
    if "failures" in features:
        assert picked["fails"].sum() <= 1 and picks["chance_of_success"].median() > 0.5
    if "same" in features:
        assert picked["T"].nunique() == 1


@pytest.mark.parametrize("features", ["limits", "goals", "costs"])
def test_the_users_model_and_batch_rule_serve_every_feature(truth, features):
    calls = []

    def fit(x, y):
        calls.append(float(y.mean()))
        return plain_gp(x, y)

    def rule(scorer, models, count):
        calls.append("rule")
        return top(scorer, models, count)

    campaign = started(truth, Minimize(), BayesOpt(fit, batch=rule), features)
    campaign.chance_of_better()
    fitted = {"limits": ["y", "drift"], "goals": ["y", "z"], "costs": ["y"]}[features]
    assert calls == pytest.approx(truth[fitted].mean().tolist(), rel=0.2)
    campaign.suggest(2)
    assert "rule" in calls


@pytest.mark.parametrize(
    "acquisition",
    [
        ExpectedHypervolumeImprovement,
        qLogNoisyExpectedHypervolumeImprovement,
        partial(qLogExpectedHypervolumeImprovement, ref_point=[-130, -2.5]),
    ],
)
def test_botorchs_hypervolume_functions_extend_the_front(truth, acquisition):
    campaign = started(truth, Minimize(), BayesOpt(acquisition=acquisition), "goals")
    (name,) = campaign.suggest()["id"]
    campaign.record(truth.loc[[name], ["y", "z"]].to_dict("index"))
    assert name in campaign.front()["id"].tolist()


def test_the_model_has_an_output_for_each_outcome(truth):
    campaign = started(truth, Minimize(), "auto", "goals known limits")
    model = campaign.model()
    means = model.posterior(campaign.inputs()[:40]).mean
    assert (model.num_outputs, model.names) == (3, ["y", "price", "drift"])
    for name, own, column in zip(model.names, model.models, means.T, strict=True):
        assert own.warp.inverse(column).tolist() == pytest.approx(list(truth[name][:40]), abs=1)


@pytest.mark.parametrize(
    ("method", "features", "cause"),
    [
        ("auto", "goals costs", "not for several"),
        ("continuous-bo", "limits", "cannot keep limits"),
        (METHODS["botorch"][0], "goals", "serves one goal"),
        (METHODS["botorch"][1], "", "needs several goals"),
    ],
)
def test_what_a_method_cannot_serve_is_refused_at_the_start(truth, method, features, cause):
    with pytest.raises(InputError, match=cause):
        started(truth.iloc[:2], Minimize(), method, features)
