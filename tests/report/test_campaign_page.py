import itertools
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from matexplore import Campaign, Maximize, Pool, Target, Window, write_report
from matexplore.report.campaign_page import _view, campaign_page
from matexplore.report.campaign_progress import progress_of
from matexplore.report.campaign_verdict import Skill
from matexplore.report.influences import influences
from matexplore.report.setting_effects import setting_effects

NASTY = '<script>document.title="ran"</script><img src=x onerror="document.title=1">$\\x{{7*7}}$'


def verdict(pool, values, replicates=1):
    campaign = Campaign(pool, Target(0))
    for _ in range(replicates):
        campaign.record(values)
    return campaign_page(campaign)


def test_the_verdict_tells_signal_from_noise_even_with_replicates(pool, answers):
    assert "predicts better" in verdict(pool, dict(list(answers.items())[:20]))
    assert "Too few" in verdict(pool, dict(list(answers.items())[:5]), replicates=3)
    for seed in range(6):
        noise = dict(zip(pool.ids, np.random.default_rng(seed).normal(size=30), strict=False))
        assert "predicts better" not in verdict(pool, noise, replicates=1 + seed % 2)


@pytest.mark.parametrize(
    ("count", "ratio", "words"),
    [
        (200, 0.5, "predicts better"),
        (10, 0.7, "Too early"),
        (2000, 0.97, "no better"),
        (200, 2, "worse"),
    ],
)
def test_a_verdict_says_only_what_is_known(count, ratio, words):
    plain = np.random.default_rng(0).exponential(size=count)
    errors = ratio * plain[::-1]
    skill = Skill(False, plain, plain, plain, plain, errors=errors, mean_errors=plain)
    assert words in skill.verdict()[0]


def test_a_column_is_named_only_for_what_it_adds():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["cause", "second", "idle"])
    table["bystander"] = table["cause"] + 0.4 * rng.normal(size=60)
    values = 2 * table["cause"] - table["second"]
    one, other = influences(Pool.from_table(table), values.to_dict(), measured=[])
    assert "follows cause" in one
    assert "runs against second" in other


def test_the_map_spreads_a_grid_whose_first_components_nearly_coincide():
    grid = np.array(list(itertools.product(range(3), range(2), range(6), range(6))), float)
    components = grid * [3, 2, 1, 0.9] + np.random.default_rng(0).normal(0, 1e-3, grid.shape)
    places = components @ _view(components)
    assert len(np.unique((50 * places / np.ptp(places, axis=0)).round(), axis=0)) > 100


def test_a_grid_with_two_goals_has_a_whole_map_a_progress_curve_and_named_axes(monkeypatch):
    drawn = {}

    def image(draw, *arguments):
        draw(axes := Figure().subplots(), *arguments)
        drawn[draw.__name__] = axes
        return "a picture"

    monkeypatch.setattr("matexplore.report.campaign_page.image", image)
    grid = pd.DataFrame(itertools.product(range(4), repeat=4), columns=list("abcd"))
    pool = Pool.from_table(grid)
    campaign = Campaign(pool, {"yield": Maximize(), "purity": Maximize()})
    results = [(1, 1), (2, 3), (0, 0), (3, 2)]
    for name, (one, other) in zip(pool.ids[::50], results, strict=False):
        campaign.record({name: {"yield": one, "purity": other}})
    campaign_page(campaign)
    assert len(np.unique(drawn["pool_map"].lines[0].get_xydata().round(4), axis=0)) == len(grid)
    assert (drawn["front"].get_xlabel(), drawn["front"].get_ylabel()) == ("yield", "purity")
    # By ranks the results are (2, 2), (3, 4), (1, 1) and (4, 3).
    assert drawn["progress"].lines[0].get_ydata() == pytest.approx(np.array([4, 12, 12, 15]) / 15)


@pytest.mark.parametrize(
    ("goal", "method", "count"),
    [(Target(3), "auto", 0), (Maximize(), "random", 1), (Window(2, 4), "auto", 120)],
)
def test_any_stage_has_a_page_and_is_left_unchanged(pool, answers, tmp_path, goal, method, count):
    campaign = Campaign(pool, goal, method, path=tmp_path / "c.db")
    campaign.record(dict(list(answers.items())[:count]))
    before = campaign.path.read_bytes()
    page = campaign_page(campaign)
    assert campaign.path.read_bytes() == before
    assert ("would be suggested next" in page) == (count < 120)
    assert page.count("<img") == {0: 1, 1: 2, 120: 5}[count]
    assert not re.search(r"\bnan\b|https?:", re.sub(r'src="data:[^"]*"', "", page))


def test_a_suggestion_comes_with_its_chance_and_neighbours():
    campaign = Campaign(Pool("abcdefg", [[0], [1], [2], [3], [4], [5], [3.9]]), Window(3, 5))
    campaign.record(dict(zip("abcdef", [0.0, 1.01, 2.0, 2.99, 4.0, 5.01], strict=True)))
    campaign.suggest()
    row = re.search(r"<tr><td>g<td>([^<]*)<td>[^<]*<td>([^<]*)<td>([^<]*)", campaign_page(campaign))
    assert float(row[1]) == pytest.approx(3.9, abs=0.1)
    assert row.groups()[1:] == ("over 99%", "e (4), d (2.99), f (5.01)")


@pytest.mark.parametrize("least", [0, 1e-9, "<1e-9"])
def test_decades_get_logarithmic_axes(pool, answers, monkeypatch, least):
    drawn = {}

    def image(draw, *arguments):
        draw(axes := Figure().subplots(), *arguments)
        drawn[draw.__name__] = axes
        return "a picture"

    monkeypatch.setattr("matexplore.report.campaign_page.image", image)
    campaign = Campaign(pool, Maximize())
    campaign.record({name: 10 ** (2 * answers[name] - 10) for name in pool.ids[1:20]})
    campaign.record({"c0": least})
    page = campaign_page(campaign)
    assert "log" in drawn["progress"].get_yscale() and "log" in drawn["parity"].get_xscale()
    assert drawn["progress"].lines[1].get_ydata()[-1] == campaign.status()["best"]["value"]
    assert "a factor of" in page and ("&lt;1e-09" in page) == (least == "<1e-9")


def test_the_report_predicts_limits_and_leaves_excluded_values_out_of_the_progress(pool, answers):
    campaign = Campaign(pool, Maximize(), property_name="gap", limits="density < 9")
    campaign.record({name: {"gap": answers[name], "density": 2} for name in pool.ids[:20]})
    campaign.filter(where="x1 < 0")
    state, advisor = campaign.core.consult()
    found, *_ = progress_of(state, advisor.models(state))
    assert found[-1] == campaign.status()["best"]["value"] < campaign.observations()["value"].max()
    assert "<th>predicted density" in campaign_page(campaign)


@pytest.fixture
def nasty_page(pool, known, tmp_path):
    renamed = Pool([NASTY, *pool.ids[1:]], pool.features, formulas=[NASTY] * len(pool))
    campaign = Campaign(renamed, Target(3), property_name=NASTY)
    campaign.record({NASTY: 3e5, **dict(list(known.items())[1:])}, note=NASTY)
    campaign.suggest(2)
    write_report(campaign, tmp_path / "report.html")
    return tmp_path / "report.html"


def test_users_text_is_escaped(nasty_page):
    page = nasty_page.read_text()
    assert "<script" not in page and "<img src=x" not in page
    assert "<li>&lt;script&gt;" in page and "{{7*7}}" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_users_text_as_text(nasty_page, tmp_path):
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = ["--headless", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}", *offline]
    options += ["--no-sandbox"] * (os.geteuid() == 0)  # it refuses to start as root otherwise
    command = ["chromium", *options, "--dump-dom", nasty_page.as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>&lt;script&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') >= 3


def test_the_effects_of_settings_are_those_of_the_true_function():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((600, 6)), columns=list("abcdef"))
    table["gas"] = rng.choice(["argon", "air"], 600)
    parts = {"a": np.sin(5 * table["a"]), "gas": 0.7 * (table["gas"] == "air")}
    truth = sum(parts.values())
    campaign = Campaign(pool := Pool.from_table(table), Maximize())
    campaign.record(dict(zip(pool.ids[:60], truth, strict=False)))
    state, advisor = campaign.core.consult()
    models = advisor.models(state)
    (number, category), others = setting_effects(
        pool, pool.feature_names, models.first_measured, models.problem
    )

    assert (number.setting, category.setting, sorted(others)) == ("a", "gas", list("bcdef"))
    for effect in (number, category):
        assert effect.share == pytest.approx(parts[effect.setting].var() / truth.var(), abs=0.1)
    expected = np.sin(5 * np.array(number.levels)) + parts["gas"].mean()
    assert number.predictions == pytest.approx(expected, abs=0.1)
    by_gas = dict(zip(category.levels, category.predictions, strict=True))
    assert by_gas["air"] - by_gas["argon"] == pytest.approx(0.7, abs=0.05)
    assert "Which settings matter" in campaign_page(campaign)


def test_the_report_says_when_many_runs_fail(pool, known):
    campaign = Campaign(pool, Maximize())
    campaign.record(known | {"c50": "failed"})
    assert "Many runs fail" not in campaign_page(campaign)
    campaign.record(dict.fromkeys(pool.ids[51:55], "failed"))
    page = campaign_page(campaign)
    assert "Many runs fail: 5 of the 17" in page and "<th>chance of success" in page
