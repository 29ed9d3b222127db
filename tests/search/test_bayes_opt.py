"""Any BoTorch model and acquisition function, and a user's own method."""

from functools import partial

import numpy as np
import pytest
import torch
from botorch import acquisition as stock
from botorch.models import SingleTaskGP
from botorch.posteriors.ensemble import EnsemblePosterior

from matexplore import BayesOpt, Campaign, Maximize, Minimize, Target, Window, backtest
from matexplore.cli.app import run
from matexplore.errors import InputError
from matexplore.search import (
    Alebo,
    ExpectedImprovement,
    ThompsonSampling,
    UpperBound,
    ciq_root_matmul,
    dense_covariance,
    poisson_reward,
)

pytestmark = pytest.mark.filterwarnings("ignore:Data .* is not:")


def plain_gp(x, y):
    """With its prior's hyperparameters, which is quick."""
    return SingleTaskGP(x, y).eval()


def started(pool, known, goal, method, **options):
    campaign = Campaign(pool, goal, method, **options)
    campaign.record(known)
    return campaign


def test_the_closed_form_picks_what_botorchs_expected_improvement_picks(pool, known):
    campaign = started(pool, known, Maximize(), BayesOpt(plain_gp))
    model = campaign.model()
    x = campaign.inputs()
    assert x.aminmax(dim=0).min.tolist() + x.aminmax(dim=0).max.tolist() == [0] * 3 + [1] * 3
    scores = stock.LogExpectedImprovement(model, model.posterior(x[:12]).mean.max())(x[12:, None])
    (picked,) = campaign.suggest().itertuples()
    assert picked.id == pool.ids[12 + scores.argmax()]
    expected = model.posterior(x[None, 12 + scores.argmax()], observation_noise=True)
    assert (picked.mean, picked.sd**2) == pytest.approx(
        (expected.mean.item(), expected.variance.item())
    )


@pytest.mark.parametrize("goal", [Minimize(), Target(4.2), Window(1, 2)], ids=str)
@pytest.mark.parametrize(
    "method",
    [
        BayesOpt(plain_gp),
        BayesOpt(plain_gp, stock.qLogExpectedImprovement),
        BayesOpt(acquisition=stock.qLogNoisyExpectedImprovement),
        BayesOpt(acquisition=partial(stock.UpperConfidenceBound, beta=1)),
        BayesOpt(acquisition=lambda model: stock.qUpperConfidenceBound(model, 1)),
        BayesOpt(plain_gp, ThompsonSampling()),
        BayesOpt(acquisition=ThompsonSampling()),
        BayesOpt(Alebo(), ExpectedImprovement()),
    ],
)
def test_every_mix_of_parts_heads_for_the_goal(pool, answers, goal, method):
    trials = backtest(pool, answers, goal, method=method, known=25, trials=6, batch=2, runs=1)
    at_random = goal.losses(np.array(list(answers.values())))
    assert goal.losses(trials["value"].to_numpy()).mean() < at_random.mean() - 0.4 * at_random.std()


def test_the_presets_are_made_of_the_same_parts(pool, known):
    adachi = BayesOpt(Alebo(), ThompsonSampling("ciq"), "greedy", reward=poisson_reward)
    for name, method in [("auto", BayesOpt()), ("discrete-bo", adachi)]:
        named, built = (started(pool, known, Target(4), m).suggest(3) for m in (name, method))
        assert named.equals(built)


@pytest.mark.parametrize("surrogate", [None, plain_gp])
def test_ciq_gives_a_root_of_any_gps_covariance(pool, known, surrogate, generator):
    campaign = started(pool, known, Maximize(), BayesOpt(surrogate))
    state, advisor = campaign.core.consult()
    fitted = advisor.models(state).first_measured.sketch()
    rows = torch.arange(20, 120)
    posterior = fitted.joint_posteriors(1, generator)[0](rows)
    truth = fitted.botorch_model.posterior(fitted.x[rows])
    exact = truth.distribution.covariance_matrix.detach()
    root = ciq_root_matmul(posterior, torch.eye(100, dtype=torch.float64), tolerance=1e-5)
    for found in (root.T @ root, dense_covariance(posterior)):
        assert (found - exact).norm() < 1e-3 * exact.norm()
    torch.testing.assert_close(posterior.mean, truth.mean[:, 0])


def test_botorch_follows_the_seed_and_leaves_the_global_state(pool, known):
    def noisy_gp(x, y):
        return plain_gp(x, y + torch.randn_like(y))

    method = BayesOpt(noisy_gp, stock.qLogExpectedImprovement)
    before = torch.get_rng_state()
    one, same, other = (
        started(pool, known, Maximize(), method, seed=s).suggest(2) for s in (1, 1, 2)
    )
    assert one.equals(same) and not one.equals(other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("acquisition", [None, UpperBound(), stock.qLogExpectedImprovement])
def test_limits_steer_any_acquisition(pool, answers, acquisition):
    x = dict(zip(pool.ids, pool.features[:, 0], strict=True))
    results = {name: {"y": answers[name], "z": x[name]} for name in pool.ids[:30]}
    method = BayesOpt(plain_gp, acquisition)
    campaign = started(pool, results, Maximize(), method, property_name="y", limits="z < 0")
    assert max(x[name] for name in campaign.suggest(3)["id"]) < 0.1


def test_a_model_without_a_covariance_serves_expected_improvement(pool, answers, known):
    class Lines:
        def __init__(self, x, y):
            design = torch.nn.functional.pad(x, (0, 1), value=1)
            self.fits = torch.stack([design[k:].pinverse() @ y[k:] for k in range(4)])

        def posterior(self, X, observation_noise=False):
            return EnsemblePosterior(torch.nn.functional.pad(X, (0, 1), value=1) @ self.fits)

    picks = started(pool, known, Maximize(), BayesOpt(Lines)).suggest(3)["id"]
    assert min(answers[name] for name in picks) > 4
    with pytest.raises(InputError, match="one Gaussian"):
        started(pool, known, Maximize(), BayesOpt(Lines, ThompsonSampling())).suggest()


def test_a_file_keeps_a_label_and_says_what_is_missing(pool, known, tmp_path, capsys):
    method = BayesOpt(plain_gp, label="mine")
    path = str(tmp_path / "c.db")
    expected = started(pool, known, Maximize(), method).suggest(2)
    started(pool, known, Maximize(), method, path=path)
    assert b"plain_gp" not in (tmp_path / "c.db").read_bytes()
    assert run(["suggest", path]) == 1
    assert "'mine'" in capsys.readouterr().err
    with pytest.raises(InputError, match="was made with 'mine'"):
        Campaign.open(path, method=BayesOpt(label="other"))
    assert Campaign.open(path, method=method).suggest(2).equals(expected)
    for command in (
        ["record", "c50", "1"],
        ["goal", "--minimize"],
        ["export"],
        ["report"],
        ["status"],
    ):
        assert run([command[0], path, *command[1:]]) == 0
    assert Campaign.open(path).status()["method"] == "mine"


@pytest.mark.parametrize("rows", [[20], [20, 20], [0, 20], [-1, 20], [20, 120]])
def test_a_method_cannot_hand_out_what_is_not_available(pool, known, rows):
    campaign = started(pool, known, Maximize(), lambda problem, count, generator: rows)
    with pytest.raises(InputError, match="2 different rows"):
        campaign.suggest(2)
    assert campaign.status()["n_pending"] == 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: BayesOpt(acquisition=stock.UpperConfidenceBound), "needs 'beta'"),
        (lambda: BayesOpt(torch.nn.Linear(1, 1)), "give a class or function"),
        (lambda: BayesOpt(batch="best"), "no batch rule"),
    ],
)
def test_a_part_that_cannot_work_is_refused_at_once(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@pytest.mark.cuda
@pytest.mark.parametrize("acquisition", [None, ThompsonSampling(), UpperBound()])
def test_cuda_picks_what_the_cpu_picks(pool, known, acquisition):
    method = BayesOpt(acquisition=acquisition)
    cpu, cuda = (
        started(pool, known, Target(4), method, device=d).suggest(2) for d in ("cpu", "cuda")
    )
    assert list(cpu["id"]) == list(cuda["id"])


@pytest.mark.parametrize("acquisition", [None, stock.LogExpectedImprovement])
@pytest.mark.parametrize("goal", [Minimize(), Target(4.5)], ids=str)
def test_a_log_scale_is_the_same_as_recording_logarithms(pool, known, acquisition, goal):
    method = BayesOpt(plain_gp, acquisition)
    raw = {k: np.exp(v) for k, v in known.items()}
    aimed = Target(np.exp(goal.value)) if isinstance(goal, Target) else goal
    by_hand = started(pool, known, goal, method, scale="linear").suggest(3)
    picks = started(pool, raw, aimed, method, scale="log").suggest(3)
    assert list(picks["id"]) == list(by_hand["id"])
    assert np.allclose(np.log(picks["mean"]), by_hand["mean"], equal_nan=True)


@pytest.mark.filterwarnings("ignore:The model inputs are of type torch.float32")
@pytest.mark.parametrize("acquisition", [None, stock.qLogExpectedImprovement])
def test_a_model_may_work_in_float32(pool, answers, known, acquisition):
    method = BayesOpt(lambda x, y: plain_gp(x.float(), y.float()), acquisition)
    assert min(map(answers.get, started(pool, known, Maximize(), method).suggest(2)["id"])) > 3
